"""The rules that all of a recipe's cases must meet together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from kpatch.emulator.outcome import Line
from kpatch.verifier import comparison, coverage
from kpatch.verifier.coverage import Unreached
from kpatch.verifier.executed import Executed
from kpatch.verifier.objections import Objection, doubt, failure, note, remarks_by
from kpatch.verifier.observations import Activity, Cause
from kpatch.verifier.patching import EditSite, OtherChange, Patching
from kpatch.verifier.report import Remark, Rule
from kpatch.verifier.snapshots import is_returned
from kpatch.verifier.trials import CheckEvidence, Role, Test, Trial

_MOST_EDITS = 5
_MOST_LINES = 5


class Cases:
    """The evidence of all of a recipe's checks."""

    def __init__(self, checks: Sequence[CheckEvidence]) -> None:
        self.checks = checks
        self.patching: Patching = checks[0].setup.patching
        self.inside = [trial for check in checks for trial in check.trials + check.explored if not trial.is_outside]
        self.telling = [trial for trial in self.inside if trial.is_evidence]
        self.has_changed_code = any(trial.has_changed_code for trial in self.telling)
        counted = [trial for trial in self.inside if trial.is_evidence or trial.returns_code]
        self.patched: list[Activity] = [trial.patched.activity for trial in counted]
        self.original: list[Activity] = []
        for trial in counted:
            # What the original ran where the guard chose it is no trial of a deletion.
            if trial.patched.activity.chosen or not trial.patched.activity.declined:
                self.original.append(trial.original.activity)
        for check in checks:
            self.patched += check.patched_imports
            self.original += check.original_imports

    @property
    def has_effect(self) -> bool:
        return any(trial.has_changed_code or trial.has_changed_stand_ins or trial.differences for trial in self.telling)

    @property
    def were_cut_short(self) -> bool:
        """If so, another rule has said why, and what did not run is no news."""
        if any(trial.patched.failure and trial.role is Role.LISTED and not trial.is_refusal for trial in self.inside):
            return True
        return not self.telling and any(trial.original.failure or trial.patched.failure for trial in self.inside)


def assertions_hold(cases: Cases) -> Iterator[Objection]:
    for check in cases.checks:
        for test in check.tests:
            yield from _objections_to_test(test, check)


def _objections_to_test(test: Test, check: CheckEvidence) -> Iterator[Objection]:
    original, patched = test.original, test.patched
    unsupported = [each for each in (patched, original) if each and each.cause is Cause.UNSUPPORTED]
    if unsupported:
        yield doubt(f"{test.name} cannot run here: {unsupported[0].message}")
    elif original and patched:
        messages = "\nand with the patch: ".join(dict.fromkeys([original.message, patched.message]))
        yield doubt(f"{test.name} fails on both sides: {messages}")
    elif patched:
        if not any(trial.test is test and trial.is_refusal for trial in check.trials):
            yield failure(f"{test.name} fails only on the patched side: {patched.message}")
    elif original and not test.is_fixed:
        yield doubt(f"the original did not get through {test.name}: {original.message}")
    elif original and check.setup.expect == "same":
        yield doubt(f'{test.name} fails only on the original; if the recipe cures that, say expect = "fixes"')
    elif original:
        yield note(f"the patch fixes {test.name}, which the original fails: {original.message}")


def outputs_say_something(cases: Cases) -> Iterator[Objection]:
    returned = [trial for trial in cases.inside if trial.patched.runs and not trial.patched.failure]
    if returned and not any(trial.says_something or trial.is_refusal for trial in cases.inside):
        yield doubt("the outputs are all zero, NaN or never written, or hold none of the data that was computed")
        return
    is_always_nan: dict[str, bool] = {}
    for trial in returned:
        if trial.role is Role.LISTED:  # A library may return a buffer that it has no use for, but a workload need not.
            for name, value in trial.patched.runs[0].items():
                if is_always_nan.get(name, True) and is_returned(name):
                    is_always_nan[name] = comparison.is_all_nan(trial.setup.store, value)
    for name in is_always_nan:
        if is_always_nan[name]:
            yield doubt(f"{name} is all NaN or never written in every case; give it values, or leave it out")


def every_edit_ran(cases: Cases) -> Iterator[Objection]:
    if cases.were_cut_short:
        return
    if not cases.telling:
        yield doubt("no case both reached the target and gave outputs to compare")
    # What a recipe includes has checks of its own, which need not be repeated here.
    yield from map(doubt, _untried(cases, is_own=True))
    yield from map(note, _untried(cases, is_own=False))


def _untried(cases: Cases, is_own: bool) -> Iterator[str]:
    yield from _untried_edits([edit for edit in cases.patching.edits if edit.is_own == is_own], cases)
    for change in cases.patching.others:
        if change.is_own == is_own and (reason := _why_without_effect(change, cases)):
            yield f"{change.label}: {reason}"


def _untried_edits(edits: list[EditSite], cases: Cases) -> Iterator[str]:
    patched = Executed(cases.patched, cases.has_changed_code)
    original = Executed(cases.original, cases.has_changed_code)
    anywhere = Executed([*cases.patched, *(trial.patched.activity for trial in cases.inside)], cases.has_changed_code)
    missed = {edit: coverage.unreached(edit, patched, original) for edit in edits}
    untried = [edit for edit in edits if missed[edit]]
    for edit in untried[:_MOST_EDITS]:
        if coverage.unreached(edit, anywhere, original):
            yield _unreached_text(edit, missed[edit])
        else:
            yield f"{edit.label} has code that ran only in cases which gave no evidence"
    if len(untried) > _MOST_EDITS:
        yield _summary([missed[edit][0].line for edit in untried[_MOST_EDITS:]])


