"""Compares the hand-placed waits of two kernels.

The emulator completes an LDS access at once, and cannot see the waits that the compiler will add. So a wait that is
gone or weaker may leave no finding, and still be a race on the hardware.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

Kernels = Sequence[Sequence[str]]


def _waits(events: Sequence[str]) -> Iterator[tuple[int, ...]]:
    """For each s_waitcnt, the transfers into LDS before it and its two counts."""
    for index, event in enumerate(events):
        if event.startswith("wait"):
            yield events[:index].count("transfer"), *map(int, event.split()[1:])


def _bare_barriers(events: Sequence[str]) -> int:
    """Barriers before which nothing waits for the wave's own LDS writes."""
    befores = [before for before, event in zip(["", *events], events) if event == "barrier"]
    return sum(before != "fence" and not (before.startswith("wait") and before.endswith(" 0")) for before in befores)


def _covers(original: Sequence[str], patched: Sequence[str]) -> bool:
    remaining = _waits(patched)
    return _bare_barriers(patched) <= _bare_barriers(original) and all(
        any(own[0] == transfers and own[1] <= vector and own[2] <= lds for own in remaining)
        for transfers, vector, lds in _waits(original)
    )


def weakening(original: Kernels, patched: Kernels) -> str:
    """Empty if each kernel's waits are all still there, and as strong."""
    candidates = [[each] for each in patched] if len(original) == len(patched) else [patched] * len(original)
    for events, counterparts in zip(original, candidates):
        if not any(_covers(events, each) for each in counterparts):
            return "the patch removes, moves or weakens an s_waitcnt or the fence of a barrier"
    return ""
