"""Finds what each piece of one version has become in another."""

from __future__ import annotations

import ast
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from kpatch.recorder.alignment import ALIKE, align, overlap
from kpatch.recorder.merge.outline import IMPORTS, Piece
from kpatch.recorder.merge.words import NAME, words_of

Pair = tuple[Piece, Piece]

_RENAMED_DEF = 0.8
"""The overlap from which defs with different names are one."""
_CLEAR_LEAD = 0.8
"""A move is in doubt if another explanation reaches this share of its weight."""
_LARGE_MOVE = 150
"""So much equal code is no coincidence, wherever it turns up."""
_HOMES_TRIED = 4
_ROUNDS_OF_MOVES = 3


class Pairing:
    def __init__(self, modules: Sequence[Pair]) -> None:
        """Each module is given in both versions."""
        self._modules = modules
        self._later: dict[Piece, Piece] = {}
        self._earlier: dict[Piece, Piece] = {}
        for old, new in modules:
            self._add([(old, new), *_pairs_below(old.children, new.children)])

    def counterpart(self, old: Piece) -> Piece | None:
        return self._later.get(old)

    def origin(self, new: Piece) -> Piece | None:
        return self._earlier.get(new)

    def counterparts(self, old: Iterable[Piece]) -> list[Piece]:
        """Of those that have one."""
        return [self._later[piece] for piece in old if piece in self._later]

    def newcomers(self, new: Iterable[Piece]) -> list[Piece]:
        """Those that the earlier version lacks."""
        return [piece for piece in new if piece not in self._earlier]

    def is_in_doubt(self, old: Piece) -> bool:
        """Whether equal code in the same def could as well be the counterpart, or have it as its own."""
        new = self._later[old]
        if old.fingerprint == new.fingerprint and self._keeps_a_neighbour(old, new):
            return self.is_copied(old)
        if self._new_copies(old):
            return True
        return any(piece.fingerprint == new.fingerprint and piece not in self._later for piece in old.function.walk())

    def is_copied(self, old: Piece) -> bool:
        """Whether a piece's def has gained a copy of it that is as likely to be meant as its counterpart is."""
        is_inside_a_def = old.function.is_function and old.function is not old
        if old not in self._later or not is_inside_a_def:
            return False
        copies = self._new_copies(old)
        if copies and self._later[old].fingerprint != old.fingerprint:
            return True  # The counterpart only resembles it, as when two branches have changed places.
        for copy, step in itertools.product(copies, (-1, 1)):
            neighbour, other = _sibling(old, step), _sibling(copy, step)
            if neighbour and other and neighbour.fingerprint == other.fingerprint:
                return True
        return False

    def _new_copies(self, old: Piece) -> list[Piece]:
        """Equal code in the def of a piece's counterpart, which is new or was something else."""
        copies = []
        for piece in self._later[old].function.walk():
            origin = self.origin(piece)
            if piece.fingerprint == old.fingerprint and not (origin and origin.fingerprint == old.fingerprint):
                copies.append(piece)
        return copies

    def _keeps_a_neighbour(self, old: Piece, new: Piece) -> bool:
        assert old.parent and new.parent
        if len(old.parent.children) == len(new.parent.children) == 1:
            return self._later.get(old.parent) is new.parent
        for step in (-1, 1):
            neighbour, new_neighbour = _sibling(old, step), _sibling(new, step)
            if neighbour and new_neighbour and self._later.get(neighbour) is new_neighbour:
                return True
        return False

    def _add(self, pairs: Sequence[Pair]) -> None:
        for old, new in pairs:
            self._later[old] = new
            self._earlier[new] = old

    def follow_moves(self) -> None:
        """Pair code that has left its place: for a new block, another def or another of the modules."""
        for _ in range(_ROUNDS_OF_MOVES):  # What is paired in one round shows which defs belong together.
            heaviest_first = sorted(self._possible_moves(), key=lambda move: -move.weight)
            if not self._accept_clear_moves(heaviest_first):
                return

    def _accept_clear_moves(self, moves: list[_Move]) -> bool:
        claims: dict[Piece, list[_Move]] = defaultdict(list)
        for move in moves:
            for piece in move.partners:
                claims[piece].append(move)
        has_accepted = False
        settled: set[Piece] = set()
        for move in moves:
            if not settled.isdisjoint(move.partners):
                continue
            rivals: set[_Move] = set()
            for piece, partner in move.partners.items():
                rivals.update(other for other in claims[piece] if other.partners[piece] is not partner)
            is_clear = all(rival.weight < _CLEAR_LEAD * move.weight or self._is_spent(rival) for rival in rivals)
            if is_clear:
                self._add(move.pairs)
                has_accepted = True
            settled.update(move.partners)
        return has_accepted

    def _is_spent(self, move: _Move) -> bool:
        return any(old in self._later or new in self._earlier for old, new in move.pairs)

    def _possible_moves(self) -> Iterator[_Move]:
        newcomers: dict[Hashable, list[Piece]] = defaultdict(list)
        for _, module in self._modules:
            for piece in module.walk():
                if piece not in self._earlier and _can_lead_a_move(piece):
                    newcomers[_landmark(piece)].append(piece)
        for module, _ in self._modules:
            for block in module.walk():
                lost = [child for child in block.children if child not in self._later]
                homes: Counter[Piece] = Counter()
                for piece in lost:
                    for found in newcomers.get(_landmark(piece), ()):
                        assert found.parent
                        homes[found.parent] += min(piece.weight, found.weight)
                for home, _ in homes.most_common(_HOMES_TRIED):
                    if move := self._move_to(home, block, lost):
                        yield move

    def _still_reaches(self, old_function: Piece, home: Piece) -> bool:
        """A function that lives on must call the one that has its code now, or that one is just a leftover."""
        successor = self._later.get(old_function)
        if successor is None or not old_function.name or not home.name:
            return True
        used = _words_besides_name(successor)
        return any(word[1:].rpartition(".")[2] == home.name for word in used)

    def _move_to(self, home: Piece, block: Piece, lost: list[Piece]) -> _Move | None:
        stays_in_its_def = self._later.get(block.function) is home.function
        if not stays_in_its_def and not self._still_reaches(block.function, home.function):
            return None
        pairs = []
        for old, new in _pairs_below(lost, self.newcomers(home.children)):
            if old not in self._later and new not in self._earlier:
                pairs.append((old, new))
        weight = sum(len(old.words) for old, new in pairs if old.shape == new.shape)
        keeps_its_name = any(old.name and old.name == new.name and old.parent is block for old, new in pairs)
        is_most_of_both = 2 * weight >= max(_weight_of(lost), _weight_of(home.scope.children))
        if stays_in_its_def or is_most_of_both or weight >= _LARGE_MOVE or (keeps_its_name and block.parent is None):
            partners = dict(pairs)
            partners.update((new, old) for old, new in pairs)
            return _Move(pairs, partners, weight)
        return None


