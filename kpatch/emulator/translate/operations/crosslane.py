"""The operations that move values between lanes."""

from __future__ import annotations

from collections.abc import Callable

from kpatch.emulator.ir.model import Op
from kpatch.emulator.native import lanes
from kpatch.emulator.native.lanes import NO_LANE
from kpatch.emulator.native.loader import routine
from kpatch.emulator.native.state import LANES
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.elements import (
    Element,
    Elements,
    constant,
    constant_of,
    immediate,
    joined,
    resized,
    split,
    width_of,
)
from kpatch.emulator.translate.operations.integers import integer, ones
from kpatch.emulator.translate.table import FAST_MATH, amdgcn, handles
from kpatch.errors import UnsupportedError

Source = Callable[[int], int]
"""The lane that a lane reads, or NO_LANE."""


def shuffled(b: Builder, value: Element, source: Source, fallback: Element | None = None) -> Element:
    """A lane whose source is missing or inactive gets the fallback, or 0."""
    what = routine(lanes.shuffle, tuple(map(source, range(LANES))))
    pairs = zip(split(value, 32), split(fallback or constant(0, width_of(value)), 32))
    return joined(b.emit_pure(what, width_of(own), [own, other], needs_mask=True) for own, other in pairs)


def _read_lane(b: Builder, value: Element, source: Element) -> Element:
    dwords = []
    for dword in split(value, 32):
        if constant_of(dword) is None:
            dword = b.emit_pure(routine(lanes.read_lane), width_of(dword), [dword, source], needs_mask=True)
        dwords.append(dword)
    return joined(dwords)


def first_lane(b: Builder, value: Element) -> Element:
    return _read_lane(b, value, b.by_lane(lambda lane: lane))


def lane_mask(b: Builder, condition: Element) -> Element:
    return b.emit_pure(routine(lanes.ballot), 64, [condition], needs_mask=True)


def own_bit(b: Builder, mask: Element) -> Element:
    return resized(integer(b, "lshr", mask, resized(b.by_lane(lambda lane: lane), 64)), 1)


def transposed(b: Builder, loaded: Element, bits: int) -> Element:
    return b.emit_pure(routine(lanes.transpose, bits), 64, [loaded])


@handles(*amdgcn("ballot"))
def ballot(b: Builder, op: Op, condition: Elements) -> Element:
    return resized(lane_mask(b, condition[0]), op.type.bits)


@handles(*amdgcn("readfirstlane"), flags=FAST_MATH)
def read_first_lane(b: Builder, op: Op, value: Elements) -> Element:
    return first_lane(b, joined(value))


@handles(*amdgcn("readlane"), flags=FAST_MATH)
def read_lane(b: Builder, op: Op, value: Elements, lane: Elements) -> Element:
    return _read_lane(b, joined(value), lane[0])


@handles(*amdgcn("mbcnt.lo", "mbcnt.hi"))
def count_lower_lanes(b: Builder, op: Op, mask: Elements, start: Elements) -> Element:
    shift = 32 if op.name.endswith("hi") else 0
    lower = b.by_lane(lambda lane: ((1 << lane) - 1) >> shift)
    return integer(b, "add", start[0], ones(b, integer(b, "and", mask[0], lower)))


@handles(*amdgcn("ds.bpermute", "ds.permute"))
def permute(b: Builder, op: Op, address: Elements, value: Elements) -> Element:
    """The address counts bytes. With `b`, a lane names where it reads; without, where it writes."""
    move = lanes.gather if op.name.endswith("bpermute") else lanes.scatter
    lane = integer(b, "lshr", address[0], constant(2))
    return b.emit_pure(routine(move), 32, [joined(value), lane], needs_mask=True)


