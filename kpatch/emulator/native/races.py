"""The race checker. It changes nothing but its own stamps.

Two accesses to a byte race if one writes, they are not both atomic, and they come from two waves with no barrier
between, from two workgroups, or from two lanes in one store. A write of the value that is there races with nothing.
"""

from __future__ import annotations

from kpatch.emulator.native.control import Variable, as_long_as, count_up, load, set_bits, store, when
from kpatch.emulator.native.staging import BOOL, U8, WORD, Type, Value, any_of, choose, like, reduced, vector
from kpatch.emulator.native.state import (
    ATOMIC,
    CHANGES_NOTHING,
    CLOCK_SHIFT,
    DOUBT_SHIFT,
    DOUBTFUL_WAIT,
    LANES,
    LANES_AGREE,
    MAX_WAVES,
    OVERWRITTEN_SHIFT,
    RACE,
    RACING_READ,
    READ,
    REGISTER,
    SITE_SHIFT,
    WAVE_SHIFT,
    WORKGROUP_RACE,
    WRITE,
    AccessRecord,
    Buffer,
    Region,
    WorkerState,
    site_of,
    wave_of,
)

# A region has a plane of stamps for each kind of access, and these.
_SECOND_READ, _SECOND_ATOMIC, _AGREEING, PLANES = range(3, 7)
_SECOND_WITNESS = {READ: _SECOND_READ, ATOMIC: _SECOND_ATOMIC}
"""Any later access is unordered with one of two unordered readers, or atomics, so two are all that is kept."""
_RIVAL_PLANES = {
    READ: (WRITE, ATOMIC, _SECOND_ATOMIC),
    WRITE: (READ, _SECOND_READ, ATOMIC, _SECOND_ATOMIC, WRITE),
    ATOMIC: (WRITE, READ, _SECOND_READ),
}
COARSEST_SHIFT = 4
SPARE_STAMPS = 2 << COARSEST_SHIFT
"""Refining a last, partial stamp may reach so many past the region's end."""


def check_tensor(access: Value, worker: Value, kind: int) -> None:
    """It sees each access before memory does."""
    RaceCheck(AccessRecord(access), WorkerState(worker), kind, is_lds=False).run()