@dataclass(eq=False)
class _Move:
    """One explanation of where some statements of a block have gone."""

    pairs: list[Pair]
    partners: dict[Piece, Piece]
    """The pairs, from either side."""
    weight: int


def _sibling(piece: Piece, step: int) -> Piece | None:
    siblings = piece.parent.children if piece.parent else []
    return siblings[piece.index + step] if 0 <= piece.index + step < len(siblings) else None


def _weight_of(pieces: Sequence[Piece]) -> int:
    return sum(piece.weight for piece in pieces)


def _can_lead_a_move(piece: Piece) -> bool:
    return bool(piece.vocabulary) and piece.kind not in ("Docstring", "else", "try", "finally")


def _landmark(piece: Piece) -> Hashable:
    """What a piece is looked for by, even if its block has changed."""
    if piece.name:
        return piece.name
    if piece.has_clauses:
        return piece.kind, piece.children[0].words
    return piece.words


def _pairs_below(old: Sequence[Piece], new: Sequence[Piece]) -> list[Pair]:
    pairs: list[Pair] = []
    for index, new_index in align(old, new, _identity, likeness):
        before, after = old[index], new[new_index]
        if before.fingerprint == after.fingerprint:
            pairs += zip(before.walk(), after.walk())
        else:
            pairs.append((before, after))
            pairs += _pairs_below(before.children, after.children)
    return pairs


def _identity(piece: Piece) -> Hashable:
    return piece.name or piece.fingerprint


def likeness(old: Piece, new: Piece) -> float:
    if old.kind != new.kind:
        return 0.0
    score = overlap(old.vocabulary, new.vocabulary)
    if old.name:
        if old.name == new.name:
            return score + ALIKE
        return score if _is_renamed(old, new) else 0.0
    if _subject(old) == _subject(new):
        return score + ALIKE
    if old.kind in IMPORTS:
        return 0.0
    if _first_line(old).shape == _first_line(new).shape:
        return score + ALIKE / 2
    return score


def _is_renamed(old: Piece, new: Piece) -> bool:
    assert old.parent and new.parent
    name_lives_on = any(piece.name == old.name for piece in new.parent.children)
    name_was_taken = any(piece.name == new.name for piece in old.parent.children)
    if name_lives_on or name_was_taken:
        return False
    return overlap(_words_besides_name(old), _words_besides_name(new)) >= _RENAMED_DEF


def _words_besides_name(definition: Piece) -> frozenset[str]:
    return definition.vocabulary - {f"{NAME}{definition.name}"}


def _first_line(piece: Piece) -> Piece:
    return piece.children[0] if piece.has_clauses else piece


def _subject(piece: Piece) -> Hashable:
    """What a statement is about: what it assigns to, calls, imports from or tests."""
    head = piece.head
    if isinstance(head, ast.Assign):
        return words_of(head.targets[0])
    if isinstance(head, (ast.AugAssign, ast.AnnAssign)):
        return words_of(head.target)
    if isinstance(head, ast.Expr) and isinstance(head.value, ast.Call):
        return words_of(head.value.func)
    if isinstance(head, ast.ImportFrom):
        return head.module, head.level
    if piece.kind == "Docstring":
        return piece.kind
    return _first_line(piece).words
