"""Applies the rules to the evidence, and fills in the report."""

from __future__ import annotations

from collections.abc import Sequence

from kpatch.verifier import case_rules, recipe_rules, table
from kpatch.verifier.changed_kernels import changed_kernels
from kpatch.verifier.report import Remark, Report, Rule, Weight
from kpatch.verifier.trials import CheckEvidence

_MOST_CASES_FOR_A_RULE = 5


def judge(report: Report, checks: Sequence[CheckEvidence]) -> None:
    trials = [trial for check in checks for trial in check.trials]
    report.hardware = "; ".join(dict.fromkeys(check.setup.machine.description for check in checks))
    report.rows += table.rows_of(trials)
    report.kernels += changed_kernels(trials)

    labels: dict[Remark, list[str]] = {}
    for trial in trials:
        for remark in case_rules.remarks_on(trial):
            labels.setdefault(remark, []).append(trial.label)
    report.remarks += _labelled(labels)
    for check in checks:
        report.remarks += check.remarks
    if all(check.trials or check.tests for check in checks):  # Otherwise a remark has said why there are none.
        report.remarks += recipe_rules.remarks_on(checks)
        report.is_judged = True
    if report.failures:  # A side that goes wrong leaves much unreached, which is beside the point.
        report.remarks = [remark for remark in report.remarks if remark.rule is not Rule.EVERY_EDIT_RAN]


def _labelled(labels: dict[Remark, list[str]]) -> list[Remark]:
    """A command may make a thousand calls that go wrong alike, and the first few tell it all."""
    counts: dict[tuple[Weight, Rule], int] = {}
    remarks = []
    for remark, cases in labels.items():
        count = counts[remark.weight, remark.rule] = counts.get((remark.weight, remark.rule), 0) + 1
        if count > _MOST_CASES_FOR_A_RULE:
            continue
        label = cases[0]
        if len(cases) > 1:
            label += f", and {len(cases) - 1} more"
        remarks.append(remark._replace(text=f"{label}: {remark.text}"))
    for (weight, rule), count in counts.items():
        if count > _MOST_CASES_FOR_A_RULE:
            remarks.append(
                Remark(weight, rule, f"{count - _MOST_CASES_FOR_A_RULE} more like those above ({rule.value})")
            )
    return remarks


def add_emulation(report: Report, emulated: Report) -> None:
    """A GPU shows no races and no lines of a kernel, so the emulator's evidence is added to its numbers."""
    report.hardware += f"; {emulated.hardware}"
    report.rows += [row._replace(case=f"emulated: {row.case}") for row in emulated.rows]
    has_run = not {Rule.BOTH_SIDES_RAN, Rule.EVERY_EDIT_RAN} & set(emulated.missing)
    if has_run:
        report.remarks = [remark for remark in report.remarks if remark.rule is not Rule.EVERY_EDIT_RAN]
    has_stand_ins = Rule.STAND_INS in emulated.missing
    for remark in emulated.remarks:
        if remark in report.remarks or remark.rule is Rule.STAND_INS:
            continue
        # The GPU has settled what the emulator doubts, and its real kernels outrank stand-ins.
        is_counterexample = remark.weight is Weight.FAILURE and (
            remark.rule is Rule.NO_NEW_FINDING or not has_stand_ins
        )
        weight = Weight.FAILURE if is_counterexample else Weight.NOTE
        report.remarks.append(Remark(weight, remark.rule, f"emulated: {remark.text}"))
