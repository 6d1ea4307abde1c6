"""Makes a patch's changes in the target, one by one."""

from __future__ import annotations

import enum
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kpatch.recorder.merge import heads, imports, names
from kpatch.recorder.merge.alignment import ALIKE
from kpatch.recorder.merge.outline import IMPORTS, Piece
from kpatch.recorder.merge.pairing import Pairing, likeness
from kpatch.recorder.merge.placing import Stretch, TargetGap, are_declarations, gap_for, slot_in

_DISPENSABLE = (*IMPORTS, "Docstring", "Pass")
"""Statements whose removal needs no counterpart in the target."""


class Reason(enum.Enum):
    BOTH_CHANGED = "the recipe and upstream change the same code"
    BOTH_ADDED = "the recipe and upstream add code at the same place, and the order matters"
    OWN_VERSION = "upstream has some of the new code, or its own version of it"
    REMOVES_CHANGED = "the recipe removes or moves code that upstream has changed"
    GONE = "the code that the recipe changes is gone, or has been rewritten"
    NO_PLACE = "the code around the new lines is gone, or has been split up"
    RENAMED_IN_PART = "the new code uses a name that upstream has renamed in some places only"
    OTHER_GLOBAL = "the new code uses a global that is something else in the file to which the code has moved"
    IN_DOUBT = "the code is there more than once, and its surroundings do not tell which is meant"


@dataclass(frozen=True)
class Conflict:
    """A change that cannot be carried over with certainty."""

    reason: Reason
    place: str
    """The file and line in the old version."""
    block: Piece
    old: Sequence[Piece]
    patched: Sequence[Piece]
    target: Sequence[Piece]


