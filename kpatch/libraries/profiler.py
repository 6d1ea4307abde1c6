"""Gives `torch.profiler` device events under emulation. Their times are the CPU's, and say nothing about a GPU."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent

from kpatch.emulator.outcome import Outcome, Portion
from kpatch.libraries.launches import Launch, watched_by

_LAUNCH = "emulated launch: "
_OPERATION = "aten::"
_WITHOUT_KERNEL = ("empty", "empty_like", "empty_strided", "new_empty", "item", "is_nonzero", "set_")


class _LaunchMarker(threading.local):
    """Marks each launch as a range of the profile."""

    def before(self, launch: Launch) -> Portion:
        self._range = torch.profiler.record_function(_LAUNCH + launch.code.name)
        self._range.__enter__()
        return Portion()

    def after(self, launch: Launch, outcome: Outcome | None) -> None:
        self._range.__exit__(None, None, None)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """Torch profiles only the CPU. Each launch and each of its own operations then also counts as a device event."""
    profile = torch.autograd.profiler.profile
    initialise, start, stop = profile.__init__, profile._start_trace, profile.__exit__
    parse = profile._parse_kineto_results
    watching: dict[int, contextlib.ExitStack] = {}

    def initialise_for_cpu(profiler: Any, *args: Any, **options: Any) -> None:
        if not (options.pop("use_cuda", False) or options.get("use_device") == "cuda"):
            initialise(profiler, *args, **options)
            return
        initialise(profiler, *args, **{**options, "use_device": None, "use_cpu": True})
        profiler.use_device = "cuda"  # From here on this only shapes the report.

    def start_watching(profiler: Any) -> None:
        start(profiler)
        watching[id(profiler)] = contextlib.ExitStack()
        watching[id(profiler)].enter_context(watched_by(_LaunchMarker()))

    def stop_watching(profiler: Any, *exception: Any) -> Any:
        watching.pop(id(profiler), contextlib.ExitStack()).close()
        return stop(profiler, *exception)

    def parse_with_device(profiler: Any, *args: Any, **kwargs: Any) -> list[Any]:
        events = parse(profiler, *args, **kwargs)
        if profiler.use_device != "cuda":
            return list(events)
        return [*events, *_device_events(events)]

    replacements: dict[str, Any] = {
        "__init__": initialise_for_cpu,
        "_start_trace": start_watching,
        "__exit__": stop_watching,
        "_parse_kineto_results": parse_with_device,
    }
    activities = {torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA}
    with (
        mock.patch.multiple(profile, **replacements),
        mock.patch("torch.profiler.profiler.supported_activities", activities.copy),
    ):
        yield


def _device_events(events: Sequence[Any]) -> Iterator[Any]:
    """One for each launch or operation that is not part of another."""
    busy_until = -1.0
    for event in sorted(events, key=lambda each: (each.time_range.start, -each.time_range.end)):
        if event.time_range.start < busy_until or not _runs_on_device(event.name):
            continue
        busy_until = event.time_range.end
        # As on a GPU, it has another name than the host's event. aiter's statistics rely on that.
        name = event.name.removeprefix(_LAUNCH).replace(_OPERATION, "torch_kernel_")
        yield FunctionEvent(
            id=event.id,
            name=name,
            trace_name=name,
            thread=event.thread,
            start_us=event.time_range.start,
            end_us=event.time_range.end,
            stack=[],
            use_device="cuda",
            device_type=DeviceType.CUDA,
        )


def _runs_on_device(name: str) -> bool:
    if not name.startswith(_OPERATION):
        return name.startswith(_LAUNCH)
    name = name.removeprefix(_OPERATION)
    operation = getattr(torch.ops.aten, name, None)
    if operation is None or name in _WITHOUT_KERNEL:
        return False
    return not any(getattr(operation, overload).is_view for overload in operation.overloads())
