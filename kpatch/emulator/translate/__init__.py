"""Translates LLVM IR into instructions for the native routines."""
