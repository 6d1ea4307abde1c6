"""What each operation does to its elements. Integers arrive in 32 or 64 bits, and results are cut to their kind.

Where LLVM leaves a result undefined, as for a division by zero, a rule returns something and never traps.
"""

from __future__ import annotations

import math

from kpatch.emulator.native.staging import (
    BOOL,
    F32,
    F64,
    S32,
    U32,
    U64,
    WORD,
    Type,
    Value,
    call_named,
    choose,
    concatenated,
    intrinsic,
    larger,
    like,
    smaller,
)

_SMALLEST_NORMAL = 2.0**-126


def same(a: Value) -> Value:
    return a


def second(a: Value, b: Value) -> Value:
    return b


def select(condition: Value, a: Value, b: Value) -> Value:
    return choose(condition != 0, a, b)


def host_intrinsic(name: str, *operands: Value) -> Value:
    """For those that mean the same on every processor, or that only approximate."""
    return intrinsic(name, *operands)


def c_library(name: str, a: Value) -> Value:
    """A function of doubles for which LLVM has no intrinsic."""
    results = [call_named(name, F64, a[lane].to(F64)) for lane in range(a.type.length)]
    return concatenated([each.cast(F64.times(1)) for each in results])


# Integers


def shift_left(a: Value, count: Value) -> Value:
    """The hardware takes a count modulo the width."""
    return a << (count & (a.type.bits - 1))


def shift_right(a: Value, count: Value) -> Value:
    return a >> (count & (a.type.bits - 1))


def insert_bits(into: Value, source: Value, control: Value) -> Value:
    """The control holds the source offset, the width and the target offset, a byte each."""
    mask = shift_right(like(0xFFFFFFFF, source.type), -(control >> 8))
    return into | shift_left(shift_right(source, control) & mask, control >> 16)


def divide(a: Value, b: Value) -> Value:
    is_trivial = b == 0
    if a.type.family == "s":  # Dividing the lowest number by -1 would trap.
        is_trivial |= b == -1
    divisor = choose(is_trivial, 1, b)
    if a.type.bits == 32:  # Exact, and CPUs divide vectors only of floats.
        quotient = (a.to(F64) / divisor.to(F64)).to(a.type)
    else:
        quotient = a // divisor
    return choose(is_trivial, -a, quotient)


def remainder(a: Value, b: Value) -> Value:
    return a - divide(a, b) * b


def minimum(a: Value, b: Value) -> Value:
    return smaller(a, b)


def maximum(a: Value, b: Value) -> Value:
    return larger(a, b)


def magnitude(a: Value) -> Value:
    return choose(a < 0, -a, a)


def nand(a: Value, b: Value) -> Value:
    return ~(a & b)


def increment_wrapping(a: Value, limit: Value) -> Value:
    return choose(a >= limit, 0, a + 1)


def decrement_wrapping(a: Value, limit: Value) -> Value:
    return choose((a == 0) | (a > limit), limit, a - 1)


def exchange_if_equal(old: Value, expected: Value, new: Value) -> Value:
    return choose(old == expected, new, old)


def in_top_bits(name: str, width: int, *operands: Value) -> Value:
    """A saturating operation at any width: moved to the top of their type, operands overflow where it does."""
    spare = operands[0].type.bits - width
    return intrinsic(name, *(each << spare for each in operands)) >> spare


def leading_zeros(width: int, a: Value) -> Value:
    return call_named(f"llvm.ctlz.{a.type.suffix}", a.type, a, like(0, BOOL)) - (a.type.bits - width)


def trailing_zeros(width: int, a: Value) -> Value:
    return smaller(call_named(f"llvm.cttz.{a.type.suffix}", a.type, a, like(0, BOOL)), width)


def reversed_bits(width: int, a: Value) -> Value:
    return intrinsic("bitreverse", a) >> (a.type.bits - width)


def bit_field(a: Value, offset: Value, width: Value) -> Value:
    """v_bfe_u32, or with a signed `a` v_bfe_i32."""
    spare = -width.to(a.type)
    field = shift_right(shift_left(shift_right(a, offset.to(a.type)), spare), spare)
    return choose((width & 31) == 0, 0, field)


def permute_bytes(high: Value, low: Value, selectors: Value) -> Value:
    """v_perm_b32: 0 to 7 pick a byte, 8 to 11 spread the sign of a half, 12 is 0x00 and anything above is 0xFF."""
    result = like(0, high.type)
    for shift in range(0, 32, 8):
        selector = (selectors >> shift) & 255
        byte = shift_right(choose((selector & 4) != 0, high, low), selector << 3)
        half = shift_right(choose((selector & 2) != 0, high, low), selector << 4)
        byte = choose(selector < 8, byte, -((half >> 15) & 1))
        byte = choose(selector == 12, 0, byte)
        byte = choose(selector > 12, 255, byte)
        result |= (byte & 255) << shift
    return result


