"""Turns LLVM and ROCDL operations into instructions for the native routines."""
