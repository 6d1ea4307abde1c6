"""The report's row for each case."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from kpatch.verifier import findings
from kpatch.verifier.accuracy import Accuracy
from kpatch.verifier.comparison import Mismatch
from kpatch.verifier.observations import Failure, Observation
from kpatch.verifier.report import CaseRow
from kpatch.verifier.trials import Role, Trial

NOT_CHECKED = "not checked"


def rows_of(trials: Sequence[Trial]) -> list[CaseRow]:
    """Calls of a command that come to the same row share it."""
    rows = []
    for row, count in Counter(map(_row, trials)).items():
        if count > 1:
            row = row._replace(case=f"{row.case}, {count} calls")
        rows.append(row)
    return rows


def _row(trial: Trial) -> CaseRow:
    return CaseRow(trial.label, _code(trial), _agreement(trial), _errors(trial), _findings(trial))


def _code(trial: Trial) -> str:
    activity = trial.patched.activity
    if trial.patched.failure and not activity.kernels:
        return "not run"
    is_changed = trial.has_changed_code or trial.has_changed_stand_ins
    if trial.is_outside:
        return "PATCHED" if is_changed else "original's"
    if is_changed:
        return "changed"
    if activity.declined and not activity.chosen and trial.setup.patching.is_all_guarded:
        return "original's"
    if activity.kernels:
        return "same"
    return "Python"


def _agreement(trial: Trial) -> str:
    if trial.original.failure and trial.patched.failure:
        return "both fail"
    if trial.original.failure:
        return "original fails"
    if trial.patched.failure:
        return f"patched refuses, with {trial.patched.failure.exception}" if trial.is_refusal else "patched fails"
    if not trial.both_returned:
        return "compiled only" if trial.is_outside else NOT_CHECKED
    if trial.different_inputs:
        return "other inputs"
    if not trial.differences:
        text = "same" if trial.is_outside else "bit-identical"
    elif trial.disagreements and not trial.is_repair:
        text = f"DIFFERS{_by(trial.differences[0])}"
    else:
        text = f"differs{_by(trial.differences[0])}"
    if trial.is_sampled:
        outcomes = [kernel.outcome for kernel in trial.patched.activity.kernels if kernel.outcome]
        run = sum(outcome.workgroups_run for outcome in outcomes)
        text += f" in a sample of {run} of {sum(outcome.workgroups for outcome in outcomes)} workgroups"
    return text


def _by(mismatch: Mismatch) -> str:
    if mismatch.error == 0:
        return " in the sign of zeros"
    return f" by {mismatch.error:.2g}"


def _errors(trial: Trial) -> str:
    if trial.role is Role.CALL and trial.test:
        return f"{_assertions(trial.test.original)} -> {_assertions(trial.test.patched)}"
    if trial.original_accuracy is None and trial.patched_accuracy is None:
        return NOT_CHECKED
    return f"{_error(trial.original_accuracy)} -> {_error(trial.patched_accuracy)}"


def _assertions(failure: Failure | None) -> str:
    return "passes" if failure is None else "fails"


def _error(accuracy: Accuracy | None) -> str:
    if accuracy is None:
        return "-"
    if accuracy.alternative:
        return f"{accuracy.error:.2g} ({accuracy.alternative})"
    return f"{accuracy.error:.2g}"


def _findings(trial: Trial) -> str:
    kernels = trial.original.activity.kernels + trial.patched.activity.kernels
    if not any(kernel.outcome and kernel.outcome.workgroups_run for kernel in kernels):
        return NOT_CHECKED
    return f"{_faults(trial.original)} -> {_faults(trial.patched)}"


def _faults(side: Observation) -> int:
    return sum(map(findings.is_fault, side.activity.findings))
