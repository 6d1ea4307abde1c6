"""Gathers the evidence of a check that names a command."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from kpatch.emulator.outcome import Line
from kpatch.verifier.command import running
from kpatch.verifier.command.assertions import Assertions
from kpatch.verifier.command.journal import BetweenCalls, Call, Followed, Gap, ProbeSettings, Spoiling, TestEnded
from kpatch.verifier.command.pairing import Pair, pair_calls
from kpatch.verifier.command.running import Command, CommandRun
from kpatch.verifier.job import SideJob
from kpatch.verifier.observations import Cause, Failure, Observation
from kpatch.verifier.prepared import PreparedCheck
from kpatch.verifier.report import Remark, Rule, Weight
from kpatch.verifier.trials import CheckEvidence, Role, Test, Trial

_NOT_FOLLOWED = (
    "no Python of the command imported the target; one that runs with -I, -E or -S, or in another environment, "
    "cannot be followed"
)


def command_of(check: PreparedCheck) -> Command:
    """A command that is typed runs where it was typed, and a stored one in the checkout or beside the recipe."""
    folder = check.options.source or os.path.dirname(check.recipe)
    if check.options.command:
        folder = os.getcwd()
    return Command(check.section.command, os.path.abspath(folder))


class CommandRunner:
    """The sides take turns, since a command may write files or take ports that it expects to have to itself."""

    def __init__(self) -> None:
        self._original_runs: dict[tuple[Command, SideJob], list[CommandRun]] = {}
        self._assertions: dict[tuple[Command, str], Assertions] = {}
        """By command and recipe."""

    def gather(self, check: PreparedCheck) -> CheckEvidence:
        original = self._original(check, 0)
        patience = check.patience.beside(original.seconds)
        patched = running.run(command_of(check), ProbeSettings(check.jobs(1).patched), patience, check.tell)
        tests = _tests(original, patched)
        pairs = pair_calls(original.all_of(Call), patched.all_of(Call), check.setup.machine.is_gpu)
        trials = _trials(check, pairs, tests)
        has_direct_reach = any(map(reaches_patch, trials))
        kept = [index for index, trial in enumerate(trials) if _is_a_case(trial, pairs[index].other, has_direct_reach)]
        trials = [trials[index] for index in kept]
        pairs = [pairs[index] for index in kept]
        if any(trial.disagreements and not trial.is_repair for trial in trials):
            trials = _with_second_run(trials, pairs, original, self._original(check, 1))
        run_spoiled = functools.partial(_tests_that_notice, check, patience)
        assertions = self._assertions.setdefault((command_of(check), check.recipe), Assertions())
        trials = assertions.with_checked_outputs(trials, [pair.other for pair in pairs], run_spoiled)

        evidence = CheckEvidence(check.setup, trials, list(tests.values()))
        evidence.original_imports += [entry.activity for entry in original.all_of(BetweenCalls)]
        evidence.patched_imports += [entry.activity for entry in patched.all_of(BetweenCalls)]
        evidence.remarks += [Remark(Weight.DOUBT, Rule.ALL_COMPARED, text) for text in _gaps(original, patched, tests)]
        _note_what_needs_a_workload(check, evidence)
        return evidence

    def _original(self, check: PreparedCheck, index: int) -> CommandRun:
        command, job = command_of(check), check.jobs(1).original
        runs = self._original_runs.setdefault((command, job), [])
        if len(runs) == index:
            runs.append(running.run(command, ProbeSettings(job), check.patience.seconds, check.tell))
        return runs[index]


def _tests_that_notice(check: PreparedCheck, patience: float, spoilings: Mapping[str, Spoiling]) -> set[str]:
    settings = ProbeSettings(check.jobs(1).patched, spoilings=spoilings)
    run = running.run(command_of(check), settings, patience, check.tell)
    failed = {test for test, failure in _outcomes(run).items() if failure and failure.cause is Cause.RAISED}
    # The other tests were skipped, so one that needs them may have failed before it got to the call.
    reached = {(call.test, call.site) for call in run.all_of(Call)}
    return {test for test, spoiling in spoilings.items() if test in failed and (test, spoiling.site) in reached}


def _outcomes(run: CommandRun) -> dict[str, Failure | None]:
    """By test. The empty name stands for whatever went wrong outside the tests, or without pytest."""
    outcomes: dict[str, Failure | None] = {}
    for entry in run.all_of(TestEnded):
        outcomes[entry.test] = outcomes.get(entry.test) or entry.failure
    is_explained = any(outcomes.values()) and run.failure is not None and run.failure.cause is Cause.RAISED
    outcomes[""] = None
    if not is_explained:
        outcomes[""] = run.failure
    return outcomes


def _tests(original: CommandRun, patched: CommandRun) -> dict[str, Test]:
    before = _outcomes(original)
    tests = {}
    for name, failure in _outcomes(patched).items():
        original_failure = before.get(name, before[""])  # The original may have ended before this test.
        tests[name] = Test(name or "the command", original_failure, failure, is_whole_command=not name)
    return tests


def _trials(check: PreparedCheck, pairs: list[Pair], tests: dict[str, Test]) -> list[Trial]:
    trials = []
    tests_with_a_difference = set()
    originals = [pair.original.observation for pair in pairs if pair.original]
    original_findings = [finding for observation in originals for finding in observation.activity.findings]
    for before, after in pairs:
        trial = Trial(
            check.setup,
            after.title,
            Role.CALL,
            before.observation if before else Observation(),
            after.observation,
            test=tests.get(after.test, tests[""]),
            follows_difference=after.test in tests_with_a_difference,
            original_findings=original_findings,
        )
        if trial.differences and not trial.different_inputs:
            tests_with_a_difference.add(after.test)
        trials.append(trial)
    return trials


def _is_a_case(trial: Trial, call: Call, has_direct_reach: bool) -> bool:
    """A call is one if it reaches patched code or differs. Of a patch that acts only at import, any call is."""
    if trial.patched.activity.declined:
        return True
    is_fair = trial.original.inputs is not None and not trial.different_inputs
    is_different = bool(trial.differences) or bool(trial.original.failure) != bool(trial.patched.failure)
    if call.is_own:  # No assertion speaks of it, so it tells only where the command's own calls agree.
        return is_fair and is_different and not trial.follows_difference and not trial.is_repair
    if reaches_patch(trial):
        return True
    return is_fair and (is_different or not has_direct_reach)


def reaches_patch(trial: Trial) -> bool:
    activity = trial.patched.activity
    if activity.chosen or activity.lookups:
        return True
    if trial.original.inputs is not None and (trial.has_changed_code or trial.has_changed_stand_ins):
        return True
    patching = trial.setup.patching
    if any(patching.edits_at(line) for line in activity.lines):
        return True
    deleted = {Line(edit.file.path, number) for edit in patching.edits for number in edit.original_lines}
    return not activity.declined and bool(deleted & trial.original.activity.lines)


def _with_second_run(trials: list[Trial], pairs: list[Pair], first: CommandRun, second: CommandRun) -> list[Trial]:
    """Holds the original against itself."""
    more = {}
    for again, call in pair_calls(second.all_of(Call), first.all_of(Call), trials[0].setup.machine.is_gpu):
        if again and again.observation.inputs == call.observation.inputs:
            more[call.moment] = again.observation.runs
    completed = []
    for trial, pair in zip(trials, pairs):
        runs = list(trial.original.runs)
        if pair.original:
            runs += more.get(pair.original.moment, [])
        completed.append(replace(trial, original=replace(trial.original, runs=runs)))
    return completed


def _gaps(original: CommandRun, patched: CommandRun, tests: dict[str, Test]) -> Iterator[str]:
    for gap in original.all_of(Gap) + patched.all_of(Gap):
        yield gap.reason
    if not patched.all_of(Followed) and not patched.failure:
        yield _NOT_FOLLOWED
    if not patched.failure:
        yield from (f"only the original ran {name}" for name in _outcomes(original) if name not in tests)
    made = {(call.test, call.function) for call in patched.all_of(Call)}
    for call in original.all_of(Call):  # A test that passes on both sides should make the same calls on both.
        test = tests.get(call.test, tests[""])
        if (call.test, call.function) not in made and not (test.original or test.patched or call.is_own):
            yield f"only the original made the call {call.title}"
            return


def _note_what_needs_a_workload(check: PreparedCheck, evidence: CheckEvidence) -> None:
    reason = "that needs a workload, whose cases can be varied"
    if check.options.explore:
        evidence.note(f"nothing was explored: {reason}")
    edges = [str(edge) for guard in check.setup.patching.guards if guard.is_own for edge in guard.edges]
    if edges:
        evidence.note(f"the guard's edges were not checked ({', '.join(edges)}): {reason}")
