"""Times a call on the GPU."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

_FLUSH_BYTES = 512 << 20  # Twice the last-level cache of an MI355X
_WARM_UP_CALLS = 3
_MOST_FLUSHES = 32


@functools.cache
def _flush_buffer() -> Any:
    return torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")


def _flush_cache() -> None:
    _flush_buffer().zero_()


class _Interval:
    """The GPU's time for what is queued between its making and `end`, from a cold cache."""

    def __init__(self, flushes: int) -> None:
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)
        for _ in range(flushes):
            _flush_cache()
        self._start.record()

    def end(self) -> None:
        self._end.record()

    def seconds(self) -> float:
        self._end.synchronize()
        return self._start.elapsed_time(self._end) / 1000


def _queue(call: Callable[[], object], flushes: int) -> _Interval:
    interval = _Interval(flushes)
    call()
    interval.end()
    return interval


def median_seconds(call: Callable[[], object], repeats: int) -> float:
    """The flushes also keep the GPU busy while the host queues the call, so that the host's time is left out."""
    for _ in range(_WARM_UP_CALLS):
        torch.cuda.synchronize()
        began = time.perf_counter()
        call()
        host_seconds = time.perf_counter() - began
    flush_seconds = _queue(_flush_cache, flushes=1).seconds()
    flushes = min(1 + int(2 * host_seconds / flush_seconds), _MOST_FLUSHES)
    intervals = [_queue(call, flushes) for _ in range(repeats)]
    return statistics.median(interval.seconds() for interval in intervals)


def start_timing() -> Callable[[], float]:
    """For a launch that cannot be repeated. The result ends the interval, and gives its seconds."""
    interval = _Interval(_MOST_FLUSHES // 4)

    def stop() -> float:
        interval.end()
        return interval.seconds()

    return stop
