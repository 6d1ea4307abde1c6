"""Verifies a recipe by the kernels that aiter selects, where they cannot be run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from kpatch.errors import DriftError
from kpatch.libraries.aiter import dispatch
from kpatch.plan.plan import Plan
from kpatch.runtime.session import SESSION
from kpatch.verifier.protocol import Case, Failure, Outcome
from kpatch.verifier.workload import Workload

if TYPE_CHECKING:
    from kpatch.verifier.judge import Judge
    from kpatch.verifier.observer import Observer
    from kpatch.verifier.process import Pair


class Choice(NamedTuple):
    selected: dict[str, str]
    claimed_by: set[str]
    """The rules, rows and patches whose guard holds for the shape."""


class Survey(NamedTuple):
    shapes: list[str]
    """The names of the cases that were asked for."""
    choices: dict[str, Choice]
    """For those, and for the workload's own shapes."""
    ignored: list[str]
    other_gpus: int


def survey(workload: Workload, cases: list[Case], observer: Observer) -> Survey:
    """Runs in a side's process."""
    module, choices, ignored, other_gpus = workload.module, {}, [], 0
    names = [workload.checked(module.shape_name, case) for case in cases]
    for case in [*module.SHAPES, *cases]:
        outcome = Outcome()
        try:
            with observer.watching(outcome):
                selected = workload.checked(module.selection, case)
        except DriftError as error:
            ignored.append(str(error))
            selected = {"stage 1": "error"}
        choices[workload.checked(module.shape_name, case)] = Choice(selected, outcome.selected)
    wrappers = [patch.change.wrapper for patch in SESSION.patches if patch.change.wrapper]
    for row in (row for _, factory, data in wrappers if factory == "require_rows" for row in data[1]):
        try:
            dispatch.ask_for_row(row) if dispatch.is_for_this_gpu(row) else None
            other_gpus += not dispatch.is_for_this_gpu(row)
        except DriftError as error:
            ignored.append(str(error))
    return Survey(names, choices, ignored, other_gpus)


def judge_selection(judge: Judge, pair: Pair, plans: list[Plan], cases: list[Case], outside: dict[str, Case]) -> None:
    cases = [case for case in cases if case]
    answers: list[Any] = [each for (each,) in pair.ask([("select", ([*cases, *outside.values()],))], ["asking aiter"])]
    if not judge.can_compare(
        "asking aiter", *(each if isinstance(each, Failure) else None for each in answers)
    ) or isinstance(answers[0], Failure):
        return
    before, after = answers
    report, inside, excluded = judge.report, after.shapes[: len(cases)], after.shapes[len(cases) :]
    report.columns = ("shape", "before", "after")
    for reason in after.ignored:
        judge.fail(reason)
    for shape, (selected, claimed_by) in after.choices.items():
        stock = before.choices[shape].selected
        changes = {name: value for name, value in selected.items() if stock.get(name) != value}
        report.rows.append((shape, _words(stock), _words(changes) or "the same"))
        if changes and (shape in excluded or not (claimed_by or shape in inside)):
            judge.fail(f"{shape} is outside the guard, and its selection changed: {_words(changes)}")
        elif claimed_by and shape in excluded:
            judge.fail(f"{shape} is listed as outside, and the guard holds for it")
    claimed = {label for choice in after.choices.values() for label in choice.claimed_by}
    for change in plans[-1].changes:
        is_rule = change.wrapper and change.wrapper[1] == "follow_rule"
        if is_rule and change.label not in claimed:
            judge.fail(
                f"{change.label} decides for none of these shapes: its guard never "
                "holds, or an earlier rule comes first"
            )
    if after.other_gpus:
        report.notes.append(
            f"{after.other_gpus} rows are for another GPU, and were not asked for; `arch` in [check] chooses it"
        )
    judge.doubt(
        "the selection is checked; the numbers need an AMD GPU, since CK and HIP kernels cannot "
        "be emulated: run `verify --on gpu` there"
    )


def _words(selected: dict[str, str]) -> str:
    """CK's names run to a hundred characters, of which the tile tells them apart."""
    short = {
        name: "_".join(value.replace("moe_ck2stages_", "").split("_")[:3])
        if "moe_ck2stages_" in value
        else value.replace("flydsl_", "")
        for name, value in selected.items()
    }
    return "; ".join(f"{name} {value}" for name, value in short.items())
