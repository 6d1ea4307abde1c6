"""The routines that run on the host's CPU.

Each is a Python function that is run once, on symbolic values (`staging`), to write LLVM IR. That is compiled for
this CPU and cached. So a Python `if` or `for` here acts when the routine is compiled, and `when` or `count_up` when
it runs. Writing vectors of 64 lanes directly is what makes the emulator fast.
"""
