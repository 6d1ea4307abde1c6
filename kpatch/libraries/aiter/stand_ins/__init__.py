"""Torch code in the place of the HIP and CK kernels on the way through aiter's MXFP4 MoE.

Each function has the parameters that aiter declares for the kernel, and writes what the kernel writes and no more.
"""