# Conversions


def to_single(a: Value) -> Value:
    return a.to(F32)


def to_double(a: Value) -> Value:
    return a.to(F64)


def to_integer(is_signed: bool, bits: int, a: Value) -> Value:
    """Truncates and saturates, and NaN gives 0."""
    lowest = -(1 << (bits - 1)) if is_signed else 0
    end = lowest + (1 << bits)
    if bits > 32:
        target = WORD if is_signed else U64
    else:
        target = S32 if is_signed else U32
    is_inside = (a > lowest) & (a < end)
    result = choose(is_inside, a, 0).to(target)
    result = choose(a <= lowest, lowest, result)
    return choose(a >= end, end - 1, result)


def clamp_finite(largest: float, a: Value) -> Value:
    """What the mode FP16_OVFL does before a conversion: an infinity stays one."""
    size = intrinsic("fabs", a)
    return choose((size > largest) & (size < math.inf), intrinsic("copysign", largest, a), a)


def toward_zero_f16(a: Value) -> Value:
    """The float32 that v_cvt_pkrtz makes a half of."""
    bounded = clamp_finite(65504.0, a)
    normal = (bounded.view(U32) & 0xFFFFE000).view(F32)
    subnormal = intrinsic("trunc", a * 2.0**24) * 2.0**-24
    return choose(is_nan(a), a, choose(intrinsic("fabs", a) < 2.0**-14, subnormal, normal))


def power_of_two(exponent: Value) -> Value:
    """An E8M0 scale: 2**(exponent - 127), and NaN for 255."""
    bits = choose(exponent == 0, 1 << 22, exponent << 23)
    return choose(exponent == 255, 0x7FC00000, bits).view(F32)


def half_power_of_two(exponent: Value) -> Value:
    return power_of_two(exponent) * 0.5


def times_scale(a: Value, scale: Value) -> Value:
    """The scaled conversions use only the exponent of their float32 scale."""
    return a * power_of_two((scale >> 23) & 255)


def over_scale(a: Value, scale: Value) -> Value:
    return a / power_of_two((scale >> 23) & 255)


def sixteenths(nibble: Value) -> Value:
    return nibble.to(F32) / 16


# Floats


def is_nan(a: Value) -> Value:
    return a != a


def unordered(a: Value, b: Value) -> Value:
    return is_nan(a) | is_nan(b)


def less_or_greater(a: Value, b: Value) -> Value:
    return (a < b) | (a > b)


def _bits(a: Value) -> Value:
    return a.view(Type("u", a.type.bits))


def max_number(a: Value, b: Value) -> Value:
    """A NaN loses, and +0 is above -0."""
    tied = (_bits(a) & _bits(b)).view(a.type)
    return choose(a == b, tied, choose((b > a) | is_nan(a), b, a))


def min_number(a: Value, b: Value) -> Value:
    tied = (_bits(a) | _bits(b)).view(a.type)
    return choose(a == b, tied, choose((b < a) | is_nan(a), b, a))


def max_or_nan(a: Value, b: Value) -> Value:
    return choose(unordered(a, b), math.nan, max_number(a, b))


def min_or_nan(a: Value, b: Value) -> Value:
    return choose(unordered(a, b), math.nan, min_number(a, b))


def median(a: Value, b: Value, c: Value) -> Value:
    """With a NaN among them, v_med3 gives the least of the others."""
    low = min_number(a, b)
    middle = max_number(low, min_number(max_number(a, b), c))
    return choose(unordered(a, b) | is_nan(c), min_number(low, c), middle)


def fma_in_double(a: Value, b: Value, c: Value) -> Value:
    """For halves, whose result would be rounded twice on the way through a float32."""
    return intrinsic("fma", a.to(F64), b.to(F64), c.to(F64))


def reciprocal(a: Value) -> Value:
    return like(1, a.type) / a


def reciprocal_sqrt(a: Value) -> Value:
    return reciprocal(intrinsic("sqrt", a.to(F64)))


def in_turns(name: str, a: Value) -> Value:
    """The hardware's own sine and cosine take a fraction of a circle."""
    return intrinsic(name, a.to(F64) * math.tau)


