"""Checks what a workgroup did to LDS between two barriers.

Whether that is free of races depends on the addresses, and those repeat in each round of a loop and in each
workgroup. So a trace is checked once, and afterwards only recognised, by a digest of 64 bits.
"""

from __future__ import annotations

from kpatch.emulator.native import tracing
from kpatch.emulator.native.control import Variable, copy_bytes, count_up, fill_bytes, load, set_bits, store, when
from kpatch.emulator.native.races import COARSEST_SHIFT, RaceCheck
from kpatch.emulator.native.staging import (
    BOOL,
    U32,
    U64,
    WORD,
    Value,
    as_mask,
    choose,
    larger,
    like,
    lowest_bit,
    reduced,
    vector,
)
from kpatch.emulator.native.state import (
    AT_BARRIER,
    ATOMIC,
    CHANGES_NOTHING,
    DOUBT_SHIFT,
    DOUBTFUL_WAIT,
    IS_AWAITED,
    IS_CHECKED,
    IS_TRANSFER,
    MAX_IN_FLIGHT,
    RACE,
    READ,
    REGISTER,
    UNWRITTEN_READ,
    WRITE,
    AccessRecord,
    Buffer,
    Field,
    Record,
    Region,
    WaitState,
    WorkerState,
    wave_of,
)

MEMO_ENTRIES = 4096
BITMAPS = 256


class Memo(Record):
    digest = Field()
    written = Field()  # The bitmap after the trace


def settle(address: Value, ends_interval: Value) -> None:
    """Is called at each barrier, at the end of a workgroup, and when the trace is full."""
    worker, is_barrier = WorkerState(address), ends_interval != 0
    is_alone = worker.wave_count == 1
    is_first_part = is_alone | (worker.is_interval_split == 0)
    is_whole = is_alone | (is_first_part & is_barrier)
    with when(worker.trace_used != 0):
        digest = _digest(worker)
        memo = Memo(worker.memo + (digest & (MEMO_ENTRIES - 1)) * Memo.bytes())
        is_known = is_whole & (memo.digest == digest)
        with when(is_known):
            worker.written = memo.written
        with when(~is_known):
            with when(is_first_part):  # The stamps of an earlier interval mean nothing at any size.
                Region(worker.lds).shift = COARSEST_SHIFT
                Region(worker.lds).planes_used = 0
            is_repeatable = _check_trace(worker)
            with when(is_whole & is_repeatable):
                memo.digest, memo.written = digest, worker.written
    worker.is_interval_split = (~is_barrier).to(WORD)
    _keep_unfinished(worker, is_barrier)


def _mixed(words: Value) -> Value:
    product = words * 0x9E3779B97F4A7C15
    return product ^ (product >> 32)


def _digest(worker: WorkerState) -> Value:
    header_words = AccessRecord.HEADER_BYTES // 8
    # These grow from round to round, and the order says the same.
    ignored = [AccessRecord.names.index(name) for name in ("transfers_before", "stores_before")]
    header_mask = vector([0 if word in ignored else -1 for word in range(header_words)], U64)
    headers, offsets = Variable(like(1, U64.times(header_words))), Variable(like(1, U64.times(32)))
    for access in tracing.records(worker.trace, worker.trace_used):
        headers.set(_mixed(headers.get() + (load(access.address, header_mask.type) & header_mask)))
        offsets.set(_mixed(offsets.get() + load(access.offsets, REGISTER).view(U64)))
    digest = worker.written.to(U64)
    for words in (headers.get(), offsets.get()):
        for index in range(words.type.length):
            digest = _mixed(digest + words[index])
    return digest.to(WORD)


def _check_trace(worker: WorkerState) -> Value:
    """Returns whether the same trace would pass with any other data."""
    bitmap = _next_bitmap(worker)
    is_repeatable, has_grown = Variable(like(1, BOOL)), Variable(like(0, BOOL))
    for access in tracing.records(worker.trace, worker.trace_used):
        is_new = (access.flags & IS_CHECKED) == 0
        for kind in (READ, WRITE, ATOMIC):
            with when(is_new & (access.kind == kind)):
                check = RaceCheck(access, worker, kind, is_lds=True)
                check.run()
                is_repeatable.set(is_repeatable.get() & check.is_repeatable.get())
                _track_written(worker, access, kind, bitmap, has_grown)
        with when(access.in_doubt != 0):
            _check_own_transfers(worker, access, is_repeatable)
    with when(has_grown.get()):
        worker.written = bitmap
        worker.bitmaps_used += 1
    return is_repeatable.get()


def _next_bitmap(worker: WorkerState) -> Value:
    """A copy of the current one. The memo names bitmaps by address, so a full pool empties both."""
    with when(worker.bitmaps_used == BITMAPS):
        fill_bytes(worker.memo, 0, MEMO_ENTRIES * Memo.bytes())
        copy_bytes(worker.bitmaps + worker.bitmap_bytes, worker.written, worker.bitmap_bytes)
        worker.written, worker.bitmaps_used = worker.bitmaps + worker.bitmap_bytes, 2
    bitmap = worker.bitmaps + worker.bitmaps_used * worker.bitmap_bytes
    copy_bytes(bitmap, worker.written, worker.bitmap_bytes)
    return bitmap


