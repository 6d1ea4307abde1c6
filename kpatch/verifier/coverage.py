"""Tells which statements of an edit ran: in Python by its lines, and in a kernel by its instructions."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kpatch.emulator.outcome import Line
from kpatch.verifier.observations import Activity, Span
from kpatch.verifier.patching import EditSite
from kpatch.verifier.statements import Statement
from kpatch.verifier.tracing import real_path


class Executed:
    """What one side ran, over all the cases that count."""

    def __init__(self, activities: Iterable[Activity], has_changed_code: bool) -> None:
        self.python: set[Line] = set()
        self.spans: set[Span] = set()
        self.arguments: set[tuple[str, str, str]] = set()
        """An edit's label, a parameter of its function, and the repr of a value that was passed."""
        self.compiled: set[Line] = set()
        """The lines that kernels have instructions from."""
        self.in_kernels: set[Line] = set()
        self.is_blind = False
        """Kernels ran on a GPU, which does not tell what they did inside."""
        self.has_changed_code = has_changed_code
        outcomes = []
        for activity in activities:
            self.python |= activity.lines
            self.spans |= activity.spans
            for label, arguments in activity.arguments.items():
                self.arguments.update((label, name, value) for name in arguments for value in arguments[name])
            outcomes += [kernel.outcome for kernel in activity.kernels]
        for outcome in outcomes:
            if outcome is None:
                self.is_blind = True
            else:
                self.compiled.update(_by_real_path(outcome.lines))
                self.in_kernels.update(_by_real_path(outcome.lines_run))

    def ran(self, statement: Statement) -> bool:
        if statement.is_def:  # Defining a function shows nothing of its new signature or decorators.
            return any(self.ran(child) for child in statement.children)
        if not statement.kernel and not statement.lines & self.python:
            return False
        if statement.lines & self.compiled:
            return bool(statement.lines & self.in_kernels)
        if neighbours := self._compiled_neighbours(statement):
            return bool(neighbours & self.in_kernels)
        if self.is_blind and statement.kernel:
            return self.has_changed_code and not _is_conditional(statement)
        return bool(statement.lines & self.python)

    def was_used(self, statement: Statement) -> bool:
        """A new value for a name has not been tried until something has read it."""
        readers = statement.readers()
        return not readers or any(self.ran(reader) for reader in readers)

    def has_instructions_near(self, statement: Statement) -> bool:
        return bool(self._compiled_neighbours(statement))

    def _compiled_neighbours(self, statement: Statement) -> set[Line]:
        """A statement may leave no instruction of its own, such as one that names a constant. Its block then tells.

        What follows it tells best, since the block may be left early.
        """
        position = statement.block.index(statement)
        for siblings in (statement.block[position:], statement.block[:position]):
            lines: set[Line] = set()
            for sibling in siblings:
                if not sibling.is_def:
                    lines.update(line for each in sibling.with_descendants() for line in each.lines)
            if lines & self.compiled:
                return lines & self.compiled
        return set()

    def ran_branch(self, statement: Statement, branch: ast.expr) -> bool:
        inside = [span for span in self.spans if span.file == statement.path and span.start[0] in statement.numbers]
        if not inside:  # Python tells columns from 3.11 on.
            return True
        start = (branch.lineno, branch.col_offset)
        end = (branch.end_lineno or 0, branch.end_col_offset or 0)
        return any(start <= span.start and span.end <= end for span in inside)


def _by_real_path(lines: Iterable[Line]) -> Iterator[Line]:
    for line in lines:
        yield Line(real_path(line.file), line.number)


def _is_conditional(statement: Statement) -> bool:
    """Whether a kernel may run without it."""
    for ancestor in statement.ancestors():
        if ancestor is statement.kernel:
            break
        if isinstance(ancestor.node, (ast.If, ast.While)):
            return True
    return False


class Unreached(NamedTuple):
    line: Line
    """In the installed file."""
    code: str
    is_in_kernel: bool


@dataclass(frozen=True)
class _Piece:
    """A statement of an edit. Under guards a def is rendered more than once, and any copy will do."""

    line: Line
    text: str
    copies: list[Statement]


def unreached(edit: EditSite, patched: Executed, original: Executed) -> list[Unreached]:
    """The parts of an edit that nothing ran."""
    pieces = _new_pieces(edit)
    if not pieces:
        return _unreached_deletion(edit, original)
    missed = []
    for piece in pieces:
        is_in_kernel = piece.copies[0].kernel is not None
        if not any(patched.ran(copy) for copy in piece.copies):
            missed.append(Unreached(piece.line, piece.text, is_in_kernel))
        elif not any(patched.was_used(copy) for copy in piece.copies):
            reader = piece.copies[0].readers()[-1]
            line = Line(reader.path, edit.file.nearest_original_line(reader.node.lineno))
            missed.append(Unreached(line, reader.text, reader.kernel is not None))
        elif not is_in_kernel:
            missed += [Unreached(piece.line, code, False) for code in _unused_defaults(edit, piece.copies[0], patched)]
            missed += [Unreached(piece.line, code, False) for code in _unreached_branches(edit, piece, patched)]
    return missed


