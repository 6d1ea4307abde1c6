"""Runs a workload with and without a recipe, and judges."""
