"""Recipes as frozen dataclasses, read from TOML. Knows no target."""
