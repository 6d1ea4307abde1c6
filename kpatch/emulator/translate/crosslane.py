"""Ids, and the operations that move values between lanes."""

from __future__ import annotations

from collections.abc import Callable

from kpatch.emulator import ir
from kpatch.emulator.native import lanes, rules
from kpatch.emulator.native.state import LANES
from kpatch.emulator.translate.arithmetic import compare_integers, integer
from kpatch.emulator.translate.builder import Builder, Element, constant, immediate, joined, resized, split, width_of
from kpatch.emulator.translate.table import Elements, arguments, canonical_name, handles
from kpatch.errors import UnsupportedError

NO_LANE = LANES
_IDS = {
    "workitem.id": "thread",
    "workgroup.id": "workgroup",
    "workgroup.dim": "block",
    "grid.dim": "grid",
    "__ockl_get_local_id": "thread",
    "__ockl_get_group_id": "workgroup",
    "__ockl_get_local_size": "block",
    "__ockl_get_num_groups": "grid",
}


def _result_width(op: ir.Op) -> int:
    return ir.bits_of(op.results[0].type.name)


@handles(
    r"rocdl\.(work(item|group)\.id|(workgroup|grid)\.dim)\.[xyz]",
    r"__ockl_get_(local_id|group_id|local_size|num_groups)",
)
def coordinate(b: Builder, op: ir.Op, *axis: Elements) -> Element:
    name = canonical_name(op).removeprefix("rocdl.")
    what, index = (name, immediate(axis[0][0])) if axis else (name[:-2], "xyz".index(name[-1]))
    return resized(b.given(f"{_IDS[what]} {index}"), _result_width(op))


@handles(r"rocdl\.wave\.id")
def wave_id(b: Builder, op: ir.Op) -> Element:
    return integer(b, "lshr", b.given("thread index"), constant(6))


@handles(r"rocdl\.wavefrontsize")
def wave_size(b: Builder, op: ir.Op) -> Element:
    return constant(LANES)


def gather(
    b: Builder, value: Element, sources: Element, fallback: Element | None = None, any_lane: bool = False
) -> Element:
    """Each lane reads the value of the lane that it names. See `lanes.gather`."""
    pairs = zip(split(value, 32), split(fallback or constant(0, width_of(value)), 32))
    return joined(
        b.emit((lanes.gather,), width_of(own), [own, sources, other], any_lane, is_pure=True) for own, other in pairs
    )


def _ballot(b: Builder, condition: Element) -> Element:
    return b.emit((lanes.ballot,), 64, [condition], is_pure=True)


def first_lane(b: Builder, value: Element) -> Element:
    lane = b.compute(rules.trailing_zeros, "i32 i64 i32", _ballot(b, constant(1)), constant(64))
    return gather(b, value, lane)


@handles(r"rocdl\.ballot")
def ballot(b: Builder, op: ir.Op, condition: Elements) -> Element:
    return resized(_ballot(b, condition[0]), _result_width(op))


@handles(r"rocdl\.readfirstlane")
def read_first_lane(b: Builder, op: ir.Op, value: Elements) -> Element:
    return first_lane(b, joined(value))


@handles(r"rocdl\.readlane")
def read_lane(b: Builder, op: ir.Op, value: Elements, lane: Elements) -> Element:
    return gather(b, joined(value), resized(first_lane(b, lane[0]), 6), any_lane=True)


@handles(r"rocdl\.mbcnt\.(lo|hi)")
def count_lower_lanes(b: Builder, op: ir.Op, mask: Elements, start: Elements) -> Element:
    shift = 32 if canonical_name(op).endswith("hi") else 0
    lower = b.by_lane((1 << lane) - 1 >> shift for lane in range(LANES))
    return integer(b, "add", start[0], integer(b, "ctpop", integer(b, "and", mask[0], lower)))


