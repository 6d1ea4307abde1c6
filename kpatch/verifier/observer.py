"""Gathers, in a side's process, all that happens during a call: lines, launches, stand-ins and guards' choices."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

from kpatch.emulator.outcome import EVERYTHING, Outcome, Portion
from kpatch.libraries import stand_ins
from kpatch.libraries.launches import Launch
from kpatch.runtime import api
from kpatch.verifier.job import Job
from kpatch.verifier.observations import Activity, KernelRun, Shape
from kpatch.verifier.tracing import Tracer, large_imports_untraced


class _Choices(NamedTuple):
    patched: int
    original: int


def _guard_choices() -> dict[str, _Choices]:
    return {patch.label: _Choices(patch.patched, patch.original) for patch in api.live_patches()}


class Observer:
    """It sees launches while it is among their watchers, and lines while its tracer is started."""

    def __init__(self, job: Job) -> None:
        self.tracer = Tracer(job.watch)
        self._job = job
        self._stand_ins: set[stand_ins.StandInCall] = set()
        self._choices = _guard_choices()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with (
            stand_ins.recording() as self._stand_ins,
            self._noting_variables(),
            large_imports_untraced(self._job.packages),
        ):
            yield

    def take(self) -> Activity:
        """All that has happened since the last time."""
        activity = self.tracer.activity
        self.tracer.activity = Activity()
        activity.stand_ins = set(self._stand_ins)
        self._stand_ins.clear()
        earlier = self._choices
        self._choices = _guard_choices()
        for label, choices in self._choices.items():
            before = earlier.get(label, _Choices(0, 0))
            if choices.patched > before.patched:
                activity.chosen.add(label)
            if choices.original > before.original:
                activity.declined.add(label)
        return activity

    def before(self, launch: Launch) -> Portion:
        return EVERYTHING

    def after(self, launch: Launch, outcome: Outcome | None) -> None:
        code = launch.code.machine_code()
        shape = Shape(code.digest, launch.grid, launch.block, launch.dynamic_lds)
        kernel = KernelRun(launch.code.name, code, shape, outcome)
        if kernel not in self.tracer.activity.kernels:
            self.tracer.activity.kernels.append(kernel)

    def _noting_variables(self) -> contextlib.AbstractContextManager[object]:
        """That the target reads a variable is the evidence that setting it did anything."""
        if not self._job.watch.variables:
            return contextlib.nullcontext()
        read = type(os.environ).__getitem__

        def read_and_note(environment: Any, name: str) -> str:
            if name in self._job.watch.variables and self._is_target_asking():
                self.tracer.activity.variables_read.add(name)
            return read(environment, name)

        return mock.patch.object(type(os.environ), "__getitem__", read_and_note)

    def _is_target_asking(self) -> bool:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_code.co_name in ("get", "getenv", "__contains__"):
            frame = frame.f_back
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        return package in self._job.packages
