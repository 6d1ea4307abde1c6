"""Verifies a recipe: runs its workload on both sides, and judges."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import Any

from kpatch.errors import log
from kpatch.libraries.aiter.versions import flydsl_advice
from kpatch.plan.plan import Plan, plan_with_includes, worst
from kpatch.recipe import catalog, reader
from kpatch.recipe.check import Check, checks_in
from kpatch.sources.folders import Sources, sources_for
from kpatch.verifier import workload
from kpatch.verifier.process import Pair, both_sides
from kpatch.verifier.protocol import Backend, Case, Failure, Job, Outcome, Started, Summary
from kpatch.verifier.report import Report

_STATIC_CHECKS = (
    "the static checks hold: each edit matched, the result compiles, and no name or local call is newly broken"
)

Progress = Callable[[str], object]


def verify(
    path: str, source: str | None = None, on: Backend = "auto", full: bool = False, progress: Progress = log
) -> Report:
    sources = sources_for(source)
    plans, check = plan_with_includes([path], sources), next(iter(checks_in(reader.load(path).check)), None)
    report = Report(catalog.name_of(path), worst(plans).state)
    if report.state == "drifted":
        report.failures.append(worst(plans).reason)
    elif report.state != "applies":
        report.notes.append(worst(plans).reason or "upstream already has the change")
    elif check is None:
        report.doubts.append("the recipe has no [check] section that names a workload")
    else:
        job = make_job(plans, check, sources, source, on)
        backend, used_flydsl = _compare(report, job, plans, check, full, sources, progress)
        if on == "auto" and backend == "gpu" and used_flydsl:
            _add_emulation(report, verify(path, source, "cpu", full, progress))
    if report.verdict == "inconclusive" and any(change.splices for plan in plans for change in plan.changes):
        report.notes.append(_STATIC_CHECKS)
    return report


def make_job(plans: list[Plan], check: Check, sources: Sources, source: str | None, on: Backend) -> Job:
    file = workload.locate(check.workload or "", plans[-1].path)
    texts = [
        catalog.read(file),
        *(sources.read(each.path) for plan in plans for each in plan.changes if not each.creates),
    ]
    needs_rocm = any(re.search(rb"(?m)^\s*(?:(?:import|from) \S*flydsl|NEEDS_ROCM = True)", text) for text in texts)
    threads = int(os.environ.get("KPATCH_THREADS", "").strip().isdigit() and os.environ["KPATCH_THREADS"]) or len(
        os.sched_getaffinity(0)
    )
    root = source and os.path.abspath(source)
    return Job(plans[-1].path, False, file, root, on, needs_rocm, check.arch, max(1, threads // 2), sys.path)


def cases_of(check: Check, full: bool) -> list[Case]:
    return [*check.cases, *(check.full if full else ())]


def start(pair: Pair) -> list[Started]:
    answers = pair.ask([("start", ())], ["importing the target"])
    return [Started(failure=each) if isinstance(each, Failure) else each for (each,) in answers]


def _compare(
    report: Report, job: Job, plans: list[Plan], check: Check, full: bool, sources: Sources, progress: Progress
) -> tuple[str, bool]:
    """Returns the back end, and whether FlyDSL kernels ran."""
    cases = cases_of(check, full)
    outside = {f"outside: {workload.describe(each)}": {**cases[0], **each} for each in check.outside}
    with both_sides(job, lambda text: progress(f"{report.name}: {text}")) as pair:
        original, patched = start(pair)
        report.hardware = patched.hardware or original.hardware
        if original.failure and original.failure.kind == "unsupported":
            report.doubts.append(original.failure.message)
            return "", False
        from kpatch.verifier.judge import Judge  # It needs numpy, which the sides have just looked for.

        included = [change for plan in plans[:-1] for change in plan.changes]
        is_aiter = any(module.startswith("aiter.") for plan in plans for module in plan.modules)
        judge = Judge(report, check, plans[-1].changes, included, flydsl_advice(sources) if is_aiter else "")
        if not judge.can_compare("importing the workload", original.failure, patched.failure):
            return "", False
        if patched.selects_only:
            from kpatch.verifier.selection import judge_selection

            judge_selection(judge, pair, plans, cases, outside)
            return "cpu", False

        def ask(requests: dict[str, tuple[str, Case]]) -> list[tuple[Outcome, ...]]:
            sides = pair.sides[1:] if original.failure else pair.sides
            answers = pair.ask([(method, (case,)) for method, case in requests.values()], list(requests), sides)
            answers = [[original.failure] * len(requests)] * bool(original.failure) + answers
            return [
                tuple(Outcome(each) if isinstance(each, Failure) else each for each in both) for both in zip(*answers)
            ]

        labels = [workload.describe(case) for case in cases]
        labels = [label if labels.count(label) == 1 else f"{label} #{number}" for number, label in enumerate(labels, 1)]
        outcomes = ask({label: ("run", case) for label, case in zip(labels, cases)})
        for label, both in zip(labels, outcomes):
            judge.case(label, *both)
        later = {label: ("compile", case) for label, case in outside.items()}
        if not any(both[1].failure for both in outcomes):
            smallest = min(range(len(cases)), key=lambda index: outcomes[index][1].input_bytes)
            if not outcomes[smallest][0].failure:
                later = {f"case {smallest + 1} again, inputs changed": ("run_again", cases[smallest]), **later}
        for (label, (method, _)), both in zip(later.items(), ask(later)):
            (judge.case if method == "run_again" else judge.outside)(label, *both)
        summaries: list[Any] = [each for (each,) in pair.ask([("summarise", ())], ["counting instructions"])]
        summaries = [each if isinstance(each, Summary) else Summary() for each in summaries]
        judge.conclude(*summaries)
        return patched.backend, summaries[1].used_flydsl


def _add_emulation(report: Report, emulated: Report) -> None:
    """A GPU shows no races and few stray accesses, so the emulator's checks are added to its numbers."""
    report.hardware += f"; {emulated.hardware}"
    report.rows += [(f"emulated: {row[0]}", *row[1:]) for row in emulated.rows]
    for kind in ("failures", "doubts", "notes"):
        getattr(report, kind).extend(f"emulated: {text}" for text in getattr(emulated, kind) if text != _STATIC_CHECKS)
