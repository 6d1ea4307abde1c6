"""Finds the place in the target for statements that the patch adds or removes."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kpatch.recorder.alignment import ALIKE
from kpatch.recorder.merge import names
from kpatch.recorder.merge.outline import IMPORTS, Piece
from kpatch.recorder.merge.pairing import Pairing, likeness
from kpatch.rewrite.tree import DEFINITIONS

_DECLARATIONS = (*DEFINITIONS, *IMPORTS, "Docstring", "Pass")
_EXITS = ("Return", "Raise", "Break", "Continue")


@dataclass(frozen=True)
class BlockSlice:
    """Neighbours in one block. It may be empty, and then stands for the place between two statements."""

    block: Piece
    start: int
    stop: int

    @classmethod
    def of(cls, piece: Piece) -> BlockSlice:
        assert piece.parent
        return cls(piece.parent, piece.index, piece.index + 1)

    @property
    def pieces(self) -> list[Piece]:
        return self.block.children[self.start : self.stop]

    @property
    def clings_to(self) -> Literal["previous", "next", None]:
        """The neighbour from which no blank line or comment parts it, if it is parted from the other."""
        following = self.block.children[self.stop : self.stop + 1]
        is_parted_above = self.start == 0 or bool(self.pieces[0].above)
        is_parted_below = not following or bool(following[0].above)
        if is_parted_above == is_parted_below:
            return None
        return "next" if is_parted_above else "previous"


@dataclass(frozen=True)
class TargetGap:
    """The part of the target between the nearest statements around a place that both versions have."""

    stretch: BlockSlice
    """What the target has there."""
    lost_before: list[Piece]
    """What the old version has between the previous shared statement and the place."""
    lost_after: list[Piece]

    @classmethod
    def before(cls, piece: Piece) -> TargetGap:
        assert piece.parent
        return cls(BlockSlice(piece.parent, piece.index, piece.index), [], [])


def gap_for(place: BlockSlice, added: Sequence[Piece], pairing: Pairing) -> TargetGap | None:
    """None if the place's surroundings are gone, or have been torn apart."""
    siblings = place.block.children
    earlier = siblings[: place.start][::-1]
    later = siblings[place.stop :]
    home = _home(place, earlier, later, pairing)
    if home is None:
        return None
    previous, lost_before = _nearest_in(home, earlier, pairing)
    following, lost_after = _nearest_in(home, later, pairing)
    start = previous.index + 1 if previous else 0
    stop = following.index if following else len(home.children)
    if start > stop:  # The neighbours have changed places.
        if not are_declarations(added):
            return None
        stop = start
    if home is not pairing.counterpart(place.block):
        # The block has moved, and what stands beyond its ends in the new home has nothing to do with it.
        if previous is None and not lost_before:
            start = stop
        elif following is None and not lost_after:
            stop = start
    return TargetGap(BlockSlice(home, start, stop), lost_before, lost_after)


def _home(place: BlockSlice, earlier: list[Piece], later: list[Piece], pairing: Pairing) -> Piece | None:
    """The block of the target that holds the statements on both sides of a place."""
    same_block = pairing.counterpart(place.block)
    before = [piece.parent for piece in pairing.counterparts(earlier)]
    after = [piece.parent for piece in pairing.counterparts(later)]
    if before and after and before[0] is after[0]:
        return before[0]
    homes = {*before, *after}
    if len(homes) == 1:
        return homes.pop()
    nearest = before[:1] + after[:1]
    if all(home is same_block for home in nearest) or place.block.kind in ("Module", "ClassDef"):
        return same_block
    return None


def _nearest_in(home: Piece, pieces: list[Piece], pairing: Pairing) -> tuple[Piece | None, list[Piece]]:
    """The counterpart of the first piece that has one in a block, and the pieces before that one."""
    for count, piece in enumerate(pieces):
        found = pairing.counterpart(piece)
        if found and found.parent is home:
            return found, pieces[:count]
    return None, pieces


def slot_in(gap: TargetGap, added: BlockSlice) -> int | None:
    """Where in a gap new statements go; None if their order with the target's own matters and is unknown."""
    own = gap.stretch
    if gap.lost_before and gap.lost_after and not all(map(_only_binds, added.pieces)):
        return None  # It belongs to code that the target does not have.
    if not own.pieces:
        return own.start
    slot = _slot_among_others(gap, added)
    if slot == own.stop and own.pieces[-1].kind in _EXITS:
        return None  # It would never run.
    return slot


def _slot_among_others(gap: TargetGap, added: BlockSlice) -> int | None:
    own = gap.stretch
    is_free = _commute(added.pieces, own.pieces)
    if not is_free and any(likeness(new, piece) >= 2 * ALIKE for new in added.pieces for piece in own.pieces):
        return None  # It may be upstream's own version of the same change.
    if gap.lost_before and not gap.lost_after:
        return own.stop  # The target's statements take the place of those that came before.
    if gap.lost_after and not gap.lost_before:
        return own.start
    sides = added.clings_to, own.clings_to
    if sides == ("previous", "next"):
        return own.start
    if sides == ("next", "previous"):
        return own.stop
    if not is_free:
        return None
    if all(piece.kind in IMPORTS for piece in added.pieces) and own.pieces[-1].kind not in (*IMPORTS, "Docstring"):
        return own.start
    if added.clings_to == "previous" or own.clings_to == "next":
        return own.start
    return own.stop


def are_declarations(pieces: Sequence[Piece]) -> bool:
    """Whether there are only imports, defs and the like, whose order hardly matters."""
    return all(piece.kind in _DECLARATIONS for piece in pieces)


def _commute(one: Sequence[Piece], other: Sequence[Piece]) -> bool:
    """Whether two runs of statements do the same in either order."""
    if are_declarations([*one, *other]):
        return True
    for writer, reader in ((one, other), (other, one)):
        running = [piece for piece in reader if not piece.is_function]
        if names.bound_by(writer) & (names.mentioned_by(running) | names.bound_by(reader)):
            return False
    if all(map(_only_binds, one)) and all(map(_only_binds, other)):
        return True
    return all(map(_is_inert, one)) or all(map(_is_inert, other))


def _only_binds(piece: Piece) -> bool:
    if isinstance(piece.head, ast.Assign):
        return all(isinstance(target, (ast.Name, ast.Tuple)) for target in piece.head.targets)
    return piece.kind in (*_DECLARATIONS, "AnnAssign")


def _is_inert(piece: Piece) -> bool:
    """Whether a statement neither has an effect nor could see that of another."""
    if piece.kind in _DECLARATIONS:
        return True
    if piece.head is None or not _only_binds(piece):
        return False
    return not any(isinstance(node, (ast.Call, ast.Subscript, ast.Attribute)) for node in ast.walk(piece.head))
