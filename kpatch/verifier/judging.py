"""Applies the rules to the evidence, and fills in the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from kpatch.verifier import case_rules, recipe_rules, table
from kpatch.verifier.changed_kernels import changed_kernels
from kpatch.verifier.report import Remark, Report, Rule, Weight
from kpatch.verifier.trials import CheckEvidence

_MOST_CASES_FOR_A_RULE = 5
_BESIDE_A_FAILURE = (Rule.EVERY_EDIT_RAN, Rule.OUTPUTS_SAY_SOMETHING, Rule.CODE_IS_REAL)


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
        report.remarks = [remark for remark in report.remarks if remark.rule not in _BESIDE_A_FAILURE]


def _labelled(labels: dict[Remark, list[str]]) -> list[Remark]:
    """A command may make a thousand calls that go wrong alike, and the first few tell it all."""
    counts: Counter[tuple[Weight, Rule]] = Counter()
    remarks = []
    for remark, cases in labels.items():
        counts[remark.weight, remark.rule] += 1
        if counts[remark.weight, remark.rule] > _MOST_CASES_FOR_A_RULE:
            continue
        label = cases[0]
        if len(cases) > 1:
            label += f", and {len(cases) - 1} more"
        remarks.append(remark._replace(text=f"{label}: {remark.text}"))
    for (weight, rule), count in counts.items():
        if count > _MOST_CASES_FOR_A_RULE:
            text = f"{count - _MOST_CASES_FOR_A_RULE} more like those above ({rule.value})"
            remarks.append(Remark(weight, rule, text))
    return remarks


def add_emulation(report: Report, emulated: Report) -> None:
    """A GPU shows no races and no lines of a kernel, so the emulator's evidence is added to its numbers."""
    report.hardware += f"; {emulated.hardware}"
    report.rows += [row._replace(case=f"emulated: {row.case}") for row in emulated.rows]
    if Rule.BOTH_SIDES_RAN not in emulated.missing and not emulated.failures:  # It alone can tell, and so decides.
        report.remarks = [remark for remark in report.remarks if remark.rule is not Rule.EVERY_EDIT_RAN]
    for remark in emulated.remarks:
        if remark not in report.remarks and remark.rule is not Rule.STAND_INS:
            report.add(_weight_beside_a_gpu(remark, emulated), remark.rule, f"emulated: {remark.text}")


def _weight_beside_a_gpu(remark: Remark, emulated: Report) -> Weight:
    """The GPU has settled what the emulator doubts of the numbers, and its real kernels outrank stand-ins."""
    if remark.rule is Rule.EVERY_EDIT_RAN and Rule.BOTH_SIDES_RAN not in emulated.missing:
        return remark.weight
    if remark.weight is not Weight.FAILURE:
        return Weight.NOTE
    if remark.rule is Rule.NO_NEW_FINDING or Rule.STAND_INS not in emulated.missing:
        return Weight.FAILURE
    return Weight.NOTE
