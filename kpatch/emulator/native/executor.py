"""Runs workgroups one wave at a time, each wave as far as its next barrier or turning point."""

from __future__ import annotations

from kpatch.emulator.native.control import (
    Variable,
    as_long_as,
    call,
    count_up,
    fill_bytes,
    leave,
    load,
    store,
    when,
)
from kpatch.emulator.native.staging import Value, as_conditions, as_mask, choose, like, lowest_bit, smaller
from kpatch.emulator.native.state import (
    ABORTED,
    AT_BARRIER,
    FINISHED,
    IN_STEP,
    LAST_TO_FIRST,
    NEVER_ENDS,
    POLLING,
    REGISTER,
    REGISTER_BYTES,
    RUNNING,
    SKIPPED_BARRIER,
    YIELDING,
    Wave,
    WorkerState,
)
from kpatch.emulator.native.step import Step

_POLLS_BEFORE_YIELDING = 32


def run_prologue(address: Value, unused: Value) -> None:
    """Computes, once for each wave, what is the same in every workgroup."""
    worker = WorkerState(address)
    for index in count_up(0, worker.wave_count):
        wave, code = worker.wave(index), load(worker.blocks)
        wave.active = wave.all_lanes
        call(load(code), code, wave.address)


def run_workgroups(address: Value, unused: Value) -> None:
    """Runs up to `end`. After any status but FINISHED and ABORTED, another call goes on where this one stopped."""
    worker = WorkerState(address)
    polls = Variable(0)
    with as_long_as(lambda: worker.position < worker.end):
        with when(worker.is_started == 0):
            _start_workgroup(worker)
        statuses = _run_waves(worker)
        polls.set(polls.get() + ((statuses >> POLLING) & 1))
        with when(polls.get() > _POLLS_BEFORE_YIELDING):
            leave(POLLING)
        with when((statuses & (1 << POLLING | 1 << YIELDING)) == 0):
            _end_interval(worker)
    leave(FINISHED)


def _start_workgroup(worker: WorkerState) -> None:
    number = Variable(worker.position)
    with when(worker.sample != 0):
        number.set(load(worker.sample + 8 * worker.position))
    workgroup = number.get()
    worker.is_started, worker.steps = 1, 0
    worker.clock = (workgroup + 1) << worker.epoch_bits
    worker.written = worker.bitmaps  # The first of the pool is empty.
    fill_bytes(worker.lds_start, worker.poison, worker.lds_bytes)
    row = workgroup // worker.grid_x
    coordinates = workgroup % worker.grid_x, row % worker.grid_y, row // worker.grid_y
    for index in count_up(0, worker.wave_count):
        wave = worker.wave(index)
        wave.pc, wave.active, wave.status = load(worker.blocks + 8), wave.all_lanes, RUNNING
        wave.transfers = wave.transfers_landed = wave.stores = wave.stores_landed = wave.mark_count = 0
        wave.wait_state, wave.has_split = worker.wait_states, 0
        store(wave.waiting + 8 * worker.block_count, 0)
        for axis, coordinate in enumerate(coordinates):
            store(wave.address + REGISTER_BYTES * (1 + axis), like(coordinate, REGISTER))


def _run_waves(worker: WorkerState) -> Value:
    """Gives each wave one turn. Returns a bit for each status with which one stopped."""
    statuses = Variable(0)
    for index in count_up(0, worker.wave_count):
        wave = worker.wave(choose(worker.wave_order == LAST_TO_FIRST, worker.wave_count - 1 - index, index))
        with when(wave.status == RUNNING):
            status = _run_wave(worker, wave)
            with when(status > POLLING):
                leave(status)
            with when(status < YIELDING):
                wave.status = status
            statuses.set(statuses.get() | (1 << status))
    return statuses.get()


def _run_wave(worker: WorkerState, wave: Wave) -> Value:
    status = Variable(call(load(wave.pc), wave.pc, wave.address))
    with as_long_as(lambda: (status.get() == YIELDING) & (worker.wave_order != IN_STEP)):
        status.set(call(load(wave.pc), wave.pc, wave.address))
    return status.get()


