"""The records that Python and native code share."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

import numpy as np

from kpatch.emulator.native.control import load, store, when
from kpatch.emulator.native.staging import U32, WORD, Operand, Value

LANES = 64
REGISTER = U32.times(LANES)
REGISTER_BYTES = 4 * LANES
MAX_WAVES = 16
MAX_ACCESS_BYTES = 16
MAX_IN_FLIGHT = 64
"""The hardware's counter of outstanding memory instructions has six bits."""
PAGE_SHIFT = 12

# Why a wave or a worker stopped
RUNNING, AT_BARRIER, FINISHED, YIELDING, POLLING, NEEDS_TURN, ABORTED, LAUNCHING = range(8)

# Kinds of accesses
READ, WRITE, ATOMIC = range(3)

# Kinds of findings
OUT_OF_BOUNDS, RACE, WORKGROUP_RACE, DOUBTFUL_WAIT, UNWRITTEN_READ, SKIPPED_BARRIER = range(6)
NEVER_ENDS, TRAP, REFUSAL, RACING_READ, FINDING_KINDS = range(6, 11)

# How the waves of a workgroup take turns between two barriers
IN_STEP, FIRST_TO_LAST, LAST_TO_FIRST = range(3)

# Kernels see made-up addresses: a buffer's slot in the high bits, with so much room around it that a stray
# offset is still measured from the right buffer.
GLOBAL_SLOT_SHIFT, LDS_SLOT_SHIFT = 38, 22
SLOTS = 256

# A stamp says who made an access. From the low bits up: the lane, the site, whether what it read has since been
# overwritten, whether it is only perhaps still in flight, the wave, and the clock, which holds the workgroup and the
# number of barriers that it has passed.
SITE_SHIFT, OVERWRITTEN_SHIFT, DOUBT_SHIFT, WAVE_SHIFT, CLOCK_SHIFT = 6, 22, 23, 24, 28
MAX_SITES = 1 << (OVERWRITTEN_SHIFT - SITE_SHIFT)
CLOCK_BITS = 63 - CLOCK_SHIFT


def site_of(stamp: Value) -> Value:
    return (stamp >> SITE_SHIFT) & (MAX_SITES - 1)


def wave_of(stamp: Value) -> Value:
    return (stamp >> WAVE_SHIFT) & (MAX_WAVES - 1)


class Field:
    """One word of a record."""

    def __set_name__(self, owner: type[Record], name: str) -> None:
        self._offset = 8 * len(owner.names)
        owner.names = (*owner.names, name)

    def __get__(self, record: Record, owner: type) -> Value:
        return load(record.address + self._offset)

    def __set__(self, record: Record, value: Operand) -> None:
        store(record.address + self._offset, value)


class Record:
    """Native code reaches the fields as attributes, and Python through an array of `layout()`."""

    names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, address: Value) -> None:
        self.address = address

    @classmethod
    @functools.cache
    def layout(cls) -> np.dtype[Any]:
        return np.dtype([(name, np.int64) for name in cls.names])

    @classmethod
    def bytes(cls) -> int:
        return 8 * len(cls.names)


class Buffer(Record):
    """A tensor or an LDS allocation."""

    start = Field()  # Its address as the kernel sees it
    host = Field()  # Where it really is
    size = Field()
    region = Field()  # 0 if the kernel does not write to it, or to a buffer that overlaps it
    slot = Field()
    thread_stride = Field()  # Of a private array: each thread has its own `size` bytes, so far apart


class Region(Record):
    """A stretch of memory that can change: overlapping tensors together, or all of LDS."""

    start = Field()
    size = Field()
    stamps = Field()  # Planes of stamps, or 0 if races are not checked here
    plane_bytes = Field()
    planes_used = Field()
    shift = Field()  # A stamp covers 2**shift bytes.
    pages = Field()  # A byte for each page: whether it was written
    backup = Field()  # Where a page is copied before its first write, or 0


class AccessRecord(Record):
    """What one instruction does to one buffer. Each lane's offset follows the record, and then what it writes."""

    stamp = Field()
    lanes = Field()  # A bit for each
    base = Field()  # The host address that the offsets count from
    buffer = Field()
    kind = Field()
    size = Field()  # The bytes for each lane
    length = Field()  # The bytes of this record with what follows it
    check = Field()  # In a tensor: the routine that looks for races, or 0
    perform = Field()  # The routine that changes memory
    is_contiguous = Field()  # Whether all 64 lanes follow each other without a gap
    flags = Field()
    in_flight = Field()  # In LDS: how many of the wave's newest transfers are surely unfinished
    in_doubt = Field()  # The same for those that may be
    transfers_before = Field()  # How many the wave had made
    stores_before = Field()

    HEADER_BYTES: ClassVar[int] = 128

    @property
    def offsets(self) -> Value:
        return self.address + self.HEADER_BYTES

    @property
    def data(self) -> Value:
        return self.offsets + REGISTER_BYTES

    def offset(self, lane: Value | int) -> Value:
        return load(self.offsets + 4 * lane, U32, is_kept=True).to(WORD)