def _track_written(worker: WorkerState, access: AccessRecord, kind: int, bitmap: Value, has_grown: Variable) -> None:
    origin, buffer = access.base - worker.lds_start, Buffer(access.buffer)
    for lane in set_bits(access.lanes):
        position = origin + access.offset(lane)
        place = bitmap + (position >> 3)
        wanted = (((1 << access.size) - 1) << (position & 7)).to(U32)
        with when((load(place, U32) & wanted) != wanted):
            if kind != WRITE:
                offset = worker.lds_start + position - buffer.host
                worker.report(UNWRITTEN_READ, worker.dated(access.stamp) | lane, buffer.slot, offset)
            if kind != READ:
                store(place, load(place, U32) | wanted)
                has_grown.set(1)


def _check_own_transfers(worker: WorkerState, access: AccessRecord, is_repeatable: Variable) -> None:
    """A wave's instructions are in order, but for its transfers: it may use only those that it has waited for."""
    starts = load(access.offsets, REGISTER).to(WORD) + access.base
    for earlier in tracing.records(worker.trace, access.address - worker.trace):
        age = access.transfers_before - earlier.transfers_before
        is_sure = age <= access.in_flight
        is_unfinished = is_sure | ((age <= access.in_doubt) & ((earlier.flags & access.flags & IS_AWAITED) == 0))
        is_own = wave_of(earlier.stamp) == wave_of(access.stamp)
        with when(is_own & is_unfinished & ((earlier.flags & (IS_TRANSFER | CHANGES_NOTHING)) == IS_TRANSFER)):
            offsets = load(earlier.offsets, REGISTER)
            first = earlier.base + reduced("umin", offsets).to(WORD)
            end = earlier.base + reduced("umax", offsets).to(WORD) + earlier.size
            lanes = as_mask((starts + access.size > first) & (starts < end)) & access.lanes
            with when(lanes != 0):
                is_repeatable.set(0)
                lane, buffer = lowest_bit(lanes), Buffer(access.buffer)
                writer = larger(starts[lane] - first, 0) // earlier.size + lowest_bit(earlier.lanes)
                stamp, other = worker.dated(access.stamp) | lane, worker.dated(earlier.stamp) | writer
                worker.report(
                    choose(is_sure, RACE, DOUBTFUL_WAIT), stamp, buffer.slot, starts[lane] - buffer.host, other
                )


def _keep_unfinished(worker: WorkerState, is_barrier: Value) -> None:
    """A barrier does not order a write that is still in flight, so that one starts the next trace."""
    has_any = Variable(like(0, BOOL))
    for index in count_up(0, worker.wave_count):
        wave = worker.wave(index)
        with when(is_barrier):
            state, is_waiting = WaitState(wave.wait_state), wave.status == AT_BARRIER
            in_flight = tracing.perhaps_in_flight(wave, state.surely_at_barrier, state.perhaps_at_barrier)
            wave.transfers_landed = wave.transfers - choose(is_waiting, in_flight, 0)
            wave.stores_landed = choose(is_waiting & (state.stores_perhaps != 0), wave.stores_landed, wave.stores)
        has_any.set(has_any.get() | (wave.transfers_landed < wave.transfers) | (wave.stores_landed < wave.stores))
    length = choose(has_any.get(), worker.trace_used, 0)
    worker.trace_used = 0
    for access in tracing.records(worker.trace, length):
        with when(access.kind != READ):
            _keep_if_unfinished(worker, access, is_barrier)
    for index in count_up(0, choose(is_barrier, worker.wave_count, 0)):
        wave = worker.wave(index)
        tracing.advance(wave, WaitState(wave.wait_state).after_barrier)


def _keep_if_unfinished(worker: WorkerState, access: AccessRecord, is_barrier: Value) -> None:
    wave = worker.wave(wave_of(access.stamp))
    state, is_transfer = WaitState(wave.wait_state), (access.flags & IS_TRANSFER) != 0
    before = choose(is_transfer, access.transfers_before, access.stores_before)
    age = choose(is_transfer, wave.transfers, wave.stores) - before
    landed = choose(is_transfer, wave.transfers_landed, wave.stores_landed)
    with when((before >= landed) & (age <= MAX_IN_FLIGHT)):
        access.flags |= IS_CHECKED
        access.in_flight = access.in_doubt = 0
        with when(is_barrier):
            is_sure = choose(
                is_transfer, age <= tracing.surely(wave, state.surely_at_barrier), state.stores_surely != 0
            )
            access.stamp |= choose(is_sure, 0, 1 << DOUBT_SHIFT)
            access.flags &= ~IS_CHECKED
        length = access.length
        copy_bytes(worker.trace + worker.trace_used, access.address, length)
        worker.trace_used += length
