"""Gathers the evidence of a check that names a command."""

from __future__ import annotations

import os
from dataclasses import replace

from kpatch.emulator.outcome import Line
from kpatch.verifier.checking import Checking
from kpatch.verifier.command import running
from kpatch.verifier.command.journal import BetweenCalls, Call, Gap, Orders, TestEnded
from kpatch.verifier.command.pairing import pair_calls
from kpatch.verifier.command.running import Command, Run
from kpatch.verifier.job import Job
from kpatch.verifier.observations import Cause, Failure, Observation
from kpatch.verifier.report import Remark, Rule, Weight
from kpatch.verifier.trials import CheckEvidence, Role, Test, Trial

_WHOLE = "the command"


def command_of(checking: Checking) -> Command:
    """A command that is typed runs where it was typed, and a stored one in the checkout or beside the recipe."""
    folder = checking.options.source or os.path.dirname(checking.recipe)
    if checking.options.command:
        folder = os.getcwd()
    return Command(checking.check.command, os.path.abspath(folder))


class CommandRunner:
    """The sides take turns, since a command may write files or take ports that it expects to have to itself."""

    def __init__(self) -> None:
        self._original_runs: dict[tuple[Command, Job], list[Run]] = {}

    def gather(self, checking: Checking) -> CheckEvidence:
        original = self._original(checking, 0)
        patience = checking.patience.beside(original.seconds)
        patched = running.run(command_of(checking), Orders(checking.jobs(1).patched), patience, checking.tell)
        evidence = CheckEvidence(checking.setup)
        tests = _tests(original, patched)
        evidence.tests += tests.values()
        evidence.original_imports += [entry.activity for entry in original.all_of(BetweenCalls)]
        evidence.patched_imports += [entry.activity for entry in patched.all_of(BetweenCalls)]
        for gap in original.all_of(Gap) + patched.all_of(Gap):
            evidence.remarks.append(Remark(Weight.DOUBT, Rule.ALL_COMPARED, gap.reason))
        evidence.trials += _that_matter(_trials(checking, original, patched, tests))
        if any(trial.disagreements and not trial.is_repair for trial in evidence.trials):
            evidence.trials = _with_second_run(evidence.trials, original, self._original(checking, 1))
        evidence.remarks += _calls_left_out(original, patched, tests)
        if checking.options.explore:
            evidence.note("nothing was explored: that needs a workload, whose cases can be varied")
        return evidence

    def _original(self, checking: Checking, index: int) -> Run:
        command, job = command_of(checking), checking.jobs(1).original
        runs = self._original_runs.setdefault((command, job), [])
        if len(runs) == index:
            runs.append(running.run(command, Orders(job), checking.patience.seconds, checking.tell))
        return runs[index]


def _outcomes(run: Run) -> dict[str, Failure | None]:
    """By test. The empty name stands for whatever went wrong outside the tests, or without pytest."""
    outcomes: dict[str, Failure | None] = {}
    for entry in run.all_of(TestEnded):
        outcomes[entry.test] = outcomes.get(entry.test) or entry.failure
    is_explained = any(outcomes.values()) and run.failure is not None and run.failure.cause is Cause.RAISED
    outcomes[""] = None if is_explained else run.failure
    return outcomes


def _tests(original: Run, patched: Run) -> dict[str, Test]:
    before, after = _outcomes(original), _outcomes(patched)
    tests = {}
    for name, patched_failure in after.items():
        original_failure = before.get(name, before[""])  # The original may have ended before this test.
        causes = [failure.cause for failure in (original_failure, patched_failure) if failure]
        # An original that is killed or slow has not been shown wrong.
        is_cut_short = original_failure is not None and original_failure.cause in (Cause.DIED, Cause.HUNG)
        tests[name] = Test(
            name or _WHOLE,
            original_failure.message if original_failure else None,
            patched_failure.message if patched_failure else None,
            is_whole_command=not name,
            is_unsupported=Cause.UNSUPPORTED in causes or is_cut_short,
        )
    return tests


def _trials(checking: Checking, original: Run, patched: Run, tests: dict[str, Test]) -> list[Trial]:
    trials = []
    tests_with_a_difference = set()
    is_gpu = checking.setup.machine.is_gpu
    for before, after in pair_calls(original.all_of(Call), patched.all_of(Call), is_gpu):
        trial = Trial(
            checking.setup,
            label_of(after),
            Role.CALL,
            before.observation if before else Observation(),
            after.observation,
            test=tests.get(after.test, tests[""]),
            follows_difference=after.test in tests_with_a_difference,
        )
        if trial.differences and not trial.different_inputs:
            tests_with_a_difference.add(after.test)
        trials.append(trial)
    return trials


def label_of(call: Call) -> str:
    if not call.test:
        return call.label
    return f"{call.test.partition('::')[2]}: {call.label}"


def _that_matter(trials: list[Trial]) -> list[Trial]:
    """Those that reach patched code or differ. Of a patch that acts only at import, any call is a trial."""
    has_direct_reach = any(map(reaches_patch, trials))
    kept = []
    for trial in trials:
        is_fair = trial.original.inputs is not None and not trial.different_inputs
        is_different = trial.differences or bool(trial.original.failure) != bool(trial.patched.failure)
        is_telling = is_fair and (is_different or not has_direct_reach)
        if is_telling or reaches_patch(trial) or trial.patched.activity.declined:
            kept.append(trial)
    return kept


def reaches_patch(trial: Trial) -> bool:
    activity = trial.patched.activity
    if activity.chosen or activity.variables_read:
        return True
    if trial.original.inputs is not None and (trial.has_changed_code or trial.has_changed_stand_ins):
        return True
    lines = set(activity.lines)
    for kernel in activity.kernels:
        if kernel.outcome:
            lines |= kernel.outcome.lines
    patching = trial.setup.patching
    if any(patching.edits_at(line) for line in lines):
        return True
    deleted = {Line(edit.file.path, number) for edit in patching.edits for number in edit.original_lines}
    return not activity.declined and bool(deleted & trial.original.activity.lines)


def _with_second_run(trials: list[Trial], first: Run, second: Run) -> list[Trial]:
    """Holds the original against itself."""
    is_gpu = trials[0].setup.machine.is_gpu
    more = {}
    for again, call in pair_calls(second.all_of(Call), first.all_of(Call), is_gpu):
        if again and again.observation.inputs == call.observation.inputs:
            more[id(call.observation.activity)] = again.observation.runs
    completed = []
    for trial in trials:
        runs = trial.original.runs + more.get(id(trial.original.activity), [])
        completed.append(replace(trial, original=replace(trial.original, runs=runs)))
    return completed


def _calls_left_out(original: Run, patched: Run, tests: dict[str, Test]) -> list[Remark]:
    """A test that passes on both sides should make the same calls on both."""
    made = {(call.test, call.function) for call in patched.all_of(Call)}
    remarks = []
    for call in original.all_of(Call):
        test = tests.get(call.test, tests[""])
        if (call.test, call.function) not in made and test.original_error is None and test.patched_error is None:
            remarks.append(Remark(Weight.DOUBT, Rule.ALL_COMPARED, f"only the original made the call {label_of(call)}"))
    return remarks[:1]
