"""The packed conversions to and from fp8, fp4 and half precision."""

from __future__ import annotations

from kpatch.emulator import ir
from kpatch.emulator.native import rules
from kpatch.emulator.native.kinds import bits_in
from kpatch.emulator.translate.arithmetic import convert
from kpatch.emulator.translate.builder import Builder, Element, immediate, joined, resized, split
from kpatch.emulator.translate.table import Elements, arguments, canonical_name, handles

_SELECTORS = ("wordSel", "byteSel", "srcSelIndex", "dstSelIndex", "srcLoHiSel", "dstLoHiSel")


def small_float(b: Builder, name: str) -> str:
    """The kind that a name in an instruction means. gfx942 has its own fp8."""
    suffix = "fnuz" if b.module.arch == "gfx942" else ""
    return {"fp8": f"e4m3{suffix}", "bf8": f"e5m2{suffix}", "fp4": "e2m1"}.get(name, name)


def _kinds(b: Builder, op: ir.Op) -> tuple[str, str, bool]:
    *_, target, source = words = canonical_name(op).split(".")
    return small_float(b, target), small_float(b, source), "scalef32" in words


@handles(r"rocdl\.cvt\.(scalef32\.)?pk\.(fp8|bf8|fp4)\.(f32|f16|bf16)")
def narrow_pair(b: Builder, op: ir.Op, *operands: Elements) -> Element:
    """Two values, divided by the scale if there is one, replace the selected part of an old dword."""
    target, source, is_scaled = _kinds(b, op)
    *given, selector = arguments(op, operands, *_SELECTORS)
    old = given.pop(0 if is_scaled else -1)
    scale = given.pop() if is_scaled else None
    values = [convert(b, value, source, "f32") for value in split(joined(given), bits_in(source))]
    values = [b.compute(rules.over_scale, "f32 f32 f32", value, scale) for value in values] if scale else values
    parts = split(old, 2 * bits_in(target))
    parts[immediate(selector)] = joined(convert(b, value, "f32", target) for value in values)
    return joined(parts)


@handles(r"rocdl\.cvt\.(scalef32\.)?(pk\.)?(f32|f16|bf16)\.(fp8|bf8|fp4)")
def widen(b: Builder, op: ir.Op, *operands: Elements) -> Elements:
    """The selected value or pair of a dword, times the scale if there is one."""
    target, source, is_scaled = _kinds(b, op)
    packed, *scale, selector = arguments(op, operands, *_SELECTORS)
    count = len(op.results[0].type.scalars)
    codes = split(split(packed, count * bits_in(source))[immediate(selector)], bits_in(source))
    values = [convert(b, code, source, "f32") for code in codes]
    values = [b.compute(rules.times_scale, "f32 f32 f32", value, *scale) for value in values] if is_scaled else values
    return [convert(b, value, "f32", target) for value in values]


@handles(r"rocdl\.cvt\.off\.f32\.i4")
def sixteenths(b: Builder, op: ir.Op, value: Elements) -> Element:
    return b.compute(rules.sixteenths, "f32 s4", resized(value[0], 4))
