"""The rules by which a recipe passes, applied to what both sides did."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from kpatch.errors import RecipeError
from kpatch.recipe.check import Check
from kpatch.rewrite.change import Change
from kpatch.verifier import outputs
from kpatch.verifier.protocol import Failure, Outcome, Summary
from kpatch.verifier.report import Report
from kpatch.verifier.waits import weakening

_SIDES = ("original", "patched")
_SPREAD_ALLOWANCE = 2


class Judge:
    def __init__(
        self, report: Report, check: Check, own: Sequence[Change], included: Sequence[Change], advice: str
    ) -> None:
        self.report, self.check, self.advice = report, check, advice
        self.own, self.changes = own, [*included, *own]
        self._ran: set[str] = set()
        self._has_compared = self._is_original_wrong = self._is_incomplete = False
        self._spread = 0.0
        self._shown: set[object] = set()
        report.columns = ("case", "code", "patched vs original", "error vs reference", "findings")

    def fail(self, text: str) -> None:
        self.report.add(self.report.failures, text)

    def doubt(self, text: str) -> None:
        self.report.add(self.report.doubts, text)

    def can_compare(self, label: str, original: Failure | None, patched: Failure | None) -> bool:
        """Settles what a side's failure means. True if the patched side's result is worth judging."""
        failures = [each for each in (original, patched) if each]
        for failure in failures:
            if failure.kind == "usage" and failure is original:
                raise RecipeError(f"recipe {self.report.name!r}, check: {failure.message}")
        unsupported = next((each for each in failures if each.kind == "unsupported"), None)
        if original and not patched and not unsupported and self.check.expect == "fixes":
            self._is_original_wrong = True
            self.report.add(self.report.notes, f"{label}: the original raises {original.message}")
            return True
        if unsupported:
            self.doubt(unsupported.message)
        elif original:
            who = "neither side runs" if patched else "the original does not run"
            remedy = self.advice or (
                'if the recipe is meant to cure that, give it expect = "fixes"' if not patched else ""
            )
            self.doubt(f"{who}: {original.message}" + (f"\n  {remedy}" if remedy else ""))
        elif patched:
            self.fail(f"{label}: the patched side fails: {patched.message}")
        self._is_incomplete |= bool(failures)
        return not failures

    def case(self, label: str, original: Outcome, patched: Outcome) -> None:
        if not self.can_compare(label, original.failure, patched.failure):
            self.report.rows.append((label, "not run", "", "", ""))
            return
        self._has_compared = True
        code = self._code(label, original, patched)
        agreement = "original raises" if original.failure else self._agreement(label, original, patched)
        errors = self._reference(label, original, patched)
        self.report.rows.append((label, code, agreement, errors, self._findings(label, original, patched)))
        if patched.overwrote_earlier and not original.overwrote_earlier:
            self.fail(f"{label}: the second call overwrote the output of the first")
        for name in [] if original.failure else sorted({*patched.changed_inputs} - {*original.changed_inputs}):
            self.fail(f"{label}: the patched side changes its input {name}, which the original leaves alone")

    def _code(self, label: str, original: Outcome, patched: Outcome) -> str:
        """Rule 1: the patched code ran, and an edit to a kernel shows in the generated code."""
        self._ran |= patched.ran
        ran = [change for change in self.changes if change.label in patched.ran]
        if self.changes and not ran:
            self._not_reached(f"{label}: the patched code did not run", bool(patched.declined))
            return "not reached"
        if original.code != patched.code:
            return "changed"
        if any(change.edits_kernel or change.label in patched.traced for change in ran) and not original.failure:
            outcome = (
                "generates the original's code, so the kernel was compared with itself"
                if patched.code
                else "launched no kernel"
            )
            self.fail(f"{label}: the edited kernel {outcome}")
            return "SAME"
        return "ran"

    def _not_reached(self, text: str, was_declined: bool) -> None:
        if any("arch()" in f"{change.when}{change.launch}" for change in self.changes) and was_declined:
            self.doubt(f"{text}; its guard asks for the GPU's architecture, so verify it on the hardware that it names")
        else:
            self.fail(f"{text}; {'its guard chose the original' if was_declined else 'the workload does not reach it'}")

    def _agreement(self, label: str, original: Outcome, patched: Outcome) -> str:
        """Rule 2. On a GPU, atomics land in any order, so the original's own spread sets the allowance."""
        spreads = [outputs.compare(*pair, _SIDES).error for pair in itertools.combinations(original.runs, 2)]
        self._spread = max(spreads, default=self._spread)
        allowance = max(self.check.tolerance, _SPREAD_ALLOWANCE * self._spread)
        differences = [outputs.compare(original.runs[0], run, _SIDES) for run in patched.runs]
        worst = max(differences, key=lambda each: (not each.within(allowance), each.error, bool(each.where)))
        if not worst.where:
            return "bit-identical"
        if self.check.expect != "fixes" and not worst.within(allowance):
            self.fail(f"{label}: the outputs differ: {worst.where}")
            return f"DIFFERS by {worst.error:.2g}"
        return f"differs by {worst.error:.2g}"

    def _reference(self, label: str, original: Outcome, patched: Outcome) -> str:
        """Rule 3."""
        if original.reference is None:
            return "no reference"
        tolerance = outputs.default_tolerance(patched.runs[0]) if original.tolerance is None else original.tolerance
        cells = []
        for name, side in zip(_SIDES, (original, patched)):
            differences = [
                outputs.compare(original.reference, run, ("reference", name), same_types=False) for run in side.runs
            ]
            missed = next((each for each in differences if not each.within(tolerance)), None)
            cells.append(f"{max(each.error for each in differences):.2g}" if differences else "-")
            if missed:
                text = (
                    f"{label}: the {name} side misses the reference, by {missed.error:.2g} "
                    f"against {tolerance:.2g}: {missed.where}"
                )
                self.report.add(self.report.failures if side is patched else self.report.notes, text)
                self._is_original_wrong |= side is original
        return " -> ".join(cells)

    def _findings(self, label: str, original: Outcome, patched: Outcome) -> str:
        """Rule 5. An edit moves and rewrites lines, so findings are matched by kind, buffer and actions."""

        def key(finding: Any) -> object:
            return finding.kind, finding.buffer, frozenset(access.action for access in finding.accesses)

        counts: list[Counter[object]] = [Counter(), Counter()]
        for count, side in zip(counts, (original, patched)):
            for finding in side.findings:
                count[key(finding)] += finding.count
        for finding in patched.findings:
            if finding.kind == "unproven":
                self._once(self.report.doubts, finding, f"{finding}\n  only a run on a GPU can add evidence")
            elif finding.kind == "never-ends" or counts[1][key(finding)] > counts[0][key(finding)]:
                self._once(self.report.failures, finding, f"{label}: new finding: {finding}")
        faults = [[each for each in side.findings if each.kind != "unproven"] for side in (original, patched)]
        for finding in faults[0]:
            self._once(self.report.notes, finding, f"{label}: the original has a finding: {finding}")
            self._is_original_wrong |= not counts[1][key(finding)]
        return f"{len(faults[0])} -> {len(faults[1])}"

    def _once(self, where: list[str], finding: Any, text: str) -> None:
        if (id(where), finding.place) not in self._shown:
            self._shown.add((id(where), finding.place))
            where.append(text)

    def outside(self, label: str, original: Outcome, patched: Outcome) -> None:
        """Rule 4."""
        if original.failure and patched.failure and original.failure.kind == "error" and self._has_compared:
            self.doubt(f"{label}: neither side takes this case: {original.failure.message}")
        if not self.can_compare(label, original.failure, patched.failure) or original.failure:
            self.report.rows.append((label, "not run", "", "", ""))
            return
        difference = (
            outputs.compare(original.runs[0], patched.runs[0], _SIDES) if original.runs and patched.runs else None
        )
        is_same = not difference or difference.within(_SPREAD_ALLOWANCE * self._spread)
        selected = [change for change in self.own if change.is_guarded and change.label in patched.selected]
        if selected:
            self.fail(f"{label}: the guard chose the patched side")
        elif original.code != patched.code:
            self.fail(f"{label}: the generated code is not the original's")
        elif difference and not is_same:
            self.fail(f"{label}: the outputs differ: {difference.where}")
        is_original = not selected and original.code == patched.code
        self.report.rows.append(
            (
                label,
                "original's" if is_original else "PATCHED",
                "compiled only" if not difference else "same" if is_same else "DIFFERS",
                "",
                "",
            )
        )

    def conclude(self, original: Summary, patched: Summary) -> None:
        report = self.report
        report.figures = {
            name: (count, patched.figures[name]) for name, count in original.figures.items() if name in patched.figures
        }
        for note in (*original.notes, *patched.notes):
            report.add(report.notes, note)
        if self._is_incomplete or not self._has_compared:
            return
        for change in self.own if self._ran else ():
            if change.label not in self._ran and not change.creates:
                self._not_reached(f"{change.label} ran in no case", change.is_guarded)
        if self.check.expect == "fixes" and not self._is_original_wrong:
            self.fail(
                'expect = "fixes", but the original neither raises, nor misses the reference, '
                "nor has a finding that the patch removes"
            )
        if reason := weakening(original.waits, patched.waits):
            self.doubt(
                f"{reason}; the emulator cannot tell which waits the compiler adds, so "
                "read the assembly or test on a GPU"
            )
