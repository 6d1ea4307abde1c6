"""Turns an edited checkout, a diff or a commit into a recipe."""
