"""Holds a side's outputs against a workload's reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kpatch.verifier import comparison
from kpatch.verifier.comparison import Mismatch, Names
from kpatch.verifier.observations import Reference
from kpatch.verifier.snapshots import NOTHING, RETURNED, Array, Snapshot, Store, is_returned


@dataclass(frozen=True)
class Accuracy:
    """How far one side is from one of the reference's answers."""

    alternative: str
    error: float
    miss: Mismatch | None
    tolerance: float


def to_nearest_answer(store: Store, reference: Reference, runs: Sequence[Snapshot], side_name: str) -> Accuracy:
    names = Names("reference", side_name)
    accuracies = []
    for alternative, expected in reference.alternatives.items():
        differences = []
        for run in runs:
            found = {name: run[own] for name, own in _counterparts(expected, run).items()}
            differences += comparison.compare(store, expected, found, names, only_values=True)
        accuracies.append(_accuracy(alternative, differences, reference.tolerance))
    return min(accuracies, key=lambda each: (each.miss is not None, each.error))


def outputs_covered(reference: Reference, run: Snapshot) -> set[str]:
    return {name for answer in reference.alternatives.values() for name in _counterparts(answer, run).values()}


def _counterparts(expected: Snapshot, run: Snapshot) -> dict[str, str]:
    """The names of the outputs that a reference speaks of, by its own names for them."""
    if not any(map(is_returned, expected)):
        return {name: name for name in run if name in expected}
    written = [name for name, value in run.items() if not is_returned(name) and isinstance(value, Array)]
    if run.get(RETURNED) == NOTHING and len(written) == len(expected):  # The call writes into its arguments.
        return dict(zip(expected, written))
    return {name: name for name in run if is_returned(name)}


def _accuracy(alternative: str, differences: list[Mismatch], tolerance: float | None) -> Accuracy:
    error = max((each.error for each in differences), default=0.0)
    for difference in sorted(differences, key=lambda each: -each.error):
        allowed = difference.precision.default_tolerance if tolerance is None else tolerance
        if not difference.is_within(allowed):
            return Accuracy(alternative, error, difference, allowed)
    return Accuracy(alternative, error, None, tolerance or 0.0)
