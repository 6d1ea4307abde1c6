"""One case as both sides ran it, and what can be measured of that. The rules say what it means."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from kpatch.emulator.findings import Finding
from kpatch.recipe.check import Case, Expectation
from kpatch.verifier import accuracy, comparison, findings
from kpatch.verifier.accuracy import Accuracy
from kpatch.verifier.comparison import Mismatch, Names
from kpatch.verifier.job import Machine
from kpatch.verifier.observations import Activity, Cause, Failure, Observation, Reference
from kpatch.verifier.patching import Patching
from kpatch.verifier.report import Remark, Rule, Weight
from kpatch.verifier.snapshots import Array, Opaque, Snapshot, Store, is_float, is_returned
from kpatch.verifier.spread import Spread, has_float_atomics

_SIDES = Names("original", "patched")


class Role(enum.Enum):
    LISTED = "a case of the recipe"
    DERIVED = "one that verify made up, inside the guard as far as it knew"
    OUTSIDE = "one that the recipe lists as outside its guard"
    BEYOND_EDGE = "one just outside a bound of a guard"
    CALL = "a call that a command made"


@dataclass(frozen=True)
class Setup:
    """What all cases of one check have in common."""

    patching: Patching
    store: Store
    machine: Machine
    expect: Expectation | None
    tolerance: float


@dataclass(frozen=True)
class Test:
    """The command's own assertions: those of one pytest test, or else of the whole command."""

    name: str
    original: Failure | None
    patched: Failure | None
    is_whole_command: bool = False

    @property
    def is_fixed(self) -> bool:
        """An original that is killed or slow has not been shown wrong."""
        return self.original is not None and self.original.cause is Cause.RAISED and self.patched is None


