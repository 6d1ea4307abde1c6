"""Records, inside a command's process, each call that it makes into the target."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from kpatch import cache
from kpatch.emulator.outcome import EVERYTHING, Outcome, Portion
from kpatch.libraries import launches
from kpatch.libraries.launches import Launch
from kpatch.verifier import tampering, values
from kpatch.verifier.command import frames
from kpatch.verifier.command.frames import Callee, Invocation
from kpatch.verifier.command.journal import BetweenCalls, Call, Gap, Journal, ProbeSettings
from kpatch.verifier.observations import Activity, Observation, failure_of
from kpatch.verifier.observer import Observer
from kpatch.verifier.recording import Recording
from kpatch.verifier.snapshots import Array, Snapshot, Store
from kpatch.verifier.tracing import FrameTracer, real_path, trace_all_threads

_SHAPES_IN_A_LABEL = 3


@dataclass
class _OpenCall:
    function: str
    title: str
    recording: Recording
    caller: FrameType
    invocation: Invocation | None = None
    """None for a kernel that the command launches itself."""
    timer: Callable[[], float] | None = None
    error: BaseException | None = None
    launches: int = 0
    """Those that have begun and not ended. On a GPU, all kernels of a FlyDSL launcher begin at once."""

    @property
    def is_launch(self) -> bool:
        return self.invocation is None


class Probe:
    def __init__(self, settings: ProbeSettings, journal: Journal) -> None:
        self._settings = settings
        self._job = settings.job
        self._journal = journal
        self._store = Store(self._job.folder)
        self._observer = Observer(self._job)
        self._target_files: dict[str, bool] = {}
        self._machinery_files: set[str] = set()
        self._entry: FrameType | None = None
        """The outermost frame of the target, while there is one."""
        self._thread = 0
        self._call: _OpenCall | None = None
        self._last_results: dict[str, str] = {}
        self._called_again: set[str] = set()
        self._is_own_call = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with self._observer.installed(), launches.watched_by(self):
            trace_all_threads(self._on_call)
            yield

    def stop(self) -> None:
        if sys.gettrace() != self._on_call:
            self._journal.write(Gap("the command replaced the trace function, as coverage and debuggers do"))
        trace_all_threads(None)
        self._write_activity_so_far()

    def _on_call(self, frame: FrameType, event: str, argument: object) -> FrameTracer | None:
        if frame.f_code.co_filename in self._machinery_files:  # A compiler makes millions of calls.
            return None
        is_wrapper = bool(self._job.watch.wrappers) and frames.is_wrapper(frame, self._job.watch.wrappers)
        if not (is_wrapper or self._is_in_target(frame)) or frames.is_scaffolding(frame):
            return self._observer.tracer.on_call(frame, event, argument)
        if self._entry is not None:
            if threading.get_ident() != self._thread:
                self._note_other_thread(frame)
            return self._observer.tracer.on_call(frame, event, argument)
        self._entry = frame
        self._thread = threading.get_ident()
        if frames.is_call(frame):
            self._drop_failed_launch()
            with self._noting_gaps():
                self._open(frame, frames.wrapped_callee_of(frame) if is_wrapper else frames.callee_of(frame))
        return functools.partial(self._on_entry_step, self._observer.tracer.on_call(frame, event, argument))

    def _is_in_target(self, frame: FrameType) -> bool:
        name = frame.f_code.co_filename
        is_target = self._target_files.get(name)
        if is_target is None:
            is_target = frames.is_in_target(frame, self._job.packages)
            if not name.startswith("<"):  # Generated code of any module goes by such a name.
                self._target_files[name] = is_target
                if frames.is_machinery(frame) and not is_target and real_path(name) not in self._job.watch.files:
                    self._machinery_files.add(name)
        return is_target

    def _on_entry_step(self, lines: FrameTracer | None, frame: FrameType, event: str, argument: Any) -> None:
        """It returns None, which keeps it as the frame's tracer."""
        if lines:
            lines(frame, event, argument)
        call = self._call
        if event == "exception" and call:
            _, error, trace = argument
            call.error = error.with_traceback(trace)
        elif event == "return":
            self._entry = None
            if call and not call.is_launch:
                if not frames.is_raising(frame):
                    call.error = None
                self._close(call, argument)

    def _note_other_thread(self, frame: FrameType) -> None:
        """A thread that the target has started is part of the call."""
        caller = frame.f_back
        while caller:
            if frames.is_in_target(caller, self._job.packages):
                return
            caller = caller.f_back
        if frame.f_back and not frames.module_of(frame.f_back).startswith(("threading", "concurrent")):
            self._journal.write(Gap("two threads were in the target at once, so their calls cannot be told apart"))

    def _open(self, frame: FrameType, callee: Callee) -> None:
        self._write_activity_so_far()
        recording = Recording(self._store, callee.arguments, self._observer.module_state(frame))
        invocation = frames.invocation_of(frame)
        call = _OpenCall(f"{callee.module}.{callee.name}", callee.name, recording, frame, invocation)
        if self._settings.timed_repeats:
            from kpatch.verifier.timing import median_seconds

            # On copies of the arguments, so that the command goes on with what it expects.
            on_copies = invocation._replace(arguments=values.copied(invocation.arguments))
            call.timer = functools.partial(median_seconds, on_copies.run, self._settings.timed_repeats)
        self._set_call(call)

    def _open_launch(self, launch: Launch) -> None:
        recording = Recording(self._store, {})
        for memory in launch.memory:
            recording.add_memory(memory.name, memory)
        call = _OpenCall("a launch", launch.code.name, recording, sys._getframe())
        if self._settings.timed_repeats:
            from kpatch.verifier.timing import start_timing

            call.timer = start_timing()
        self._set_call(call)

    def _set_call(self, call: _OpenCall | None) -> None:
        self._call = call
        self._observer.tracer.recording = call.recording if call else None

    def before(self, launch: Launch) -> Portion:
        self._journal.show_life()
        if self._is_own_call:
            return EVERYTHING
        if not self._job.machine.is_gpu:
            self._drop_failed_launch()
        with self._noting_gaps():
            if self._call:
                self._call.recording.note_pointers(launch)
            elif self._entry is None:
                self._open_launch(launch)
        if self._call:
            self._call.launches += 1
        return EVERYTHING

    def _drop_failed_launch(self) -> None:
        """A launch that raises has no `after`. The command gets the error, and its outcome tells of it."""
        if self._call and self._call.is_launch:
            self._set_call(None)

    def after(self, launch: Launch, outcome: Outcome | None) -> None:
        call = self._call
        if self._is_own_call or call is None:
            return
        if call.is_launch and call.timer:
            seconds = call.timer()  # Before the observer's work adds to it
            call.timer = lambda: seconds
        self._observer.after(launch, outcome)
        call.launches -= 1
        if call.is_launch and not call.launches:
            self._close(call, None)

    def _close(self, call: _OpenCall, result: object) -> None:
        with self._noting_gaps():
            observation = Observation(call.recording.inputs, activity=self._observer.take())
            if call.error:
                observation.failure = failure_of(call.error)
            else:
                observation.add_run(call.recording, result)
            self._write(call, observation, result)
        self._set_call(None)

    def _write(self, call: _OpenCall, observation: Observation, result: object) -> None:
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        site = frames.site_of(call.caller)
        spoiling = self._settings.spoilings.get(test)
        if spoiling and spoiling.site == site:
            places = call.recording.places(result)
            tampering.spoil(places[name] for name in spoiling.outputs & places.keys())
        is_repeat = self._is_repeat(test, call, observation)
        seconds = None
        if call.timer and not call.error and (call.is_launch or not is_repeat):
            with self._own_call():
                seconds = call.timer()
        label = _label(call.title, call.recording.inputs)
        if not is_repeat or seconds is not None:
            is_before_assertion = frames.is_before_assertion(call.caller)
            self._journal.write(Call(test, call.function, label, observation, site, is_before_assertion, seconds))
        elif again := self._call_with_other_values(call, result):
            self._journal.write(Call(test, f"{call.function} again", f"{label}, inputs changed", again, is_own=True))

    def _is_repeat(self, test: str, call: _OpenCall, observation: Observation) -> bool:
        """A benchmark loop repeats a call with the same result a hundred times, and one entry does for all."""
        given = cache.digest((test, call.function, observation.inputs))
        outcome = cache.digest((observation.runs, observation.failure, sorted(observation.activity.shapes)))
        is_repeat = self._last_results.get(given) == outcome
        self._last_results[given] = outcome
        return is_repeat

    def _call_with_other_values(self, call: _OpenCall, result: object) -> Observation | None:
        """A patch that remembers its result would pass any number of repeats. They show that one more is harmless."""
        if call.invocation is None or call.error or call.function in self._called_again:
            return None
        self._called_again.add(call.function)
        arguments = call.invocation.arguments
        if any(getattr(leaf, "requires_grad", False) for _, leaf in values.leaves(arguments)):
            return None  # Autograd forbids the change.
        with self._own_call(), contextlib.suppress(Exception), tampering.restoring([arguments, result]):
            tampering.rescale(arguments)
            recording = Recording(self._store, arguments)
            observation = Observation(recording.inputs)
            observation.add_run(recording, call.invocation.run())
            return observation
        return None

    @contextlib.contextmanager
    def _own_call(self) -> Iterator[None]:
        """What the probe itself calls is no evidence."""
        self._is_own_call = True
        try:
            yield
        finally:
            self._is_own_call = False
            self._observer.take()

    def _write_activity_so_far(self) -> None:
        activity = self._observer.take()
        if activity != Activity():
            self._journal.write(BetweenCalls(activity))

    @contextlib.contextmanager
    def _noting_gaps(self) -> Iterator[None]:
        """An exception here would reach the command, and make it look as if the target had raised it."""
        try:
            yield
        except Exception as error:
            self._journal.write(Gap(f"a call could not be recorded: {failure_of(error).message}"))


def _label(title: str, inputs: Snapshot) -> str:
    shapes = [str(value) for value in inputs.values() if isinstance(value, Array) and value.shape]
    if len(shapes) > _SHAPES_IN_A_LABEL:
        shapes[_SHAPES_IN_A_LABEL:] = ["..."]
    return f"{title}({', '.join(shapes)})"
