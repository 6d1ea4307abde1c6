"""Gathers the evidence of a check that names a workload."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from kpatch.errors import RecipeError
from kpatch.recipe.check import Case, Check
from kpatch.verifier import case_rules, workload
from kpatch.verifier.case_runner import CaseRunner, PlannedCase
from kpatch.verifier.edges import EdgeFinder
from kpatch.verifier.exploring import Explorer
from kpatch.verifier.observations import Cause, Failure
from kpatch.verifier.prepared import PreparedCheck
from kpatch.verifier.remembered import RememberedRemote
from kpatch.verifier.remote import Both, Remote, at_once
from kpatch.verifier.report import Remark, Rule, Weight
from kpatch.verifier.requests import Started, Task
from kpatch.verifier.trials import CheckEvidence, Role, Trial


@contextlib.contextmanager
def both_sides(check: PreparedCheck) -> Iterator[Both[Remote]]:
    assert check.section.workload
    path = workload.locate(check.section.workload, check.recipe)
    original = RememberedRemote(check.jobs(sides_at_once=2).original, path, check.patience, check.tell)
    jobs = check.jobs(sides_at_once=1 if original.has_memory else 2)
    patched = Remote(jobs.patched, path, check.patience, check.tell)
    patched.other = original
    with contextlib.closing(original), contextlib.closing(patched):
        yield Both(original, patched)
        if not check.options.explore:  # Another search would soon go another way, and have to replay this one.
            original.remember()


def listed_cases(section: Check, full: bool) -> dict[str, Case]:
    """By their labels."""
    cases = list(section.cases)
    if full:
        cases += section.full
    labels = [workload.describe(case) for case in cases]
    labelled = {}
    for number, (label, case) in enumerate(zip(labels, cases), 1):
        if labels.count(label) > 1:
            label += f" #{number}"
        labelled[label] = case
    return labelled


def gather(check: PreparedCheck) -> CheckEvidence:
    evidence = CheckEvidence(check.setup)
    with both_sides(check) as sides:
        started = at_once(sides, lambda side: side.start())
        if isinstance(started.original, Failure) and started.original.cause is Cause.USAGE:
            raise RecipeError(f"{check.where}: {started.original.message}")
        if isinstance(started.patched, Failure):
            evidence.remarks.append(_failure_to_start(started.original, started.patched))
            return evidence
        evidence.patched_imports.append(started.patched.activity)
        if isinstance(started.original, Started):
            evidence.original_imports.append(started.original.activity)
        runner = CaseRunner(sides, check.setup, check.where, isinstance(started.original, Started))
        _run_cases(check, runner, evidence)
        outline = started.patched.outline
        if not any(map(case_rules.fails, evidence.trials)):
            EdgeFinder(runner, outline, evidence, check.options.full).add_cases()
        if isinstance(sides.original, RememberedRemote) and sides.original.has_memory:
            check.tell("the original's results are from an earlier run, since nothing that it read has changed")
        if check.options.explore and not any(map(case_rules.fails, evidence.trials)):
            Explorer(runner, outline, evidence).explore(check.options.explore)
    return evidence


def _failure_to_start(original: Started | Failure, patched: Failure) -> Remark:
    if patched.cause is Cause.UNSUPPORTED:
        return Remark(Weight.DOUBT, Rule.BOTH_SIDES_RAN, patched.message)
    if isinstance(original, Failure):
        return Remark(Weight.DOUBT, Rule.BOTH_SIDES_RAN, f"neither side runs: {original.message}")
    text = f"importing the workload: the patched side fails: {patched.message}"
    return Remark(Weight.FAILURE, Rule.BOTH_SIDES_RAN, text)


def _run_cases(check: PreparedCheck, runner: CaseRunner, evidence: CheckEvidence) -> None:
    section = check.section
    listed = listed_cases(section, check.options.full)
    evidence.trials += runner.run([PlannedCase(label, case, Role.LISTED) for label, case in listed.items()])
    later = _second_call(evidence.trials)
    base = workload.without(section.cases[0], "expect")
    for change in section.outside:
        label = f"outside: {workload.describe(change)}"
        later.append(PlannedCase(label, {**base, **change}, Role.OUTSIDE, Task.COMPILE))
    evidence.trials += runner.run(later)


def _second_call(trials: list[Trial]) -> list[PlannedCase]:
    """Of the smallest case that ran on both sides."""
    candidates = [trial for trial in trials if trial.both_returned and not trial.is_sampled]
    if not candidates or any(map(case_rules.fails, trials)):
        return []
    smallest = min(candidates, key=lambda trial: trial.patched.input_bytes)
    case = workload.without(smallest.case, "expect")
    number = [trial.label for trial in trials].index(smallest.label) + 1
    return [PlannedCase(f"case {number} again, inputs changed", case, Role.DERIVED, Task.RUN_AGAIN)]
