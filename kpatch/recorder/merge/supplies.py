"""Gives merged code the imports and helpers that it needs in its new surroundings."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from kpatch.recorder.merge import imports, names
from kpatch.recorder.merge.imports import Imported, Read
from kpatch.recorder.merge.outline import IMPORTS, Piece, read_outline, text_of
from kpatch.recorder.merge.pairing import Pair, Pairing


class Supplier:
    def __init__(self, patched: Piece, additions: Sequence[Piece], read_target: Read, local_imports: bool) -> None:
        """`additions` are the statements that the patch adds to the top level of its module."""
        self._patched = patched
        self._additions = additions
        self._read_target = read_target
        self._local_imports = local_imports

    def complete(self, target: Piece, merged: Piece) -> str:
        """The text of a merged module. A name that cannot be supplied stays undefined, for the checks to report."""
        missing = _newly_missing(target, merged)
        if missing and target.source.name != self._patched.source.name:
            self._add_helpers(merged, missing)
            missing = _newly_missing(target, merged)
        if not missing:
            return text_of(merged.children)
        needed: dict[str, Imported] = {}
        for imported in self._available_imports(target, missing):
            needed.setdefault(imported.variable, imported)
        for holder in _edited_functions(target, merged) if self._local_imports else [merged]:
            used = names.mentioned_by(holder.children)
            text = "".join(f"{each.statement}\n" for each in needed.values() if each.variable in used)
            position = _end_of_imports(holder)
            holder.children[position:position] = read_outline(text, target.source.name).children
        return text_of(merged.children)

    def _available_imports(self, target: Piece, variables: set[str]) -> Iterator[Imported]:
        """The target may still use an import that the patch removes, and lack one that the new code relies on."""
        package = target.source.name.partition("/")[0]
        for imported in imports.unconditional_imports(target):
            if imported.variable in variables:
                yield imported
        for imported in imports.unconditional_imports(self._patched):
            if imported.variable in variables and imports.is_provided(imported, package, self._read_target):
                yield imported

    def _add_helpers(self, merged: Piece, missing: set[str]) -> None:
        helpers = [piece for piece in self._additions if piece.kind not in IMPORTS]
        wanted = set(missing)
        for _ in helpers:  # A helper may need another.
            wanted |= names.mentioned_by(piece for piece in helpers if names.bound_by([piece]) & wanted)
        position = _end_of_imports(merged)
        merged.children[position:position] = [piece for piece in helpers if names.bound_by([piece]) & wanted]


def is_only_supplied(target: Piece, merged: Piece, additions: Sequence[Piece]) -> bool:
    """Whether a module has gained nothing but imports, defs and constants that it does not use itself."""
    added = [piece for piece in merged.children if piece in additions and names.bound_by([piece])]
    kept = [piece for piece in merged.children if piece not in added and piece.kind not in IMPORTS]
    before = [piece for piece in target.children if piece.kind not in IMPORTS]
    is_as_before = [piece.fingerprint for piece in kept] == [piece.fingerprint for piece in before]
    return is_as_before and names.bound_by(added).isdisjoint(names.mentioned_by(kept))


def captured_globals(patched: Piece, to_patched: Pairing, home: Piece) -> Iterator[Pair]:
    """Each line that makes a new use of a global which its new module binds otherwise, with that binding."""
    own, others = _globals_of(patched), _globals_of(home)
    for line in patched.walk():
        origin, old_function = to_patched.origin(line), to_patched.origin(line.function)
        if line.children or not line.function.name or (origin and origin.words == line.words):
            continue
        new_names = names.mentioned_by([line]) - names.mentioned_by(filter(None, [old_function]))
        for name in sorted(new_names & own.keys() & others.keys()):
            if not _is_same_global(name, own[name], others[name]):
                yield line, others[name]


def _globals_of(module: Piece) -> dict[str, Piece]:
    return dict(binding for statement in module.children for binding in names.bindings(statement))


def _is_same_global(name: str, one: Piece, other: Piece) -> bool:
    def origin(binding: Piece) -> str:
        imported = [each.origin for each in imports.imported_by(binding) if each.variable == name]
        module = binding.source.name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        return imported[0] if imported else f"{module}.{name}"

    return one.fingerprint == other.fingerprint or origin(one) == origin(other)


def _newly_missing(target: Piece, merged: Piece) -> set[str]:
    missing = imports.missing_globals(text_of(merged.children))
    return missing and missing - imports.missing_globals(target.source.text)


def _edited_functions(target: Piece, merged: Piece) -> Iterator[Piece]:
    unchanged = {piece.fingerprint for piece in target.walk()}
    pending = list(merged.children)
    for piece in pending:
        if piece.fingerprint in unchanged:
            continue
        if isinstance(piece.head, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield piece
        else:
            pending += piece.children


def _end_of_imports(holder: Piece) -> int:
    for index, piece in enumerate(holder.children):
        if piece.kind not in (*IMPORTS, "Docstring"):
            return index
    return len(holder.children)
