"""Reads a target's files from the installed packages, a checkout or git, without importing it."""
