"""From the addresses in a wave's registers to the host's memory.

Only addresses inside a buffer ever get into a window, so a kernel cannot touch other memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kpatch.emulator.native.control import Variable, as_long_as, count_up, either, load, prefetch, set_bits, store, when
from kpatch.emulator.native.staging import (
    S32,
    U8,
    U32,
    WORD,
    Type,
    Value,
    as_conditions,
    as_mask,
    choose,
    concatenated,
    larger,
    like,
    lowest_bit,
    smaller,
    vector,
)
from kpatch.emulator.native.state import (
    GLOBAL_SLOT_SHIFT,
    LANES,
    LDS_SLOT_SHIFT,
    OUT_OF_BOUNDS,
    REGISTER_BYTES,
    SLOTS,
    AccessRecord,
    Buffer,
    Wave,
    WorkerState,
    wave_of,
)
from kpatch.emulator.native.step import Register

LDS, GLOBAL, RESOURCE = "lds", "global", "resource"
REGISTER_COUNTS = {LDS: 1, GLOBAL: 2, RESOURCE: 4}
"""The registers of an address: the offset; the upper half of what it counts from; the lower half; the limit."""
_CACHE_LINE = 64
_TRITON_LIMIT, _TRITON_MASKED, _LARGEST_CONSTANT_OFFSET = (1 << 31) - 2, 1 << 31, 4096
"""Triton turns pointers into resources of this size, and gives masked lanes this offset. No other is to be dropped."""
_LAST_OFFSET = 0xFFFFFFFF


@dataclass(frozen=True)
class Window:
    """Some lanes whose accesses lie in one buffer."""

    buffer: Buffer
    base: Value
    """The host address that the offsets count from."""
    lanes: Value
    offsets: Value
    first_offset: Value
    size: int

    def record(self, access: AccessRecord, kind: int, stamp: Value, data_bytes: int = 0) -> None:
        store(access.address, like(0, U8.times(AccessRecord.HEADER_BYTES)))
        access.stamp, access.lanes, access.base, access.buffer = stamp, self.lanes, self.base, self.buffer.address
        access.kind, access.size = kind, self.size
        access.length = AccessRecord.HEADER_BYTES + REGISTER_BYTES + data_bytes
        in_a_row = self.offsets == vector(range(0, LANES * self.size, self.size), U32) + self.first_offset
        access.is_contiguous = ((as_mask(in_a_row) & self.lanes) == -1).to(WORD)
        # A lane that takes no part borrows a valid offset, so that reading needs no branch.
        store(access.offsets, choose(as_conditions(self.lanes), self.offsets, self.first_offset))


class Addresses:
    def __init__(self, wave: Wave, space: str, registers: list[Register], bias: Value, is_read: bool) -> None:
        """The bias is a constant that is part of each address."""
        self._wave, self._worker = wave, WorkerState(wave.worker)
        self._space, self._is_read = space, is_read
        self._offset_register, self._origin_registers = registers[0], registers[1:3]
        no_bias = like(0, WORD)
        self._origin_bias, self._offset_bias = (bias, no_bias) if space == GLOBAL else (no_bias, bias)
        self._offsets = registers[0].get() + self._offset_bias
        self._limits = registers[3].get() if space == RESOURCE else None

    def within_limit(self, lanes: Value, end: Value | int) -> Value:
        """A buffer resource drops each dword past its limit, which is no finding."""
        if self._limits is None:
            return lanes
        is_within = (self._limits >= end) & (self._offsets <= self._limits - end)
        is_stray = (self._limits == _TRITON_LIMIT) & (self._offsets - _TRITON_MASKED >= _LARGEST_CONSTANT_OFFSET)
        return lanes & as_mask(is_within | is_stray)

    def window(self, lanes: Value, size: int, skipped: Value | int = 0) -> Window:
        """Those lanes that lie in the first one's buffer, each `skipped` bytes into its access."""
        lane = lowest_bit(lanes) & (LANES - 1)
        origin = self._origin_bias + skipped
        for register, shift in zip(self._origin_registers, (32, 0)):
            dword = load(register.address + 4 * lane, U32)
            origin += dword.to(WORD) << shift
            lanes &= as_mask(register.get() == dword)
        first_offset = load(self._offset_register.address + 4 * lane, U32) + self._offset_bias.to(U32)
        buffer = self._buffer_at(origin + first_offset.to(WORD))
        start = buffer.start - origin
        lowest, highest = larger(start, 0), smaller(start + buffer.size - size, _LAST_OFFSET)
        is_usable = lowest <= highest
        if not self._is_read and self._space != LDS:
            is_usable &= buffer.region != 0
        inside = as_mask(self._offsets - lowest <= highest - lowest)
        lanes &= inside
        lanes = choose(is_usable & (((lanes >> lane) & 1) != 0), lanes, 0)
        window = Window(buffer, buffer.host - start, lanes, self._offsets, first_offset, size)
        return self._for_each_thread(window, lane) if self._space == LDS else window

    def _for_each_thread(self, window: Window, first_lane: Value) -> Window:
        """In a private array one address is another place for each thread."""
        stride = choose(window.lanes != 0, window.buffer.thread_stride, 0)
        first_thread = wave_of(self._wave.stamp) * LANES

        def spread() -> Value:
            return window.offsets + (vector(range(LANES), U32) + first_thread) * stride

        offsets = either(stride != 0, spread, lambda: window.offsets)
        first_offset = window.first_offset + ((first_thread + first_lane) * stride).to(U32)
        return replace(window, offsets=offsets, first_offset=first_offset)

    def windows(self, lanes: Value, size: int, stamp: Value, skipped: Value | int = 0) -> Iterator[Window]:
        """A loop over as many windows as the lanes need. A lane that is in no buffer is reported and left out."""
        remaining = Variable(self.within_limit(lanes, skipped + size))
        with as_long_as(lambda: remaining.get() != 0):
            window, lane = self.window(remaining.get(), size, skipped), lowest_bit(remaining.get())
            is_inside = ((window.lanes >> lane) & 1) != 0
            remaining.set(remaining.get() & ~choose(is_inside, window.lanes, 1 << lane))
            with when(~is_inside):
                offset = window.first_offset if self._space == GLOBAL else window.first_offset.to(S32)
                offset = window.base + offset.to(WORD) - window.buffer.host
                self._worker.report(OUT_OF_BOUNDS, self._worker.dated(stamp) | lane, window.buffer.slot, offset)
            with when(is_inside):
                yield window

    def _buffer_at(self, address: Value) -> Buffer:
        worker = self._worker
        if self._space == LDS:
            slot = ((address + (1 << (LDS_SLOT_SHIFT - 1))) >> LDS_SLOT_SHIFT) & (SLOTS - 1)
            return Buffer(worker.allocations + slot * Buffer.bytes())
        slot = (address + (1 << (GLOBAL_SLOT_SHIFT - 1))) >> GLOBAL_SLOT_SHIFT
        slot = choose((slot > 0) & (slot < SLOTS), slot, 0)
        found = Variable(worker.tensors + slot * Buffer.bytes())
        is_empty = Buffer(found.get()).size == 0
        for index in count_up(SLOTS, SLOTS + choose(is_empty, worker.foreign_count, 0)):
            foreign = Buffer(worker.tensors + index * Buffer.bytes())
            with when((address >= foreign.start) & (address < foreign.start + foreign.size)):
                found.set(foreign.address)
        return Buffer(found.get())


