"""The verifier's end of the two processes that run a workload."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Generic, NamedTuple, TypeVar

import kpatch
from kpatch.verifier.job import SideJob
from kpatch.verifier.observations import Cause, Failure, Observation
from kpatch.verifier.processes import QUIET_SECONDS, Child, Patience, side_environment
from kpatch.verifier.requests import Answer, ListSources, Progress, Request, Started, Time, Work

T = TypeVar("T")

_MAIN = "import sys; sys.path.append(sys.argv[2]); from kpatch.verifier.server import main; main()"
_IMPORTING = "importing the workload"


class Remote:
    """One side. Its process starts with the first request, and again after it has died."""

    def __init__(self, job: SideJob, workload: str, patience: Patience, tell: Callable[[str], object]) -> None:
        self.name = "patched" if job.recipe else "original"
        self.durations: dict[str, float] = {}
        """By label, how long its answers took."""
        self.other: Remote | None = None
        """The side whose durations say when this one hangs."""
        self._job = job
        self._workload = workload
        self._patience = patience
        self._tell = tell
        self._running: _Running | None = None
        self._started: Started | Failure | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def start(self) -> Started | Failure:
        if self._started is None:
            self._spawn()
            answer = self._receive(_IMPORTING)
            assert isinstance(answer, (Started, Failure))
            self._started = answer
        return self._started

    def work(self, request: Work) -> Observation:
        answer = self._ask(request)
        if isinstance(answer, Failure):
            return Observation(failure=answer)
        assert isinstance(answer, Observation)
        return answer

    def time(self, request: Time) -> float | Failure:
        answer = self._ask(request)
        assert isinstance(answer, (float, Failure))
        return answer

    def paths_read(self) -> frozenset[str] | None:
        """None if they are not all that its answers depend on."""
        answer = self._ask(ListSources())
        return answer if isinstance(answer, frozenset) else None

    def _ask(self, request: Request) -> Answer:
        started = self.start()
        if isinstance(started, Failure):
            return started
        self._send(request)
        return self._receive(request.label)

    def _spawn(self) -> None:
        ours, theirs = socket.socketpair()
        home = os.path.dirname(os.path.dirname(kpatch.__file__))
        command = [sys.executable, "-c", _MAIN, str(theirs.fileno()), home]
        with theirs, self._lock:
            if self._is_closed:
                raise KeyboardInterrupt
            child = Child(command, side_environment(), descriptors=[theirs.fileno()])
            self._running = _Running(child, Connection(ours.detach()))
        search_path = list(sys.path)
        if self._job.source:
            search_path.insert(0, self._job.source)
        for message in (self._job, self._workload, search_path):
            self._send(message)

    def _send(self, message: object) -> None:
        assert self._running
        with contextlib.suppress(OSError):  # `_receive` tells how it ended.
            self._running.connection.send(message)

    def _receive(self, label: str) -> Answer:
        assert self._running
        child, connection = self._running
        began = last_sign = child.clock()
        last_told = time.monotonic()
        detail = ""
        while not self._is_closed:
            if connection.poll(0.5) or child.process.poll() is not None:
                message = self._read()
                if not isinstance(message, Progress):
                    self.durations[label] = child.clock() - began
                    return message
                last_sign = child.clock()
                detail = f" ({message.text})"
            limit = self._patience.beside(self.other.durations.get(label) if self.other else None)
            if child.clock() - last_sign > limit:
                return self._give_up(limit)
            if time.monotonic() - last_told > QUIET_SECONDS:
                last_told = time.monotonic()
                self._tell(f"{self.name}: {label}{detail}")
        raise KeyboardInterrupt

    def _read(self) -> Answer | Progress:
        assert self._running
        child, connection = self._running
        with contextlib.suppress(EOFError, OSError):
            if connection.poll():  # A process that it forked may hold the connection open after its end.
                return connection.recv()
        failure = Failure(Cause.DIED, f"its process {child.ending()}\n{child.tail()}".strip())
        self._stop()
        self._started = None
        return failure

    def _give_up(self, limit: float) -> Failure:
        """Later requests get the same answer, since each could take as long."""
        assert self._running
        failure = self._started = Failure(Cause.HUNG, self._running.child.describe_hang(limit))
        self._stop()
        return failure

    def _stop(self) -> None:
        with self._lock:
            if self._running:
                self._running.connection.close()
                self._running.child.close()
                self._running = None

    def interrupt(self) -> None:
        """Makes a request in another thread end."""
        self._is_closed = True

    def close(self) -> None:
        self._is_closed = True
        self._stop()


class _Running(NamedTuple):
    child: Child
    connection: Connection


@dataclass(frozen=True)
class Both(Generic[T]):
    original: T
    patched: T


def at_once(sides: Both[Remote], action: Callable[[Remote], T]) -> Both[T]:
    """The sides work at their own pace."""
    with ThreadPoolExecutor(1) as pool:
        original = pool.submit(action, sides.original)
        try:
            patched = action(sides.patched)
            return Both(original.result(), patched)
        except BaseException:
            sides.original.interrupt()
            raise


def work_through(sides: Both[Remote], requests: Both[Sequence[Work]]) -> list[Both[Observation]]:
    def answer_all(side: Remote) -> list[Observation]:
        own = requests.original if side is sides.original else requests.patched
        return [side.work(request) for request in own]

    answers = at_once(sides, answer_all)
    return [Both(original, patched) for original, patched in zip(answers.original, answers.patched)]