class RaceCheck:
    """Writes the code that checks one access and stamps it."""

    def __init__(self, access: AccessRecord, worker: WorkerState, kind: int, is_lds: bool) -> None:
        self._access, self._worker, self._kind, self._is_lds = access, worker, kind, is_lds
        self._buffer = Buffer(access.buffer)
        self._region = Region(self._buffer.region)
        self._stamp = worker.dated(access.stamp) if is_lds else access.stamp
        self._workgroup_shift = worker.workgroup_shift
        self._origin = access.base - self._region.start
        self._refine()
        self._stamps, self._plane_bytes, self._shift = self._region.stamps, self._region.plane_bytes, self._region.shift
        self.is_repeatable = Variable(like(1, BOOL))
        """Whether the same accesses, with the same flags and any other data, would be free of races too."""

    def run(self) -> None:
        access, region = self._access, self._region
        region.planes_used |= 1 << self._kind
        is_done = Variable(like(0, BOOL))
        with when((access.is_contiguous != 0) & (access.size == 1 << self._shift)):
            self._try_all_lanes_at_once(is_done)
        with when(~is_done.get()):
            cell_count = access.size >> self._shift
            lanes = Variable(access.lanes)
            with when((region.planes_used == 1 << self._kind) & (cell_count == 1)):
                self._stamp_untouched_cells(lanes)
            for lane in set_bits(lanes.get()):
                first = (self._origin + access.offset(lane)) >> self._shift
                for cell in count_up(first, first + cell_count):
                    self._check_cell(cell, lane)

    def _refine(self) -> None:
        """Stamps start out coarse, and are split until each access covers whole ones."""
        region = self._region
        offsets = load(self._access.offsets, REGISTER) + self._origin
        misalignment = reduced("or", offsets).to(WORD) | self._access.size
        with as_long_as(lambda: (misalignment & ((1 << region.shift) - 1)) != 0):
            last = region.size >> region.shift
            for plane in set_bits(region.planes_used):
                stamps = region.stamps + plane * region.plane_bytes
                for from_end in count_up(0, last + 1):
                    index = last - from_end
                    stamp, halves = load(stamps + 8 * index), stamps + 16 * index
                    with when((stamp | load(halves) | load(halves + 8)) != 0):  # Untouched pages stay unmapped.
                        store(halves, like(stamp, WORD.times(2)))
            region.shift -= 1

    def _place(self, plane: int, cell: Value) -> Value:
        return self._stamps + plane * self._plane_bytes + 8 * cell

    def _is_used(self, plane: int) -> Value:
        return (self._region.planes_used & (1 << plane)) != 0

    def _is_unordered(self, old: Value) -> Value:
        different = old ^ self._stamp
        waves = different >> WAVE_SHIFT
        is_other_wave = (waves != 0) & (waves < MAX_WAVES)
        if self._is_lds:
            return is_other_wave
        return is_other_wave | ((old != 0) & ((different >> self._workgroup_shift) != 0))

    def _try_all_lanes_at_once(self, is_done: Variable) -> None:
        first = (self._origin + self._access.offset(0)) >> self._shift
        is_plain = Variable(like(1, BOOL))
        for plane in {*_RIVAL_PLANES[self._kind], self._kind}:
            with when(self._is_used(plane)):
                olds = load(self._place(plane, first), WORD.times(LANES))
                is_plain.set(is_plain.get() & ~any_of(self._is_unordered(olds)))
        with when(is_plain.get()):
            if self._kind == WRITE:
                self._mark_reads_overwritten(first, WORD.times(LANES))
            store(self._place(self._kind, first), vector(range(LANES), WORD) | self._stamp)
            is_done.set(1)

    def _stamp_untouched_cells(self, lanes: Variable) -> None:
        """Where all accesses so far are of this kind, a cell without a stamp has no rival. Leaves the other lanes."""
        plane, remaining = self._place(self._kind, like(0, WORD)), Variable(0)
        for lane in set_bits(lanes.get()):
            place = plane + 8 * ((self._origin + self._access.offset(lane)) >> self._shift)
            old = load(place)
            store(place, choose(old == 0, self._stamp | lane, old))
            remaining.set(remaining.get() | ((old != 0).to(WORD) << lane))
        lanes.set(remaining.get())

    def _check_cell(self, cell: Value, lane: Value) -> None:
        for plane in _RIVAL_PLANES[self._kind]:
            with when(self._is_used(plane)):
                old = load(self._place(plane, cell))
                with when(self._is_unordered(old)):
                    self._judge(cell, lane, plane, old)
                if plane == self._kind:
                    with when(((old ^ self._stamp) >> SITE_SHIFT) == 0):
                        self._judge_lanes(cell, lane, old)
        if self._kind == WRITE:
            self._mark_reads_overwritten(cell, WORD)
            store(self._place(WRITE, cell), self._stamp | lane)
        else:
            self._add_witness(self._kind, cell, self._stamp | lane)

    def _mark_reads_overwritten(self, cell: Value, kind: Type) -> None:
        """Those that this write is ordered after, unless it only repeats another wave's."""
        with when(self._is_used(READ)):
            reads, writes = (load(self._place(plane, cell), kind) for plane in (READ, WRITE))
            is_overwritten = (reads != 0) & ~self._is_unordered(reads) & ~self._is_unordered(writes)
            store(self._place(READ, cell), choose(is_overwritten, reads | (1 << OVERWRITTEN_SHIFT), reads))

    def _add_witness(self, kind: int, cell: Value, stamp: Value) -> None:
        old = load(self._place(kind, cell))
        is_unordered = self._is_unordered(old)
        with when(~is_unordered):
            store(self._place(kind, cell), stamp)
        # A witness from an earlier workgroup is enough by itself.
        with when(is_unordered & (((old ^ stamp) >> self._workgroup_shift) == 0)):
            store(self._place(_SECOND_WITNESS[kind], cell), stamp)
            self._region.planes_used |= 1 << _SECOND_WITNESS[kind]

    def _judge(self, cell: Value, lane: Value, plane: int, old: Value) -> None:
        """Nothing orders this access after an earlier one."""
        if self._kind == WRITE:
            # Even the value that is there may undo an atomic, or be new to a read that came before it was written.
            is_race = self._differs(cell, lane, None) | (((old >> OVERWRITTEN_SHIFT) & 1) != 0)
            if plane in (ATOMIC, _SECOND_ATOMIC):
                is_race = like(1, BOOL)
            with when(~is_race):
                self._rely_on(CHANGES_NOTHING)
                if plane == WRITE:  # The earlier writer stays on record, against a later and different value.
                    self._region.planes_used |= (1 << READ) | (1 << _AGREEING)
                    self._add_witness(READ, cell, old)
                    self._note_agreement(cell, old)
        elif self._kind == READ and plane == WRITE:
            is_race = (self._agreeing_waves(cell) & (1 << wave_of(self._stamp))) == 0
        else:
            is_race = like(1, BOOL)
        with when(is_race):
            is_with_read = self._kind == READ or plane in (READ, _SECOND_READ)
            self._report(cell, lane, old, RACING_READ if is_with_read and not self._is_lds else RACE)

    def _agreeing_waves(self, cell: Value) -> Value:
        """The waves that have written the same value here since the last barrier. Each may read it back."""
        entry = load(self._place(_AGREEING, cell))
        return choose(((entry ^ self._stamp) >> CLOCK_SHIFT) == 0, entry & ((1 << MAX_WAVES) - 1), 0)

    def _note_agreement(self, cell: Value, old: Value) -> None:
        clock = self._stamp >> CLOCK_SHIFT
        with when((old >> CLOCK_SHIFT) == clock):
            waves = self._agreeing_waves(cell) | (1 << wave_of(old))
            store(self._place(_AGREEING, cell), (clock << CLOCK_SHIFT) | waves)

    def _judge_lanes(self, cell: Value, lane: Value, old: Value) -> None:
        """The last write came from this very instruction: from a lower lane, or from an earlier round of a loop."""
        rival = old & (LANES - 1)
        into = (cell << self._shift) - self._origin - self._access.offset(rival)
        takes_part = ((self._access.lanes >> rival) & 1) != 0
        with when((rival < lane) & takes_part & (into >= 0) & (into < self._access.size)):
            if self._is_lds:
                store(self._worker.overlapping_sites + site_of(self._stamp), like(1, U8))
            self._rely_on(LANES_AGREE)
            with when(self._differs(cell, lane, rival)):
                self._report(cell, lane, old, RACE)

    def _rely_on(self, flag: int) -> None:
        self.is_repeatable.set(self.is_repeatable.get() & ((self._access.flags & flag) != 0))

    def _differs(self, cell: Value, lane: Value, rival: Value | None) -> Value:
        """Whether a lane stores other bytes than a rival lane does, or than memory held."""
        access, start = self._access, cell << self._shift

        def stored(by: Value, position: Value) -> Value:
            return load(access.data + by * access.size + position - self._origin - access.offset(by), U8)

        differs = Variable(like(0, BOOL))
        for position in count_up(start, start + (1 << self._shift)):
            if rival is not None:
                other = stored(rival, position)
            elif self._is_lds:  # Its trace holds the change.
                other = like(0, U8)
            else:
                other = load(self._region.start + position, U8)
            differs.set(differs.get() | (stored(lane, position) != other))
        return differs.get()

    def _report(self, cell: Value, lane: Value, old: Value, kind_in_workgroup: int) -> None:
        self.is_repeatable.set(0)
        kind = choose(((old ^ self._stamp) >> self._workgroup_shift) == 0, kind_in_workgroup, WORKGROUP_RACE)
        kind = choose((((old | self._stamp) >> DOUBT_SHIFT) & 1) != 0, DOUBTFUL_WAIT, kind)
        offset = self._region.start + (cell << self._shift) - self._buffer.host
        self._worker.report(kind, self._stamp | lane, self._buffer.slot, offset, old)
