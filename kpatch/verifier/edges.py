"""Adds the cases at the edges of a guard's bounds, and just beyond them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from kpatch.recipe.check import Case
from kpatch.verifier.guards import Bound, ParsedGuard
from kpatch.verifier.requests import Task
from kpatch.verifier.runner import Order, Runner
from kpatch.verifier.trials import CheckEvidence, Role, Trial
from kpatch.verifier.workload import Outline, describe

_QUICK_BYTES = 256 << 20
_MOST_BYTES = 4 << 30
_NEAR_FACTOR = 16
_STEPS = (2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Edge:
    guard: ParsedGuard
    bound: Bound
    parameter: str
    """The workload's name for what is bounded."""


class EdgeFinder:
    def __init__(self, runner: Runner, outline: Outline, evidence: CheckEvidence, full: bool) -> None:
        self._runner = runner
        self._outline = outline
        self._evidence = evidence
        self._full = full
        self._tried = list(evidence.trials)

    def add_cases(self) -> None:
        for guard in self._evidence.setup.patching.guards:
            bases = self._bases(guard)
            if not guard.is_own or not bases:
                continue
            for bound in guard.bounds:
                parameter = parameter_for(bound.subject, self._outline, self._evidence.trials)
                if parameter is None:
                    self._not_checked(bound, "no parameter of the workload sets it; GUARD_NAMES can name one")
                else:
                    self._try_edge(Edge(guard, bound, parameter), bases[0].case)

    def _bases(self, guard: ParsedGuard) -> list[Trial]:
        """The listed cases for which the guard held. A cache above it may have answered for some."""
        listed = [trial for trial in self._evidence.trials if trial.role is Role.LISTED and not trial.patched.failure]
        chosen = [trial for trial in listed if guard.label in trial.patched.activity.chosen]
        return [trial for trial in chosen if trial.expect != "raises"]

    def _try_edge(self, edge: Edge, listed: Case) -> None:
        base = {name: value for name, value in listed.items() if name != "expect"}
        size = self._estimated_bytes(edge, base)
        if size > _MOST_BYTES:
            self._not_checked(edge.bound, f"its inputs would take about {size / 2**30:.0f} GiB")
        elif size > _QUICK_BYTES and not edge.bound.is_from_table and not self._full:
            self._not_checked(edge.bound, "the case is large; `--full` runs it")
        else:
            self._try_side(edge, base, Role.DERIVED, -edge.bound.outwards)
            self._try_side(edge, base, Role.BEYOND_EDGE, edge.bound.outwards)

    def _estimated_bytes(self, edge: Edge, base: Case) -> float:
        """How much more than the base case. It is extrapolated, because making the inputs could exhaust the memory."""
        value = {**self._outline.defaults, **base}.get(edge.parameter)
        if not isinstance(value, int) or value < 0 or edge.bound.edge <= _NEAR_FACTOR * max(value, 1):
            return 0
        larger = _NEAR_FACTOR * max(value, 1)
        sizes = [self._runner.input_bytes({**base, edge.parameter: each}) for each in (value, larger)]
        if sizes[0] is None or sizes[1] is None:
            return math.inf
        # A workload may pass the size itself, and leave the allocation to the call.
        bytes_each = max((sizes[1] - sizes[0]) / (larger - value), 8)
        return bytes_each * edge.bound.edge

    def _try_side(self, edge: Edge, base: Case, role: Role, direction: int) -> None:
        """The nearest value that the original takes: a kernel may need a multiple of its tile."""
        for value in self._candidates(edge, role, direction):
            case = {**base, edge.parameter: value}
            if self._was_tried(case):
                return
            if role is Role.DERIVED:
                order = Order(f"edge: {describe(case)}", case, role, guard=edge.guard.label)
            else:
                order = Order(f"beyond the edge: {describe(case)}", case, role, Task.COMPILE, edge.guard.label)
            (trial,) = self._runner.run([order])
            if trial.is_valid:
                self._evidence.trials.append(trial)
                self._tried.append(trial)
                return
        place = "at" if role is Role.DERIVED else "beyond"
        self._not_checked(edge.bound, f"the workload or the original takes no value {place} it")

    def _was_tried(self, case: Case) -> bool:
        defaults = self._outline.defaults
        return any({**defaults, **trial.case} == {**defaults, **case} for trial in self._tried)

    def _candidates(self, edge: Edge, role: Role, direction: int) -> list[int | float]:
        first = edge.bound.edge
        if isinstance(first, float):
            return [first if role is Role.DERIVED else math.nextafter(first, direction * math.inf)]
        if role is Role.BEYOND_EDGE:
            first += direction
        values = dict.fromkeys(
            [first, *self._listed_values(edge.parameter, first, direction), *_multiples(first, direction)]
        )
        name = edge.bound.subject
        is_inside = role is Role.DERIVED
        return [value for value in values if not (is_inside and edge.guard.rules_out({name: value}))]

    def _listed_values(self, parameter: str, first: int, direction: int) -> list[int]:
        choices = self._outline.varies.get(parameter, ())
        if isinstance(choices, range):
            steps = (first - choices.start) / choices.step
            return [choices.start + choices.step * (math.ceil(steps) if direction > 0 else math.floor(steps))]
        beyond = [value for value in choices if isinstance(value, int) and (value - first) * direction >= 0]
        return sorted(beyond, key=lambda value: abs(value - first))[:1]

    def _not_checked(self, bound: Bound, reason: str) -> None:
        self._evidence.note(f"the guard's edge at {bound.subject} = {bound.edge} was not checked: {reason}")


def _multiples(first: int, direction: int) -> Iterator[int]:
    for step in _STEPS:
        rounded = math.ceil(first / step) if direction > 0 else first // step
        if rounded:
            yield rounded * step


def parameter_for(subject: str, outline: Outline, trials: list[Trial]) -> str | None:
    """By the workload's own word, by name, or else as the one parameter that had the subject's value in every case."""
    if subject in outline.guard_names:
        return outline.guard_names[subject]
    if subject in outline.parameters:
        return subject
    candidates: set[str] | None = None
    for trial in trials:
        if subject in trial.patched.activity.subjects:
            value = trial.patched.activity.subjects[subject]
            case = {**outline.defaults, **trial.case}
            equal = {name for name in case if type(case[name]) is int and case[name] == value and name != "seed"}
            candidates = equal if candidates is None else candidates & equal
    if (
        candidates and len(candidates) > 1
    ):  # One that the cases set is likelier than a default that happens to be equal.
        candidates &= {name for trial in trials for name in trial.case}
    if candidates and len(candidates) == 1:
        return candidates.pop()
    return None
