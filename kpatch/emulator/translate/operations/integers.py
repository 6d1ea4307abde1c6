"""Integer operations, element by element."""

from __future__ import annotations

import functools
import operator
from typing import NamedTuple

from kpatch.emulator.ir.model import Op
from kpatch.emulator.native import rules
from kpatch.emulator.native.lanes import LaneRule
from kpatch.emulator.translate.builder import Builder, RuleLike
from kpatch.emulator.translate.elements import (
    Element,
    Elements,
    constant,
    constant_of,
    joined,
    resized,
    shifted_right,
    split,
    width_of,
)
from kpatch.emulator.translate.table import amdgcn, handles
from kpatch.errors import UnsupportedError


class IntegerRule(NamedTuple):
    rule: RuleLike
    is_signed: bool = False

    def kind(self, width: int) -> str:
        if width > 64:
            raise UnsupportedError(f"arithmetic on {width} bits is not implemented")
        if self.is_signed:
            return f"s{width}"
        return "i64" if width > 32 else "i32"  # Registers are zero-extended, so narrow widths share routines.


INSTRUCTIONS = {
    "add": IntegerRule(operator.add),
    "sub": IntegerRule(operator.sub),
    "mul": IntegerRule(operator.mul),
    "and": IntegerRule(operator.and_),
    "or": IntegerRule(operator.or_),
    "xor": IntegerRule(operator.xor),
    "shl": IntegerRule(rules.shift_left),
    "lshr": IntegerRule(rules.shift_right),
    "ashr": IntegerRule(rules.shift_right, is_signed=True),
    "udiv": IntegerRule(rules.divide),
    "urem": IntegerRule(rules.remainder),
    "sdiv": IntegerRule(rules.divide, is_signed=True),
    "srem": IntegerRule(rules.remainder, is_signed=True),
}
EXTREMES = {
    "smax": IntegerRule(rules.maximum, is_signed=True),
    "smin": IntegerRule(rules.minimum, is_signed=True),
    "umax": IntegerRule(rules.maximum),
    "umin": IntegerRule(rules.minimum),
}
_PREDICATES = {"eq": IntegerRule(operator.eq), "ne": IntegerRule(operator.ne)}
for _name in ("lt", "le", "gt", "ge"):
    _PREDICATES[f"u{_name}"] = IntegerRule(getattr(operator, _name))
    _PREDICATES[f"s{_name}"] = IntegerRule(getattr(operator, _name), is_signed=True)
_BIT_COUNTS = {"llvm.ctlz": rules.leading_zeros, "llvm.cttz": rules.trailing_zeros}
_PROMISES = ("nuw", "nsw", "exact", "disjoint")
"""Breaking one leaves the result undefined, so the wrapped result is as right as any."""


def apply(b: Builder, wanted: IntegerRule, *operands: Element) -> Element:
    width = width_of(operands[0])
    return b.compute(wanted.rule, " ".join([f"i{width}"] + [wanted.kind(width)] * len(operands)), *operands)


def integer(b: Builder, name: str, left: Element, right: Element) -> Element:
    width, amount = width_of(left), constant_of(right)
    if amount == 0 and name in ("add", "sub", "or", "xor", "shl", "lshr", "ashr"):
        return left
    if name in ("and", "or", "xor") and width > 32:
        return joined(integer(b, name, *pair) for pair in zip(split(left, 32), split(right, 32)))
    if amount and amount.bit_count() == 1 and name in ("udiv", "urem"):
        if name == "urem":
            return integer(b, "and", left, constant(amount - 1, width))
        return integer(b, "lshr", left, constant(amount.bit_length() - 1, width))
    if amount and amount < width and name in ("shl", "lshr") and (width > 64 or amount == 32):
        if name == "shl":
            return resized(joined([constant(0, amount), left]), width)
        return resized(shifted_right(left, amount), width)
    if amount is not None and name == "add":
        return add_constant(b, left, amount)
    return apply(b, INSTRUCTIONS.get(name) or EXTREMES[name], left, right)


