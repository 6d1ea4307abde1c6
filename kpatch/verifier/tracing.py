"""Follows Python as it runs: which lines of the patched files ran, and what guarded functions were given."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import itertools
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from kpatch import cache
from kpatch.emulator.outcome import Line
from kpatch.libraries.launches import Span
from kpatch.verifier import values
from kpatch.verifier.job import Watch, WatchedFunction
from kpatch.verifier.observations import Activity
from kpatch.verifier.recording import Recording

FrameTracer = Callable[[FrameType, str, Any], Any]

_LARGE_LIBRARIES = {"torch", "triton", "flydsl", "pandas", "numpy", "sympy", "llvmlite", "scipy"}


@functools.cache
def real_path(path: str) -> str:
    """One name for a file of the target, whether a side runs it as installed or patched."""
    return os.path.realpath(cache.unmirrored(path))


class Tracer:
    def __init__(self, watch: Watch) -> None:
        self.activity = Activity()
        self.recording: Recording | None = None
        """Of the call under way."""
        self._watch = watch
        self._watched_names: dict[str, bool] = {}

    @contextlib.contextmanager
    def tracing(self, recording: Recording) -> Iterator[None]:
        self.recording = recording
        self.start()
        try:
            yield
        finally:
            self.stop()
            self.recording = None

    def start(self) -> None:
        if self._watch.files:
            trace_all_threads(self.on_call)

    def stop(self) -> None:
        trace_all_threads(None)

    def on_call(self, frame: FrameType, event: str, argument: object) -> FrameTracer | None:
        """Python calls it for every function, so the common answer comes first."""
        name = frame.f_code.co_filename
        is_watched = self._watched_names.get(name)
        if is_watched is None:
            is_watched = self._watched_names[name] = real_path(name) in self._watch.files
        if not is_watched:
            return self._on_callback_step if self.recording and self.recording.is_callback(frame.f_code) else None
        if self.recording is None and self._computes_unseen(frame):
            return None
        file = real_path(name)
        if not self.activity.has_handled_arrays:
            self.activity.has_handled_arrays = _is_given_arrays(frame)
        for function in self._watch.functions:
            if function.file == file and function.name == frame.f_code.co_name:
                self._note_arguments(function, frame)
        if file in self._watch.branching_files and sys.version_info >= (3, 11):
            frame.f_trace = self.on_step  # From Python 3.12 this must be set first.
            frame.f_trace_opcodes = True
        return self.on_step

    def _on_callback_step(self, frame: FrameType, event: str, argument: object) -> FrameTracer:
        if event == "return" and argument is None and self.recording:
            self.recording.note_handed(frame.f_code, arguments_of(frame))
        return self._on_callback_step

    def _computes_unseen(self, frame: FrameType) -> bool:
        """Outside a case, code may build what cases will use. But what a warm-up makes of its arrays goes unseen."""
        caller: FrameType | None = frame
        while caller:
            is_watched = self._watched_names.get(caller.f_code.co_filename)
            if is_watched and _is_given_arrays(caller):
                return True
            caller = caller.f_back
        return False

    def note_source_read(self, spans: Iterable[Span]) -> None:
        for span in spans:
            file = real_path(span.file)
            if file in self._watch.files:
                self.activity.lines.add(Line(file, span.start[0]))
            if file in self._watch.branching_files:
                self.activity.spans.add(span._replace(file=file))

    def on_step(self, frame: FrameType, event: str, argument: object) -> FrameTracer:
        file = real_path(frame.f_code.co_filename)
        if event == "line":
            self.activity.lines.add(Line(file, frame.f_lineno))
        elif event == "opcode":
            line, end_line, column, end_column = _position(frame.f_code, frame.f_lasti)
            if column is not None:
                self.activity.spans.add(Span(file, (line, column), (end_line, end_column)))
        return self.on_step

    def _note_arguments(self, function: WatchedFunction, frame: FrameType) -> None:
        arguments = arguments_of(frame)
        for name, value in arguments.items():
            if function.label and isinstance(value, values.SCALARS):
                seen = self.activity.arguments.setdefault(function.label, {})
                seen.setdefault(name, set()).add(repr(value))
        for subject in function.subjects:
            with contextlib.suppress(Exception):  # The guard may rule it out first, as with `x is not None and ...`.
                self.activity.subjects[subject] = int(eval(subject, frame.f_globals, arguments))


@functools.lru_cache(maxsize=1 << 16)
def _position(code: CodeType, offset: int) -> Any:
    return next(itertools.islice(code.co_positions(), offset // 2, None))  # type: ignore[attr-defined,unused-ignore]


def _is_given_arrays(frame: FrameType) -> bool:
    return any(map(values.is_array, arguments_of(frame).values()))


def arguments_of(frame: FrameType) -> dict[str, Any]:
    parameters = inspect.getargs(frame.f_code)
    names = [*parameters.args, parameters.varargs, parameters.varkw]
    return {name: value for name, value in frame.f_locals.items() if name in names}


@contextlib.contextmanager
def large_imports_untraced(target: Collection[str]) -> Iterator[None]:
    """Tracing doubles the seconds that these libraries take to import, and none of them calls the target meanwhile."""
    libraries = _LARGE_LIBRARIES - set(target)
    stock_import = builtins.__import__

    def import_untraced(name: str, *args: Any, **kwargs: Any) -> Any:
        tracer = sys.gettrace()
        if tracer is None or name in sys.modules or name.partition(".")[0] not in libraries:
            return stock_import(name, *args, **kwargs)
        sys.settrace(None)
        try:
            return stock_import(name, *args, **kwargs)
        finally:
            sys.settrace(tracer)

    builtins.__import__ = import_untraced
    try:
        yield
    finally:
        builtins.__import__ = stock_import


def trace_all_threads(tracer: FrameTracer | None) -> None:
    sys.settrace(tracer)
    threading.settrace(tracer)
