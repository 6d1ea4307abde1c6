"""The rules that each case must meet by itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from kpatch.verifier import comparison, findings
from kpatch.verifier.comparison import Mismatch
from kpatch.verifier.objections import Objection, doubt, failure, note, remarks_by
from kpatch.verifier.observations import Cause
from kpatch.verifier.report import Remark, Rule, Weight
from kpatch.verifier.snapshots import is_returned
from kpatch.verifier.spread import has_float_atomics
from kpatch.verifier.trials import Role, Trial


def both_sides_ran(trial: Trial) -> Iterator[Objection]:
    original, patched = trial.original.failure, trial.patched.failure
    unsupported = [each for each in (original, patched) if each and each.cause is Cause.UNSUPPORTED]
    if unsupported:
        yield doubt(unsupported[0].message)
    elif trial.is_refusal:
        return
    elif original and patched:
        if trial.role is not Role.CALL:
            yield doubt(f"neither side runs: {original.message}")
        elif original.exception != patched.exception:  # A test may well expect an error.
            yield failure(f"the original raises {original.exception}, and the patched side {patched.message}")
    elif original and trial.test and not trial.test.original and not trial.is_repair:
        yield failure(f"the patched side takes a call that the original refuses: {original.message}")
    elif original and not trial.is_repair:
        yield doubt(
            f"the original does not run: {original.message}\n"
            'if the recipe is meant to cure that, give it expect = "fixes"'
        )
    elif patched:
        advice = ""
        if trial.is_repair and patched.is_deliberate:
            advice = '\nif the recipe is meant to refuse this case, give the case expect = "raises"'
        yield failure(f"the patched side fails: {patched.message}{advice}")


def same_inputs(trial: Trial) -> Iterator[Objection]:
    if not trial.different_inputs or trial.is_repair or not trial.both_returned:
        return
    if trial.follows_difference and not trial.disagreements:
        return
    names = ", ".join(trial.different_inputs[:5])
    if trial.follows_difference:
        yield doubt(f"an earlier difference has reached its inputs ({names}), and its outputs differ too")
    else:
        yield doubt(
            f"the sides were given different inputs ({names}); seed whatever makes them. "
            "An address is followed only into a kernel"
        )


def steady_original(trial: Trial) -> Iterator[Objection]:
    for difference in trial.disagreements:
        if trial.spread.is_beyond_measure(difference.name) and not trial.is_repair:
            where = trial.spread.of(difference.name)[0].where
            yield doubt(f"the original differs from itself: {where}\nmake the call repeatable, or set a `tolerance`")
            return


def everything_compared(trial: Trial) -> Iterator[Objection]:
    for run in trial.patched.runs[:1]:
        for name, value in comparison.uncomparable(run).items():
            # What a command does with a kernel or a function that it is given shows in its later calls.
            if is_returned(name) and not (value.is_code and trial.role is Role.CALL):
                yield doubt(f"{name} is {value}, which cannot be compared; return what it holds or computes")
    if any(kernel.has_trapped for kernel in trial.patched.activity.kernels):
        yield doubt("a kernel aborts, so the rest of its work was never done")
    for name in trial.patched.unseen:
        yield doubt(f"{name} is in no tensor, so it cannot be compared")
    if trial.is_sampled and not trial.is_sample_comparable:
        yield doubt(
            "it is too large to run whole, and the patch changes which workgroup does what, so their samples cannot "
            "be compared; verify this size on a GPU, or give the case `sample = 0`"
        )
    if trial.role is Role.CALL and trial.original.inputs is None and not trial.is_repair:
        yield doubt("only the patched side made this call")


def agreement(trial: Trial) -> Iterator[Objection]:
    if trial.patched.overwrote_earlier and not trial.original.overwrote_earlier and trial.both_returned:
        yield failure("the second call overwrote the output of the first")
    if trial.different_inputs or not trial.is_sample_comparable:
        return
    for mismatch in trial.disagreements:
        if trial.spread.is_beyond_measure(mismatch.name) or (trial.is_repair and trial.is_vouched_for(mismatch.name)):
            continue
        if _is_input_changed(trial, mismatch):
            yield failure(f"the patched side changes its input {mismatch.name}, which the original leaves alone")
        elif not trial.is_repair:
            yield failure(f"the outputs differ: {mismatch.where}{_advice_on_a_difference(trial, mismatch)}")
            return
        elif trial.test:
            yield doubt(f"the fix changes {mismatch.name}, which no assertion was seen to check: {mismatch.where}")
        elif trial.patched_accuracy:
            yield doubt(f"the fix also changes {mismatch.name}, of which the reference says nothing: {mismatch.where}")


def _advice_on_a_difference(trial: Trial, mismatch: Mismatch) -> str:
    before, after = trial.original_accuracy, trial.patched_accuracy
    if before and after and before.miss and not after.miss:
        return '\nonly the original misses the reference; if the recipe is meant to cure that, give it expect = "fixes"'
    if trial.setup.tolerance or not mismatch.is_within(mismatch.precision.default_tolerance):
        return ""
    if any(has_float_atomics(kernel.code) for kernel in trial.patched.activity.kernels):
        return "\nthe kernel adds floats atomically; if the patch is meant to change their order, set a `tolerance`"
    return "\nthat is as small as rounding; if the patch is meant to round otherwise, set a `tolerance` in [check]"


def _is_input_changed(trial: Trial, mismatch: Mismatch) -> bool:
    return mismatch.name in (trial.patched.inputs or {}) and mismatch.name not in trial.original.runs[0]


def reference_is_met(trial: Trial) -> Iterator[Objection]:
    for name, accuracy in (("original side", trial.original_accuracy), ("patched side", trial.patched_accuracy)):
        if accuracy is None or accuracy.miss is None:
            continue
        miss = accuracy.miss
        text = f"the {name} misses the reference, by {miss.error:.2g} against {accuracy.tolerance:.2g}: {miss.where}"
        if accuracy is trial.original_accuracy:
            yield note(text)
        elif trial.role is Role.LISTED or not (trial.original_accuracy and trial.original_accuracy.miss):
            yield failure(text)
        elif trial.is_repair and trial.differences:  # Nobody has said that the reference holds for a made-up case.
            yield doubt(text)


def fix_is_a_fix(trial: Trial) -> Iterator[Objection]:
    if trial.is_outside:
        return
    if trial.expect == "raises" and not trial.patched.failure:
        yield failure('expect = "raises", but the patched side takes the case')
    elif not trial.is_repair:
        if trial.case.get("expect", "same") != "same" or trial.is_refusal:
            yield doubt(
                "nothing shows the original wrong here: it neither fails, nor misses a reference, nor has a finding "
                "that the patch removes"
            )
    elif not trial.patched.failure and not _is_shown_right(trial):
        advice = "the command must assert what it returns" if trial.test else "the workload needs a `reference`"
        yield doubt(f"the original is wrong, but nothing shows the patched side right; {advice}")
    elif trial.original.failure:
        yield note(f"the original is wrong: {trial.fault_of_original}")


def _is_shown_right(trial: Trial) -> bool:
    if trial.patched_accuracy is not None:
        return True  # If it misses, the rule on the reference says so.
    if trial.test is None:
        return trial.both_returned and not trial.disagreements
    # Beside a counterpart, the rule on agreement asks for each output that differs. What builds an object or a kernel
    # is put to the test by the calls that follow.
    return trial.has_counterpart or bool(trial.asserted) or trial.returns_code or not trial.says_something


def no_new_finding(trial: Trial) -> Iterator[Objection]:
    for finding in trial.original.activity.findings:
        if findings.is_fault(finding):
            yield note(f"the original has a finding: {finding}")
    for finding in trial.added_findings:
        if findings.is_fault(finding):
            yield failure(f"new finding: {findings.with_installed_lines(finding, trial.setup.patching)}")
    original_code = {shape.digest for shape in trial.original.activity.shapes}
    for kernel in trial.patched.activity.kernels:
        if kernel.outcome is None or kernel.shape.digest in original_code:
            continue
        for finding in kernel.outcome.findings:
            if not findings.is_fault(finding):
                placed = findings.with_installed_lines(finding, trial.setup.patching)
                yield doubt(
                    f"{placed}\nthe patch changes this kernel, so it may have broken what the emulator cannot check; "
                    "verify it on a GPU"
                )


def guard_holds(trial: Trial) -> Iterator[Objection]:
    activity = trial.patched.activity
    if trial.original.failure or trial.patched.failure:
        return
    patching = trial.setup.patching
    own = {guard.label for guard in patching.guards if guard.is_own}
    own |= {change.label for change in patching.others if change.is_own and change.is_counted and not change.wrapper}
    if trial.role is Role.OUTSIDE and activity.chosen & own:
        yield failure("the guard chose the patched side")
    elif trial.role is Role.LISTED and activity.declined & own and not activity.chosen and patching.is_all_guarded:
        yield doubt(f"its guard chose the original; {_guard_advice(trial)}")
    elif trial.must_be_original and (trial.has_changed_code or trial.has_changed_stand_ins):
        yield failure("outside the guard, the generated code is not the original's")


def _guard_advice(trial: Trial) -> str:
    if any("arch" in guard.names for guard in trial.setup.patching.guards):
        return "it asks for the GPU's architecture, so verify it on the hardware that it names"
    return "put the case inside the guard, or list it under `outside`"


def no_stand_in_hides_the_change(trial: Trial) -> Iterator[Objection]:
    if trial.is_outside:
        return
    for call in sorted(trial.patched.activity.stand_ins - trial.original.activity.stand_ins):
        yield doubt(
            f"the patch selects {call}, a HIP or CK kernel that the original does not call here. Torch code stood in; "
            "run `verify --on gpu` on an AMD GPU"
        )


RULES: dict[Rule, Callable[[Trial], Iterator[Objection]]] = {
    Rule.BOTH_SIDES_RAN: both_sides_ran,
    Rule.SAME_INPUTS: same_inputs,
    Rule.STEADY_ORIGINAL: steady_original,
    Rule.ALL_COMPARED: everything_compared,
    Rule.AGREEMENT: agreement,
    Rule.REFERENCE: reference_is_met,
    Rule.FIX_IS_A_FIX: fix_is_a_fix,
    Rule.NO_NEW_FINDING: no_new_finding,
    Rule.GUARD_HOLDS: guard_holds,
    Rule.STAND_INS: no_stand_in_hides_the_change,
}


def remarks_on(trial: Trial) -> list[Remark]:
    """Without the case's label, so that equal remarks on several cases can be told as one."""
    return remarks_by(RULES, trial)


def fails(trial: Trial) -> bool:
    return any(remark.weight is Weight.FAILURE for remark in remarks_on(trial))
