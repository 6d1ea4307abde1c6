"""A small FlyDSL kernel for the `demo` recipe to patch."""
