"""The GPU's packed conversions to and from fp8, fp4 and half precision."""

from __future__ import annotations

from kpatch.emulator.ir.model import Op
from kpatch.emulator.native import rules
from kpatch.emulator.native.formats import bits_in
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.elements import Element, Elements, immediate, joined, resized, split
from kpatch.emulator.translate.operations.floats import convert
from kpatch.emulator.translate.table import FAST_MATH, amdgcn, handles

_SMALL, _WIDE = ("fp8", "bf8", "fp4"), ("f32", "f16", "bf16")


def small_float(b: Builder, name: str) -> str:
    """The kind that a name in an instruction means. gfx942 has its own fp8."""
    suffix = "fnuz" if b.modes.arch == "gfx942" else ""
    return {"fp8": f"e4m3{suffix}", "bf8": f"e5m2{suffix}", "fp4": "e2m1"}.get(name, name)


def _kinds(b: Builder, op: Op) -> tuple[str, str]:
    """The source's and the target's."""
    *_, target, source = op.name.split(".")
    return small_float(b, source), small_float(b, target)


def narrow_pair(b: Builder, pair: Elements, target: str, scale: Element | None, old: Element, part: int) -> Element:
    """Two float32, divided by the scale if there is one, replace a part of an old dword."""
    if scale:
        pair = [b.compute(rules.over_scale, "f32 f32 i32", value, scale) for value in pair]
    parts = split(old, 2 * bits_in(target))
    parts[part] = joined(convert(b, value, "f32", target) for value in pair)
    return joined(parts)


def _part(selector: Elements, bits: int) -> int:
    return immediate(selector, "a selector", allowed=range(32 // bits))


@handles(*amdgcn("cvt.pk.fp8.f32", "cvt.pk.bf8.f32"))
def narrow(b: Builder, op: Op, first: Elements, second: Elements, old: Elements, selector: Elements) -> Element:
    _, target = _kinds(b, op)
    return narrow_pair(b, first + second, target, None, old[0], _part(selector, 16))


@handles(*amdgcn(*(f"cvt.scalef32.pk.{small}.f32" for small in _SMALL)))
def narrow_scaled(
    b: Builder, op: Op, old: Elements, first: Elements, second: Elements, scale: Elements, selector: Elements
) -> Element:
    return narrow_scaled_halves(b, op, old, first + second, scale, selector)


@handles(*amdgcn(*(f"cvt.scalef32.pk.{small}.{half}" for small in _SMALL for half in ("f16", "bf16"))))
def narrow_scaled_halves(
    b: Builder, op: Op, old: Elements, pair: Elements, scale: Elements, selector: Elements
) -> Element:
    source, target = _kinds(b, op)
    singles = [convert(b, value, source, "f32") for value in pair]
    return narrow_pair(b, singles, target, scale[0], joined(old), _part(selector, 2 * bits_in(target)))


def _selected(b: Builder, op: Op, packed: Elements, selector: Elements) -> Elements:
    """A value or a pair of a dword, as float32."""
    source, _ = _kinds(b, op)
    bits = len(op.type.scalars) * bits_in(source)
    codes = split(split(packed[0], bits)[_part(selector, bits)], bits_in(source))
    return [convert(b, code, source, "f32") for code in codes]


@handles(*amdgcn("cvt.f32.fp8", "cvt.f32.bf8", "cvt.pk.f32.fp8", "cvt.pk.f32.bf8"), flags=FAST_MATH)
def widen(b: Builder, op: Op, packed: Elements, selector: Elements) -> Elements:
    return _selected(b, op, packed, selector)


@handles(
    *amdgcn(*(f"cvt.scalef32.pk.{wide}.{small}" for wide in _WIDE for small in _SMALL)),
    *amdgcn("cvt.scalef32.f32.fp8", "cvt.scalef32.f32.bf8"),
    flags=FAST_MATH,
)
def widen_scaled(b: Builder, op: Op, packed: Elements, scale: Elements, selector: Elements) -> Elements:
    _, target = _kinds(b, op)
    values = _selected(b, op, packed, selector)
    scaled = [b.compute(rules.times_scale, "f32 f32 i32", value, scale[0]) for value in values]
    return [convert(b, value, "f32", target) for value in scaled]


@handles(*amdgcn("cvt.pkrtz"), flags=FAST_MATH)
def halves_toward_zero(b: Builder, op: Op, first: Elements, second: Elements) -> Elements:
    return [b.compute(rules.toward_zero_f16, "f16 f32", value) for value in first + second]


@handles(*amdgcn("cvt.off.f32.i4"), flags=FAST_MATH)
def offset_from_nibble(b: Builder, op: Op, value: Elements) -> Element:
    return sixteenths(b, value[0])


def sixteenths(b: Builder, value: Element) -> Element:
    return b.compute(rules.sixteenths, "f32 s4", resized(value, 4))
