"""Pairs the calls that a command made on the two sides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kpatch import cache
from kpatch.verifier.command.journal import Call

_MOST_GPU_RUNS = 16


class Pair(NamedTuple):
    original: Call | None
    other: Call


def pair_calls(original: Sequence[Call], other: Sequence[Call], is_gpu: bool) -> list[Pair]:
    """Calls of one function in one test go together by their inputs, and those that are left over by their order.

    The result is in the order of `other`.
    """
    before, after = _grouped(original), _grouped(other)
    pairs: list[Pair] = []
    for place, repeats_by_inputs in after.items():
        candidates = before.get(place, {})
        spare = [repeats for inputs, repeats in candidates.items() if inputs not in repeats_by_inputs]
        for inputs, repeats in repeats_by_inputs.items():
            counterparts = candidates.get(inputs) or (spare.pop(0) if spare else [])
            pairs += _pair_repeats(counterparts, repeats, is_gpu)
    return sorted(pairs, key=lambda pair: pair.other.moment)


def _grouped(calls: Sequence[Call]) -> dict[tuple[str, str], dict[str, list[Call]]]:
    groups: dict[tuple[str, str], dict[str, list[Call]]] = {}
    for call in calls:
        by_inputs = groups.setdefault((call.test, call.function), {})
        by_inputs.setdefault(cache.digest(call.observation.inputs), []).append(call)
    return groups


def _pair_repeats(original: list[Call], other: list[Call], is_gpu: bool) -> Iterator[Pair]:
    """Repeats with the same inputs and different results show a GPU's spread, and on a CPU some state that moves on."""
    if not original:
        yield Pair(None, other[0])
    elif is_gpu:
        yield Pair(_merged(original), _merged(other))
    else:
        for index in range(max(len(original), len(other))):
            yield Pair(original[min(index, len(original) - 1)], other[min(index, len(other) - 1)])


def _merged(repeats: list[Call]) -> Call:
    runs = [run for call in repeats[:_MOST_GPU_RUNS] for run in call.observation.runs]
    return replace(repeats[0], observation=replace(repeats[0].observation, runs=runs))
