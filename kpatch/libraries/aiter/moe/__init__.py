"""Steers which kernels aiter's `fused_moe` runs: `[[moe]]` rules, and the rows that recipes add to its tuned table."""