def _new_pieces(edit: EditSite) -> list[_Piece]:
    pieces: dict[tuple[int, str], _Piece] = {}
    for statement in edit.file.patched.at(edit.lines):
        number = edit.file.nearest_original_line(statement.node.lineno)
        piece = _Piece(Line(statement.path, number), statement.text, [])
        piece = pieces.setdefault((number, piece.text), piece)
        if any(_guard_branches(edit, copy) == _guard_branches(edit, statement) for copy in piece.copies):
            piece = pieces[statement.node.lineno, f"{piece.text} again"] = _Piece(piece.line, piece.text, [])
        piece.copies.append(statement)
    everything = list(pieces.values())
    # Code that an edit only carries along need not run, nor need the lines that merely refuse a call.
    carried = {statement.text for statement in edit.file.original.at(edit.original_lines)}
    changed = [piece for piece in everything if piece.text not in carried]
    essential = [piece for piece in changed if not isinstance(piece.copies[0].node, (ast.Raise, ast.Pass))]
    return essential or changed or everything


def _guard_branches(edit: EditSite, statement: Statement) -> list[range]:
    return [branch for branch in edit.file.rendered.branches if statement.node.lineno in branch]


def _unreached_deletion(edit: EditSite, original: Executed) -> list[Unreached]:
    """A deletion has been tried if the original ran what was deleted."""
    deleted = edit.file.original.at(edit.original_lines)
    if not deleted or deleted[0].is_def:  # The static checks have shown that nothing names a deleted def.
        return []
    if any(original.ran(statement) for statement in deleted):
        return []
    first = deleted[0]
    return [Unreached(Line(first.path, first.node.lineno), first.text, first.kernel is not None)]


def _unused_defaults(edit: EditSite, statement: Statement, patched: Executed) -> Iterator[str]:
    for name, value in changed_defaults(edit, statement).items():
        if (edit.label, name, value) not in patched.arguments:
            yield f"{name}={value}"


def changed_defaults(edit: EditSite, statement: Statement) -> dict[str, str]:
    """The constants that the edit makes the defaults of parameters which had others, as their reprs."""
    if not statement.is_def or statement.is_kernel_def or statement.kernel:
        return {}
    changed = {}
    for original in edit.file.original.at(edit.original_lines):
        for name, old in original.defaults.items():
            new = statement.defaults.get(name)
            if isinstance(new, ast.Constant) and ast.dump(new) != ast.dump(old):
                changed[name] = repr(new.value)
    return changed


def _unreached_branches(edit: EditSite, piece: _Piece, patched: Executed) -> Iterator[str]:
    for branches in zip(*(new_branches(edit, copy) for copy in piece.copies)):
        if not any(patched.ran_branch(copy, branch) for copy, branch in zip(piece.copies, branches)):
            yield ast.unparse(branches[0])


def new_branches(edit: EditSite, statement: Statement) -> list[ast.expr]:
    """The parts of a statement that may be skipped although its line runs, and that the edit has changed."""
    branches = _branches(statement)
    if not branches:
        return []
    old: set[str] = set()
    numbers = {edit.file.rendered.original_line(number) or 0 for number in statement.numbers}
    for replaced in edit.file.original.at(numbers | edit.original_lines):
        old.update(ast.dump(node) for node in replaced.expressions())
    return [branch for branch in branches if ast.dump(branch) not in old]


def _branches(statement: Statement) -> list[ast.expr]:
    branches = []
    for node in statement.expressions():
        if isinstance(node, ast.IfExp):
            branches += [node.body, node.orelse]
        elif isinstance(node, ast.BoolOp):
            branches += node.values[1:]
        elif isinstance(node, ast.Lambda):
            branches.append(node.body)
        elif isinstance(node, (ast.ListComp, ast.SetComp, ast.GeneratorExp)):
            branches.append(node.elt)
        elif isinstance(node, ast.DictComp):
            branches.append(node.value)
    return branches


def has_new_branches(edit: EditSite) -> bool:
    statements = edit.file.patched.at(edit.lines)
    return any(new_branches(edit, statement) for statement in statements if not statement.kernel)


def is_in_kernel(edit: EditSite) -> bool:
    statements = edit.file.patched.at(edit.lines) or edit.file.original.at(edit.original_lines)
    return any(statement.kernel for statement in statements)
