"""Carries the change to one module over to another revision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from kpatch.recorder.merge import meaning, renames
from kpatch.recorder.merge.blocks import Transfer
from kpatch.recorder.merge.conflicts import Conflict, Reason
from kpatch.recorder.merge.outline import Piece, read_outline, text_of
from kpatch.recorder.merge.pairing import Pair, Pairing
from kpatch.recorder.merge.renames import Rename
from kpatch.recorder.merge.supplies import Supplier, is_only_supplied
from kpatch.recorder.versions import Versions

_HOMES_TRIED = 3
_TELLING_LINE = 12
"""Shorter lines are in every file."""


@dataclass(frozen=True)
class Merge:
    texts: dict[str, str] = field(default_factory=dict)
    """The target's modules that change, by path. Without any, and without conflicts, the target has the change."""
    conflicts: Sequence[Conflict] = ()
    renames: Sequence[Rename] = ()


def merge_module(path: str, patched_text: str, versions: Versions, local_imports: bool = False) -> Merge:
    """Raises SyntaxError if one of the three is not valid Python.

    With `local_imports`, an import that the new code needs goes into its function, and not to the module's top.
    """
    patched = read_outline(patched_text, path)
    old, target = _read_both(path, versions)
    attempt = _attempt(patched, [(old, target)])
    if homes := _other_homes(attempt.unplaced, target, versions):
        wider = _attempt(patched, [(old, target), *homes])
        if len(wider.unplaced) < len(attempt.unplaced):
            attempt = wider
    if attempt.conflicts:
        return Merge(conflicts=attempt.conflicts)
    supplier = Supplier(attempt.patched, attempt.additions, versions.target_text, local_imports)
    texts = {module.source.name: supplier.complete(module, merged) for module, merged in attempt.changed.items()}
    return Merge(texts, renames=attempt.renames)


def _read_both(path: str, versions: Versions) -> Pair:
    return read_outline(versions.old_text(path) or "", path), read_outline(versions.target_text(path) or "", path)


def _other_homes(unplaced: Sequence[Piece], target: Piece, versions: Versions) -> list[Pair]:
    """The files that have gained the most lines of the code around changes that found no place."""
    lost: set[str] = set()
    for function in {piece.function for piece in unplaced}:
        lost |= _telling_lines(text_of(function.children))
    lost -= _telling_lines(target.source.text)
    if not lost:
        return []
    gains: Counter[str] = Counter()
    for path in versions.changed_paths():
        found = lost & _telling_lines(versions.target_text(path) or "")
        if found and path != target.source.name:
            gains[path] = len(found - _telling_lines(versions.old_text(path) or ""))
    return [_read_both(path, versions) for path, gain in gains.most_common(_HOMES_TRIED) if gain]


@dataclass(frozen=True)
class _Attempt:
    """A merge within some modules."""

    patched: Piece
    """With the target's names."""
    renames: list[Rename]
    additions: list[Piece]
    """The statements that the patch adds to the top level."""
    changed: dict[Piece, Piece]
    """The merged modules, by the target's."""
    conflicts: list[Conflict]
    unplaced: list[Piece]


def _attempt(patched: Piece, modules: Sequence[Pair]) -> _Attempt:
    """The first of the modules is the patched one."""
    (old, target), *others = modules
    to_target = _pairing_with_moves(modules)
    found = renames.find_renames(old, to_target)
    certain = [rename for rename in found.certain if not renames.collides(rename, patched)]
    if certain:  # From here on, all three versions use the target's names.
        patched = renames.renamed(renames.with_fixed_labels(patched, old), certain)
        old = renames.renamed(old, certain)
        to_target = _pairing_with_moves([(old, target), *others])
    to_patched = Pairing([(old, patched)])
    additions = to_patched.newcomers(patched.children)

    transfer = Transfer(to_patched, to_target)
    transfer.carry(old, patched)
    results = {module: transfer.merged(module) for _, module in modules}
    conflicts, unplaced = transfer.conflicts, transfer.unplaced
    if conflicts and (merged := _merge_in_reverse(old, patched, target, conflicts)):
        results, conflicts, unplaced = {target: merged}, [], []
    changed = {module: result for module, result in results.items() if result.fingerprint != module.fingerprint}
    has_moved = len(changed) > 1 and target in changed
    if has_moved and is_only_supplied(target, changed[target], additions):
        del changed[target]  # What the patch adds for the sake of the moved code goes with it.

    if not conflicts:
        conflicts += meaning.undone_changes(transfer.absorbed, to_target)
        if changed:
            conflicts += renames.uses_in_doubt(found.partial, patched, to_patched)
            conflicts += meaning.lost_attributes(old, patched, to_patched, list(results))
        for module, result in changed.items():
            conflicts += meaning.misdirected_arguments(patched, to_patched, result)
            if module is not target:
                conflicts += meaning.captured_globals(patched, to_patched, module)
    return _Attempt(patched, certain, additions, changed, conflicts, unplaced)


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
