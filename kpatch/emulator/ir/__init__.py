"""The emulator's input: LLVM IR for an AMD GPU, read from its text.

The text is parsed here, and not by a library, because each FlyDSL and Triton release brings its own LLVM, and an
older LLVM cannot read what a newer one prints.
"""