@handles(*amdgcn("ds.swizzle"))
def swizzle(b: Builder, op: Op, value: Elements, offset: Elements) -> Element:
    pattern = immediate(offset, "a pattern")
    if pattern >> 8 == 0x80:
        return shuffled(b, value[0], _dpp_source(pattern & 0xFF))
    if pattern >= 0x8000:
        raise UnsupportedError(f"the pattern {pattern:#x} is not implemented")
    keep, add, flip = ((pattern >> shift) & 31 for shift in (0, 5, 10))
    return shuffled(b, value[0], lambda lane: (lane & 32) | (((lane & keep) | add) ^ flip))


def _dpp_source(control: int) -> Source:
    amount = control & 15

    def in_row(lane: int, position: int) -> int:
        return (lane & ~15) | position if 0 <= position < 16 else NO_LANE

    if control < 0x100:  # quad_perm
        return lambda lane: (lane & ~3) | ((control >> (2 * (lane & 3))) & 3)
    by_group: dict[int, Source] = {
        0x100: lambda lane: in_row(lane, lane % 16 + amount),  # row_shl
        0x110: lambda lane: in_row(lane, lane % 16 - amount),  # row_shr
        0x120: lambda lane: in_row(lane, (lane - amount) % 16),  # row_ror
        0x150: lambda lane: in_row(lane, amount),  # row_newbcast
    }
    by_control: dict[int, Source] = {
        0x130: lambda lane: lane + 1,  # wave_shl
        0x134: lambda lane: (lane + 1) % LANES,  # wave_rol
        0x138: lambda lane: lane - 1 if lane else NO_LANE,  # wave_shr
        0x13C: lambda lane: (lane - 1) % LANES,  # wave_ror
        0x140: lambda lane: lane ^ 15,  # row_mirror
        0x141: lambda lane: lane ^ 7,  # row_half_mirror
        0x142: lambda lane: (lane & ~15) - 1 if lane >= 16 else NO_LANE,  # row_bcast15
        0x143: lambda lane: 31 if lane >= 32 else NO_LANE,  # row_bcast31
    }
    if source := by_control.get(control) or by_group.get(control & ~15):
        return source
    raise UnsupportedError(f"the control {control:#x} is not implemented")


@handles(*amdgcn("update.dpp"), flags=FAST_MATH)
def dpp(
    b: Builder,
    op: Op,
    old: Elements,
    value: Elements,
    control: Elements,
    rows: Elements,
    banks: Elements,
    bound: Elements,
) -> Element:
    """A lane without a source keeps the old value, or gets 0 with bound_ctrl. A masked-off lane keeps it."""
    row_mask, bank_mask = immediate(rows, "a row mask", range(16)), immediate(banks, "a bank mask", range(16))
    fallback = None if immediate(bound, "bound_ctrl") else joined(old)
    moved = shuffled(b, joined(value), _dpp_source(immediate(control, "a control")), fallback)
    if row_mask == bank_mask == 15:
        return moved
    is_enabled = b.by_lane(lambda lane: (row_mask >> (lane // 16)) & (bank_mask >> (lane // 4 % 4)) & 1)
    return b.select(is_enabled, moved, joined(old))


@handles(*amdgcn("permlane16.swap", "permlane32.swap"))
def swap_halves(b: Builder, op: Op, first: Elements, second: Elements, fetch: Elements, bound: Elements) -> Elements:
    """The upper lanes of the first value, in each group of 32 or 64, trade places with the lower of the second."""
    half = 16 if "16" in op.name else 32
    if immediate(fetch, "fi") | immediate(bound, "bound_ctrl"):  # They matter only for inactive lanes.
        inactive = integer(b, "xor", lane_mask(b, constant(1, 1)), constant(-1, 64))
        b.refuse_if(op, integer(b, "or", *split(inactive, 32)), "fi or bound_ctrl in a wave with inactive lanes")
    return [
        shuffled(b, second[0], lambda lane: lane ^ half if lane & half else NO_LANE, first[0]),
        shuffled(b, first[0], lambda lane: NO_LANE if lane & half else lane ^ half, second[0]),
    ]
