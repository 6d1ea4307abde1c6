"""Floating-point operations, element by element."""

from __future__ import annotations

import functools
import operator

from kpatch.emulator.ir.model import Op
from kpatch.emulator.ir.types import bits_of
from kpatch.emulator.native import rules
from kpatch.emulator.native.formats import FORMATS
from kpatch.emulator.native.lanes import LaneRule
from kpatch.emulator.translate.builder import Builder, RuleLike
from kpatch.emulator.translate.elements import Element, Elements, constant, immediate, resized, width_of
from kpatch.emulator.translate.operations.integers import integer, negation, sign_extended
from kpatch.emulator.translate.table import FAST_MATH, amdgcn, handles
from kpatch.errors import UnsupportedError


def _host(name: str) -> LaneRule:
    return LaneRule(rules.host_intrinsic, (name,))


_HOST_INTRINSICS = (
    "floor ceil trunc round roundeven sqrt fma pow log log2 log10 sin cos tan sinh cosh tanh asin acos atan atan2"
)
_INSTRUCTIONS: dict[str, RuleLike] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "frem": operator.mod,
}
_INTRINSICS: dict[str, RuleLike] = {
    **{name: _host(name) for name in _HOST_INTRINSICS.split()},
    "rint": _host("roundeven"),
    "nearbyint": _host("roundeven"),
    "fmuladd": _host("fma"),
    "exp": rules.exp,
    "exp2": rules.exp2,
    "maxnum": rules.max_number,
    "minnum": rules.min_number,
    "maximumnum": rules.max_number,
    "minimumnum": rules.min_number,
    "maximum": rules.max_or_nan,
    "minimum": rules.min_or_nan,
    "canonicalize": rules.same,
}
_DEVICE_LIBRARY: dict[str, RuleLike] = {
    **{name: _INTRINSICS[name] for name in (*_HOST_INTRINSICS.split(), "exp", "exp2", "rint") if name != "roundeven"},
    **{name: LaneRule(rules.c_library, (name,)) for name in ("erf", "erfc", "expm1", "log1p", "cbrt")},
    "fmax": rules.max_number,
    "fmin": rules.min_number,
    "fmod": operator.mod,
    "rsqrt": rules.reciprocal_sqrt,
}
RULES: dict[str, RuleLike] = {**_INSTRUCTIONS, "llvm.amdgcn.fmed3": rules.median}
RULES.update({f"llvm.{name}": rule for name, rule in _INTRINSICS.items()})
for _scalar in ("f16", "f32", "f64"):
    RULES.update({f"__ocml_{name}_{_scalar}": rule for name, rule in _DEVICE_LIBRARY.items()})

_OPERAND_COUNTS: dict[RuleLike, int] = {
    **dict.fromkeys([*_INSTRUCTIONS.values(), _host("pow"), _host("atan2")], 2),
    **dict.fromkeys([rules.max_number, rules.min_number, rules.max_or_nan, rules.min_or_nan], 2),
    **dict.fromkeys([_host("fma"), rules.median], 3),
}
"""The other rules take one."""
_HARDWARE_RULES: dict[str, RuleLike] = {
    "exp2": rules.exp2,
    "log": _host("log2"),
    "rcp": rules.reciprocal,
    "rsq": rules.reciprocal_sqrt,
    "sqrt": _host("sqrt"),
    "sin": LaneRule(rules.in_turns, ("sin",)),
    "cos": LaneRule(rules.in_turns, ("cos",)),
}
_ORDERED = {
    "oeq": operator.eq,
    "ogt": operator.gt,
    "oge": operator.ge,
    "olt": operator.lt,
    "ole": operator.le,
    "one": rules.less_or_greater,
    "uno": rules.unordered,
}
_OPPOSITES = {"une": "oeq", "ule": "ogt", "ult": "oge", "uge": "olt", "ugt": "ole", "ueq": "one", "ord": "uno"}
_REDUCTIONS = {"fmax": "maxnum", "fmin": "minnum", "fmaximum": "maximum", "fminimum": "minimum"}
_LAYOUTS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
"""The bits of the exponent and the mantissa."""


def _computed_in(scalar: str) -> str:
    """The host has no arithmetic on floats below 32 bits."""
    return "f64" if scalar == "f64" else "f32"


def convert(b: Builder, value: Element, source: str, target: str) -> Element:
    """Between two kinds of floats."""
    if source == target:
        return value
    if b.modes.clamps_overflow and target in FORMATS and target != "bf16":
        wide = _computed_in(source)
        limit = LaneRule(rules.clamp_finite, (FORMATS[target].largest_value,))
        value, source = b.compute(limit, f"{wide} {source}", value), wide
    return b.compute(rules.same, f"{target} {source}", value)


