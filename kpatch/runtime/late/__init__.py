"""Changes modules that have already run: the one place where live functions are altered."""
