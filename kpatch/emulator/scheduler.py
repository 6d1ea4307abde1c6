"""Spreads a launch's workgroups over threads, with the result that running them one after the other would give.

A worker runs a batch of workgroups and logs its stores. Batches take turns, in order, to carry out their logs. One
that must read memory which the kernel also writes waits for its turn first.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from kpatch.emulator.buffers import BufferTable
from kpatch.emulator.native import state
from kpatch.emulator.worker import Dispatch, Worker

_BATCH_SECONDS = 0.004
_SECONDS_WORTH_A_THREAD = 0.002
_SECONDS_WORTH_FUSING = 0.01
_RESIDENT_WORKGROUPS = 4096


def run(dispatch: Dispatch, tensors: BufferTable, threads: int) -> list[Worker]:
    """Returns the workers, for what they have seen."""
    if dispatch.program.code.polls:
        return _run_interleaved(dispatch, tensors)
    return _Batches(dispatch, tensors).run(threads)


class _Batches:
    def __init__(self, dispatch: Dispatch, tensors: BufferTable) -> None:
        self._dispatch, self._tensors = dispatch, tensors
        self._count = dispatch.workgroups_to_run
        self._changed = threading.Condition()
        self._assigned = self._committed = 0
        self._is_stopped = False
        self._workers = [Worker(dispatch, tensors)]

    def run(self, threads: int) -> list[Worker]:
        helpers: list[Future[None]] = []
        pool = ThreadPoolExecutor(threads)
        started = time.perf_counter()

        def between_batches() -> None:
            seconds = time.perf_counter() - started
            if seconds > _SECONDS_WORTH_FUSING:
                self._dispatch.program.speed_up(self._workers[0].block_runs * (self._count / self._committed))
            is_worth_more = seconds > _SECONDS_WORTH_A_THREAD / 2 and self._assigned + 1 < self._count
            while is_worth_more and len(self._workers) < threads:
                self._workers.append(Worker(self._dispatch, self._tensors))
                helpers.append(pool.submit(self._work, self._workers[-1], lambda: None))

        with pool:
            self._work(self._workers[0], between_batches)
        for helper in helpers:
            helper.result()
        return self._workers

    def _stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def _work(self, worker: Worker, between_batches: Callable[[], None]) -> None:
        try:
            self._run_batches(worker, between_batches)
        except BaseException:
            self._stop()  # Otherwise the other threads would wait for this one's batch.
            raise

    def _run_batches(self, worker: Worker, between_batches: Callable[[], None]) -> None:
        size = 1
        while not self._is_stopped:
            with self._changed:
                batch = range(self._assigned, min(self._assigned + size, self._count))
                self._assigned = batch.stop
            if not batch:
                return
            fullness = self._run_batch(worker, batch)
            if fullness < 0.5:
                size *= 2
            elif fullness > 1.5:
                size = max(1, size // 2)
            if not self._is_stopped:
                between_batches()

    def _run_batch(self, worker: Worker, batch: range) -> float:
        """Returns how large the batch was, as a share of the best size."""
        worker.assign(batch.start, batch.stop)
        started = time.thread_time()
        status = worker.run()
        log_share = worker.log_share
        with self._changed:
            self._changed.wait_for(lambda: self._committed == batch.start or self._is_stopped)
        if self._is_stopped:
            return 1
        worker.take_turn()
        while status not in (state.FINISHED, state.ABORTED):
            status = worker.run()
        if status == state.ABORTED:
            self._stop()
        with self._changed:
            self._committed = batch.stop
            self._changed.notify_all()
        return max((time.thread_time() - started) / _BATCH_SECONDS, 1.5 * log_share)


def _run_interleaved(dispatch: Dispatch, tensors: BufferTable) -> list[Worker]:
    """For a kernel that spin-waits. A workgroup that waits stays resident, and later ones run meanwhile."""
    workers: list[Worker] = []
    idle: list[Worker] = []
    waiting: deque[Worker] = deque()
    upcoming, started = 0, time.perf_counter()
    while waiting or upcoming < dispatch.workgroups_to_run:
        if upcoming < dispatch.workgroups_to_run and len(waiting) < _RESIDENT_WORKGROUPS:
            if not idle:
                workers.append(Worker(dispatch, tensors))
                idle.append(workers[-1])
            waiting.appendleft(idle.pop())
            waiting[0].assign(upcoming, upcoming + 1)
            waiting[0].take_turn()
            upcoming += 1
        for _ in range(min(2, len(waiting))):  # The newest, and the one that has waited longest
            worker = waiting.popleft()
            status = worker.run()
            if status == state.ABORTED:
                return workers
            if status == state.FINISHED:
                idle.append(worker)
                if time.perf_counter() - started > _SECONDS_WORTH_FUSING:
                    dispatch.program.speed_up(worker.block_runs * (dispatch.workgroups_to_run / upcoming))
            else:
                waiting.append(worker)
    return workers
