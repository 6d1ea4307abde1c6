"""Says which stand-ins were called. A stand-in is torch code in the place of a HIP or CK kernel, which no CPU runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class StandInCall:
    """Two calls are equal if a GPU would run the same compiled kernel for them."""

    kernel: str
    """The library's name for it, such as `ck_moe_stage1`."""
    selection: str
    """The arguments that pick one of its variants, such as `block_m=32`. It may be empty."""

    def __str__(self) -> str:
        if not self.selection:
            return self.kernel
        return f"{self.kernel}({self.selection})"


_recordings: dict[int, set[StandInCall]] = {}


@contextlib.contextmanager
def recording() -> Iterator[set[StandInCall]]:
    """A set that gains each call made in the block, by any thread."""
    calls: set[StandInCall] = set()
    _recordings[id(calls)] = calls
    try:
        yield calls
    finally:
        del _recordings[id(calls)]


def report(call: StandInCall) -> None:
    for calls in list(_recordings.values()):
        calls.add(call)
