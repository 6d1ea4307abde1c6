"""Runs a command on one side, and collects what its processes saw."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import kpatch
from kpatch.errors import UsageError
from kpatch.verifier.command import journal
from kpatch.verifier.command.journal import Entry, Journal, ProbeSettings, Uncaught
from kpatch.verifier.observations import Cause, Failure
from kpatch.verifier.processes import QUIET_SECONDS, Child, side_environment

E = TypeVar("E")

_BOOTSTRAP = os.path.join(os.path.dirname(__file__), "bootstrap")


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    folder: str


@dataclass(frozen=True)
class CommandRun:
    entries: list[Entry]
    failure: Failure | None
    """None if it exited with 0."""
    seconds: float

    def all_of(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, kind)]


def run(command: Command, settings: ProbeSettings, patience: float, tell: Callable[[str], object]) -> CommandRun:
    log = Journal(tempfile.mkdtemp(dir=settings.job.folder))
    log.give(settings)
    try:
        child = Child(command.words, _environment(log, settings.job.source), command.folder)
    except OSError as error:
        raise UsageError(f"cannot run {command.words[0]!r} in {command.folder}: {error.strerror}") from None
    with contextlib.closing(child):
        began = child.clock()
        side = "patched" if settings.job.recipe else "original"
        failure = _wait(child, log, patience, lambda: tell(f"{side}: running the command"))
        seconds = child.clock() - began
        entries = log.entries()
        if failure is None and child.process.returncode:
            failure = _failure_of(child, entries)
    return CommandRun(entries, failure, seconds)


def _environment(log: Journal, source: str | None) -> dict[str, str]:
    variables = side_environment()
    search_path = [_BOOTSTRAP, source, variables.get("PYTHONPATH")]
    if not source and os.getcwd() in map(os.path.abspath, sys.path):  # kpatch may have found the target here.
        search_path.append(os.getcwd())
    variables.update(
        {
            journal.VARIABLE: log.folder,
            "KPATCH_PROBE_PREFIX": sys.prefix,
            "KPATCH_PROBE_HOME": os.path.dirname(os.path.dirname(kpatch.__file__)),
            "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
            "PYTHONDONTWRITEBYTECODE": "1",
            # `python` is the one that runs kpatch, whether or not its environment is activated.
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), variables.get("PATH", os.defpath)]),
        }
    )
    variables.setdefault("PYTHONHASHSEED", "0")
    return variables


def _wait(child: Child, log: Journal, patience: float, tell: Callable[[], object]) -> Failure | None:
    sign = log.last_sign_of_life()
    quiet_since = child.clock()
    last_told = time.monotonic()
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(0.5)
            return None
        if log.last_sign_of_life() != sign:
            sign = log.last_sign_of_life()
            quiet_since = child.clock()
        if child.clock() - quiet_since > patience:
            return Failure(Cause.HUNG, child.describe_hang(patience))
        if time.monotonic() - last_told > 3 * QUIET_SECONDS:
            last_told = time.monotonic()
            tell()


def _failure_of(child: Child, entries: list[Entry]) -> Failure:
    if child.process.returncode < 0:
        return Failure(Cause.DIED, f"it {child.ending()}\n{child.tail()}".strip())
    for entry in reversed(entries):
        if isinstance(entry, Uncaught):
            return entry.failure
    return Failure(Cause.RAISED, f"it {child.ending()}\n{child.tail()}".strip())
