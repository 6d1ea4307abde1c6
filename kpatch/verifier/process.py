"""Starts the two sides, and asks both the same."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

import kpatch
from kpatch.process import environment
from kpatch.verifier.protocol import Failure, Job

_QUIET_SECONDS = 5
_MAIN = "import sys; sys.path.append(sys.argv[2]); from kpatch.verifier.side import main; main()"

Request = tuple[str, tuple[Any, ...]]


class Remote:
    def __init__(self, job: Job) -> None:
        self.name = "patched" if job.is_patched else "original"
        self.output = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it.)
        self._read = 0
        # Whatever is applied here must reach neither side.
        variables = {
            name: environment.own_value(name) for name in os.environ if name not in ("KPATCH", "KPATCH_EMULATE")
        }
        ours, theirs = socket.socketpair()
        with theirs:
            command = [
                sys.executable,
                "-c",
                _MAIN,
                str(theirs.fileno()),
                os.path.dirname(os.path.dirname(kpatch.__file__)),
            ]
            self._process = subprocess.Popen(
                command,
                env={name: value for name, value in variables.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=self.output,
                pass_fds=[theirs.fileno()],
            )
        self.connection = Connection(ours.detach())
        self.send(job)

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` tells how it ended.
            self.connection.send(message)

    def receive(self) -> tuple[str, Any]:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            tail = os.pread(self.output.fileno(), 1000, max(0, os.fstat(self.output.fileno()).st_size - 1000)).decode(
                errors="replace"
            )
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            return "result", Failure("error", f"its process {ending}\n{tail}".strip())

    def news(self) -> list[str]:
        """What kpatch has said there about a one-time compilation."""
        text = os.pread(self.output.fileno(), 1 << 20, self._read)
        self._read += len(text)
        return [
            line.removeprefix("kpatch: ")
            for line in text.decode(errors="replace").splitlines()
            if line.startswith("kpatch: compiling")
        ]

    def close(self) -> None:
        self.connection.close()
        self._process.kill()
        self._process.wait()
        self.output.close()


class Pair:
    def __init__(self, original: Remote, patched: Remote, progress: Callable[[str], object]) -> None:
        self.sides, self._progress = (original, patched), progress
        self._told: set[str] = set()

    def ask(self, requests: list[Request], labels: list[str], sides: tuple[Remote, ...] = ()) -> list[list[Any]]:
        """Each side's answers. The sides work at their own pace; one that dies answers a Failure."""
        answers: dict[Remote, list[Any]] = {side: [] for side in sides or self.sides}
        details = dict.fromkeys(answers, "")
        for side in answers if requests else ():
            side.send(requests[0])
        last_word = time.monotonic()
        while busy := {side.connection: side for side, given in answers.items() if len(given) < len(requests)}:
            for ready in wait(list(busy), timeout=1):
                side = busy[ready]  # type: ignore[index]
                kind, value = side.receive()
                details[side] = f" ({value})" if kind == "progress" else ""
                if kind == "result":
                    answers[side].append(value)
                    for request in requests[len(answers[side]) :][:1]:
                        side.send(request)
            for line in {line for side in answers for line in side.news()} - self._told:
                self._told.add(line)
                self._progress(line)
            if time.monotonic() - last_word > _QUIET_SECONDS:
                last_word = time.monotonic()
                for side in (side for side, given in answers.items() if len(given) < len(requests)):
                    self._progress(f"{side.name}: {labels[len(answers[side])]}{details[side]}")
        return list(answers.values())


@contextlib.contextmanager
def both_sides(job: Job, progress: Callable[[str], object]) -> Iterator[Pair]:
    with contextlib.ExitStack() as stack:
        sides = (Remote(dataclasses.replace(job, is_patched=each)) for each in (False, True))
        original, patched = (stack.enter_context(contextlib.closing(side)) for side in sides)
        yield Pair(original, patched, progress)