def add_constant(b: Builder, value: Element, amount: int) -> Element:
    """Remembers the sum's parts, because a memory instruction can add a constant by itself."""
    width = width_of(value)
    base, earlier = b.sums.get(value, (value, 0))
    amount = (amount + earlier) % (1 << width)
    if (known := constant_of(base)) is not None:
        return constant(known + amount, width)
    if not amount:
        return base
    total = apply(b, INSTRUCTIONS["add"], base, constant(amount, width))
    b.sums[total] = base, amount
    return total


def add(b: Builder, left: Element, right: Element) -> Element:
    """For addresses: the constants in both go last, where a memory instruction can take them."""
    if constant_of(left) is not None:
        left, right = right, left
    if (amount := constant_of(right)) is not None:
        return add_constant(b, left, amount)
    left, first = b.sums.get(left, (left, 0))
    right, second = b.sums.get(right, (right, 0))
    return add_constant(b, apply(b, INSTRUCTIONS["add"], left, right), first + second)


def sign_extended(b: Builder, value: Element, width: int) -> Element:
    own = width_of(value)
    if own >= width:
        return resized(value, width)
    if (known := constant_of(value)) is not None:
        sign_bit = known >> (own - 1)
        return constant(known - (sign_bit << own), width)
    return apply_as(b, rules.same, width, IntegerRule(rules.same, is_signed=True).kind(own), value)


def apply_as(b: Builder, rule: RuleLike, width: int, kind: str, value: Element) -> Element:
    if width > 64:
        raise UnsupportedError(f"arithmetic on {width} bits is not implemented")
    return b.compute(rule, f"i{width} {kind}", value)


def compare(b: Builder, predicate: str, left: Element, right: Element) -> Element:
    wanted = _PREDICATES[predicate]
    kind = wanted.kind(width_of(left))
    return b.compute(wanted.rule, f"i1 {kind} {kind}", left, right)


def negation(b: Builder, condition: Element) -> Element:
    return integer(b, "xor", condition, constant(1, 1))


def _short_name(op: Op) -> str:
    return op.name.rpartition(".")[2]


@handles(*INSTRUCTIONS, *(f"llvm.{name}" for name in EXTREMES), flags=_PROMISES)
def binary(b: Builder, op: Op, left: Elements, right: Elements) -> Elements:
    return [integer(b, _short_name(op), *pair) for pair in zip(left, right)]


@handles("icmp", flags=(*_PREDICATES, "samesign"))
def comparison(b: Builder, op: Op, left: Elements, right: Elements) -> Elements:
    return [compare(b, op.flags[-1], *pair) for pair in zip(left, right)]


@handles("llvm.scmp", "llvm.ucmp")
def three_way_comparison(b: Builder, op: Op, left: Elements, right: Elements) -> Elements:
    sign, width = _short_name(op)[0], op.type.bits // len(left)
    results = []
    for pair in zip(left, right):
        above, below = (resized(compare(b, sign + order, *pair), width) for order in ("gt", "lt"))
        results.append(integer(b, "sub", above, below))
    return results