def _unreached_text(edit: EditSite, missed: list[Unreached]) -> str:
    lines = [f"{edit.label} has code that no case ran"]
    for each in missed[:_MOST_LINES]:
        lines.append(f"at  {each.line}  {each.code.splitlines()[0][:100]}")
    if len(missed) > _MOST_LINES:
        lines.append(f"and {len(missed) - _MOST_LINES} more statements")
    return "\n".join([*lines, *dict.fromkeys(each.advice for each in missed[:_MOST_LINES])])


def _summary(places: list[Line]) -> str:
    numbers: dict[str, list[str]] = {}
    for place in places:
        numbers.setdefault(place.file, []).append(str(place.number))
    lines = [f"at  {file}:{', '.join(numbers[file])}" for file in numbers]
    return "\n".join([f"{len(places)} more edits have code that no case ran", *lines])


def _why_without_effect(change: OtherChange, cases: Cases) -> str:
    if change.is_counted:
        if any(change.label in activity.chosen for activity in cases.patched):
            return ""
        return "it decided no call; add a case for which it holds, and that no earlier rule takes"
    made = {lookup for activity in cases.patched for lookup in activity.lookups}
    unread = [str(lookup) for lookup in change.lookups if lookup not in made]
    if unread and not _is_only_cause_of_an_effect(change, cases):
        if len(unread) > _MOST_LINES:
            unread[_MOST_LINES:] = [f"and {len(unread) - _MOST_LINES} more"]
        return f"the target never read {', '.join(unread)}"
    if change.is_data and not cases.has_effect:
        return "every case ran the same kernels as without it; add a case that it applies to"
    return ""


def _is_only_cause_of_an_effect(change: OtherChange, cases: Cases) -> bool:
    """Native code reads a variable unseen."""
    return cases.has_effect and not cases.patching.edits and cases.patching.others == [change] and not change.is_data


def code_is_real(cases: Cases) -> Iterator[Objection]:
    if cases.has_changed_code or not cases.telling or any(trial.is_repair for trial in cases.telling):
        return
    for edit in cases.patching.edits:
        if edit.is_own and coverage.is_in_kernel(edit):
            if any(trial.patched.activity.kernels for trial in cases.telling):
                yield doubt("the edited kernel generates the original's code, so it was compared with itself")
            return


def some_case_is_fixed(cases: Cases) -> Iterator[Objection]:
    for check in cases.checks:
        if check.setup.expect in (None, "same") or cases.were_cut_short:
            continue
        if not any(trial.is_repair for trial in check.trials) and not any(test.is_fixed for test in check.tests):
            yield doubt(
                f'expect = "{check.setup.expect}", but the original neither raises, nor misses the reference, '
                "nor has a finding that the patch removes"
            )
    for check in cases.checks:
        yield from _changes_beside_the_fix(check.trials)


def _changes_beside_the_fix(trials: list[Trial]) -> Iterator[Objection]:
    """A script stops at its first failed assertion, which shows the original wrong in one call and no more."""
    changed = []
    for trial in trials:
        is_changed = trial.original.failure or (trial.disagreements and not trial.different_inputs)
        if is_changed and trial.is_repair and trial.test and trial.test.is_whole_command:
            changed.append(trial)
    if len(changed) > 1:
        yield doubt(
            f"the patch changes {len(changed)} calls, from {changed[0].label}, and the command does not tell which of "
            "them the original had wrong; make each a pytest test"
        )


def free_arguments_are_named(cases: Cases) -> Iterator[Objection]:
    guards = [guard for guard in cases.patching.guards if guard.is_own]
    for label in dict.fromkeys(guard.label for guard in guards):
        named = {name for guard in guards if guard.label == label for name in guard.names}
        seen: dict[str, set[str]] = {}
        for activity in cases.patched:
            if label in activity.chosen:
                for name, values in activity.arguments.get(label, {}).items():
                    seen.setdefault(name, set()).update(values)
        fixed = [f"{name}={min(values)}" for name, values in seen.items() if len(values) == 1 and name not in named]
        if fixed:
            yield note(f"{label}: the guard leaves these free, and no case varied them: {', '.join(fixed)}")


def stand_ins_are_named(cases: Cases) -> Iterator[Objection]:
    shared = set()
    for trial in cases.inside:
        shared |= {call.kernel for call in trial.original.activity.stand_ins | trial.patched.activity.stand_ins}
    if shared:
        yield note(f"torch code stood in for these HIP or CK kernels: {', '.join(sorted(shared))}")


RULES: dict[Rule, Callable[[Cases], Iterator[Objection]]] = {
    Rule.REFERENCE: assertions_hold,
    Rule.OUTPUTS_SAY_SOMETHING: outputs_say_something,
    Rule.EVERY_EDIT_RAN: every_edit_ran,
    Rule.CODE_IS_REAL: code_is_real,
    Rule.FIX_IS_A_FIX: some_case_is_fixed,
    Rule.GUARD_HOLDS: free_arguments_are_named,
    Rule.STAND_INS: stand_ins_are_named,
}


def remarks_on(checks: Sequence[CheckEvidence]) -> list[Remark]:
    return remarks_by(RULES, Cases(checks))
