"""Runs AMD GPU kernels on the CPU and checks their memory accesses. Knows no recipe."""
