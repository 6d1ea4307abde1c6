"""What kpatch knows about FlyDSL."""
