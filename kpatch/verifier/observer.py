"""Gathers, in a side's process, all that happens during a call: lines, launches, stand-ins and guards' choices."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from kpatch.emulator.outcome import EVERYTHING, Outcome, Portion
from kpatch.libraries import launches, stand_ins
from kpatch.libraries.launches import Launch
from kpatch.runtime import api
from kpatch.verifier import lookups, state
from kpatch.verifier.job import Lookup, SideJob
from kpatch.verifier.observations import Activity, KernelRun, LaunchShape
from kpatch.verifier.tracing import Tracer, large_imports_untraced


class _Choices(NamedTuple):
    patched: int
    original: int


def _guard_choices() -> dict[str, _Choices]:
    return {patch.label: _Choices(patch.patched, patch.original) for patch in api.live_patches()}


class Observer:
    """It sees launches while it is among their watchers, and lines while its tracer is started."""

    def __init__(self, job: SideJob) -> None:
        self.tracer = Tracer(job.watch)
        self._job = job
        self._stand_ins: set[stand_ins.StandInCall] = set()
        self._choices = _guard_choices()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with (
            stand_ins.recording() as self._stand_ins,
            lookups.noting(self._job.watch.lookups, self._job.packages, self._note_lookup),
            launches.preferring(self._job.configuration),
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

    def module_state(self, frame: FrameType | None = None) -> dict[str, Any]:
        """The arrays that the patched modules hold, and those around a function that is called."""
        namespaces = [vars(sys.modules[name]) for name in sorted(self._job.watch.modules) if name in sys.modules]
        if frame:
            closure = {name: frame.f_locals.get(name) for name in frame.f_code.co_freevars}
            namespaces.append({**frame.f_globals, **closure})
        return state.of_modules(namespaces, self._job.packages)

    def _note_lookup(self, lookup: Lookup) -> None:
        self.tracer.activity.lookups.add(lookup)

    def before(self, launch: Launch) -> Portion:
        return EVERYTHING

    def after(self, launch: Launch, outcome: Outcome | None) -> None:
        code = launch.code.machine_code()
        shape = LaunchShape(code.digest, launch.grid, launch.block, launch.dynamic_lds)
        kernel = KernelRun(launch.code.name, code, shape, outcome, launch.tuning)
        if kernel not in self.tracer.activity.kernels:
            self.tracer.activity.kernels.append(kernel)
            if self._job.watch.files and self.tracer.recording:
                self.tracer.note_source_read(launch.code.source_read())
