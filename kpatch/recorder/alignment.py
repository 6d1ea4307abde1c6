"""Pairs the items of two lists, keeping their order."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

T = TypeVar("T")

ALIKE = 0.5
"""The least likeness at which two items count as versions of one."""
_MOST_PAIRS_WEIGHED = 40_000


def align(
    old: Sequence[T], new: Sequence[T], key: Callable[[T], Hashable], likeness: Callable[[T, T], float]
) -> list[tuple[int, int]]:
    """Pairs of indices: the items with equal keys, and between those the items that are most alike."""
    matcher = difflib.SequenceMatcher(None, [*map(key, old)], [*map(key, new)], autojunk=False)
    pairs: list[tuple[int, int]] = []
    for tag, start, stop, new_start, new_stop in matcher.get_opcodes():
        if tag == "equal":
            pairs += zip(range(start, stop), range(new_start, new_stop))
        elif tag == "replace" and (stop - start) * (new_stop - new_start) <= _MOST_PAIRS_WEIGHED:
            for index, new_index in _most_alike(old[start:stop], new[new_start:new_stop], likeness):
                pairs.append((start + index, new_start + new_index))
    return pairs


def _most_alike(old: Sequence[T], new: Sequence[T], likeness: Callable[[T, T], float]) -> list[tuple[int, int]]:
    # best[i][j] is the greatest total likeness of a pairing of old[i:] with new[j:].
    best = [[0.0] * (len(new) + 1) for _ in range(len(old) + 1)]
    for i in reversed(range(len(old))):
        for j in reversed(range(len(new))):
            best[i][j] = max(best[i + 1][j], best[i][j + 1])
            score = likeness(old[i], new[j])
            if score >= ALIKE:
                best[i][j] = max(best[i][j], best[i + 1][j + 1] + score)
    pairs = []
    i = j = 0
    while i < len(old) and j < len(new):
        if best[i][j] == best[i + 1][j]:
            i += 1
        elif best[i][j] == best[i][j + 1]:
            j += 1
        else:
            pairs.append((i, j))
            i += 1
            j += 1
    return pairs


def overlap(one: frozenset[str], other: frozenset[str]) -> float:
    """From 0 for sets with nothing in common to 1 for equal ones."""
    if not one and not other:
        return 1.0
    return 2 * len(one & other) / (len(one) + len(other))
