"""Adds the cases at the edges of a guard, and just beyond them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from kpatch.recipe.check import Case
from kpatch.verifier.case_runner import CaseRunner, PlannedCase
from kpatch.verifier.guards import GuardEdge, ParsedGuard
from kpatch.verifier.requests import Task
from kpatch.verifier.trials import CheckEvidence, Role, Trial
from kpatch.verifier.workload import Outline, describe, without

_QUICK_BYTES = 256 << 20
_MOST_BYTES = 4 << 30
_NEAR_FACTOR = 16
_STEPS = (2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class _Approach:
    """How the workload gets to an edge: by changing one parameter of a case."""

    guard: ParsedGuard
    edge: GuardEdge
    base: Case
    parameter: str

    def case_at(self, value: object) -> Case:
        return {**self.base, self.parameter: value}


class EdgeFinder:
    def __init__(self, runner: CaseRunner, outline: Outline, evidence: CheckEvidence, full: bool) -> None:
        self._runner = runner
        self._outline = outline
        self._evidence = evidence
        self._full = full

    def add_cases(self) -> None:
        for guard in self._evidence.setup.patching.guards:
            base = self._base(guard)
            if not guard.is_own or base is None:
                continue
            for edge in guard.edges:
                parameter = self._parameter_for(edge.subject, base)
                if parameter is None:
                    self._not_checked(edge, "no parameter of the workload sets it; GUARD_NAMES can name one")
                else:
                    self._try_edge(_Approach(guard, edge, without(base.case, "expect"), parameter))

    def _base(self, guard: ParsedGuard) -> Trial | None:
        """The first listed case for which the guard held. A cache above it may have answered for some."""
        for trial in self._evidence.trials:
            is_usable = trial.role is Role.LISTED and not trial.patched.failure and trial.expect != "raises"
            if is_usable and guard.label in trial.patched.activity.chosen:
                return trial
        return None

    def _parameter_for(self, subject: str, base: Trial) -> str | None:
        """By the workload's own word, by name, or else as the parameter whose value the subject has."""
        if subject in self._outline.guard_names:
            return self._outline.guard_names[subject]
        if subject in self._outline.parameters:
            return subject
        value = base.patched.activity.subjects.get(subject)
        arguments = without(self._outline.complete(base.case), "seed")
        candidates = [name for name, given in arguments.items() if type(given) is int and given == value]
        for name in candidates:  # Sizes often happen to be equal, so each is changed to see if the subject follows.
            doubled = {**without(base.case, "expect"), name: 2 * arguments[name] or 1}
            if len(candidates) == 1 or self._runner.subjects_in(doubled).get(subject) == doubled[name]:
                return name
        return None

    def _try_edge(self, approach: _Approach) -> None:
        edge = approach.edge
        size = self._estimated_bytes(approach)
        if size > _MOST_BYTES:
            self._not_checked(edge, f"its inputs would take about {size / 2**30:.0f} GiB")
        elif size > _QUICK_BYTES and not edge.is_from_table and not self._full:
            self._not_checked(edge, "the case is large; `--full` runs it")
        else:
            if not any(self._try_inside(approach, value) for value in self._values_inside(approach)):
                self._not_checked(edge, "the workload or the original takes no value at it")
            if edge.outwards and not any(self._try_beyond(approach, value) for value in self._values_beyond(approach)):
                self._not_checked(edge, "the workload or the original takes no value beyond it")

    def _estimated_bytes(self, approach: _Approach) -> float:
        """How much more than the base case. It is extrapolated, because making the inputs could exhaust the memory."""
        given, wanted = self._outline.complete(approach.base).get(approach.parameter), approach.edge.value
        if not isinstance(given, int) or isinstance(wanted, str):
            return 0
        larger = _NEAR_FACTOR * max(given, 1)
        if given < 0 or wanted <= larger:
            return 0
        small, large = (self._runner.input_bytes(approach.case_at(value)) for value in (given, larger))
        if small is None or large is None:
            return math.inf
        # A workload may pass the size itself, and leave the allocation to the call.
        bytes_each = max((large - small) / (larger - given), 8)
        return bytes_each * wanted

    def _try_inside(self, approach: _Approach, value: object) -> bool:
        case = approach.case_at(value)
        if self._was_tried(case):
            return True
        return self._keep(self._runner.run_one(PlannedCase(f"edge: {describe(case)}", case, Role.DERIVED)))

    def _try_beyond(self, approach: _Approach, value: object) -> bool:
        case = approach.case_at(value)
        if self._was_tried(case):
            return True
        label = f"beyond the edge: {describe(case)}"
        trial = self._runner.run_one(PlannedCase(label, case, Role.BEYOND_EDGE, Task.COMPILE))
        if approach.guard.label in trial.patched.activity.chosen:  # Another of its alternatives holds.
            return self._try_inside(approach, value)
        return self._keep(trial)

    def _keep(self, trial: Trial) -> bool:
        if trial.is_valid:
            self._evidence.trials.append(trial)
        return trial.is_valid

    def _was_tried(self, case: Case) -> bool:
        tried = [self._outline.complete(trial.case) for trial in self._evidence.trials]
        return self._outline.complete(case) in tried

    def _values_inside(self, approach: _Approach) -> list[object]:
        edge = approach.edge
        if not edge.outwards or not isinstance(edge.value, int):
            return [edge.value]
        nearest = self._nearest_values(approach.parameter, edge.value, -edge.outwards)
        return [value for value in nearest if not approach.guard.rules_out({edge.subject: value})]

    def _values_beyond(self, approach: _Approach) -> list[int] | list[float]:
        edge = approach.edge
        if isinstance(edge.value, int):
            return self._nearest_values(approach.parameter, edge.value + edge.outwards, edge.outwards)
        return [math.nextafter(float(edge.value), edge.outwards * math.inf)]

    def _nearest_values(self, parameter: str, first: int, direction: int) -> list[int]:
        """To be tried in turn, since a kernel may need a multiple of its tile."""
        choices = self._outline.varies.get(parameter, ())
        if isinstance(choices, range):
            listed = [choices.start + _rounded(first - choices.start, choices.step, direction)]
        else:
            beyond = [value for value in choices if isinstance(value, int) and (value - first) * direction >= 0]
            listed = sorted(beyond, key=lambda value: abs(value - first))[:1]
        return list(dict.fromkeys([first, *listed, *_multiples(first, direction)]))

    def _not_checked(self, edge: GuardEdge, reason: str) -> None:
        self._evidence.note(f"the guard's edge at {edge} was not checked: {reason}")


def _rounded(value: int, step: int, direction: int) -> int:
    """To a multiple of the step, upwards if the direction is positive."""
    if direction > 0:
        return math.ceil(value / step) * step
    return value // step * step


def _multiples(first: int, direction: int) -> Iterator[int]:
    for step in _STEPS:
        if multiple := _rounded(first, step, direction):
            yield multiple