class Transfer:
    """Collects what is to be done to the target. Nothing is changed until `merged` is called."""

    def __init__(self, to_patched: Pairing, to_target: Pairing) -> None:
        self._to_patched = to_patched
        self._to_target = to_target
        self._heads: dict[Piece, Piece] = {}
        self._removed: set[Piece] = set()
        self._inserted: dict[tuple[Piece, int], list[Piece]] = defaultdict(list)
        self.conflicts: list[Conflict] = []
        self.skipped: list[Piece] = []
        """Lines that the target lacks, and in which the patch changes only annotations."""

    def carry(self, old: Piece, patched: Piece) -> None:
        """Transfer the difference between two versions of a piece."""
        if old.fingerprint == patched.fingerprint:
            return
        target = self._to_target.counterpart(old)
        if target and target.fingerprint == patched.fingerprint:
            return
        if old.words != patched.words:
            self._change_head(old, patched)
        old_start = patched_start = 0
        for child in old.children:
            if kept := self._to_patched.counterpart(child):
                self._replace(Stretch(old, old_start, child.index), Stretch(patched, patched_start, kept.index))
                self.carry(child, kept)
                old_start, patched_start = child.index + 1, kept.index + 1
        self._replace(
            Stretch(old, old_start, len(old.children)), Stretch(patched, patched_start, len(patched.children))
        )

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
            self.conflicts.append(Conflict(Reason.GONE, target.place, target, [], [], [target]))
        result = Piece(target.kind, target.source, target.line)
        result.children = children
        result.head, result.rows, result.above = model.head, model.rows, model.above
        return result

    def _conflict(self, reason: Reason, old: Stretch, patched: Sequence[Piece], target: Sequence[Piece]) -> None:
        nearby = old.block.children[old.start : old.start + 1] or old.block.children[-1:] or [old.block]
        self.conflicts.append(Conflict(reason, nearby[0].place, old.block, old.pieces, patched, target))

    def _change_head(self, old: Piece, patched: Piece) -> None:
        place = Stretch.of(old)
        target = self._to_target.counterpart(old)
        if target is None:
            if heads.differs_only_in_annotations(old.head, patched.head):
                self.skipped.append(old)
            elif old.kind != "Docstring":
                self._replace(place, Stretch.of(patched))
        elif target.words == patched.words:
            return
        elif old.kind not in (*IMPORTS, "Docstring") and self._to_target.is_in_doubt(old):
            self._conflict(Reason.IN_DOUBT, place, [patched], [target])
        else:
            try:
                self._heads[target] = heads.merge_head(old, patched, target)
            except heads.Clash:
                if old.kind in IMPORTS:
                    self._replace(place, Stretch.of(patched))
                elif old.kind != "Docstring":  # The target's describes the target.
                    self._conflict(Reason.BOTH_CHANGED, place, [patched], [target])

    def _replace(self, old: Stretch, added: Stretch) -> None:
        if not old.pieces and not added.pieces:
            return
        if wrappers := self._similar_wrappers(old, added):
            home = wrappers[-1].parent
            if not (home and _holds(home.children, added.pieces)):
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

    def _same_run_in_target(self, old: Stretch) -> list[Piece]:
        """The counterparts of some statements, if all have one and they still follow each other."""
        found = list(filter(None, map(self._to_target.counterpart, old.pieces)))
        if found and found[0].parent:
            start = found[0].index
            if found[0].parent.children[start : start + len(old.pieces)] == found:
                return found
        return []

    def _similar_wrappers(self, old: Stretch, added: Stretch) -> list[Piece]:
        """Blocks like the patch's new ones, into which the target has moved the same statements."""
        wrappers: dict[Piece, None] = {}
        for target in filter(None, map(self._to_target.counterpart, old.pieces)):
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

    def _replace_lost(self, old: Stretch, added: Stretch, lost: list[Piece], gap: TargetGap | None) -> None:
        """The target lacks some of what the patch removes. That is fine if it has made the same change."""
        if gap is None:
            self._conflict(Reason.GONE, old, added.pieces, [])
            return
        own = [piece for piece in gap.stretch.pieces if not self._to_target.origin(piece)]
        if added.pieces and _holds(own, added.pieces):
            return
        if not added.pieces and (are_declarations(own) or are_declarations(lost)):
            return
        self._conflict(Reason.GONE, old, added.pieces, own)

    def _insert(self, old: Stretch, added: Stretch, gap: TargetGap) -> None:
        home = gap.stretch.block
        newcomers = [piece for piece in home.children if not self._to_target.origin(piece)]
        if not old.pieces and _holds(gap.stretch.pieces, added.pieces):
            return
        wanted = list(self._not_declared_yet(added.pieces, home, newcomers))
        if not wanted:
            return
        neighbours = old.block.children[max(old.start - 1, 0) : old.stop + 1]
        if any(map(self._to_target.is_copied, neighbours)):
            self._conflict(Reason.IN_DOUBT, old, added.pieces, gap.stretch.pieces)
            return
        if twins := self._twins(wanted, old.block, home) or self._inlined(wanted, neighbours, gap):
            self._conflict(Reason.OWN_VERSION, old, added.pieces, twins)
            return
        slot = slot_in(gap, added)
        if slot is None:
            self._conflict(Reason.BOTH_ADDED, old, added.pieces, gap.stretch.pieces)
        else:
            self._inserted[home, slot] += wanted

    def _not_declared_yet(self, added: list[Piece], home: Piece, newcomers: list[Piece]) -> Iterator[Piece]:
        """Imports, defs and constants do the same wherever they stand, so upstream may have them elsewhere."""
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
        known = frozenset().union(*(piece.vocabulary for piece in (*neighbours, *gap.lost_before, *gap.lost_after)))
        novel = frozenset().union(*(piece.vocabulary for piece in added)) - known
        around = [*filter(None, map(self._to_target.counterpart, neighbours)), *gap.stretch.pieces]
        if not novel or are_declarations(added):
            return []
        return [piece for piece in around if not piece.children and novel <= piece.vocabulary]

    def _twins(self, added: list[Piece], old_block: Piece, home: Piece) -> list[Piece]:
        """Code that only the target has, and that equals some of the new code or takes one of its new names."""
        code = [piece for piece in added if piece.kind not in IMPORTS]
        fingerprints = {piece.fingerprint for piece in code}
        twins = [piece for piece in home.children if piece.fingerprint in fingerprints]
        new_names = names.bound_by(code) - names.locals_of(old_block.scope) - {"_"}
        if new_names & names.parameters_of(home.scope):
            return [home.scope]
        for statement in home.scope.children:
            twins += [piece for name, piece in names.bindings(statement) if name in new_names]
        return [piece for piece in dict.fromkeys(twins) if not self._to_target.origin(piece)]


def _are_neighbours(pieces: Sequence[Piece]) -> bool:
    """Whether statements follow each other in one block, with at most imports and the like between them."""
    for one, other in itertools.pairwise(pieces):
        if one.parent is None or one.parent is not other.parent or one.index > other.index:
            return False
        if any(piece.kind not in _DISPENSABLE for piece in one.parent.children[one.index + 1 : other.index]):
            return False
    return True


def _holds(pieces: Sequence[Piece], wanted: Sequence[Piece]) -> bool:
    """Whether all of some statements are among others, in the same order."""
    remaining = (piece.fingerprint for piece in pieces)
    return all(piece.fingerprint in remaining for piece in wanted)