MAX_ACCESS_LENGTH = AccessRecord.HEADER_BYTES + REGISTER_BYTES + MAX_ACCESS_BYTES * LANES

# The flags of an access to LDS
IS_TRANSFER = 1
"""It is a load from global memory straight into LDS."""
IS_AWAITED = 2
"""The compiler sees it. Between a transfer and an access of the same wave that both have this, it places a wait."""
CHANGES_NOTHING = 4
"""It wrote the bytes that were there."""
LANES_AGREE = 8
"""Lanes that wrote to the same byte were seen to write the same value."""
IS_CHECKED = 16
"""It stays in the trace only because it may be unfinished."""


class FindingRecord(Record):
    count = Field()
    stamp = Field()
    slot = Field()
    offset = Field()
    other = Field()  # The stamp of the access that it races with


class WaitState(Record):
    """A row of the table that `waits` makes from the assembly."""

    after_transfer = Field()  # The number of the next row
    after_barrier = Field()
    surely_at_barrier = Field()  # How many transfers are in flight at the next barrier
    perhaps_at_barrier = Field()
    surely_at_read = Field()  # The same at the reads from LDS before the next transfer or barrier
    perhaps_at_read = Field()
    surely_at_store = Field()
    perhaps_at_store = Field()
    stores_surely = Field()  # Whether all stores to LDS since the last barrier are unfinished at the next
    stores_perhaps = Field()  # Whether any may be


class Wave(Record):
    """It takes the place of a register, and the real registers follow it."""

    pc = Field()
    active = Field()  # A bit for each lane
    all_lanes = Field()
    status = Field()
    worker = Field()
    stamp = Field()  # Its number, as a stamp holds it
    waiting = Field()  # For each block, and last for the exit, the lanes that are to run it
    wait_state = Field()
    transfers = Field()  # How many it has made
    transfers_landed = Field()  # How many of those are known to have finished
    stores = Field()  # The same for stores to LDS
    stores_landed = Field()
    marks = Field()  # The value of `transfers` at the last MAX_IN_FLIGHT asynchronous marks
    mark_count = Field()
    has_split = Field()  # Whether its lanes have used several resources at once, which takes more instructions
    last_reads = Field()  # By site: the host address that it last read from a tensor


class WorkerState(Record):
    """One thread of the emulator, which runs one workgroup at a time."""

    blocks = Field()  # The address of each block's code. Block 0 is the prologue.
    block_count = Field()
    block_runs = Field()  # How often each has run
    waves = Field()
    wave_bytes = Field()
    wave_count = Field()
    wave_order = Field()
    wait_states = Field()

    position = Field()  # In the workgroups that are to run
    end = Field()
    sample = Field()  # The numbers of those workgroups, or 0 if it is all of them
    is_started = Field()
    grid_x = Field()
    grid_y = Field()
    clock = Field()
    epoch_bits = Field()  # The clock's bits that count barriers
    steps = Field()
    step_limit = Field()

    tensors = Field()  # Buffers by slot
    foreign_count = Field()  # So many more follow the slots: tensors that the kernel knows by their real address
    allocations = Field()  # Buffers by slot
    lds = Field()  # Its Region
    lds_start = Field()
    lds_bytes = Field()  # With private memory
    poison = Field()
    scratch = Field()
    findings = Field()

    has_turn = Field()  # Until it has, the worker logs what it writes to tensors.
    log = Field()
    log_used = Field()
    log_limit = Field()

    check_read = Field()  # The race checker's routines, or 0
    check_write = Field()
    check_atomic = Field()
    settle = Field()
    trace = Field()  # The accesses to LDS since the last barrier
    trace_used = Field()
    trace_limit = Field()
    overlapping_sites = Field()  # A byte for each site: whether two of its lanes have written to one byte of LDS
    is_interval_split = Field()  # Whether part of it has been checked already, for lack of room
    memo = Field()  # The traces that were found free of races
    written = Field()  # A bit for each byte of LDS that this workgroup has written
    bitmaps = Field()  # The pool of such bitmaps
    bitmaps_used = Field()
    bitmap_bytes = Field()

    @property
    def workgroup_shift(self) -> Value:
        """Of a stamp."""
        return self.epoch_bits + CLOCK_SHIFT

    def wave(self, index: Value) -> Wave:
        return Wave(self.waves + index * self.wave_bytes)

    def dated(self, stamp: Value) -> Value:
        return stamp | (self.clock << CLOCK_SHIFT)

    def report(self, kind: Operand, stamp: Value, slot: Operand = 0, offset: Operand = 0, other: Operand = 0) -> None:
        """Each site keeps its first finding of a kind, and counts the rest."""
        finding = FindingRecord(self.findings + (site_of(stamp) * FINDING_KINDS + kind) * FindingRecord.bytes())
        with when(finding.count == 0):
            finding.stamp, finding.slot, finding.offset, finding.other = stamp, slot, offset, other
        finding.count += 1