def segment_of_two_over_pi(a: Value, segment: Value) -> Value:
    """v_trig_preop_f64: 53 bits of 2/pi, counted from the first that matters for the sine of `a`."""
    exponent = (a.view(U64) >> 52) & 0x7FF
    skipped = (segment.to(U64) & 31) * 53 + larger(exponent, 1077) - 1077
    words = _two_over_pi_in_words()
    high = low = like(0, exponent.type)
    for index, word in enumerate(words):
        high = choose(skipped >> 6 == index, word, high)
        low = choose((skipped >> 6) + 1 == index, word, low)
    bits = intrinsic("fshl", high, low, skipped) >> 11
    scale = choose(exponent >= 1968, 128, like(0, exponent.type)) - 53 - skipped
    return scale_by_power(bits.to(F64), scale.to(S32))


def _two_over_pi_in_words() -> list[int]:
    """The 1201 bits that the hardware has, highest first. Pi comes from Euler's series for the arctangent of 1."""
    one = 1 << 1280
    half_pi, term, index = 0, one, 0
    while term:
        half_pi += term
        index += 1
        term = term * index // (2 * index + 1)
    bits = ((one << 1201) // half_pi) << 15
    return [(bits >> shift) % (1 << 64) for shift in range(1152, -1, -64)]


def fraction(below_one: float, a: Value) -> Value:
    part = a - intrinsic("floor", a)
    return choose(part > below_one, below_one, part)


def flush(a: Value) -> Value:
    """A float32 subnormal becomes a zero."""
    return choose(intrinsic("fabs", a) < _SMALLEST_NORMAL, intrinsic("copysign", 0, a), a)


def scale_by_power(a: Value, exponent: Value) -> Value:
    if a.type.bits == 64:
        return call_named(f"llvm.ldexp.{a.type.suffix}.{exponent.type.suffix}", a.type, a, exponent)
    bounded = larger(smaller(exponent, 400), -400).to(WORD)
    return a.to(F64) * ((bounded + 1023) << 52).view(F64)


def binary_exponent(a: Value) -> Value:
    """The exponent that frexp gives: 0 for a zero, an infinity and a NaN."""
    size = intrinsic("fabs", a.to(F64))
    is_tiny = size < 2.0**-1000
    stored = (choose(is_tiny, size * 2.0**100, size).view(U64) >> 52).to(S32) - 1022
    return choose((size > 0) & (size < math.inf), choose(is_tiny, stored - 100, stored), 0)


def in_classes(exponent_bits: int, mantissa_bits: int, code: Value, classes: Value) -> Value:
    """Whether a float is in one of the classes that have a bit: the two NaNs, and then from -inf up to +inf."""
    sign_shift = exponent_bits + mantissa_bits
    size = code & ((1 << sign_shift) - 1)
    infinity = ((1 << exponent_bits) - 1) << mantissa_bits
    rank = (size > 0).to(U32) + (size >= (1 << mantissa_bits)).to(U32) + (size >= infinity).to(U32)
    position = choose((code >> sign_shift) != 0, 5 - rank, 6 + rank)
    is_quiet = (size >> (mantissa_bits - 1)).to(U32) & 1
    return (classes >> choose(size > infinity, is_quiet, position)) & 1


def exp2(a: Value) -> Value:
    if a.type.bits == 64:
        return intrinsic("exp2", a)
    bounded = _bounded(a, 200)
    whole = intrinsic("roundeven", bounded)
    return _exponential((bounded - whole) * math.log(2), whole)


def exp(a: Value) -> Value:
    if a.type.bits == 64:
        return intrinsic("exp", a)
    bounded = _bounded(a, 140)
    whole = intrinsic("roundeven", bounded * math.log2(math.e))
    log2_high = 0.693359375  # Its products with the whole part are exact.
    rest = intrinsic("fma", whole, -log2_high, bounded)
    return _exponential(intrinsic("fma", whole, log2_high - math.log(2), rest), whole)


def _bounded(a: Value, limit: float) -> Value:
    return choose(a > limit, limit, choose(a < -limit, -limit, a))


def _exponential(rest: Value, whole: Value) -> Value:
    """e**rest * 2**whole, to about one unit in the last place. The C library has no form of it for vectors."""
    series = like(1 / math.factorial(7), rest.type)
    for power in range(6, -1, -1):
        series = intrinsic("fma", series, rest, 1 / math.factorial(power))
    exponent = choose(is_nan(whole), 0, whole).to(S32)
    half = exponent >> 1
    for part in (half, exponent - half):  # Each power is a normal float, and only the last product rounds.
        series *= ((part + 127) << 23).view(F32)
    return series
