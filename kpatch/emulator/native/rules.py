"""What each operation does to one element. Integers arrive as int64, and results are cut to their kind.

Where LLVM leaves a result undefined, as for a division by zero, a rule returns something and never traps.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kpatch.emulator.native.primitives import bits_of_float, count_ones, float_of_bits, fused_multiply_add, reverse_bits

Number = Any
_SMALLEST_NORMAL = np.float32(2.0**-126)


def same(a: Number) -> Number:
    return a


def second(a: Number, b: Number) -> Number:
    return b


def select(condition: int, a: int, b: int) -> int:
    return a if condition else b


def shift_left(a: int, count: int) -> int:
    return a << (count & 63)


def shift_left32(a: int, count: int) -> int:
    """The hardware takes a count modulo 32."""
    return a << (count & 31)


def shift_right(a: int, count: int) -> Number:
    return np.uint64(a) >> np.uint64(count & 63)


def shift_right32(a: int, count: int) -> int:
    """Arithmetic or logical, by the kind of `a`."""
    return a >> (count & 31)


def shift_right_signed(a: int, count: int) -> int:
    return a >> (count & 63)


def insert_bits(into: int, source: int, control: int) -> int:
    """The control holds the source offset, the width and the target offset, a byte each."""
    mask = np.uint32(0xFFFFFFFF) >> np.uint32(-(control >> 8) & 31)
    return into | (np.uint32(source) >> np.uint32(control & 31) & mask) << np.uint32(control >> 16 & 31)  # type: ignore[return-value]


def divide_unsigned(a: int, b: int) -> Number:
    return np.uint64(a) // np.uint64(b if b else 1)


def remainder_unsigned(a: int, b: int) -> Number:
    return np.uint64(a) % np.uint64(b if b else 1)


def divide_signed(a: int, b: int) -> Number:
    quotient = np.int64(divide_unsigned(abs(a), abs(b)))
    return -quotient if (a < 0) != (b < 0) else quotient


def remainder_signed(a: int, b: int) -> int:
    return a - divide_signed(a, b) * b


def below(a: int, b: int) -> Number:
    return np.uint64(a) < np.uint64(b)


def at_most(a: int, b: int) -> Number:
    return np.uint64(a) <= np.uint64(b)


def min_unsigned(a: int, b: int) -> int:
    return a if below(a, b) else b


def max_unsigned(a: int, b: int) -> int:
    return b if below(a, b) else a


def add_saturated32(a: int, b: int) -> int:
    return min(a + b, 0xFFFFFFFF)


def unsigned_value(a: int) -> Number:
    return np.uint64(a)


def ones(a: int) -> int:
    return count_ones(a)


def trailing_zeros(a: int, width: int) -> int:
    return min(count_ones((a & -a) - 1), width)


def leading_zeros(a: int, width: int) -> int:
    return trailing_zeros(reverse_bits(a), 64) - (64 - width)


def reversed_bits(a: int, width: int) -> Number:
    return shift_right(reverse_bits(a), 64 - width)


def permute_bytes(high: int, low: int, selectors: int) -> int:
    """v_perm_b32: 0 to 7 pick a byte, 8 to 11 spread a sign, 12 is 0x00 and anything above is 0xFF."""
    both, result = high << 32 | low, 0
    for shift in range(0, 32, 8):
        selector = selectors >> shift & 255
        sign = -(both >> 16 * (selector & 3) + 15 & 1)
        byte = both >> 8 * (selector & 7) if selector < 8 else sign if selector < 12 else 0 if selector == 12 else -1
        result |= (byte & 255) << shift
    return result


def to_integer(a: Number, lowest: int, highest: int) -> Number:
    return 0 if a != a else lowest if a <= lowest else highest if a >= highest else np.int64(a)


def unordered(a: Number, b: Number) -> Number:
    return (a != a) | (b != b)


def less_or_greater(a: Number, b: Number) -> Number:
    return (a < b) | (a > b)


def max_number(a: Number, b: Number) -> Number:
    """A NaN loses, and +0 is above -0."""
    return b if (a != a) | (b > a) | ((a == b) & (math.copysign(1.0, a) < 0)) else a


def min_number(a: Number, b: Number) -> Number:
    return -max_number(-a, -b)


def maximum(a: Number, b: Number) -> Number:
    """A NaN wins."""
    return a + b if unordered(a, b) else max_number(a, b)


def minimum(a: Number, b: Number) -> Number:
    return -maximum(-a, -b)


def median(a: Number, b: Number, c: Number) -> Number:
    if unordered(a, b) | (c != c):
        return min_number(min_number(a, b), c)
    return max_number(min_number(a, b), min_number(max_number(a, b), c))


def fma(a: Number, b: Number, c: Number) -> Number:
    return fused_multiply_add(a, b, c)


def reciprocal(a: Number) -> Number:
    return 1.0 / a


def reciprocal_sqrt(a: Number) -> Number:
    return 1.0 / np.sqrt(np.float64(a))


def round_half_away(a: Number) -> Number:
    return math.copysign(np.floor(abs(np.float64(a)) + 0.5), a)


def scale_by_power(a: Number, exponent: int) -> Number:
    return np.float64(a) * 2.0 ** np.float64(max(-1000, min(exponent, 1000)))


def flush(a: Number) -> Number:
    """The hardware's own exp2, log, rcp, rsq and sqrt take and give no float32 subnormals."""
    return a * np.float32(0) if abs(a) < _SMALLEST_NORMAL else a


def power_of_two(exponent: int) -> Number:
    """An E8M0 scale: 2**(exponent - 127), and NaN for 255."""
    return float_of_bits(0x7FC00000 if exponent == 255 else exponent << 23 if exponent else 1 << 22)


def half_power_of_two(exponent: int) -> Number:
    return power_of_two(exponent) * np.float32(0.5)


def times_scale(a: Number, scale: Number) -> Number:
    """The scaled conversions use only the exponent of their float32 scale."""
    return a * power_of_two(bits_of_float(scale) >> 23 & 255)


def over_scale(a: Number, scale: Number) -> Number:
    return a / power_of_two(bits_of_float(scale) >> 23 & 255)


def sixteenths(nibble: int) -> Number:
    return nibble / 16
