"""Runs workgroups one wave at a time, each wave as far as its next barrier or turning point."""

from __future__ import annotations

from kpatch.emulator.native.primitives import call, count_ones, fill_bytes, i64, u32
from kpatch.emulator.native.state import (
    AT_BARRIER,
    CONTINUE,
    ENDLESS,
    FINISHED,
    FIRST_REGISTER,
    LANES,
    LAUNCHING,
    NEVER_ENDS,
    POLLING,
    SKIPPED_BARRIER,
    YIELDING,
    field,
    register,
    report,
    stamp_of,
    wave_at,
    worker_at,
)

_POLLS_BEFORE_YIELDING = 32


def lowest_lane(mask: int) -> int:
    return count_ones((mask & -mask) - 1)


def _start_workgroup(worker: int) -> None:
    state = worker_at(worker)
    state.is_started, state.steps = 1, 0
    state.clock = (state.workgroup + 1) << state.epoch_bits
    fill_bytes(state.lds, state.poison, state.lds_bytes)
    row = state.workgroup // state.grid_x
    x, y, z = state.workgroup % state.grid_x, row % state.grid_y, row // state.grid_y
    for index in range(state.wave_count):
        address = state.waves + index * state.wave_bytes
        wave = wave_at(address)
        wave.pc, wave.active, wave.status, wave.transfer_count = state.program, wave.all_lanes, CONTINUE, 0
        coordinates = u32(address + FIRST_REGISTER)
        for lane in range(LANES):
            coordinates[lane], coordinates[LANES + lane], coordinates[2 * LANES + lane] = x, y, z


def _run_wave(address: int) -> int:
    wave = wave_at(address)
    status = CONTINUE
    while status == CONTINUE:
        op = wave.pc
        wave.pc = op + i64(op)[1]
        status = call(i64(op)[0], op, address)
    return status


def _release_barrier(worker: int) -> bool:
    """False if no wave waits at one. Like the hardware, this does not wait for a wave that has finished."""
    state = worker_at(worker)
    waiting = finished = 0
    for index in range(state.wave_count - 1, -1, -1):
        address = state.waves + index * state.wave_bytes
        if wave_at(address).status == AT_BARRIER:
            waiting, wave_at(address).status = address, CONTINUE
        else:
            finished = address
    if waiting and finished:
        report(worker, SKIPPED_BARRIER, stamp_of(finished, wave_at(waiting).site), 0, 0, 0)
    state.clock += 1
    if waiting and state.check_barrier:
        call(state.check_barrier, 0, worker)
    return waiting != 0


def run_workgroups(worker: int, unused: int) -> int:
    """Runs up to `end`. After any status but FINISHED and ENDLESS, another call goes on where this one stopped."""
    state = worker_at(worker)
    idle_rounds = 0
    while state.workgroup < state.end:
        if not state.is_started:
            _start_workgroup(worker)
        is_polling = is_unfinished = False
        for index in range(state.wave_count):
            address = state.waves + index * state.wave_bytes
            if wave_at(address).status == CONTINUE:
                status = _run_wave(address)
                if status in (POLLING, YIELDING):
                    is_polling, is_unfinished = is_polling or status == POLLING, True
                elif status in (AT_BARRIER, FINISHED):
                    wave_at(address).status = status
                else:
                    return status
        idle_rounds = idle_rounds + is_polling if is_unfinished else 0
        if idle_rounds > _POLLS_BEFORE_YIELDING:
            return POLLING
        if not is_unfinished and not _release_barrier(worker):
            state.workgroup += 1
            state.is_started = 0
    return FINISHED


def lanes_where(condition: int, active: int) -> int:
    mask, values = 0, u32(condition)
    for lane in range(LANES):
        mask |= (values[lane] != 0) << lane
    return mask & active


def branch(op: int, address: int) -> int:
    """condition; block if true, block if false, this block, its cost, site.

    Lanes part ways by waiting at different blocks. The earliest block that has any runs next, so they meet again.
    """
    wave, state = wave_at(address), worker_at(wave_at(address).worker)
    waiting = i64(wave.waiting)
    taken = lanes_where(register(op, address, 0), wave.active)
    waiting[field(op, 1)] |= taken
    waiting[field(op, 2)] |= wave.active & ~taken
    state.steps += field(op, 4)
    if state.steps > state.step_limit and field(op, 1) <= field(op, 3):
        report(wave.worker, NEVER_ENDS, stamp_of(address, field(op, 5)) | lowest_lane(wave.active), 0, 0, 0)
        return ENDLESS
    for block in range(min(field(op, 1), field(op, 2), field(op, 3) + 1), state.block_count):
        if waiting[block]:
            wave.pc, wave.active, waiting[block] = i64(state.blocks)[block], waiting[block], 0
            return CONTINUE
    return FINISHED


def move_where(op: int, address: int) -> int:
    """output; value, condition; the condition's wanted value. Other lanes, and inactive ones, keep theirs."""
    output, value, condition = (
        u32(register(op, address, 0)),
        u32(register(op, address, 1)),
        u32(register(op, address, 2)),
    )
    active, wanted = wave_at(address).active, field(op, 3)
    for lane in range(wave_at(address).lanes):
        is_moved = (active >> lane & 1) & (condition[lane] == wanted)
        new, old = value[lane], output[lane]
        output[lane] = new if is_moved else old
    return CONTINUE


def barrier(op: int, address: int) -> int:
    """a condition that is the same in all lanes; site"""
    wave = wave_at(address)
    if not u32(register(op, address, 0))[lowest_lane(wave.active)]:
        return CONTINUE
    wave.site = field(op, 1)
    if wave.active != wave.all_lanes:
        report(
            wave.worker,
            SKIPPED_BARRIER,
            stamp_of(address, wave.site) | lowest_lane(wave.all_lanes & ~wave.active),
            0,
            0,
            0,
        )
    return AT_BARRIER


def let_others_catch_up(op: int, address: int) -> int:
    return YIELDING


def poll(op: int, address: int) -> int:
    """Lets others run, before a load in a loop that may be waiting for their store."""
    return POLLING


def launch(op: int, address: int) -> int:
    """Hands a launcher's `gpu.launch_func` to Python."""
    return LAUNCHING