def _end_interval(worker: WorkerState) -> None:
    """Every wave is at a barrier or has ended. Like the hardware, a barrier does not wait for those that have."""
    with when(worker.settle != 0):
        call(worker.settle, worker.address, 1)
    worker.clock += 1
    released = Variable(0)
    for index in count_up(0, worker.wave_count):
        wave = worker.wave(index)
        with when(wave.status == AT_BARRIER):
            wave.status = RUNNING
            released.set(1)
    with when(released.get() == 0):
        worker.position += 1
        worker.is_started = 0


def branch(row: Value, wave_address: Value) -> None:
    """Lanes part ways by waiting at different blocks. The earliest block that has any runs next, so they meet again."""
    step = Step(row, wave_address)
    wave, worker = step.wave, step.worker
    condition = step.register()
    if_true, if_false, this_block, cost = (step.immediate() for _ in range(4))
    stamp = step.site_stamp()
    active, waiting = wave.active, wave.waiting
    taken = as_mask(condition.get() != 0) & active
    for block, lanes in ((if_true, taken), (if_false, active & ~taken)):
        store(waiting + 8 * block, load(waiting + 8 * block) | lanes)
    runs = worker.block_runs + 8 * this_block
    store(runs, load(runs) + 1)
    worker.steps += cost
    with when((worker.steps > worker.step_limit) & (if_true <= this_block)):
        worker.report(NEVER_ENDS, worker.dated(stamp) | lowest_bit(active))
        leave(ABORTED)
    for block in count_up(smaller(smaller(if_true, if_false), this_block + 1), worker.block_count):
        lanes = load(waiting + 8 * block)
        with when(lanes != 0):
            wave.active = lanes
            store(waiting + 8 * block, 0)
            step.go_to(load(worker.blocks + 8 * block))
    leave(FINISHED)


def move_where(row: Value, wave_address: Value, count: int) -> None:
    """Copies registers in the active lanes in which a condition has the wanted value."""
    step = Step(row, wave_address)
    targets, sources = step.registers(count), step.registers(count)
    condition, wanted = step.register(), step.immediate()
    lanes = as_mask(condition.get() == wanted) & step.wave.active
    with when(lanes == -1):
        for target, source in zip(targets, sources):
            target.set(source.get())
        step.proceed()
    with when(lanes != 0):
        for target, source in zip(targets, sources):
            target.set(choose(as_conditions(lanes), source.get(), target.get()))
    step.proceed()


def count_where(row: Value, wave_address: Value) -> None:
    """Counts, among the runs of blocks, that a condition had the wanted value in some active lane."""
    step = Step(row, wave_address)
    condition, wanted, counter = step.register(), step.immediate(), step.worker.block_runs + 8 * step.immediate()
    lanes = as_mask(condition.get() == wanted) & step.wave.active
    store(counter, load(counter) + choose(lanes != 0, 1, 0))
    step.proceed()


def barrier(row: Value, wave_address: Value) -> None:
    """Has an effect only where its condition holds, which is the same in all lanes."""
    step = Step(row, wave_address)
    wave, worker = step.wave, step.worker
    condition, stamp = step.register(), step.site_stamp()
    with when((as_mask(condition.get() != 0) & wave.active) == 0):
        step.proceed()
    ended = load(wave.waiting + 8 * worker.block_count)
    missing = wave.all_lanes & ~wave.active & ~ended
    with when(missing != 0):
        worker.report(SKIPPED_BARRIER, worker.dated(stamp) | lowest_bit(missing))
    step.pause(AT_BARRIER)


def abort_if(row: Value, wave_address: Value) -> None:
    """Ends the launch with a finding if a value is not 0 in some active lane."""
    step = Step(row, wave_address)
    condition, kind, stamp = step.register(), step.immediate(), step.site_stamp()
    lanes = as_mask(condition.get() != 0) & step.wave.active
    with when(lanes != 0):
        step.worker.report(kind, step.worker.dated(stamp) | lowest_bit(lanes))
        leave(ABORTED)
    step.proceed()


def pause(row: Value, wave_address: Value, status: int, word_count: int) -> None:
    """Returns to the executor, or through it to Python."""
    step = Step(row, wave_address)
    step.skip(word_count)
    step.pause(status)
