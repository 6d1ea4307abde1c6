"""How the bits of an element become a number, and back.

A kind is `iN` (unsigned), `sN` (signed), `f32`, `f64`, or one of the small float formats. Registers hold elements
zero-extended, and small floats compute as float32.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kpatch.emulator.native.primitives import bits_of_double, bits_of_float, double_of_bits, float_of_bits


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


FORMATS = {
    "f16": Format(5, 10, 15, 0x7BFF, 0x7C00, 0x7E00, 0x7C00),
    "bf16": Format(8, 7, 127, 0x7F7F, 0x7F80, 0x7FC0, 0x7F80),
    "e4m3": Format(4, 3, 7, 0x7E, 0x7F, 0x7F),
    "e5m2": Format(5, 2, 15, 0x7B, 0x7C, 0x7E, 0x7C),
    "e4m3fnuz": Format(4, 3, 8, 0x7F, 0x80, 0x80),  # gfx942: minus zero is the NaN
    "e5m2fnuz": Format(5, 2, 16, 0x7F, 0x80, 0x80),
    "e2m3": Format(2, 3, 1, 0x1F, 0x1F, 0x1F),  # The formats without a NaN saturate.
    "e3m2": Format(3, 2, 3, 0x1F, 0x1F, 0x1F),
    "e2m1": Format(2, 1, 1, 0x7, 0x7, 0x7),
}
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


@functools.cache
def bits_in(kind: str) -> int:
    return 1 + FORMATS[kind].exponent_bits + FORMATS[kind].mantissa_bits if kind in FORMATS else int(kind[1:])


def _same(value: int) -> int:
    return value


def _bf16(code: int) -> float:
    return float_of_bits(code << 16)


@functools.cache
def decoder(kind: str) -> Callable[[int], Any]:
    if kind in ("f32", "f64", "bf16"):
        decoders: dict[str, Any] = {"f32": float_of_bits, "f64": double_of_bits, "bf16": _bf16}
        return decoders[kind]
    if kind in FORMATS:
        return _small_float_decoder(FORMATS[kind])
    sign = 1 << bits_in(kind) - 1
    return _same if kind[0] == "i" or bits_in(kind) == 64 else lambda code: (code ^ sign) - sign


@functools.cache
def encoder(kind: str) -> Callable[[Any], int]:
    """Floats round to nearest even. To an integer they truncate and saturate, and NaN gives 0, as on the GPU."""
    if kind == "f32":
        return lambda value: bits_of_float(np.float32(value))
    if kind == "f64":
        return lambda value: bits_of_double(np.float64(value))
    if kind in FORMATS:
        return _small_float_encoder(FORMATS[kind])
    mask = (1 << bits_in(kind)) - 1 if bits_in(kind) < 64 else -1
    return lambda value: np.int64(value) & mask  # type: ignore[return-value]


def _small_float_decoder(layout: Format) -> Callable[[int], float]:
    exponent_bits, mantissa_bits, bias, largest, _, nan, infinity = layout
    sign_shift = exponent_bits + mantissa_bits
    smallest = np.float32(2.0 ** (1 - bias - mantissa_bits))
    nan_as_zero = nan if nan >> sign_shift else -1

    def decode(code: int) -> float:
        magnitude = code & (1 << sign_shift) - 1
        normal = (magnitude << 23 - mantissa_bits) + (127 - bias << 23)
        subnormal = bits_of_float(np.float32(np.int32(magnitude)) * smallest)
        bits = normal if magnitude >> mantissa_bits else subnormal
        bits = _NAN if (magnitude > largest) | (code == nan_as_zero) else bits
        bits = _INFINITY if magnitude == infinity else bits
        return float_of_bits(bits | code >> sign_shift << 31)

    return decode


def _small_float_encoder(layout: Format) -> Callable[[Any], int]:
    exponent_bits, mantissa_bits, bias, largest, overflow, nan, _ = layout
    sign_shift, dropped = exponent_bits + mantissa_bits, 23 - mantissa_bits
    has_minus_zero = not nan >> sign_shift
    # Adding this leaves just the bits of a subnormal in a float32's mantissa, rounded by the CPU.
    aligner = np.float32(2.0 ** (dropped + 1 - bias))

    def encode(value: Any) -> int:
        bits = bits_of_float(np.float32(value))
        magnitude = bits & 0x7FFFFFFF
        rebiased = magnitude - (127 - bias << 23)
        code = rebiased + (1 << dropped - 1) - 1 + (rebiased >> dropped & 1) >> dropped
        if bias < 127:
            subnormal = bits_of_float(float_of_bits(magnitude) + aligner) - bits_of_float(aligner)
            code = subnormal if rebiased < 1 << 23 else code
        code = overflow if code > largest else code
        code = nan if magnitude > _INFINITY else code
        return code | (bits >> 31 << sign_shift if has_minus_zero or code else 0)

    return encode
