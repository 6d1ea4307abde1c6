"""How the bits of an element become a number, and back.

A kind is `iN` (unsigned), `sN` (signed), `f32`, `f64`, or one of the small float formats. Registers hold elements
zero-extended, and small floats compute as float32.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from kpatch.emulator.native.staging import F16, F32, F64, S32, U16, U32, U64, WORD, Value, choose, smaller


class Format(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    largest: int
    """The code of the largest finite value."""
    overflow: int
    """The code of anything larger."""
    nan: int
    infinity: int = -1

    @property
    def sign_shift(self) -> int:
        return self.exponent_bits + self.mantissa_bits

    @property
    def has_minus_zero(self) -> bool:
        return self.nan != 1 << self.sign_shift

    @property
    def largest_value(self) -> float:
        exponent, mantissa = divmod(self.largest, 1 << self.mantissa_bits)
        return (1 + mantissa / (1 << self.mantissa_bits)) * 2.0 ** (exponent - self.bias)


FORMATS = {
    "f16": Format(5, 10, 15, 0x7BFF, 0x7C00, 0x7E00, 0x7C00),
    "bf16": Format(8, 7, 127, 0x7F7F, 0x7F80, 0x7FC0, 0x7F80),
    "e4m3": Format(4, 3, 7, 0x7E, 0x7F, 0x7F),
    "e5m2": Format(5, 2, 15, 0x7B, 0x7C, 0x7E, 0x7C),
    "e4m3fnuz": Format(4, 3, 8, 0x7F, 0x80, 0x80),  # gfx942: minus zero is the NaN.
    "e5m2fnuz": Format(5, 2, 16, 0x7F, 0x80, 0x80),
    "e2m3": Format(2, 3, 1, 0x1F, 0x1F, 0x1F),  # The formats without a NaN saturate.
    "e3m2": Format(3, 2, 3, 0x1F, 0x1F, 0x1F),
    "e2m1": Format(2, 1, 1, 0x7, 0x7, 0x7),
}
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


@functools.cache
def bits_in(kind: str) -> int:
    if kind in FORMATS:
        return 1 + FORMATS[kind].sign_shift
    return int(kind[1:])


def registers_for(kind: str) -> int:
    return (bits_in(kind) + 31) // 32


def decode(code: Value, kind: str) -> Value:
    """`code` is unsigned: of 64 bits for a kind wider than 32, and else of 32."""
    if kind == "f32":
        return code.view(F32)
    if kind == "f64":
        return code.view(F64)
    if kind == "f16":
        return code.to(U16).view(F16).to(F32)
    if kind == "bf16":
        return (code << 16).view(F32)
    if kind in FORMATS:
        return _decode_small(code, FORMATS[kind])
    if kind[0] == "i":
        return code
    spare = code.type.bits - bits_in(kind)
    return (code << spare).to(WORD if code.type.bits == 64 else S32) >> spare


def encode(number: Value, kind: str) -> Value:
    """Floats round to nearest even, and integers keep their low bits. Nothing turns from one into the other here."""
    if number.type.is_float != (kind[0] not in "is"):
        raise TypeError(f"{number.type} cannot be encoded as {kind}")
    if kind == "f64":
        return number.to(F64).view(U64)
    if kind == "f32":
        return number.to(F32).view(U32)
    if kind in FORMATS:
        single = _rounded_to_odd(number) if number.type.bits == 64 else number
        if kind == "f16":
            return single.to(F16).view(U16).to(U32)
        return _encode_small(single, FORMATS[kind])
    bits = bits_in(kind)
    return number.to(U64 if bits > 32 else U32) & ((1 << bits) - 1)


def _rounded_to_odd(double: Value) -> Value:
    """A float32 that a second rounding, to fewer bits, takes to where a single one would have."""
    nearest = double.to(F32)
    back = nearest.to(F64)
    is_inexact = (back < double) | (back > double)
    went_outward = choose(double > 0, back > double, back < double)
    truncated = nearest.view(U32) - went_outward.to(U32)
    return (truncated | is_inexact.to(U32)).view(F32)


def _decode_small(code: Value, layout: Format) -> Value:
    magnitude = code & ((1 << layout.sign_shift) - 1)
    normal = (magnitude << (23 - layout.mantissa_bits)) + ((127 - layout.bias) << 23)
    subnormal = magnitude.to(S32).to(F32) * 2.0 ** (1 - layout.bias - layout.mantissa_bits)
    bits = choose(magnitude < (1 << layout.mantissa_bits), subnormal.view(U32), normal)
    bits = choose(magnitude > layout.largest, _NAN, bits)
    if not layout.has_minus_zero:
        bits = choose(code == layout.nan, _NAN, bits)
    if layout.infinity >= 0:
        bits = choose(magnitude == layout.infinity, _INFINITY, bits)
    return (bits | ((code >> layout.sign_shift) << 31)).view(F32)


def _encode_small(single: Value, layout: Format) -> Value:
    dropped = 23 - layout.mantissa_bits
    bits = single.view(U32)
    magnitude = bits & 0x7FFFFFFF
    rebiased = (magnitude - ((127 - layout.bias) << 23)).to(S32)
    is_odd = (rebiased >> dropped) & 1
    code = ((rebiased + ((1 << (dropped - 1)) - 1) + is_odd) >> dropped).to(U32)
    if layout.bias < 127:
        # Adding this power of two leaves just the bits of a subnormal in the mantissa, rounded by the CPU.
        aligner_exponent = dropped + 1 - layout.bias
        aligned = magnitude.view(F32) + 2.0**aligner_exponent
        subnormal = aligned.view(U32) - ((127 + aligner_exponent) << 23)
        code = smaller(choose(rebiased < (1 << 23), subnormal, code), layout.overflow)
    code = choose(magnitude > _INFINITY, layout.nan, code)
    signed = code | ((bits >> 31) << layout.sign_shift)
    if layout.has_minus_zero:
        return signed
    return choose(code == 0, code, signed)
