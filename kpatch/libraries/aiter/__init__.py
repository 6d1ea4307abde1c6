"""What kpatch knows about aiter."""
