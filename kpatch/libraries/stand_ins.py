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


@dataclass(eq=False)
class _Recording:
    calls: set[StandInCall]
    skips_maths: bool


_recordings: list[_Recording] = []


@contextlib.contextmanager
def recording(skip_maths: bool = False) -> Iterator[set[StandInCall]]:
    """A set that gains each call made in the block, by any thread. With `skip_maths` the stand-ins write nothing."""
    current = _Recording(set(), skip_maths)
    _recordings.append(current)
    try:
        yield current.calls
    finally:
        _recordings.remove(current)


def report(call: StandInCall) -> None:
    for each in _recordings:
        each.calls.add(call)


def skips_maths() -> bool:
    return any(each.skips_maths for each in _recordings)
