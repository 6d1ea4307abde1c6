"""Spreads a launch's workgroups over threads, with the result that running them one after the other would give.

A worker runs a batch of workgroups and logs its stores. Batches take turns, in order, to carry out their logs. One
that must read memory which the kernel also writes waits for its turn first.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable

from kpatch.emulator.buffers import Table
from kpatch.emulator.native import state
from kpatch.emulator.worker import Launch, Worker

_BATCH_SECONDS = 0.004
_RESIDENT_WORKGROUPS = 4096

Progress = Callable[[int, int], object]


def run(launch: Launch, tensors: Table, threads: int, progress: Progress) -> list[Worker]:
    """Returns the workers, for their findings."""
    preset = launch.preset_registers()
    make_worker = lambda: Worker(launch, tensors, preset)  # noqa: E731
    if launch.program.facts.polls:
        return _run_interleaved(launch, make_worker)
    return _Batches(launch, make_worker, progress).run(min(threads, launch.workgroups))


class _Batches:
    def __init__(self, launch: Launch, make_worker: Callable[[], Worker], progress: Progress) -> None:
        self._count, self._make_worker, self._progress = launch.workgroups, make_worker, progress
        self._changed = threading.Condition()
        self._assigned = self._committed = 0
        self._is_stopped = False
        self._workers = [make_worker()]

    def run(self, threads: int) -> list[Worker]:
        helpers: list[threading.Thread] = []
        started = time.perf_counter()

        def between_batches() -> None:
            self._progress(self._committed, self._count)
            # A short launch is over before a thread would have started.
            while len(self._workers) < threads and time.perf_counter() - started > _BATCH_SECONDS:
                self._workers.append(self._make_worker())
                helpers.append(threading.Thread(target=self._work, args=(self._workers[-1], lambda: None)))
                helpers[-1].start()

        try:
            self._work(self._workers[0], between_batches)
        except BaseException:
            self._stop()
            raise
        finally:
            for helper in helpers:
                helper.join()
        return self._workers

    def _stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def _work(self, worker: Worker, between_batches: Callable[[], None]) -> None:
        size = 1
        while True:
            with self._changed:
                first, end = self._assigned, min(self._assigned + size, self._count)
                self._assigned = end
            if first == end or self._is_stopped:
                return
            worker.assign(first, end)
            started = time.perf_counter()
            status = worker.run()
            fullness = max((time.perf_counter() - started) / _BATCH_SECONDS, 2 * worker.log_share)
            with self._changed:
                self._changed.wait_for(lambda first=first: self._committed == first or self._is_stopped)  # type: ignore[misc]
            if self._is_stopped:
                return
            worker.take_turn()
            while status not in (state.FINISHED, state.ENDLESS):
                status = worker.run()
                fullness = max(fullness, (time.perf_counter() - started) / _BATCH_SECONDS)
            if status == state.ENDLESS:
                return self._stop()
            with self._changed:
                self._committed = end
                self._changed.notify_all()
            size = size * 2 if fullness < 0.5 else max(1, size // 2) if fullness > 1.5 else size
            between_batches()


def _run_interleaved(launch: Launch, make_worker: Callable[[], Worker]) -> list[Worker]:
    """For a kernel that spin-waits. A workgroup that waits stays resident, and later ones run meanwhile."""
    workers: list[Worker] = []
    idle: list[Worker] = []
    waiting: deque[Worker] = deque()
    upcoming = 0
    while waiting or upcoming < launch.workgroups:
        if upcoming < launch.workgroups and len(waiting) < _RESIDENT_WORKGROUPS:
            if not idle:
                workers.append(make_worker())
            waiting.appendleft(idle.pop() if idle else workers[-1])
            waiting[0].assign(upcoming, upcoming + 1)
            waiting[0].take_turn()
            upcoming += 1
        for _ in range(min(2, len(waiting))):  # The newest, and the one that has waited longest
            worker = waiting.popleft()
            status = worker.run()
            if status == state.ENDLESS:
                return workers
            (idle if status == state.FINISHED else waiting).append(worker)
    return workers
