"""Gives merged code the imports and helpers that it needs in its new surroundings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kpatch.recorder.merge import imports, names
from kpatch.recorder.merge.imports import Imported, ReadText
from kpatch.recorder.merge.outline import IMPORTS, Piece, read_outline, text_of


class Supplier:
    def __init__(self, patched: Piece, additions: Sequence[Piece], read_target: ReadText, local_imports: bool) -> None:
        """`additions` are the statements that the patch adds to the top level of its module."""
        self._patched = patched
        self._helpers = _without_imports(additions)
        self._read_target = read_target
        self._local_imports = local_imports

    def complete(self, target: Piece, merged: Piece) -> str:
        """The text of a merged module. A name that cannot be supplied stays undefined, for the checks to report."""
        missing = _newly_missing(target, merged)
        if missing:
            _restore_imports(target, merged, missing)
            missing = _newly_missing(target, merged)
        has_moved = target.source.name != self._patched.source.name
        if missing and has_moved:
            _insert_below_imports(merged, self._helpers_for(missing))
            missing = _newly_missing(target, merged)
        if missing:
            self._add_imports(target, merged, missing)
        return text_of(merged.children)

    def _helpers_for(self, missing: set[str]) -> list[Piece]:
        wanted = set(missing)
        needed: list[Piece] = []
        for _ in self._helpers:  # A helper may need another.
            needed = [helper for helper in self._helpers if names.bound_by([helper]) & wanted]
            wanted |= names.mentioned_by(needed)
        return needed

    def _add_imports(self, target: Piece, merged: Piece, missing: set[str]) -> None:
        found: dict[str, Imported] = {}
        for imported in self._available_imports(target, missing):
            found.setdefault(imported.variable, imported)
        holders = _edited_functions(target, merged) if self._local_imports else [merged]
        for holder in holders:
            used = names.mentioned_by(holder.children)
            statements = [imported.statement for variable, imported in found.items() if variable in used]
            _insert_below_imports(holder, read_outline("\n".join(statements), target.source.name).children)

    def _available_imports(self, target: Piece, variables: set[str]) -> Iterator[Imported]:
        """The target may have an import only in another def, or not at all."""
        package = target.source.name.partition("/")[0]
        for imported in imports.unconditional_imports(target):
            if imported.variable in variables:
                yield imported
        for imported in imports.unconditional_imports(self._patched):
            if imported.variable in variables and imports.is_provided(imported, package, self._read_target):
                yield imported


def is_only_supplied(target: Piece, merged: Piece, additions: Sequence[Piece]) -> bool:
    """Whether a module has gained nothing but imports, defs and constants that it does not use itself."""
    added, kept = [], []
    for piece in merged.children:
        if piece in additions and names.bound_by([piece]):
            added.append(piece)
        elif piece.kind not in IMPORTS:
            kept.append(piece)
    is_as_before = _fingerprints(kept) == _fingerprints(_without_imports(target.children))
    return is_as_before and names.bound_by(added).isdisjoint(names.mentioned_by(kept))


def _restore_imports(target: Piece, merged: Piece, variables: set[str]) -> None:
    """Put back, where they stood, the imports that the patch removes and the target still uses."""
    blocks = {(block.source, block.line, block.kind): block for block in merged.walk()}
    for piece in target.walk():
        old_block = piece.parent
        block = old_block and blocks.get((old_block.source, old_block.line, old_block.kind))
        if block is None:
            continue
        for imported in imports.imported_by(piece):
            if imported.variable in variables and imported not in imports.all_imported_by(block.children):
                position = _position_after(piece.line, block)
                block.children[position:position] = read_outline(imported.statement, target.source.name).children


def _position_after(line: int, block: Piece) -> int:
    """The place in a merged block that follows all that the target has up to a line."""
    position = 0
    for index, child in enumerate(block.children):
        if child.source is block.source and child.line <= line:
            position = index + 1
    return position


def _without_imports(pieces: Sequence[Piece]) -> list[Piece]:
    return [piece for piece in pieces if piece.kind not in IMPORTS]


def _fingerprints(pieces: Sequence[Piece]) -> list[int]:
    return [piece.fingerprint for piece in pieces]


def _newly_missing(target: Piece, merged: Piece) -> set[str]:
    missing = imports.missing_globals(text_of(merged.children))
    if missing:
        missing -= imports.missing_globals(target.source.text)
    return missing


def _edited_functions(target: Piece, merged: Piece) -> list[Piece]:
    """The outermost ones."""
    unchanged = set(_fingerprints(list(target.walk())))
    functions = []
    pending = list(merged.children)
    for piece in pending:
        if piece.fingerprint in unchanged:
            continue
        if piece.is_function:
            functions.append(piece)
        else:
            pending += piece.children
    return functions


def _insert_below_imports(holder: Piece, pieces: Sequence[Piece]) -> None:
    position = 0
    while position < len(holder.children) and holder.children[position].kind in (*IMPORTS, "Docstring"):
        position += 1
    holder.children[position:position] = pieces
