"""The state of this interpreter: its modules and its environment. Nothing here knows a recipe."""