@handles(r"rocdl\.ds[._]b?permute")
def permute(b: Builder, op: ir.Op, address: Elements, value: Elements) -> Element:
    """The address counts bytes. With `b`, a lane names where it reads; without, where it writes."""
    lane = resized(integer(b, "lshr", address[0], constant(2)), 6)
    if "bpermute" in canonical_name(op):
        return gather(b, joined(value), lane)
    return b.emit((lanes.scatter,), 32, [joined(value), lane], is_pure=True)


@handles(r"rocdl\.ds[._]swizzle")
def swizzle(b: Builder, op: ir.Op, value: Elements, offset: Elements) -> Element:
    pattern = immediate(offset[0]) & 0xFFFF
    if pattern >= 0xC000:
        raise UnsupportedError("its rotate and FFT modes are not implemented")
    keep, add, flip = (pattern >> shift & 31 for shift in (0, 5, 10))
    source = _dpp_source(pattern & 0xFF) if pattern >> 15 else lambda lane: lane & 32 | (lane & keep | add) ^ flip
    return gather(b, joined(value), b.by_lane(map(source, range(LANES))))


def _dpp_source(control: int) -> Callable[[int], int]:
    amount = control & 15

    def in_row(lane: int, position: int) -> int:
        return lane & ~15 | position if 0 <= position < 16 else NO_LANE

    if control < 0x100:
        return lambda lane: lane & ~3 | control >> 2 * (lane & 3) & 3
    by_group: dict[int, Callable[[int], int]] = {
        0x100: lambda lane: in_row(lane, lane % 16 + amount),  # row_shl
        0x110: lambda lane: in_row(lane, lane % 16 - amount),  # row_shr
        0x120: lambda lane: in_row(lane, (lane - amount) % 16),  # row_ror
        0x150: lambda lane: in_row(lane, amount),  # row_newbcast
    }
    by_control: dict[int, Callable[[int], int]] = {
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


@handles(r"rocdl\.update\.dpp")
def dpp(b: Builder, op: ir.Op, *operands: Elements) -> Element:
    """A lane without a source keeps the old value, or gets 0 with bound_ctrl. A masked-off lane keeps it."""
    old, value, *options = arguments(op, operands, "dppCtrl", "rowMask", "bankMask", "boundCtrl")
    control, rows, banks, zero_fills = map(immediate, options)
    moved = gather(b, value, b.by_lane(map(_dpp_source(control), range(LANES))), None if zero_fills else old)
    if rows == banks == 15:
        return moved
    return b.select(b.by_lane(rows >> lane // 16 & banks >> lane // 4 % 4 & 1 for lane in range(LANES)), moved, old)


@handles(r"rocdl\.permlane(16|32)\.swap")
def swap_halves(b: Builder, op: ir.Op, first: Elements, second: Elements, *_: Elements) -> Element:
    """The upper lanes of the first value, in each group of 32 or 64, trade places with the lower of the second."""
    half = 16 if "16" in canonical_name(op) else 32
    from_lower, from_upper = (
        [lane ^ half if lane & half == side else NO_LANE for lane in range(LANES)] for side in (half, 0)
    )
    return joined(
        [gather(b, second[0], b.by_lane(from_lower), first[0]), gather(b, first[0], b.by_lane(from_upper), second[0])]
    )


def transposed(b: Builder, loaded: Element, bits: int) -> Element:
    """ds_read_b64_tr: sixteen lanes load the rows of a matrix with 16 columns, and each gets one column."""
    count = 64 // bits
    is_high = compare_integers(b, 1, b.by_lane(lane % count * bits & 32 for lane in range(LANES)), constant(0))
    shift = b.by_lane(lane % count * bits & 31 for lane in range(LANES))
    column = []
    for row in range(count):
        sources = b.by_lane(lane & ~15 | row * (16 // count) + lane % 16 // count for lane in range(LANES))
        low, high = split(gather(b, loaded, sources, any_lane=True), 32)
        column.append(resized(integer(b, "lshr", b.select(is_high, high, low), shift), bits))
    return joined(column)
