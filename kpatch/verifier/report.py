"""The result of verifying one recipe."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Verdict = Literal["pass", "fail", "inconclusive", "skipped"]

COLUMNS = ("case", "code", "patched vs original", "error vs reference", "findings")


class Rule(enum.Enum):
    """What a pass rests on."""

    APPLIES = "the recipe applies"
    HAS_CASES = "there are cases"
    BOTH_SIDES_RAN = "both sides ran"
    SAME_INPUTS = "same inputs"
    STEADY_ORIGINAL = "a steady original"
    EVERY_EDIT_RAN = "every edit ran"
    CODE_IS_REAL = "the code is real"
    ALL_COMPARED = "everything was compared"
    OUTPUTS_SAY_SOMETHING = "the outputs say something"
    AGREEMENT = "they agree"
    REFERENCE = "the reference is met"
    FIX_IS_A_FIX = "a fix is a fix"
    NO_NEW_FINDING = "no new finding"
    GUARD_HOLDS = "the guard holds"
    STAND_INS = "no stand-in hides the change"


class Weight(enum.Enum):
    FAILURE = "a counterexample"
    DOUBT = "evidence that is missing"
    NOTE = "worth knowing"


class Remark(NamedTuple):
    weight: Weight
    rule: Rule
    text: str


class CaseRow(NamedTuple):
    case: str
    code: str
    agreement: str
    errors: str
    findings: str


class Count(NamedTuple):
    """None for a side that does not launch the kernel."""

    original: int | None
    patched: int | None


@dataclass(frozen=True)
class KernelChange:
    """A kernel whose code the patch changes. One that only one side launches has no assembly on the other."""

    name: str
    case: str
    """The first that launched it. One kernel is often compiled differently for others."""
    counts: dict[str, Count]
    original_assembly: str
    patched_assembly: str


@dataclass
class Report:
    name: str
    state: str
    hardware: str = ""
    rows: list[CaseRow] = field(default_factory=list)
    kernels: list[KernelChange] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    is_judged: bool = False
    """Whether the rules have been applied. Until then nothing passes."""

    @property
    def verdict(self) -> Verdict:
        if self.state in ("absent", "not-needed"):
            return "skipped"
        if self.failures:
            return "fail"
        if self.doubts or not self.is_judged:
            return "inconclusive"
        return "pass"

    @property
    def failures(self) -> list[str]:
        return self._texts(Weight.FAILURE)

    @property
    def doubts(self) -> list[str]:
        """What could not be run or told, and what would settle it."""
        return self._texts(Weight.DOUBT)

    @property
    def notes(self) -> list[str]:
        return self._texts(Weight.NOTE)

    @property
    def missing(self) -> list[Rule]:
        """The rules that were broken, or for which there is no evidence."""
        return list(dict.fromkeys(remark.rule for remark in self.remarks if remark.weight is not Weight.NOTE))

    @property
    def figures(self) -> dict[str, Count]:
        """The counts of the first kernel that changed."""
        if not self.kernels:
            return {}
        return self.kernels[0].counts

    def add(self, weight: Weight, rule: Rule, text: str) -> None:
        self.remarks.append(Remark(weight, rule, text))

    def _texts(self, weight: Weight) -> list[str]:
        return list(dict.fromkeys(remark.text for remark in self.remarks if remark.weight is weight))