@handles("sext")
def sign_extension(b: Builder, op: Op, values: Elements) -> Elements:
    return [sign_extended(b, value, op.type.bits // len(values)) for value in values]


@handles("llvm.abs")
def magnitude(b: Builder, op: Op, values: Elements, is_lowest_undefined: Elements) -> Elements:
    return [apply(b, IntegerRule(rules.magnitude, is_signed=True), value) for value in values]


@handles("llvm.ctpop")
def count_ones(b: Builder, op: Op, values: Elements) -> Elements:
    return [ones(b, value) for value in values]


def ones(b: Builder, value: Element) -> Element:
    return apply(b, IntegerRule(LaneRule(rules.host_intrinsic, ("ctpop",))), value)


@handles(*_BIT_COUNTS)
def count_zeros(b: Builder, op: Op, values: Elements, is_zero_undefined: Elements) -> Elements:
    rule = LaneRule(_BIT_COUNTS[op.name], (width_of(values[0]),))
    return [apply(b, IntegerRule(rule), value) for value in values]


@handles("llvm.bitreverse")
def reverse_bits(b: Builder, op: Op, values: Elements) -> Elements:
    rule = LaneRule(rules.reversed_bits, (width_of(values[0]),))
    return [apply(b, IntegerRule(rule), value) for value in values]


@handles("llvm.bswap")
def swap_bytes(b: Builder, op: Op, values: Elements) -> Elements:
    return [joined(reversed(split(value, 8))) for value in values]


@handles("llvm.fshl", "llvm.fshr")
def funnel_shift(b: Builder, op: Op, highs: Elements, lows: Elements, counts: Elements) -> Elements:
    results = []
    for high, low, count in zip(highs, lows, counts):
        width = width_of(high)
        count = integer(b, "urem", count, constant(width, width))
        rest = integer(b, "sub", constant(width, width), count)
        if op.name == "llvm.fshl":
            up, down, unshifted = count, rest, high
        else:
            up, down, unshifted = rest, count, low
        shifted = integer(b, "or", integer(b, "shl", high, up), integer(b, "lshr", low, down))
        results.append(b.select(compare(b, "eq", count, constant(0, width)), unshifted, shifted))
    return results


@handles("llvm.sadd.sat", "llvm.ssub.sat", "llvm.uadd.sat", "llvm.usub.sat")
def saturating(b: Builder, op: Op, left: Elements, right: Elements) -> Elements:
    return [saturated(b, op.name.split(".")[1], *pair) for pair in zip(left, right)]


def saturated(b: Builder, name: str, left: Element, right: Element) -> Element:
    rule = LaneRule(rules.in_top_bits, (f"{name}.sat", width_of(left)))
    return apply(b, IntegerRule(rule, is_signed=name[0] == "s"), left, right)


@handles(*(f"llvm.{name}.with.overflow" for name in ("sadd", "ssub", "uadd", "usub")))
def with_overflow(b: Builder, op: Op, left: Elements, right: Elements) -> Elements:
    name = op.name.split(".")[1]
    wrapped = [integer(b, name[1:], *pair) for pair in zip(left, right)]
    bounded = [saturated(b, name, *pair) for pair in zip(left, right)]
    return wrapped + [compare(b, "ne", *pair) for pair in zip(wrapped, bounded)]


@handles(*(f"llvm.vector.reduce.{name}" for name in ("add", "mul", "and", "or", "xor", *EXTREMES)))
def reduction(b: Builder, op: Op, values: Elements) -> Element:
    return functools.reduce(functools.partial(integer, b, _short_name(op)), values)


@handles(*amdgcn("ubfe", "sbfe"))
def bit_field(b: Builder, op: Op, value: Elements, offset: Elements, width: Elements) -> Element:
    if op.type.name != "i32":
        raise UnsupportedError(f"a field of {op.type.name} is not implemented")
    kind = "s32" if _short_name(op) == "sbfe" else "i32"
    return b.compute(rules.bit_field, f"i32 {kind} i32 i32", value[0], offset[0], width[0])


@handles(*amdgcn("perm"))
def permute_bytes(b: Builder, op: Op, high: Elements, low: Elements, selectors: Elements) -> Element:
    known = constant_of(selectors[0])
    if known is not None and not known & 0xF8F8F8F8:  # Selectors from 8 up give signs or constants, not bytes.
        choices = split(low[0], 8) + split(high[0], 8)
        return joined(choices[selector] for selector in known.to_bytes(4, "little"))
    return b.compute(rules.permute_bytes, "i32 i32 i32 i32", high[0], low[0], selectors[0])


@handles(*amdgcn("sdot4", "udot4"))
def byte_dot(b: Builder, op: Op, left: Elements, right: Elements, start: Elements, clamps: Elements) -> Element:
    is_signed = _short_name(op) == "sdot4"
    total = constant(0)
    for pair in zip(split(joined(left), 8), split(joined(right), 8)):
        first, second = (sign_extended(b, each, 32) if is_signed else resized(each, 32) for each in pair)
        total = integer(b, "add", total, integer(b, "mul", first, second))
    bounded = saturated(b, "sadd" if is_signed else "uadd", start[0], total)
    return b.select(clamps[0], bounded, integer(b, "add", start[0], total))
