"""The emulated GPU: runs kernels on the host's memory."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable

import numpy as np

from kpatch.emulator import scheduler
from kpatch.emulator.buffers import BufferTable, Shadow, WrittenMemory, prefer_huge_pages
from kpatch.emulator.collecting import collect
from kpatch.emulator.findings import Finding, collapse
from kpatch.emulator.kernel import KernelLaunch
from kpatch.emulator.memory import Array
from kpatch.emulator.native import state
from kpatch.emulator.outcome import EVERYTHING, Outcome, Portion
from kpatch.emulator.settings import available_threads, positive_setting
from kpatch.emulator.worker import Dispatch, Worker

DEFAULT_STEP_LIMIT = 200_000_000
_SMALLEST_DENSE_BYTES, _LARGEST_DENSE_BYTES = 1 << 20, 64 << 20
"""A tensor between these sizes is taken to be written all over. A larger one, such as a cache, often is not."""
_OTHER_POISONS = (0x00, 0x7B, 0xFB)
"""Zero, and large numbers of both signs. A maximum ignores the first poison, a NaN, and of magnitudes also zero."""


class Device:
    def __init__(self, checks_races: bool = True, threads: int | None = None) -> None:
        self.checks_races = checks_races
        self.threads = threads or available_threads()
        self.step_limit = positive_setting("KPATCH_STEP_LIMIT", DEFAULT_STEP_LIMIT)
        self.findings: list[Finding] = []
        self.on_findings: Callable[[], object] = lambda: None
        self._lock = threading.RLock()
        self._kept_shadow = functools.lru_cache(maxsize=4)(lambda size, position: Shadow(size, is_dense=True))

    def run(self, launch: KernelLaunch, portion: Portion = EVERYTHING) -> Outcome:
        launch.check_limits()
        kernel, program = launch.kernel, launch.kernel.program
        dispatch = Dispatch(program, launch.grid, launch.block, launch.dynamic_lds, launch.seen.dwords, self.step_limit)
        wait_states = kernel.wait_states(dispatch.threads <= state.LANES) if self.checks_races else None
        dispatch = dataclasses.replace(dispatch, wait_states=wait_states, sample=_sample(dispatch, portion))
        block_runs = np.zeros_like(program.block_runs)
        found: list[Finding] = []
        workers: list[Worker] = []
        with self._lock:
            table = self._table(launch, dispatch)
            if dispatch.workgroups_to_run:
                workers = scheduler.run(dispatch, table, self.threads)
                block_runs = np.sum([worker.block_runs for worker in workers], axis=0)
                program.block_runs += block_runs
                found = collect(dispatch, workers, table, self._harmless_kinds(launch, dispatch, table, workers))
            if found:
                self.findings = collapse([*self.findings, *found])
                self.on_findings()
        whole = program.coverage_of(range(len(block_runs)))
        run = program.coverage_of(tuple(np.flatnonzero(block_runs).tolist()))
        count = _workgroups_run(dispatch, workers)
        return Outcome(count, dispatch.workgroups, whole.lines, run.lines, tuple(found), whole.arms, run.arms)

    def _table(self, launch: KernelLaunch, dispatch: Dispatch, is_second_run: bool = False) -> BufferTable:
        table = BufferTable(launch.tensors_by_slot(), state.GLOBAL_SLOT_SHIFT, launch.foreign_tensors)
        written, is_read_too = [], False
        for stretch in table.stretches():
            tensors = {table.tensors[slot] for slot in stretch.slots}
            if dispatch.workgroups_to_run and tensors & launch.written_tensors:
                written.append(stretch)
                is_read_too |= bool(tensors & launch.read_tensors)
        keeps_backup = self.checks_races and (dispatch.program.code.uses_lds or is_read_too)
        for memory, slots in written:
            is_dense = dispatch.sample is None and _SMALLEST_DENSE_BYTES <= memory.size <= _LARGEST_DENSE_BYTES
            if is_dense:
                prefer_huge_pages(memory)
            if is_dense and not is_second_run:
                shadow = self._kept_shadow(memory.size, len(table.regions))
            else:
                shadow = Shadow(memory.size, is_dense)
            table.attach(WrittenMemory(memory, shadow, keeps_backup), slots)
        return table

    def _harmless_kinds(
        self, launch: KernelLaunch, dispatch: Dispatch, table: BufferTable, workers: list[Worker]
    ) -> set[int]:
        """Some reads are often made for nothing. They are harmless if the kernel ends alike when they see otherwise."""
        unchecked = dataclasses.replace(dispatch, wait_states=None)
        other_runs = {state.UNWRITTEN_READ: [dataclasses.replace(unchecked, poison=each) for each in _OTHER_POISONS]}
        if launch.kernel.repeats_loads:
            orders = (state.FIRST_TO_LAST, state.LAST_TO_FIRST)
            other_runs[state.RACING_READ] = [dataclasses.replace(unchecked, wave_order=each) for each in orders]
        harmless = set()
        for kind, dispatches in other_runs.items():
            is_found = any(worker.has_found(kind) for worker in workers)
            if is_found and all(self._ends_alike(launch, other, table) for other in dispatches):
                harmless.add(kind)
        return harmless

    def _ends_alike(self, launch: KernelLaunch, dispatch: Dispatch, first: BufferTable) -> bool:
        """Runs a launch again from the start, and leaves memory as the first run left it."""
        results = _written_pages(first)
        first.undo_or_redo()
        second = self._table(launch, dispatch, is_second_run=True)
        scheduler.run(dispatch, second, self.threads)
        is_alike = _written_pages(second) == results
        second.undo_or_redo()
        first.undo_or_redo()
        return is_alike


def _sample(dispatch: Dispatch, portion: Portion) -> Array | None:
    """Workgroups that wait for each other cannot be sampled."""
    wanted = portion.workgroups
    if wanted is None or wanted >= dispatch.workgroups or (wanted and dispatch.program.code.polls):
        return None
    return np.linspace(0, dispatch.workgroups - 1, wanted).round().astype(np.int64)


def _workgroups_run(dispatch: Dispatch, workers: list[Worker]) -> int:
    """After an abort, only those that came before it."""
    return min((worker.position for worker in workers if worker.has_aborted), default=dispatch.workgroups_to_run)


def _written_pages(table: BufferTable) -> list[tuple[int, bytes]]:
    """The address and the content of each stretch that was written."""
    pages = []
    for region in table.regions:
        view = region.memory.view()
        for offsets in region.written():
            pages.append((region.memory.address + offsets.start, view[offsets.start : offsets.stop].tobytes()))
    return pages
