"""Records, inside a command's process, each call that it makes into the target."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from kpatch import cache
from kpatch.emulator.outcome import EVERYTHING, Outcome, Portion
from kpatch.libraries import launches
from kpatch.libraries.launches import Launch
from kpatch.verifier import values
from kpatch.verifier.command import frames
from kpatch.verifier.command.journal import BetweenCalls, Call, Gap, Journal, Orders
from kpatch.verifier.observations import Activity, Observation, failure_of
from kpatch.verifier.observer import Observer
from kpatch.verifier.recording import Recording
from kpatch.verifier.snapshots import Array, Snapshot, Store
from kpatch.verifier.tracing import FrameTracer, arguments_of, trace_all_threads

LAUNCH = "a launch"
"""In the place of a function's name, for a kernel that the command launches itself."""

_SHAPES_IN_A_LABEL = 3


@dataclass
class _OpenCall:
    function: str
    title: str
    recording: Recording
    timer: Callable[[], float] | None = None
    error: BaseException | None = None
    launches: int = 0
    """Those that have begun and not ended. On a GPU, all kernels of a FlyDSL launcher begin at once."""


class Probe:
    def __init__(self, orders: Orders, journal: Journal) -> None:
        self._orders = orders
        self._journal = journal
        self._store = Store(orders.job.folder)
        self._observer = Observer(orders.job)
        self._wrappers = orders.job.watch.wrappers
        self._target_files: dict[str, bool] = {}
        self._entry: FrameType | None = None
        """The outermost frame of the target, while there is one."""
        self._thread = 0
        self._call: _OpenCall | None = None
        self._last_results: dict[str, str] = {}
        self._is_timing = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with self._observer.installed(), launches.watched_by(self):
            trace_all_threads(self._on_call)
            yield

    def stop(self) -> None:
        trace_all_threads(None)
        self._write_activity_so_far()

    def _on_call(self, frame: FrameType, event: str, argument: object) -> FrameTracer | None:
        lines = self._observer.tracer.on_call(frame, event, argument)
        name = frame.f_code.co_filename
        is_target = self._target_files.get(name)
        if is_target is None:
            is_target = frames.is_in_target(frame, self._orders.job.packages)
            if not name.startswith("<"):  # Generated code of any module goes by such a name.
                self._target_files[name] = is_target
        is_wrapper = bool(self._wrappers) and frames.is_wrapper(frame, self._wrappers)
        if not (is_target or is_wrapper) or frames.is_scaffolding(frame):
            return lines
        if self._entry is not None:
            if threading.get_ident() != self._thread:
                self._note_other_thread(frame)
            return lines
        if frames.is_call(frame):
            self._drop_failed_launch()
        self._entry = frame
        self._thread = threading.get_ident()
        if frames.is_call(frame) and self._call is None:
            with self._noting_gaps():
                self._open(frame, frames.wrapped_callee_of(frame) if is_wrapper else frames.callee_of(frame))
        return functools.partial(self._on_entry_step, lines)

    def _on_entry_step(self, lines: FrameTracer | None, frame: FrameType, event: str, argument: Any) -> None:
        """It returns None, which keeps it as the frame's tracer."""
        if lines:
            lines(frame, event, argument)
        call = self._call
        if event == "exception" and call:
            call.error = argument[1]
        elif event == "return":
            self._entry = None
            if call and call.function != LAUNCH:
                if not frames.is_raising(frame):
                    call.error = None
                self._close(argument)

    def _note_other_thread(self, frame: FrameType) -> None:
        """A thread that the target has started is part of the call."""
        caller = frame.f_back
        while caller:
            if frames.is_in_target(caller, self._orders.job.packages):
                return
            caller = caller.f_back
        if frame.f_back and not frames.module_of(frame.f_back).startswith(("threading", "concurrent")):
            self._journal.write(Gap("two threads were in the target at once, so their calls cannot be told apart"))

    def _open(self, frame: FrameType, callee: frames.Callee) -> None:
        self._write_activity_so_far()
        recording = Recording(self._store, callee.arguments, frames.surroundings(frame))
        self._call = _OpenCall(f"{callee.module}.{callee.name}", callee.name, recording)
        if self._orders.timed_repeats:
            self._call.timer = self._timer_for(frame)

    def _timer_for(self, frame: FrameType) -> Callable[[], float]:
        """It repeats the call on copies of the arguments, so that the command goes on with what it expects."""
        from kpatch.verifier.timing import median_seconds

        function = frames.function_of(frame)
        copies = frames.bound(function, values.copied(arguments_of(frame)))
        return lambda: median_seconds(lambda: function(*copies.args, **copies.kwargs), self._orders.timed_repeats)

    def before(self, launch: Launch) -> Portion:
        if self._is_timing:
            return EVERYTHING
        self._journal.show_life()
        if not self._orders.job.machine.is_gpu:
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
        if self._call and self._call.function == LAUNCH:
            self._call = None

    def _open_launch(self, launch: Launch) -> None:
        recording = Recording(self._store, {})
        for memory in launch.memory:
            if memory.tensor is None:
                self._journal.write(Gap(f"{launch.code.name} was given {memory.name}, which is in no tensor"))
            recording.add_memory(memory.name, memory)
        self._call = _OpenCall(LAUNCH, launch.code.name, recording)
        if self._orders.timed_repeats:
            from kpatch.verifier.timing import start_timing

            self._call.timer = start_timing()

    def after(self, launch: Launch, outcome: Outcome | None) -> None:
        if self._is_timing:
            return
        call = self._call
        if call and call.function == LAUNCH and call.timer:
            seconds = call.timer()  # Before the observer's work adds to it
            call.timer = lambda: seconds
        self._observer.after(launch, outcome)
        if call:
            call.launches -= 1
            if call.function == LAUNCH and not call.launches:
                self._close(None)

    def _close(self, result: object) -> None:
        call = self._call
        assert call
        with self._noting_gaps():
            observation = Observation(call.recording.inputs, activity=self._observer.take())
            if call.error:
                observation.failure = failure_of(call.error)
            else:
                observation.runs.append(call.recording.outputs(result))
            self._write(call, observation)
        self._call = None

    def _write(self, call: _OpenCall, observation: Observation) -> None:
        """A benchmark loop repeats a call with the same result a hundred times, and one entry does for all."""
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        given = cache.digest((test, call.function, observation.inputs))
        result = cache.digest((observation.runs, observation.failure, sorted(observation.activity.shapes)))
        is_repeat = self._last_results.get(given) == result
        self._last_results[given] = result
        seconds = None
        if call.timer and not call.error and (call.function == LAUNCH or not is_repeat):
            seconds = self._time(call.timer)
        if not is_repeat or seconds is not None:
            label = _label(call.title, call.recording.inputs)
            self._journal.write(Call(test, call.function, label, observation, seconds))

    def _time(self, timer: Callable[[], float]) -> float:
        self._is_timing = True
        try:
            return timer()
        finally:
            self._is_timing = False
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
