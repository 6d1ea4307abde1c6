"""Keeps the trace of a workgroup's accesses to LDS, and counts what each wave has in flight."""

from __future__ import annotations

from collections.abc import Iterator

from kpatch.emulator.native.control import Variable, as_long_as, call, load, store, when
from kpatch.emulator.native.staging import WORD, Value, choose, larger, smaller
from kpatch.emulator.native.state import IS_TRANSFER, MAX_IN_FLIGHT, AccessRecord, Buffer, WaitState, Wave, WorkerState
from kpatch.emulator.native.step import Step


def records(start: Value, length: Value) -> Iterator[AccessRecord]:
    """A loop over the accesses in a trace or a log."""
    position, end = Variable(start), start + length
    with as_long_as(lambda: position.get() < end):
        access = AccessRecord(position.get())
        position.set(access.address + access.length)
        yield access


def next_access(worker: WorkerState) -> AccessRecord:
    """Room at the end of the trace."""
    with when(worker.trace_used > worker.trace_limit):
        call(worker.settle, worker.address, 0)
    return AccessRecord(worker.trace + worker.trace_used)


def _keep(access: AccessRecord, wave: Wave, in_flight: Value, in_doubt: Value) -> None:
    access.transfers_before = wave.transfers
    access.in_flight, access.in_doubt = surely(wave, in_flight), perhaps_in_flight(wave, in_flight, in_doubt)
    # Private memory has no region, and nor has LDS when races are not checked.
    WorkerState(wave.worker).trace_used += choose(Buffer(access.buffer).region != 0, access.length, 0)


def note_read(access: AccessRecord, wave: Wave) -> None:
    state = WaitState(wave.wait_state)
    _keep(access, wave, state.surely_at_read, state.perhaps_at_read)


def note_write(access: AccessRecord, wave: Wave) -> None:
    """Transfers land in order, so only a store can overtake one."""
    state, is_store = WaitState(wave.wait_state), (access.flags & IS_TRANSFER) == 0
    access.stores_before = wave.stores
    wave.stores += is_store.to(WORD)
    _keep(access, wave, choose(is_store, state.surely_at_store, 0), choose(is_store, state.perhaps_at_store, 0))


def count_transfer(wave: Wave) -> None:
    wave.transfers += 1
    advance(wave, WaitState(wave.wait_state).after_transfer)


def advance(wave: Wave, row: Value) -> None:
    wave.wait_state = WorkerState(wave.worker).wait_states + row * WaitState.bytes()


def surely(wave: Wave, in_flight: Value) -> Value:
    return choose(wave.has_split != 0, 0, in_flight)


def perhaps_in_flight(wave: Wave, at_least: Value, perhaps: Value) -> Value:
    """The assembly has paths that no wave takes. What the wave's own waits prove finished is no longer in doubt."""
    return larger(at_least, smaller(perhaps, wave.transfers - wave.transfers_landed))


def wait(row: Value, wave_address: Value) -> None:
    """s_waitcnt, as far as it proves something whatever the compiler does with other loads and stores."""
    step = Step(row, wave_address)
    wave, vector_count, lds_count = step.wave, step.immediate(), step.immediate()
    wave.transfers_landed = larger(wave.transfers_landed, wave.transfers - vector_count)
    with when(lds_count == 0):
        wave.stores_landed = wave.stores
    step.proceed()


def mark(row: Value, wave_address: Value) -> None:
    step = Step(row, wave_address)
    wave = step.wave
    store(wave.marks + 8 * (wave.mark_count % MAX_IN_FLIGHT), wave.transfers)
    wave.mark_count += 1
    step.proceed()


def wait_for_mark(row: Value, wave_address: Value) -> None:
    """Waits for the transfers before all but so many of the newest marks."""
    step = Step(row, wave_address)
    wave, left = step.wave, step.immediate()
    with when(left < smaller(wave.mark_count, MAX_IN_FLIGHT)):
        before = load(wave.marks + 8 * ((wave.mark_count - 1 - left) % MAX_IN_FLIGHT))
        wave.transfers_landed = larger(wave.transfers_landed, before)
    step.proceed()
