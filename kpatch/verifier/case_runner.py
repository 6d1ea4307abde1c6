"""Runs cases of a workload on both sides, until each has the evidence that can be had."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kpatch.emulator.findings import Finding
from kpatch.errors import RecipeError
from kpatch.recipe.check import Case
from kpatch.verifier.observations import Cause, Observation
from kpatch.verifier.remote import Both, Remote, work_through
from kpatch.verifier.requests import Task, Work
from kpatch.verifier.trials import Role, Setup, Trial
from kpatch.verifier.workload import RESERVED_KEYS, without

_GPU_RUNS = 4
_GPU_RUNS_ON_A_DIFFERENCE = 16


@dataclass(frozen=True)
class PlannedCase:
    label: str
    case: Case
    role: Role
    task: Task = Task.RUN


class CaseRunner:
    def __init__(self, sides: Both[Remote], setup: Setup, where: str, can_original_start: bool) -> None:
        self.sides = sides
        self._setup = setup
        self._where = where
        self._can_original_start = can_original_start
        self._original_findings: list[Finding] = []
        self._whole: Trial | None = None
        """A case that ran whole with the patched kernel, and agreed."""

    def run(self, cases: Sequence[PlannedCase]) -> list[Trial]:
        runs = _GPU_RUNS if self._setup.machine.is_gpu else 1
        requests = [Work(planned.task, planned.case, planned.label, runs) for planned in cases]
        answers = self._ask(requests)
        self._original_findings += [finding for seen in answers for finding in seen.original.activity.findings]
        trials = []
        for planned, request, seen in zip(cases, requests, answers):
            failure = seen.original.failure
            if failure and failure.cause is Cause.USAGE and planned.role in (Role.LISTED, Role.OUTSIDE):
                raise RecipeError(f"{self._where}: {failure.message}")
            trials.append(self._completed(planned, request, seen))
        return trials

    def run_one(self, planned: PlannedCase) -> Trial:
        return self.run([planned])[0]

    def subjects_in(self, case: Case) -> dict[str, int]:
        """The values that the expressions in the guards have in a case."""
        return self.sides.patched.work(Work(Task.COMPILE, case, "trying a case", is_traced=True)).activity.subjects

    def input_bytes(self, case: Case) -> int | None:
        """None if the workload cannot make the case."""
        seen = self.sides.patched.work(Work(Task.MEASURE, case, "measuring a case"))
        return None if seen.failure else seen.input_bytes

    def _ask(self, requests: Sequence[Work]) -> list[Both[Observation]]:
        """The original, if it starts at all, computes the reference, so that no patch bends its own yardstick."""
        original = [replace(request, wants_reference=True) for request in requests]
        patched = requests if self._can_original_start else original
        return work_through(self.sides, Both(original, patched))

    def _completed(self, planned: PlannedCase, request: Work, seen: Both[Observation]) -> Trial:
        trial = self._trial(planned, request, seen)
        if trial.different_inputs and not self.sides.original.work(replace(request, task=Task.SHARE)).failure:
            request = replace(request, uses_shared_inputs=True)
            trial = self._trial(planned, request, self._ask([request])[0])
        if trial.disagreements and not trial.is_repair:
            trial = self._with_more_runs(trial, request)
        if trial.is_sampled and trial.disagreements:
            trial.is_sample_comparable = self._are_samples_comparable(trial)
        self._note_if_whole(trial)
        return trial

    def _trial(self, planned: PlannedCase, request: Work, seen: Both[Observation]) -> Trial:
        original = seen.original
        has_died = original.failure is not None and original.failure.cause is Cause.DIED
        if has_died and request.task is not Task.COMPILE and not seen.patched.activity.is_partial:
            alone = self.sides.original.work(replace(request, task=Task.REFERENCE))
            original = replace(original, inputs=alone.inputs, reference=alone.reference)
        trial = Trial(self._setup, planned.label, planned.role, original, seen.patched, planned.case)
        trial.original_findings = self._original_findings
        return trial

    def _with_more_runs(self, trial: Trial, request: Work) -> Trial:
        """Sides that agree show that the original is steady. If they do not, it must be held against itself."""
        if trial.is_sampled:  # The emulator is deterministic, and such a case is long.
            return trial
        runs = _GPU_RUNS_ON_A_DIFFERENCE - _GPU_RUNS if self._setup.machine.is_gpu else 1
        label = f"{request.label}, once more"
        more = self.sides.original.work(replace(request, runs=runs, label=label, must_be_fresh=True))
        if more.inputs != trial.original.inputs:
            return trial
        return replace(trial, original=replace(trial.original, runs=trial.original.runs + more.runs))

    def _are_samples_comparable(self, trial: Trial) -> bool:
        """A right patch may give workgroups other tiles. A sample then differs even in a case that agrees whole."""
        if _grids(trial.original) != _grids(trial.patched):
            return False
        if self._whole is None:
            self._run_at_default_size(trial.case)
        if self._whole is None:
            return False
        case = {**self._whole.case, "sample": max(2, _workgroups(self._whole) // 3)}
        return not self._run_aside("a sample of a small case", case).disagreements

    def _run_at_default_size(self, large: Case) -> None:
        sizes = [name for name, value in large.items() if type(value) is int and name not in RESERVED_KEYS]
        largest = max(sizes, key=lambda name: large[name], default="")
        self._note_if_whole(self._run_aside("a small case", without(large, "expect", "sample", largest)))

    def _run_aside(self, label: str, case: Case) -> Trial:
        request = Work(Task.RUN, case, label)
        return self._trial(PlannedCase(label, case, Role.DERIVED), request, self._ask([request])[0])

    def _note_if_whole(self, trial: Trial) -> None:
        if trial.is_evidence and trial.has_changed_code and not trial.is_sampled and not trial.disagreements:
            self._whole = max(self._whole or trial, trial, key=_workgroups)


def _grids(side: Observation) -> list[tuple[int, ...]]:
    return [kernel.shape.grid for kernel in side.activity.kernels]


def _workgroups(trial: Trial) -> int:
    return max((kernel.outcome.workgroups for kernel in trial.patched.activity.kernels if kernel.outcome), default=0)
