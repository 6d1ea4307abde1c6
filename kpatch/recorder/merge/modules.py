"""Carries the change to one module over to another revision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kpatch.recorder.merge import renames
from kpatch.recorder.merge.blocks import Conflict, Reason, Transfer
from kpatch.recorder.merge.outline import Piece, read_outline, text_of
from kpatch.recorder.merge.pairing import Pair, Pairing
from kpatch.recorder.merge.renames import Rename
from kpatch.recorder.merge.supplies import Supplier, is_only_supplied

_HOMES_TRIED = 3
_TELLING_LINE = 12
"""Shorter lines are in every file."""


class Revisions(Protocol):
    """The two revisions. Paths begin with the top package's folder."""

    def old_text(self, path: str) -> str | None: ...

    def target_text(self, path: str) -> str | None: ...

    def changed_paths(self) -> Sequence[str]:
        """The Python files that the target has, and that are new or differ."""


@dataclass(frozen=True)
class Merge:
    texts: dict[str, str] = field(default_factory=dict)
    """The target's modules that change, by path. Without any, and without conflicts, the target has the change."""
    conflicts: Sequence[Conflict] = ()
    renames: Sequence[Rename] = ()


def merge_module(path: str, patched_text: str, revisions: Revisions, local_imports: bool = False) -> Merge:
    """Raises SyntaxError if one of the versions is not valid Python.

    With `local_imports`, an import that the new code needs goes into its function, and not to the module's top.
    """
    versions = _Versions(path, patched_text, revisions, local_imports)
    result = versions.merge()
    if result.conflicts and versions.add_other_homes(result.conflicts):
        wider = versions.merge()
        if len(wider.conflicts) < len(result.conflicts):
            return wider
    return result


class _Versions:
    def __init__(self, path: str, patched_text: str, revisions: Revisions, local_imports: bool) -> None:
        self._local_imports = local_imports
        self._path = path
        self._revisions = revisions
        self._patched = read_outline(patched_text, path)
        self._modules = [self._read_both(path)]

    def _read_both(self, path: str) -> Pair:
        old_text = self._revisions.old_text(path) or ""
        target_text = self._revisions.target_text(path) or ""
        return read_outline(old_text, path), read_outline(target_text, path)

    def add_other_homes(self, conflicts: Sequence[Conflict]) -> bool:
        """Look for the files that have gained the most lines of the defs with conflicts."""
        old_module, target_module = self._modules[0]
        lost: set[str] = set()
        for function in {conflict.block.function for conflict in conflicts}:
            lost |= _telling_lines(text_of(function.children))
        for conflict in conflicts:
            lost |= _telling_lines(text_of(conflict.old))
        lost -= _telling_lines(target_module.source.text)
        gains = {}
        for path in self._revisions.changed_paths() if lost else ():
            gained = lost & _telling_lines(self._revisions.target_text(path) or "")
            if gained and path != old_module.source.name:
                gains[path] = len(gained - _telling_lines(self._revisions.old_text(path) or ""))
        for path in sorted(gains, key=lambda path: -gains[path])[:_HOMES_TRIED]:
            if gains[path]:
                self._modules.append(self._read_both(path))
        return len(self._modules) > 1

    def merge(self) -> Merge:
        (old, target), *others = self._modules
        patched = self._patched
        to_target = _pairing_with_moves(self._modules)
        all_renames = renames.find_renames(old, to_target)
        found = [rename for rename in all_renames.certain if not renames.collides(rename, patched)]
        if found:
            old = read_outline(renames.renamed_text(old, found), self._path)
            patched = read_outline(renames.renamed_text(patched, found), self._path)
            to_target = _pairing_with_moves([(old, target), *others])
        to_patched = Pairing([(old, patched)])
        transfer = Transfer(to_patched, to_target)
        transfer.carry(old, patched)
        results = {module: transfer.merged(module) for _, module in self._modules}
        if transfer.conflicts:
            merged = _merge_in_reverse(old, patched, target, transfer.conflicts)
            if merged is None:
                return Merge(conflicts=transfer.conflicts)
            results = {target: merged}
        changed = {module: merged for module, merged in results.items() if merged.fingerprint != module.fingerprint}
        if changed and (doubts := _uses_in_doubt(all_renames.partial, old, patched, to_patched)):
            return Merge(conflicts=doubts)
        additions = [piece for piece in patched.children if not to_patched.origin(piece)]
        if len(changed) > 1 and target in changed and is_only_supplied(target, changed[target], additions):
            del changed[target]  # The code has moved, and what the patch adds for its sake goes with it.
        supplier = Supplier(patched, additions, self._revisions.target_text, self._local_imports)
        return Merge({module.source.name: supplier.complete(module, changed[module]) for module in changed}, (), found)


def _uses_in_doubt(partial: Sequence[Rename], old: Piece, patched: Piece, to_patched: Pairing) -> list[Conflict]:
    lines = dict.fromkeys(line for rename in partial for line in renames.new_uses(rename, patched, to_patched))
    return [Conflict(Reason.RENAMED_IN_PART, line.place, old, [], [line], []) for line in lines]


def _merge_in_reverse(old: Piece, patched: Piece, target: Piece, conflicts: Sequence[Conflict]) -> Piece | None:
    """The patch may only have moved the code, as into a new `if`. Then upstream's changes can follow it there."""
    if any(conflict.reason is not Reason.REMOVES_CHANGED for conflict in conflicts):
        return None
    transfer = Transfer(Pairing([(old, target)]), _pairing_with_moves([(old, patched)]))
    transfer.carry(old, target)
    merged = transfer.merged(patched)
    return None if transfer.conflicts else merged


def _pairing_with_moves(modules: Sequence[Pair]) -> Pairing:
    pairing = Pairing(modules)
    pairing.follow_moves()
    return pairing


def _telling_lines(text: str) -> set[str]:
    return {line for line in map(str.strip, text.splitlines()) if len(line) >= _TELLING_LINE}