@dataclass
class Trial:
    setup: Setup
    label: str
    role: Role
    original: Observation
    patched: Observation
    case: Case = field(default_factory=dict)
    test: Test | None = None
    asserted: frozenset[str] = frozenset()
    """Of the outputs that a fix changes, those that the command's assertions were seen to check."""
    follows_difference: bool = False
    """An earlier call of the command gave different results, which may be this one's inputs."""
    is_sample_comparable: bool = True
    original_findings: Sequence[Finding] = ()
    """Those of all cases, for one that the original does not get through."""

    @property
    def expect(self) -> Expectation:
        if "expect" in self.case:
            return self.case["expect"]
        if self.test and self.test.is_fixed and self.setup.expect in (None, "fixes"):
            return "raises" if self.patched.failure else "fixes"  # The test passes, so it wants that error.
        if self.setup.expect == "raises" and self.role is not Role.LISTED:
            # Nobody has said which of these cases are the ones to refuse.
            is_refused = self.patched.failure is not None and self.original.failure is None
            return "raises" if is_refused else "fixes"
        return self.setup.expect or "same"

    @property
    def is_outside(self) -> bool:
        return self.role in (Role.OUTSIDE, Role.BEYOND_EDGE)

    @property
    def both_returned(self) -> bool:
        return bool(self.original.runs and self.patched.runs) and not (self.original.failure or self.patched.failure)

    @property
    def has_counterpart(self) -> bool:
        """The original has given outputs for the same inputs."""
        return self.both_returned and not self.different_inputs

    @property
    def is_sampled(self) -> bool:
        return not self.is_outside and (self.original.activity.is_partial or self.patched.activity.is_partial)

    @property
    def has_changed_code(self) -> bool:
        return self.original.activity.shapes != self.patched.activity.shapes

    @property
    def has_changed_stand_ins(self) -> bool:
        return self.original.activity.stand_ins != self.patched.activity.stand_ins

    @property
    def must_be_original(self) -> bool:
        """The recipe says so, or every guard that had a say chose the original."""
        activity = self.patched.activity
        if self.role is Role.OUTSIDE:
            return True
        if not self.setup.patching.is_all_guarded or activity.chosen or not activity.declined:
            return False
        # One of several kernels may have been built by an earlier call, inside a guard.
        return self.role is Role.BEYOND_EDGE or len(activity.kernels) == 1

    @property
    def different_inputs(self) -> list[str]:
        before, after = self.original.inputs, self.patched.inputs
        if before is None or after is None:
            return []
        names = list({**before, **after})
        if self.role is Role.CALL:  # The patch may add a parameter, or change a default.
            names = [name for name in before if name in after]
        return [name for name in names if before.get(name) != after.get(name)]

    @functools.cached_property
    def spread(self) -> Spread:
        """How the original differs from itself."""
        differences = []
        for first, second in itertools.combinations(_distinct(self.original.runs), 2):
            differences += comparison.compare(self.setup.store, first, second, Names("one run", "another"))
        kernels = self.original.activity.kernels + self.patched.activity.kernels
        may_reorder = self.setup.machine.is_gpu and any(has_float_atomics(kernel.code) for kernel in kernels)
        return Spread(differences, self.setup.machine.is_gpu, may_reorder)

    @functools.cached_property
    def differences(self) -> list[Mismatch]:
        """Of each patched run from the original's first, the worst first."""
        if not self.both_returned:
            return []
        found = []
        for run in _distinct(self.patched.runs):
            if run not in self.original.runs:
                found += comparison.compare(self.setup.store, self.original.runs[0], run, _SIDES)
        one_sided = self.original.state_names ^ self.patched.state_names  # Such as a workspace that the patch adds
        found = [difference for difference in found if difference.name not in one_sided]
        return sorted(found, key=lambda difference: -difference.error)

    @property
    def disagreements(self) -> list[Mismatch]:
        """The differences that neither the tolerance nor the original's spread allows."""
        beyond = [each for each in self.differences if not each.is_within(self.setup.tolerance)]
        if self.follows_other_reference:
            beyond = [each for each in beyond if not self.is_vouched_for(each.name)]
        return [each for each in beyond if not self.spread.allows(each)]

    @property
    def follows_other_reference(self) -> bool:
        """The workload has several right answers, and each side gives another of them."""
        before, after = self.original_accuracy, self.patched_accuracy
        if before is None or after is None or before.miss or after.miss:
            return False
        return before.alternative != after.alternative

    def is_vouched_for(self, name: str) -> bool:
        """Whether the reference, or the command's assertions, speak of an output."""
        if self.reference is None:
            return name in self.asserted
        return name in accuracy.outputs_covered(self.reference, self.patched.runs[0])

    @property
    def reference(self) -> Reference | None:
        return self.original.reference or self.patched.reference

    @functools.cached_property
    def original_accuracy(self) -> Accuracy | None:
        return self._accuracy_of(self.original, "original")

    @functools.cached_property
    def patched_accuracy(self) -> Accuracy | None:
        return self._accuracy_of(self.patched, "patched")

    def _accuracy_of(self, side: Observation, side_name: str) -> Accuracy | None:
        if self.reference is None or not side.runs or side.failure or self.is_sampled or self.different_inputs:
            return None
        return accuracy.to_nearest_answer(self.setup.store, self.reference, _distinct(side.runs), side_name)

    @functools.cached_property
    def added_findings(self) -> list[Finding]:
        added = findings.added(self.original.activity.findings, self.patched.activity.findings, self.setup.patching)
        if self.original.runs:
            return added
        return findings.unknown(self.original_findings, added, self.setup.patching)

    @property
    def fault_of_original(self) -> str:
        """What shows the original wrong, if anything does."""
        failure = self.original.failure
        if failure and failure.cause in (Cause.RAISED, Cause.DIED, Cause.HUNG):
            return f"it fails: {failure.message}"
        if self.original_accuracy and self.original_accuracy.miss:
            return f"it misses the reference: {self.original_accuracy.miss.where}"
        if self.test and self.test.is_fixed:
            return f"it fails {self.test.name}"
        before, after = self.original.activity.findings, self.patched.activity.findings
        for finding in findings.removed(before, after, self.setup.patching):
            if findings.is_fault(finding):
                return f"it has a finding: {finding.kind} in {finding.kernel}"
        return ""

    @property
    def is_repair(self) -> bool:
        """The patch is meant to change this case, so the sides need not agree."""
        return self.expect != "same" and not self.is_outside and bool(self.fault_of_original)

    @property
    def is_valid(self) -> bool:
        """For a case that verify made up: the original takes it, or the recipe is meant to and does."""
        if self.original.failure is None:
            return True
        return self.is_repair and self.patched.failure is None

    @property
    def is_refusal(self) -> bool:
        failure = self.patched.failure
        return self.expect == "raises" and failure is not None and failure.is_deliberate

    @functools.cached_property
    def says_something(self) -> bool:
        if not self.patched.runs or self._keeps_its_arrays:
            return False
        return comparison.says_something(self.setup.store, self.patched.runs[0])

    @property
    def _keeps_its_arrays(self) -> bool:
        """Like a driver that makes its own data, and returns only a shape or a flag."""
        seen = [*(self.patched.inputs or {}).values(), *self.patched.runs[0].values()]
        shows_data = any(isinstance(value, Array) and (value.layout or is_float(value)) for value in seen)
        activity = self.patched.activity
        return not shows_data and (activity.has_handled_arrays or bool(activity.kernels))

    @property
    def returns_code(self) -> bool:
        """It builds a kernel or a function, which later calls put to the test."""
        returned = [value for run in self.patched.runs[:1] for name, value in run.items() if is_returned(name)]
        return any(isinstance(value, Opaque) and value.is_code for value in returned)

    @property
    def is_evidence(self) -> bool:
        """Whether what the patched side ran here was put to a test."""
        if self.is_refusal:
            return True
        if self.patched.failure or self.is_outside or not self.says_something:
            return False
        if self.is_repair:
            return True
        is_fair = not self.different_inputs or self.follows_difference
        return self.both_returned and is_fair and self.is_sample_comparable


@dataclass
class CheckEvidence:
    """All that one check has gathered."""

    setup: Setup
    trials: list[Trial] = field(default_factory=list)
    tests: list[Test] = field(default_factory=list)
    original_imports: list[Activity] = field(default_factory=list)
    """What ran outside any case, such as while the target was imported."""
    patched_imports: list[Activity] = field(default_factory=list)
    explored: list[Trial] = field(default_factory=list)
    """Drawn cases that met every rule. They are too many to list, but what they ran counts."""
    remarks: list[Remark] = field(default_factory=list)
    """On what could not be gathered."""

    def note(self, text: str) -> None:
        self.remarks.append(Remark(Weight.NOTE, Rule.GUARD_HOLDS, text))


def _distinct(runs: list[Snapshot]) -> list[Snapshot]:
    distinct: list[Snapshot] = []
    for run in runs:
        if run not in distinct:
            distinct.append(run)
    return distinct