def piece_type(size: int) -> Type:
    """What one lane moves."""
    if size < 4:
        return Type("u", 8 * size, 1)
    return U32.times(size // 4)


def block_type(size: int) -> Type:
    """What all lanes move, one after the other."""
    piece = piece_type(size)
    return piece.times(LANES * piece.length)


def fetch(access: AccessRecord, size: int) -> Value:
    base = access.base

    def scattered() -> Value:
        if size > 8:
            return concatenated([load(base + access.offset(lane), piece_type(size)) for lane in range(LANES)])
        piece = Type("u", 8 * size)
        block = like(0, piece.times(LANES))
        for lane in range(LANES):
            block = block.replaced(lane, load(base + access.offset(lane), piece))
        return block.cast(block_type(size))

    return either(access.is_contiguous != 0, lambda: load(base + access.offset(0), block_type(size)), scattered)


def fetch_ahead(access: AccessRecord, size: int, last_start: Value) -> None:
    """Asks the CPU for what the same instruction will read next time, if it goes on by the same step.

    `last_start` is the address of a word that remembers where it read last.
    """
    start = access.base + access.offset(0)
    ahead = access.base + start - load(last_start)
    store(last_start, start)
    for lane in range(0, LANES, min(_CACHE_LINE // size, 16)):
        prefetch(ahead + access.offset(lane))


def deposit(access: AccessRecord, size: int, data: Value) -> None:
    """`data` is the address of the block to write. Of lanes that write the same byte the highest wins."""
    base = access.base

    def write(lane: Value | int) -> None:
        store(base + access.offset(lane), load(data + size * lane, piece_type(size), is_kept=True))

    with when(access.is_contiguous != 0):
        store(base + access.offset(0), load(data, block_type(size)))
    with when((access.is_contiguous == 0) & (access.lanes == -1)):
        for first in count_up(0, LANES, 16):
            for lane in range(16):
                write(first + lane)
    with when(access.lanes != -1):
        for each in set_bits(access.lanes):
            write(each)


def as_block(rows: list[Value], size: int) -> Value:
    """From a register for each dword to lane after lane."""
    if size < 4:
        return rows[0].to(block_type(size))
    count = len(rows)
    parts = []
    for start in range(0, LANES, 16):
        part = concatenated([row.pick(range(start, start + 16)) for row in rows])
        parts.append(part.pick(index % count * 16 + index // count for index in range(16 * count)))
    return concatenated(parts)


def as_rows(block: Value, size: int) -> list[Value]:
    count = (size + 3) // 4
    return [block.pick(range(row, LANES * count, count)).to(U32) for row in range(count)]


def in_lanes(lanes: Value, block: Value) -> Value:
    """With zeros for the other lanes."""
    per_lane = block.type.length // LANES

    def masked() -> Value:
        return choose(as_conditions(lanes).pick(index // per_lane for index in range(block.type.length)), block, 0)

    return either(lanes == -1, lambda: block, masked)