def flushed(b: Builder, value: Element, scalar: str) -> Element:
    if scalar == "f32" and b.modes.flushes_subnormals:
        return b.compute(rules.flush, "f32 f32", value)
    return value


def floating(b: Builder, rule: RuleLike, scalar: str, *operands: Element) -> Element:
    """Half precision computes in float32 and rounds once more, which is exact for the basic operations."""
    if scalar in ("f32", "f64"):
        inputs = [flushed(b, operand, scalar) for operand in operands]
        return flushed(b, b.compute(rule, " ".join([scalar] * (1 + len(inputs))), *inputs), scalar)
    widened = [convert(b, operand, scalar, "f32") for operand in operands]
    if scalar == "f16" and rule == _host("fma"):
        return convert(b, b.compute(rules.fma_in_double, "f64 f32 f32 f32", *widened), "f64", scalar)
    return convert(b, b.compute(rule, " ".join(["f32"] * (1 + len(widened))), *widened), "f32", scalar)


def hardware_math(b: Builder, name: str, scalar: str, value: Element) -> Element:
    """The hardware's own approximations take and give no float32 subnormals."""
    if scalar != "f32":
        return floating(b, _HARDWARE_RULES[name], scalar, value)
    for rule in (rules.flush, _HARDWARE_RULES[name], rules.flush):
        value = b.compute(rule, "f32 f32", value)
    return value


@handles(*RULES, flags=FAST_MATH)
def elementwise(b: Builder, op: Op, *operands: Elements) -> Elements:
    if len(operands) != _OPERAND_COUNTS.get(RULES[op.name], 1):
        raise UnsupportedError(f"its form with {len(operands)} operands is not implemented")
    return [floating(b, RULES[op.name], op.type.scalar, *each) for each in zip(*operands)]


@handles(*amdgcn(*_HARDWARE_RULES), flags=FAST_MATH)
def approximation(b: Builder, op: Op, value: Elements) -> Element:
    return hardware_math(b, op.name.rpartition(".")[2], op.type.name, value[0])


def _sign_bit(value: Element) -> int:
    return 1 << (width_of(value) - 1)


def _masked(b: Builder, value: Element, mask: int) -> Element:
    return integer(b, "and", value, constant(mask, width_of(value)))


@handles("fneg", flags=FAST_MATH)
def negate(b: Builder, op: Op, values: Elements) -> Elements:
    return [integer(b, "xor", value, constant(_sign_bit(value), width_of(value))) for value in values]


@handles("llvm.fabs", "__ocml_fabs_f16", "__ocml_fabs_f32", "__ocml_fabs_f64", flags=FAST_MATH)
def magnitude(b: Builder, op: Op, values: Elements) -> Elements:
    return [_masked(b, value, _sign_bit(value) - 1) for value in values]


@handles("llvm.copysign", flags=FAST_MATH)
def copy_sign(b: Builder, op: Op, values: Elements, signs: Elements) -> Elements:
    pairs = zip(magnitude(b, op, values), signs)
    return [integer(b, "or", size, _masked(b, sign, _sign_bit(sign))) for size, sign in pairs]


@handles("fcmp", flags=(*FAST_MATH, *_ORDERED, *_OPPOSITES, "true", "false"))
def comparison(b: Builder, op: Op, left: Elements, right: Elements) -> Elements:
    predicate, scalar = op.flags[-1], op.operands[0].type.scalar
    if predicate in ("true", "false"):
        return [constant(predicate == "true", 1)] * len(left)
    rule = _ORDERED[_OPPOSITES.get(predicate, predicate)]
    kind = _computed_in(scalar)
    results = []
    for pair in zip(left, right):
        first, second = (convert(b, flushed(b, each, scalar), scalar, kind) for each in pair)
        result = b.compute(rule, f"i1 {kind} {kind}", first, second)
        if predicate in _OPPOSITES:
            result = negation(b, result)
        results.append(result)
    return results


@handles("llvm.is.fpclass", *amdgcn("class"))
def in_classes(b: Builder, op: Op, values: Elements, classes: Elements) -> Elements:
    scalar = op.operands[0].type.scalar
    rule = LaneRule(rules.in_classes, _LAYOUTS[scalar])
    kind = "i64" if scalar == "f64" else "i32"
    return [b.compute(rule, f"i1 {kind} i32", value, classes[0]) for value in values]


def _scaled(b: Builder, scalar: str, value: Element, exponent: Element) -> Element:
    if width_of(exponent) > 32:
        raise UnsupportedError(f"an exponent of {width_of(exponent)} bits is not implemented")
    value = flushed(b, value, scalar)
    exact = b.compute(rules.scale_by_power, f"f64 {scalar} s32", value, sign_extended(b, exponent, 32))
    return flushed(b, convert(b, exact, "f64", scalar), scalar)


