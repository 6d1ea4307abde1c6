"""Integer and floating-point operations, element by element."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kpatch.emulator import ir
from kpatch.emulator.native import rules
from kpatch.emulator.translate.builder import Builder, Element, constant, constant_of, joined, resized, split, width_of
from kpatch.emulator.translate.table import Elements, canonical_name, handles
from kpatch.errors import UnsupportedError

# The rule, and whether it reads its operands as unsigned (i) or signed (s)
INTEGER_RULES: dict[str, tuple[Any, str]] = {
    "add": (operator.add, "i"),
    "sub": (operator.sub, "i"),
    "mul": (operator.mul, "i"),
    "and": (operator.and_, "i"),
    "or": (operator.or_, "i"),
    "xor": (operator.xor, "i"),
    "shl": (rules.shift_left, "i"),
    "lshr": (rules.shift_right, "i"),
    "ashr": (rules.shift_right_signed, "s"),
    "udiv": (rules.divide_unsigned, "i"),
    "urem": (rules.remainder_unsigned, "i"),
    "sdiv": (rules.divide_signed, "s"),
    "srem": (rules.remainder_signed, "s"),
    "smax": (max, "s"),
    "smin": (min, "s"),
    "umax": (rules.max_unsigned, "i"),
    "umin": (rules.min_unsigned, "i"),
    "abs": (abs, "s"),
    "ctpop": (rules.ones, "i"),
}
_NARROW_SHIFTS = {"shl": rules.shift_left32, "lshr": rules.shift_right32, "ashr": rules.shift_right32}
_BIT_COUNTS = {"ctlz": rules.leading_zeros, "cttz": rules.trailing_zeros, "bitreverse": rules.reversed_bits}

FLOAT_RULES: dict[str, Any] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "frem": np.fmod,
    "fneg": operator.neg,
    "fabs": abs,
    "copysign": np.copysign,
    **dict.fromkeys(("maxnum", "fmax", "maximumnum"), rules.max_number),
    **dict.fromkeys(("minnum", "fmin", "minimumnum"), rules.min_number),
    "maximum": rules.maximum,
    "minimum": rules.minimum,
    "fmed3": rules.median,
    **dict.fromkeys(("fma", "fmuladd"), rules.fma),
    **dict.fromkeys(("rint", "nearbyint", "roundeven"), np.rint),
    "round": rules.round_half_away,
    "rsqrt": rules.reciprocal_sqrt,
    "pow": np.power,
    "erf": math.erf,
    "erfc": math.erfc,
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "sqrt", "exp", "exp2", "expm1")},
    **{
        name: getattr(np, name)
        for name in ("log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{name: getattr(math, name) for name in ("asin", "acos", "atan", "atan2")},
}
_HARDWARE_RULES = {
    "exp2": np.exp2,
    "log": np.log2,
    "rcp": rules.reciprocal,
    "rsq": rules.reciprocal_sqrt,
    "sqrt": np.sqrt,
}

# The rule, the kind of its operands, and whether they are swapped
_INTEGER_PREDICATES = [
    (operator.eq, "i", False),
    (operator.ne, "i", False),
    *((rule, "s", swapped) for swapped in (False, True) for rule in (operator.lt, operator.le)),
    *((rule, "i", swapped) for swapped in (False, True) for rule in (rules.below, rules.at_most)),
]
# MLIR's order: false, oeq, ogt, oge, olt, ole, one, ord, ueq, ugt, uge, ult, ule, une, uno, true.
# Each unordered one is the negation of an ordered one.
_ORDERED = {
    1: operator.eq,
    2: operator.gt,
    3: operator.ge,
    4: operator.lt,
    5: operator.le,
    6: rules.less_or_greater,
    14: rules.unordered,
}
_NEGATED = {7: 14, 8: 6, 9: 5, 10: 4, 11: 3, 12: 2, 13: 1}


def _short_name(op: ir.Op) -> str:
    return canonical_name(op).rpartition(".")[2]


def integer(b: Builder, name: str, *operands: Element) -> Element:
    rule, sign = INTEGER_RULES[name]
    width = width_of(operands[0])
    if width > 32 and name in ("and", "or", "xor"):
        return joined(integer(b, name, *pair) for pair in zip(*(split(operand, 32) for operand in operands)))
    if width > 64:
        raise UnsupportedError(f"arithmetic on {width} bits is not implemented")
    amount = constant_of(operands[-1])
    if name in ("udiv", "urem") and amount and amount.bit_count() == 1:
        name, amount = ("lshr", amount.bit_length() - 1) if name == "udiv" else ("and", amount - 1)
        return integer(b, name, operands[0], constant(amount, width))
    if amount == 0 and name in ("add", "sub", "or", "xor", "shl", "lshr", "ashr"):
        return operands[0]
    rule = _NARROW_SHIFTS.get(name, rule) if width <= 32 else rule
    # Unsigned operands are zero-extended, so narrow ones share the routines of 32 bits.
    kind = f"s{width}" if sign == "s" else "i64" if width > 32 else "i32"
    return b.compute(rule, f"i{width}" + f" {kind}" * len(operands), *operands)


def floating(b: Builder, rule: Any, scalar: str, *operands: Element) -> Element:
    """Half precision computes in float32 and rounds once more, which is exact for the basic operations."""
    if scalar in ("f32", "f64"):
        return b.compute(rule, " ".join([scalar] * (1 + len(operands))), *operands)
    widened = [convert(b, operand, scalar, "f32") for operand in operands]
    return convert(b, floating(b, rule, "f32", *widened), "f32", scalar)


def convert(b: Builder, value: Element, source: str, target: str) -> Element:
    return value if source == target else b.compute(rules.same, f"{target} {source}", value)


def negation(b: Builder, condition: Element) -> Element:
    return integer(b, "xor", condition, constant(1, 1))


@handles(rf"llvm\.(intr\.)?({'|'.join(INTEGER_RULES)})")
def integer_op(b: Builder, op: ir.Op, *operands: Elements) -> Elements:
    name = _short_name(op)
    return [integer(b, name, *each) for each in zip(*operands[: 1 if name == "abs" else 2])]


@handles(rf"llvm\.intr\.({'|'.join(_BIT_COUNTS)})")
def count_bits(b: Builder, op: ir.Op, values: Elements, *_: Elements) -> Elements:
    width = width_of(values[0])
    return [b.compute(_BIT_COUNTS[_short_name(op)], f"i{width} i64 i32", value, constant(width)) for value in values]


@handles(r"llvm\.intr\.bswap")
def swap_bytes(b: Builder, op: ir.Op, values: Elements) -> Elements:
    return [joined(reversed(split(value, 8))) for value in values]


@handles(r"rocdl\.perm")
def permute_bytes(b: Builder, op: ir.Op, *operands: Elements) -> Element:
    return b.compute(rules.permute_bytes, "i32 i32 i32 i32", *map(joined, operands))


@handles(rf"llvm\.(intr\.)?({'|'.join(FLOAT_RULES)})", r"rocdl\.(fmed3|tanh)")
def float_op(b: Builder, op: ir.Op, *operands: Elements) -> Elements:
    return [floating(b, FLOAT_RULES[_short_name(op)], op.results[0].type.scalars[0], *each) for each in zip(*operands)]


@handles(rf"rocdl\.({'|'.join(_HARDWARE_RULES)})")
def hardware_math(b: Builder, op: ir.Op, value: Elements) -> Element:
    scalar, result = op.results[0].type.name, value[0]
    flush = [rules.flush] if scalar == "f32" else []
    for rule in [*flush, _HARDWARE_RULES[_short_name(op)], *flush]:
        result = floating(b, rule, scalar, result)
    return result


@handles(r"llvm\.intr\.ldexp")
def scale_by_power(b: Builder, op: ir.Op, values: Elements, exponents: Elements) -> Elements:
    scalar = op.results[0].type.scalars[0]
    return [
        b.compute(rules.scale_by_power, f"{scalar} {scalar} s{width_of(power)}", value, power)
        for value, power in zip(values, exponents)
    ]


def compare_integers(b: Builder, predicate: int, left: Element, right: Element) -> Element:
    rule, sign, is_swapped = _INTEGER_PREDICATES[predicate]
    width = width_of(left)
    kind = f"s{width}" if sign == "s" else "i64" if width > 32 else "i32"
    return b.compute(rule, f"i1 {kind} {kind}", *((right, left) if is_swapped else (left, right)))


@handles(r"llvm\.icmp")
def integer_comparison(b: Builder, op: ir.Op, left: Elements, right: Elements) -> Elements:
    return [compare_integers(b, op.integer("predicate"), *pair) for pair in zip(left, right)]


@handles(r"llvm\.fcmp")
def float_comparison(b: Builder, op: ir.Op, left: Elements, right: Elements) -> Elements:
    predicate, scalar = op.integer("predicate"), op.operands[0].type.scalars[0]
    if predicate in (0, 15):
        return [constant(predicate, 1)] * len(left)
    kind, rule = "f64" if scalar == "f64" else "f32", _ORDERED[_NEGATED.get(predicate, predicate)]
    results = [
        b.compute(rule, f"i1 {kind} {kind}", *(convert(b, each, scalar, kind) for each in pair))
        for pair in zip(left, right)
    ]
    return [negation(b, result) for result in results] if predicate in _NEGATED else results


@handles(r"llvm\.(sext|sitofp|uitofp|fpext|fptrunc)")
def conversion(b: Builder, op: ir.Op, values: Elements) -> Elements:
    source, target = op.operands[0].type.scalars[0], op.results[0].type.scalars[0]
    if op.name == "llvm.uitofp" and source == "i64":
        return [b.compute(rules.unsigned_value, f"{target} i64", value) for value in values]
    source = f"s{source[1:]}" if op.name in ("llvm.sext", "llvm.sitofp") else source
    return [convert(b, value, source, target) for value in values]


@handles(r"llvm\.fpto[su]i")
def float_to_integer(b: Builder, op: ir.Op, values: Elements) -> Elements:
    width, source = ir.bits_of(op.results[0].type.scalars[0]), op.operands[0].type.scalars[0]
    bits = max(width, 32)  # The hardware saturates at 32 bits, and a narrower result is cut from that.
    lowest, highest = (
        (-1 << bits - 1, (1 << bits - 1) - 1) if op.name == "llvm.fptosi" else (0, (1 << min(bits, 63)) - 1)
    )
    limits = constant(lowest, 64), constant(highest, 64)
    return [
        resized(b.compute(rules.to_integer, f"i{bits} {source} s64 s64", value, *limits), width) for value in values
    ]


@handles(r"llvm\.intr\.vector\.reduce\.\w+")
def reduction(b: Builder, op: ir.Op, *operands: Elements) -> Element:
    """In order, from the start value if there is one."""
    name, scalar = _short_name(op), op.results[0].type.name
    step: Callable[[Element, Element], Element] = functools.partial(integer, b, name)
    if name not in INTEGER_RULES:
        step = functools.partial(floating, b, FLOAT_RULES.get(name) or FLOAT_RULES[name[1:]], scalar)
    return functools.reduce(step, (element for operand in operands for element in operand))
