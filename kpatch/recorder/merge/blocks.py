"""Makes a patch's changes in the target, one by one."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kpatch.recorder.alignment import ALIKE
from kpatch.recorder.merge import heads, imports, names
from kpatch.recorder.merge.conflicts import Conflict, Reason
from kpatch.recorder.merge.items import Clash, differs_only_in_annotations
from kpatch.recorder.merge.outline import IMPORTS, Piece, vocabulary_of
from kpatch.recorder.merge.pairing import Pairing, likeness
from kpatch.recorder.merge.placing import BlockSlice, TargetGap, are_declarations, gap_for, slot_in

_DISPENSABLE = (*IMPORTS, "Docstring", "Pass")
"""Statements whose removal needs no counterpart in the target."""


class Transfer:
    """Collects what is to be done to the target. Nothing is changed until `merged` is called."""

    def __init__(self, to_patched: Pairing, to_target: Pairing) -> None:
        self._to_patched = to_patched
        self._to_target = to_target
        self._heads: dict[Piece, Piece] = {}
        self._removed: set[Piece] = set()
        self._inserted: dict[tuple[Piece, int], list[Piece]] = defaultdict(list)
        self.conflicts: list[Conflict] = []
        self.unplaced: list[Piece] = []
        """Old code whose change is not made: for a conflict, or as the target lacks it and only annotations change."""
        self.absorbed: list[Piece] = []
        """The code of the target that already is as the patch would make it."""

    def carry(self, old: Piece, patched: Piece) -> None:
        """Transfer the difference between two versions of a piece."""
        if old.fingerprint == patched.fingerprint:
            return
        target = self._to_target.counterpart(old)
        if target and target.fingerprint == patched.fingerprint:
            self.absorbed.append(target)
            return
        if old.words != patched.words:
            self._change_head(old, patched)
        old_start = patched_start = 0
        for child in old.children:
            if kept := self._to_patched.counterpart(child):
                self._replace(BlockSlice(old, old_start, child.index), BlockSlice(patched, patched_start, kept.index))
                self.carry(child, kept)
                old_start = child.index + 1
                patched_start = kept.index + 1
        old_rest = BlockSlice(old, old_start, len(old.children))
        patched_rest = BlockSlice(patched, patched_start, len(patched.children))
        self._replace(old_rest, patched_rest)

    def merged(self, target: Piece) -> Piece:
        """A copy of a piece of the target, with all that was carried."""
        children: list[Piece] = []
        for child in target.children:
            children += self._inserted.get((target, child.index), ())
            if child not in self._removed:
                children.append(self.merged(child))
        children += self._inserted.get((target, len(target.children)), ())
        model = self._heads.get(target, target)
        if target.children and not children and target.parent:
            self.conflicts.append(Conflict(Reason.GONE, target, [], [], [target]))
            self.unplaced.append(target)
        result = Piece(target.kind, target.source, target.line)
        result.children = children
        result.head, result.rows, result.above = model.head, model.rows, model.above
        return result

    def _conflict(self, reason: Reason, old: BlockSlice, patched: Sequence[Piece], target: Sequence[Piece]) -> None:
        siblings = old.block.children
        near = siblings[min(old.start, len(siblings) - 1)] if siblings else old.block
        self.conflicts.append(Conflict(reason, near, old.pieces, patched, target))
        self.unplaced.append(old.block)

    def _change_head(self, old: Piece, patched: Piece) -> None:
        place = BlockSlice.of(old)
        target = self._to_target.counterpart(old)
        if target is None:
            if differs_only_in_annotations(old.head, patched.head):
                self.unplaced.append(old)
            elif old.kind != "Docstring":
                self._replace(place, BlockSlice.of(patched))
        elif target.words == patched.words:
            return
        elif old.kind not in (*IMPORTS, "Docstring") and self._to_target.is_in_doubt(old):
            self._conflict(Reason.IN_DOUBT, place, [patched], [target])
        else:
            try:
                self._heads[target] = heads.merge_head(old, patched, target)
            except Clash:
                if old.kind in IMPORTS:
                    self._replace(place, BlockSlice.of(patched))
                elif old.kind != "Docstring":  # The target's describes the target.
                    self._conflict(Reason.BOTH_CHANGED, place, [patched], [target])

    def _replace(self, old: BlockSlice, added: BlockSlice) -> None:
        if not old.pieces and not added.pieces:
            return
        if wrappers := self._similar_wrappers(old, added):
            home = wrappers[-1].parent
            if not (home and self._is_absorbed(added, home.children)):
                self._conflict(Reason.OWN_VERSION, old, added.pieces, wrappers)
            return
        present, lost = [], []
        for piece in old.pieces:
            target = self._to_target.counterpart(piece)
            if target and not self._remove(piece, target):
                self._conflict(Reason.REMOVES_CHANGED, old, added.pieces, [target])
                return
            if piece.kind in _DISPENSABLE:
                continue
            if target:
                present.append(target)
            else:
                lost.append(piece)
        gap = gap_for(old, added.pieces, self._to_target)
        if lost:
            self._replace_lost(old, added, lost, gap)
        elif present and not _are_neighbours(present) and not are_declarations(present):
            self._conflict(Reason.REMOVES_CHANGED, old, added.pieces, gap.stretch.pieces if gap else present)
        elif not added.pieces:
            return
        elif same_run := self._same_run_in_target(old):
            self._insert(old, added, TargetGap.before(same_run[0]))
        elif present:
            self._insert(old, added, TargetGap.before(present[0]))
        elif gap:
            self._insert(old, added, gap)
        elif not all(piece.kind == "Docstring" for piece in added.pieces):
            self._conflict(Reason.NO_PLACE, old, added.pieces, [])

    def _is_absorbed(self, added: BlockSlice, there: Sequence[Piece]) -> bool:
        """Whether all new statements are among some of the target's, in the same order. If so, those are noted."""
        wanted = added.pieces
        found: list[Piece] = []
        for piece in there:
            if len(found) < len(wanted) and piece.fingerprint == wanted[len(found)].fingerprint:
                found.append(piece)
        if len(found) < len(wanted):
            return False
        self.absorbed += found
        return True

    def _same_run_in_target(self, old: BlockSlice) -> list[Piece]:
        """The counterparts of some statements, if all have one and they still follow each other."""
        found = self._to_target.counterparts(old.pieces)
        if found and found[0].parent:
            start = found[0].index
            if found[0].parent.children[start : start + len(old.pieces)] == found:
                return found
        return []

    def _similar_wrappers(self, old: BlockSlice, added: BlockSlice) -> list[Piece]:
        """Blocks like the patch's new ones, into which the target has moved the same statements."""
        wrappers: dict[Piece, None] = {}
        for target in self._to_target.counterparts(old.pieces):
            for holder in target.lineage():
                is_new = not self._to_target.origin(holder)
                if is_new and any(likeness(piece, holder) >= ALIKE for piece in added.pieces):
                    wrappers[holder] = None
        return list(wrappers)

    def _remove(self, old: Piece, target: Piece) -> bool:
        if old.kind in IMPORTS:
            if rest := imports.without(target, old):
                self._heads[target] = rest
                return True
        elif old.kind != "Docstring" and (old.fingerprint != target.fingerprint or self._to_target.is_in_doubt(old)):
            return False
        self._removed.add(target)
        return True

    def _replace_lost(self, old: BlockSlice, added: BlockSlice, lost: list[Piece], gap: TargetGap | None) -> None:
        """The target lacks some of what the patch removes. That is fine if it has made the same change."""
        if gap is None:
            self._conflict(Reason.GONE, old, added.pieces, [])
            return
        own = self._to_target.newcomers(gap.stretch.pieces)
        if added.pieces and self._is_absorbed(added, own):
            return
        if not added.pieces and (are_declarations(own) or are_declarations(lost)):
            return
        self._conflict(Reason.GONE, old, added.pieces, own)

    def _insert(self, old: BlockSlice, added: BlockSlice, gap: TargetGap) -> None:
        home = gap.stretch.block
        if not old.pieces and self._is_absorbed(added, gap.stretch.pieces):
            return
        wanted = list(self._not_declared_yet(added.pieces, home))
        if not wanted:
            return
        neighbours = old.block.children[max(old.start - 1, 0) : old.stop + 1]
        if any(map(self._to_target.is_copied, neighbours)):
            self._conflict(Reason.IN_DOUBT, old, added.pieces, gap.stretch.pieces)
            return
        rivals = self._rivals(wanted, old.block, home) or self._inlined(wanted, neighbours, gap)
        if rivals:
            self._conflict(Reason.OWN_VERSION, old, added.pieces, rivals)
            return
        slot = slot_in(gap, added)
        if slot is None:
            self._conflict(Reason.BOTH_ADDED, old, added.pieces, gap.stretch.pieces)
        else:
            self._inserted[home, slot] += wanted

    def _not_declared_yet(self, added: list[Piece], home: Piece) -> Iterator[Piece]:
        """Imports, defs and constants do the same wherever they stand, so upstream may have them elsewhere."""
        newcomers = self._to_target.newcomers(home.children)
        present = {piece.fingerprint for piece in newcomers}
        for piece in added:
            if piece.kind in IMPORTS:
                if rest := imports.without(piece, *newcomers):
                    yield rest
            elif piece.kind == "Docstring":
                if not any(each.kind == "Docstring" for each in newcomers[:1]):
                    yield piece
            elif piece.fingerprint not in present or not (piece.name or home.kind == "Module"):
                yield piece

    def _inlined(self, added: list[Piece], neighbours: list[Piece], gap: TargetGap) -> list[Piece]:
        """The lines around the place, if upstream has worked all that is new in the added code into them."""
        novel = vocabulary_of(added) - vocabulary_of(neighbours + gap.lost_before + gap.lost_after)
        if not novel or are_declarations(added):
            return []
        around = self._to_target.counterparts(neighbours) + gap.stretch.pieces
        return [piece for piece in around if not piece.children and novel <= piece.vocabulary]

    def _rivals(self, added: list[Piece], old_block: Piece, home: Piece) -> list[Piece]:
        """Code that only the target has, and that has some of the new code, or one of its conditions or names."""
        code = [piece for piece in added if piece.kind not in IMPORTS]
        fingerprints = {piece.fingerprint for piece in code}
        rivals = [piece for piece in home.children if piece.fingerprint in fingerprints]
        conditions = {piece.words for piece in code if piece.is_clause}
        rivals += [piece for piece in home.children if piece.words in conditions]
        new_names = names.bound_by(code) - names.locals_of(old_block.scope) - {"_"}
        if new_names & names.parameters_of(home.scope):
            return [home.scope]
        for statement in home.scope.children:
            rivals += [piece for name, piece in names.bindings(statement) if name in new_names]
        return self._to_target.newcomers(dict.fromkeys(rivals))


def _are_neighbours(pieces: Sequence[Piece]) -> bool:
    """Whether statements follow each other in one block, with at most imports and the like between them."""
    for one, other in itertools.pairwise(pieces):
        if one.parent is None or one.parent is not other.parent or one.index > other.index:
            return False
        if any(piece.kind not in _DISPENSABLE for piece in one.parent.children[one.index + 1 : other.index]):
            return False
    return True