@handles("llvm.ldexp", flags=FAST_MATH)
def scale_by_power(b: Builder, op: Op, values: Elements, exponents: Elements) -> Elements:
    return [_scaled(b, op.type.scalar, *pair) for pair in zip(values, exponents)]


@handles("llvm.frexp", flags=FAST_MATH)
def split_exponent(b: Builder, op: Op, values: Elements) -> Elements:
    scalar, width = op.type.scalars[0], bits_of(op.type.scalars[-1])
    exponents = [b.compute(rules.binary_exponent, f"i32 {scalar}", flushed(b, value, scalar)) for value in values]
    mantissas = []
    for value, exponent in zip(values, exponents):
        mantissas.append(_scaled(b, scalar, value, integer(b, "sub", constant(0), exponent)))
    return mantissas + [sign_extended(b, exponent, width) for exponent in exponents]


@handles(*amdgcn("fract"), flags=FAST_MATH)
def fraction(b: Builder, op: Op, value: Elements) -> Element:
    _, mantissa_bits = _LAYOUTS[op.type.name]
    return floating(b, LaneRule(rules.fraction, (1 - 2.0 ** -(mantissa_bits + 1),)), op.type.name, value[0])


@handles("llvm.vector.reduce.fadd", "llvm.vector.reduce.fmul", flags=FAST_MATH)
def reduction_in_order(b: Builder, op: Op, start: Elements, values: Elements) -> Element:
    rule = _INSTRUCTIONS[op.name.rpartition(".")[2]]
    return functools.reduce(functools.partial(floating, b, rule, op.type.name), start + values)


@handles(*(f"llvm.vector.reduce.{name}" for name in _REDUCTIONS), flags=FAST_MATH)
def extreme(b: Builder, op: Op, values: Elements) -> Element:
    rule = _INTRINSICS[_REDUCTIONS[op.name.rpartition(".")[2]]]
    return functools.reduce(functools.partial(floating, b, rule, op.type.name), values)


@handles(*amdgcn("fdot2", "fdot2.f32.bf16"), flags=FAST_MATH)
def pair_dot(b: Builder, op: Op, left: Elements, right: Elements, start: Elements, clamps: Elements) -> Element:
    immediate(clamps, "a clamp", allowed=[0])
    scalar = "bf16" if op.name.endswith("bf16") else "f16"
    total = start[0]
    for pair in zip(left, right):
        first, second = (convert(b, each, scalar, "f32") for each in pair)
        total = floating(b, _host("fma"), "f32", first, second, total)
    return total


@handles("fpext", "fptrunc", flags=FAST_MATH)
def change_precision(b: Builder, op: Op, values: Elements) -> Elements:
    source, target = op.operands[0].type.scalar, op.type.scalar
    return [flushed(b, convert(b, flushed(b, value, source), source, target), target) for value in values]


@handles("sitofp", "uitofp", flags=("nneg", *FAST_MATH))
def from_integer(b: Builder, op: Op, values: Elements) -> Elements:
    """Like the GPU's code, this goes to half precision through float32."""
    width, target = width_of(values[0]), op.type.scalar
    if width > 64:
        raise UnsupportedError(f"a conversion from {width} bits is not implemented")
    wide = _computed_in(target)
    rule = rules.to_double if wide == "f64" else rules.to_single
    kind = f"s{width}" if op.name == "sitofp" else f"i{width}"
    return [convert(b, b.compute(rule, f"{wide} {kind}", value), wide, target) for value in values]


@handles("fptosi", "fptoui", "llvm.fptosi.sat", "llvm.fptoui.sat")
def to_integer(b: Builder, op: Op, values: Elements) -> Elements:
    width, source = bits_of(op.type.scalar), op.operands[0].type.scalar
    if width > 64:
        raise UnsupportedError(f"a conversion to {width} bits is not implemented")
    bits, is_signed = width, "fptosi" in op.name
    if not op.name.endswith(".sat"):
        # Out of range LLVM leaves the result undefined, but aiter's quantisers count on what the code generator does.
        # It takes the narrowest instruction, which saturates, and cuts the result. Below 16 bits that is a signed one.
        has_half_instruction = source == "f16" and width <= 16
        bits = 16 if has_half_instruction else max(width, 32)
        is_signed |= width < 16
    rule = LaneRule(rules.to_integer, (is_signed, bits))
    return [resized(b.compute(rule, f"i{bits} {source}", value), width) for value in values]


@handles(*amdgcn("trig.preop"), flags=FAST_MATH)
def two_over_pi(b: Builder, op: Op, value: Elements, segment: Elements) -> Element:
    return b.compute(rules.segment_of_two_over_pi, "f64 f64 i32", value[0], segment[0])
