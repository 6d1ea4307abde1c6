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


@functools.cache
def _flush_buffer() -> Any:
    return torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")


def _gpu_seconds(call: Callable[[], object], flushes: int) -> Callable[[], float]:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(flushes):
        _flush_buffer().zero_()
    start.record()
    call()
    end.record()
    return lambda: start.elapsed_time(end) / 1000


def median_seconds(call: Callable[[], object], repeats: int) -> float:
    """The GPU's time from a cold cache. The flushes keep it busy while the host queues the call."""
    for _ in range(_WARM_UP_CALLS):
        torch.cuda.synchronize()
        began = time.perf_counter()
        call()
        host_seconds = time.perf_counter() - began
    flush = _gpu_seconds(_flush_buffer().zero_, 1)
    torch.cuda.synchronize()
    flushes = 1 + min(int(2 * host_seconds / flush()), 32)
    pending = [_gpu_seconds(call, flushes) for _ in range(repeats)]
    torch.cuda.synchronize()
    return statistics.median(seconds() for seconds in pending)
