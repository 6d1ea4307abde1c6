"""Recipes and sources to a cached plan and its rendering. Nothing here knows a running process."""
