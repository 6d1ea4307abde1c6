"""Finds the parts of an edit that no case has put to the test."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kpatch.emulator.outcome import Line
from kpatch.verifier.executed import Executed
from kpatch.verifier.patching import EditSite
from kpatch.verifier.statements import Statement

_ADD_A_CASE = "add a case that reaches it"
_BLIND = "a GPU does not tell which branches a kernel took; `--on auto` adds the emulator, which does"


class Unreached(NamedTuple):
    line: Line
    """In the installed file."""
    code: str
    advice: str = _ADD_A_CASE


@dataclass(frozen=True)
class _Piece:
    """A statement of an edit. Under guards a def is rendered more than once, and any copy will do."""

    line: Line
    copies: list[Statement]

    @property
    def statement(self) -> Statement:
        return self.copies[0]


def unreached(edit: EditSite, patched: Executed, original: Executed) -> list[Unreached]:
    pieces = _new_pieces(edit)
    missed = [each for piece in pieces for each in _unreached_of(edit, piece, patched)]
    return missed or list(_untried_deletions(edit, original, is_replaced=bool(pieces)))


def _unreached_of(edit: EditSite, piece: _Piece, patched: Executed) -> Iterator[Unreached]:
    statement = piece.statement
    if not any(map(patched.ran, piece.copies)):
        yield Unreached(piece.line, statement.text, _advice_on(statement, patched))
        return
    if reader := _reader_to_reach(edit, piece.copies, patched):
        names = ", ".join(sorted(statement.assigned_names))
        advice = f"the edit assigns `{names}`, which no case used; {_advice_on(reader, patched)}"
        yield Unreached(_installed_line(edit, reader), reader.text, advice)
        return
    for name, value in changed_defaults(edit, statement).items():
        if not patched.was_given(edit.label, name, value):
            yield Unreached(piece.line, f"{name}={value}")
    for branches in zip(*(_new_branches(edit, copy) for copy in piece.copies)):
        if not any(map(patched.ran_branch, piece.copies, branches)):
            yield Unreached(piece.line, ast.unparse(branches[0]))


def _reader_to_reach(edit: EditSite, assignments: list[Statement], side: Executed) -> Statement | None:
    """A new value has been tried once something has used it, or a name that is merely computed from it.

    The result is None if that is so, or if nothing reads the value at all.
    """
    not_run = None
    followed = list(assignments)
    for assignment in followed:  # It grows meanwhile.
        for reader in _readers_of(edit, assignment):
            if not side.ran(reader):
                not_run = not_run or reader
            elif not reader.only_computes:
                return None
            elif reader not in followed:
                followed.append(reader)
    return not_run


def _readers_of(edit: EditSite, assignment: Statement) -> list[Statement]:
    names = assignment.assigned_names
    if not names:
        return []
    if assignment.is_in_def:
        return assignment.local_readers()
    elsewhere = [reader for module in edit.file.importers for reader in module.reading(names)]
    if not all(reader.is_in_def for reader in elsewhere):  # What an importer runs at its top level is not traced.
        return []
    return elsewhere + edit.file.patched.reading(names)


def _installed_line(edit: EditSite, statement: Statement) -> Line:
    if statement.path != edit.file.path:
        return Line(statement.path, statement.node.lineno)
    return Line(statement.path, edit.file.nearest_original_line(statement.node.lineno))


def _advice_on(statement: Statement, side: Executed) -> str:
    if side.is_blind and statement.kernel:
        return _BLIND
    return _ADD_A_CASE


def _new_pieces(edit: EditSite) -> list[_Piece]:
    pieces: list[_Piece] = []
    by_place: dict[tuple[Line, str], list[_Piece]] = {}
    for statement in edit.file.patched.at(edit.lines):
        line = _installed_line(edit, statement)
        alike = by_place.setdefault((line, statement.text), [])
        piece = next((each for each in alike if _is_another_copy(edit, statement, each)), None)
        if piece is None:
            piece = _Piece(line, [])
            alike.append(piece)
            pieces.append(piece)
        piece.copies.append(statement)
    # Code that an edit only carries along need not run, nor need the lines that merely refuse a call.
    carried = {statement.text for statement in edit.file.original.at(edit.original_lines)}
    changed = [piece for piece in pieces if piece.statement.text not in carried]
    essential = [piece for piece in changed if not piece.statement.is_trivial]
    return essential or changed or pieces


def _is_another_copy(edit: EditSite, statement: Statement, piece: _Piece) -> bool:
    """Under the same guards, it is a second statement that happens to read alike."""

    def guarded_ranges(each: Statement) -> list[range]:
        return [lines for lines in edit.file.rendered.branches if each.node.lineno in lines]

    return all(guarded_ranges(copy) != guarded_ranges(statement) for copy in piece.copies)


def _untried_deletions(edit: EditSite, original: Executed, is_replaced: bool) -> Iterator[Unreached]:
    """A deletion has been tried if the original ran what was deleted."""
    old = edit.file.original.at(edit.original_lines)
    if is_replaced and not any(map(original.ran, old)):  # It failed before, or is given other calls.
        return
    new = edit.file.patched.at(edit.lines)
    kept_texts = {statement.text for statement in new}
    kept_defs = {each.name for statement in new for each in (statement, *statement.ancestors()) if each.is_def}
    deleted = [statement for statement in old if statement.text not in kept_texts]
    # The static checks have shown that nothing names a deleted def.
    deleted_defs = [statement for statement in deleted if statement.is_def and statement.name not in kept_defs]
    essential = [statement for statement in deleted if not statement.is_trivial]
    for statement in essential or deleted:
        if original.ran(statement) or any(each in deleted_defs for each in (statement, *statement.ancestors())):
            continue
        if not _is_ruled_out_by_guard(edit, statement, original):
            advice = f"the edit removes this, and the original never ran it; {_advice_on(statement, original)}"
            yield Unreached(Line(statement.path, statement.node.lineno), statement.text, advice)


def _is_ruled_out_by_guard(edit: EditSite, statement: Statement, original: Executed) -> bool:
    """The `if` that turned away from it asks only for arguments whose values the guard prescribes."""
    for ancestor in statement.ancestors():
        if original.ran(ancestor):
            is_within_edit = ancestor.node.lineno in edit.original_lines
            is_if = isinstance(ancestor.node, ast.If)
            return is_within_edit and is_if and ancestor.parameters_behind() <= edit.prescribed_names
    return False


def changed_defaults(edit: EditSite, statement: Statement) -> dict[str, str]:
    """The constants that the edit makes the defaults of parameters which had others, as their reprs."""
    if not statement.is_def or statement.is_kernel_def or statement.kernel:
        return {}
    changed = {}
    for original in edit.file.original.at(edit.original_lines):
        if original.name != statement.name:
            continue
        for name, old in original.defaults.items():
            new = statement.defaults.get(name)
            if isinstance(new, ast.Constant) and ast.dump(new) != ast.dump(old):
                changed[name] = repr(new.value)
    return changed


def _new_branches(edit: EditSite, statement: Statement) -> list[ast.expr]:
    """The parts of a statement that may be skipped although its line runs, and that the edit has changed."""
    branches = statement.branches()
    if not branches:
        return []
    old: set[str] = set()
    numbers = {edit.file.rendered.original_line(number) or 0 for number in statement.numbers}
    for replaced in edit.file.original.at(numbers | edit.original_lines):
        old.update(ast.dump(node) for node in replaced.expressions())
    return [branch for branch in branches if ast.dump(branch) not in old]


def has_new_branches(edit: EditSite) -> bool:
    return any(_new_branches(edit, statement) for statement in edit.file.patched.at(edit.lines))


def is_in_kernel(edit: EditSite) -> bool:
    statements = edit.file.patched.at(edit.lines) or edit.file.original.at(edit.original_lines)
    return any(statement.kernel for statement in statements)
