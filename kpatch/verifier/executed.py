"""Tells whether a statement ran: in Python by its lines, and in a kernel by its instructions."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from kpatch.emulator.outcome import Arm, Line
from kpatch.libraries.launches import Span
from kpatch.verifier.observations import Activity
from kpatch.verifier.statements import Statement
from kpatch.verifier.tracing import real_path


class Executed:
    """What one side ran, over all the cases that count."""

    def __init__(self, activities: Iterable[Activity], has_changed_code: bool) -> None:
        self.is_blind = False
        """Kernels ran on a GPU, which does not tell what they did inside."""
        self._activities = list(activities)
        self._has_changed_code = has_changed_code
        self._traced: set[Line] = set()
        """The lines that Python ran, or that Triton's front end read."""
        self._spans: set[Span] = set()
        self._compiled: set[Line] = set()
        """The lines that kernels have instructions from."""
        self._run_by_lanes: set[Line] = set()
        self._arms: set[Arm] = set()
        self._arms_run: set[Arm] = set()
        for activity in self._activities:
            self._traced |= activity.lines
            self._spans |= activity.spans
            for kernel in activity.kernels:
                if kernel.outcome is None:
                    self.is_blind = True
                else:
                    self._compiled.update(_by_real_path(kernel.outcome.lines))
                    self._run_by_lanes.update(_by_real_path(kernel.outcome.lines_run))
                    self._arms |= kernel.outcome.arms
                    self._arms_run |= kernel.outcome.arms_run

    def ran(self, statement: Statement) -> bool:
        if statement.is_def:  # Defining a function shows nothing of its new signature or decorators.
            return any(self.ran(child) for child in statement.children)
        is_traced = bool(statement.lines & self._traced)
        if not is_traced and not statement.kernel:
            return False
        if statement.lines & self._compiled:
            return bool(statement.lines & self._run_by_lanes)
        if not is_traced:
            return False
        if self.is_blind and statement.kernel:
            return self._has_changed_code and not _may_be_skipped(statement)
        if neighbours := self._compiled_neighbours(statement):
            return bool(neighbours & self._run_by_lanes)
        parent = statement.parent
        if parent is None or not isinstance(parent.node, (ast.If, ast.While, ast.For)) or not statement.kernel:
            return True
        if parent.lines & self._compiled:
            return self._were_arms_taken(parent)
        return self.ran(parent)

    def _were_arms_taken(self, heading: Statement) -> bool:
        """A compiler turns a short branch into a choice between two values, and gives that the line of the `if`."""
        arms = [arm for arm in self._arms if Line(real_path(arm.line.file), arm.line.number) in heading.lines]
        working = [arm for arm in arms if arm.has_work]
        if len(working) == 1 and not getattr(heading.node, "orelse", None):
            arms = working
        return bool(arms) and self._arms_run.issuperset(arms)

    def was_given(self, label: str, parameter: str, value: str) -> bool:
        """Whether the function of an edit got a value, which goes by its repr."""
        return any(value in activity.arguments.get(label, {}).get(parameter, ()) for activity in self._activities)

    def ran_branch(self, statement: Statement, branch: ast.expr) -> bool:
        inside = [span for span in self._spans if span.file == statement.path and span.start[0] in statement.numbers]
        if not inside:  # Python tells columns from 3.11 on.
            return True
        indent = statement.kernel.node.col_offset if statement.kernel else 0  # A kernel is compiled without it.
        start = (branch.lineno, branch.col_offset - indent)
        end = (branch.end_lineno or 0, (branch.end_col_offset or 0) - indent)
        return any(start <= span.start and span.end <= end for span in inside)

    def _compiled_neighbours(self, statement: Statement) -> set[Line]:
        """A statement may leave no instruction of its own, such as one that names a constant. Its block then tells.

        What follows it tells best, since the block may be left early.
        """
        position = statement.block.index(statement)
        following = _lines_of(statement.block[position:]) & self._compiled
        return following or _lines_of(statement.block[:position]) & self._compiled


def _lines_of(statements: list[Statement]) -> set[Line]:
    lines: set[Line] = set()
    for statement in statements:
        if not statement.is_def:
            lines.update(line for each in statement.with_descendants() for line in each.lines)
    return lines


def _by_real_path(lines: Iterable[Line]) -> Iterator[Line]:
    for line in lines:
        yield Line(real_path(line.file), line.number)


def _may_be_skipped(statement: Statement) -> bool:
    """Whether a kernel may run without it: it is under a condition, or after a `return` that is."""
    for each in (statement, *statement.ancestors()):
        if each is statement.kernel:
            break
        if each is not statement and each.is_run_time_condition:
            return True
        for earlier in each.block[: each.block.index(each)]:
            if not earlier.is_def and any(isinstance(inner.node, ast.Return) for inner in earlier.with_descendants()):
                return True
    return False
