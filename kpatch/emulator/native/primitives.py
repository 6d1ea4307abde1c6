"""The operations that native code has beyond Python's arithmetic. `codegen` gives them their meaning.

Native code uses no arrays and allocates nothing. All its integers are int64, which spares it numba's promotion of
mixed signs to float; a load widens and a store truncates.
"""

from __future__ import annotations

from typing import Any


class Primitive:
    def __init__(self, name: str, detail: Any = None) -> None:
        self.name, self.detail = name, detail

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} exists only in native code")


# An address as a pointer that can be indexed
u8 = Primitive("pointer", "uint8")
u16 = Primitive("pointer", "uint16")
u32 = Primitive("pointer", "uint32")
i64 = Primitive("pointer", "int64")
f32 = Primitive("pointer", "float32")

call = Primitive("call")
"""call(routine, first, second)"""
copy_bytes = Primitive("copy_bytes")
"""copy_bytes(to, source, count)"""
fill_bytes = Primitive("fill_bytes")
"""fill_bytes(to, byte, count)"""

float_of_bits = Primitive("reinterpret", ("int64", "float32"))
bits_of_float = Primitive("reinterpret", ("float32", "int64"))
double_of_bits = Primitive("reinterpret", ("int64", "float64"))
bits_of_double = Primitive("reinterpret", ("float64", "int64"))

fused_multiply_add = Primitive("llvm", "llvm.fma")
count_ones = Primitive("llvm", "llvm.ctpop")
reverse_bits = Primitive("llvm", "llvm.bitreverse")

# Sixteen float32 values in vector registers. Matrix products need them, because LLVM does not find that shape.
zeros16 = Primitive("zeros16")
load16 = Primitive("load16")
splat16 = Primitive("splat16")
"""splat16(address): one float, sixteen times"""
store16 = Primitive("store16")
"""store16(address, values)"""
multiply_add16 = Primitive("multiply_add16")

# Sixteen pairs of int16, for dot products of bytes.
zero_pairs = Primitive("zero_pairs")
add_products = Primitive("add_products")
"""add_products(pairs, a, b): four unsigned bytes at `a`, times each of sixteen groups of four signed ones at `b`"""
subtract_pairs = Primitive("subtract_pairs")
"""subtract_pairs(first, second): the sum of each pair of the difference, as sixteen floats"""
