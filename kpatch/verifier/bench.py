"""Times both sides of a recipe on a GPU, once their outputs have been checked."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kpatch.errors import KpatchError, RecipeError
from kpatch.plan.plan import worst
from kpatch.recipe import catalog
from kpatch.recipe.check import Case
from kpatch.verifier import judging, workload_check
from kpatch.verifier.command import running
from kpatch.verifier.command.check import command_of, reaches_patch
from kpatch.verifier.command.journal import Call, ProbeSettings
from kpatch.verifier.job import SideJob
from kpatch.verifier.observations import Failure
from kpatch.verifier.prepared import PreparedCheck
from kpatch.verifier.remote import Both, Remote
from kpatch.verifier.report import Report, Rule, Weight
from kpatch.verifier.requests import Time
from kpatch.verifier.trials import CheckEvidence, Role, Trial
from kpatch.verifier.verify import Verifier

ROUNDS = 16
COMMAND_ROUNDS = 5
REPEATS = 25
RESOLUTION = 0.01
"""Two processes differ by up to this much for the same code, which no number of rounds averages away."""

_STUDENT_T = {ROUNDS: 2.131, COMMAND_ROUNDS: 2.776}  # For 95%, by the number of rounds
# Without these the outputs have still been compared and agree, and a GPU alone often cannot supply them.
_NOT_ABOUT_OUTPUTS = {Rule.EVERY_EDIT_RAN, Rule.CODE_IS_REAL}
_NOTHING_TO_TIME = "no case both reaches the patched code and runs on both sides, so none was timed"


class Round(NamedTuple):
    original: float
    patched: float


@dataclass(frozen=True)
class Timing:
    case: str
    original_us: float
    patched_us: float
    speedup: float
    low: float
    high: float

    @property
    def conclusion(self) -> str:
        if self.low > 1 + RESOLUTION:
            return "faster"
        if self.high < 1 - RESOLUTION:
            return "slower"
        return "no difference"


@dataclass
class Benchmark:
    report: Report
    timings: list[Timing] = field(default_factory=list)
    """One for each case. A recipe whose outputs are in doubt has none."""
    mean: Timing | None = None


def bench(verifier: Verifier, path: str) -> Benchmark:
    plan = worst(verifier.plans(path))
    plan.require()
    report = Report(catalog.name_of(path), plan.state)
    if plan.state == "not-needed":
        return Benchmark(report)
    checks = verifier.prepare(path, verifier.options)
    if not checks:
        raise RecipeError(
            f"recipe {report.name!r} has no [check] section; add one, or give a test: bench RECIPE -- COMMAND"
        )
    gathered = [verifier.gather_all(check) for check in checks]
    judging.judge(report, [evidence for each in gathered for evidence in each])
    if report.failures or set(report.missing) - _NOT_ABOUT_OUTPUTS:
        return Benchmark(report)
    rounds: dict[str, list[Round]] = {}
    for check, (evidence, *_) in zip(checks, gathered):
        timer = _time_command if check.section.command else _time_workload
        for label, each in timer(check, evidence).items():
            if label in rounds:
                label += f" #{len(rounds) + 1}"
            rounds[label] = each
    if not rounds:
        report.add(Weight.DOUBT, Rule.BOTH_SIDES_RAN, _NOTHING_TO_TIME)
        return Benchmark(report)
    timings = [summarise(label, each) for label, each in rounds.items()]
    return Benchmark(report, timings, summarise("geometric mean", _means(list(rounds.values()))))


def _compared(evidence: CheckEvidence) -> list[Trial]:
    return [trial for trial in evidence.trials if trial.both_returned and trial.is_evidence]


def _time_workload(check: PreparedCheck, evidence: CheckEvidence) -> dict[str, list[Round]]:
    trials = [trial for trial in _compared(evidence) if trial.role is Role.LISTED]
    with workload_check.both_sides(check) as sides:
        return {trial.label: _rounds(sides, trial.label, trial.case) for trial in trials}


def _rounds(sides: Both[Remote], label: str, case: Case) -> list[Round]:
    """Who goes first alternates, so that drift cancels."""
    request = Time(case, label, REPEATS)
    rounds = []
    for number in range(ROUNDS + 1):
        order = [sides.original, sides.patched]
        if number % 2:
            order.reverse()
        seconds = {side: _seconds(side.time(request)) for side in order}
        rounds.append(Round(seconds[sides.original], seconds[sides.patched]))
    return rounds[1:]  # The first compiles the kernels and wakes the clocks.


def _seconds(answer: float | Failure) -> float:
    if isinstance(answer, Failure):
        raise KpatchError(f"a case that was verified fails when it is timed: {answer.message}")
    return answer


def _time_command(check: PreparedCheck, evidence: CheckEvidence) -> dict[str, list[Round]]:
    """Each round runs the command once on each side. Calls with the same label count as one case."""
    checked = _compared(evidence)
    reaching = [trial for trial in checked if reaches_patch(trial)]
    rounds: dict[str, list[Round]] = {trial.label: [] for trial in reaching or checked}
    jobs = check.jobs(1)
    for number in range(COMMAND_ROUNDS):
        order = [jobs.original, jobs.patched]
        if number % 2:
            order.reverse()
        seconds = {job: _time_calls(check, job) for job in order}
        for label in rounds.keys() & seconds[jobs.original].keys() & seconds[jobs.patched].keys():
            rounds[label].append(Round(seconds[jobs.original][label], seconds[jobs.patched][label]))
    return {label: each for label, each in rounds.items() if len(each) == COMMAND_ROUNDS}


def _time_calls(check: PreparedCheck, job: SideJob) -> dict[str, float]:
    run = running.run(command_of(check), ProbeSettings(job, REPEATS), check.patience.seconds, check.tell)
    seconds: dict[str, list[float]] = {}
    for call in run.all_of(Call):
        if call.seconds:
            seconds.setdefault(call.title, []).append(call.seconds)
    return {label: statistics.median(each) for label, each in seconds.items()}


def _means(cases: Sequence[list[Round]]) -> list[Round]:
    means = []
    for rounds in zip(*cases):
        original = statistics.geometric_mean(each.original for each in rounds)
        patched = statistics.geometric_mean(each.patched for each in rounds)
        means.append(Round(original, patched))
    return means


def summarise(name: str, rounds: Sequence[Round]) -> Timing:
    """The speed-up with its 95% confidence interval, from the paired log ratios."""
    ratios = [math.log(each.original / each.patched) for each in rounds]
    mean = statistics.fmean(ratios)
    margin = _STUDENT_T[len(rounds)] * statistics.stdev(ratios) / math.sqrt(len(rounds))
    original_us = 1e6 * statistics.geometric_mean(each.original for each in rounds)
    patched_us = 1e6 * statistics.geometric_mean(each.patched for each in rounds)
    return Timing(name, original_us, patched_us, math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))
