"""What kpatch knows about Triton."""
