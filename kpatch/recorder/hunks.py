"""The smallest differences between two syntax trees that an edit can spell."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from kpatch.recorder import spelling
from kpatch.recorder.alignment import ALIKE, align
from kpatch.rewrite.tree import DEFINITIONS, Node, Run

Grain = Literal["expression", "statement", "top level"]
GRAINS: tuple[Grain, ...] = ("expression", "statement", "top level")
"""How small a hunk may be, from fine to coarse."""

_BLOCK_FIELDS = ("body", "orelse", "finalbody", "handlers")


class Hunk(NamedTuple):
    """Code that is replaced. `old` or `new` may be empty."""

    old: Run
    new: Run
    shape: Literal["run", "header", "clause"] = "run"
    """`header`: only the two statements' headers differ. `clause`: one side is an `elif` or `else` that the other
    side's `if` lacks."""


def find_hunks(old: Node, new: Node, grain: Grain) -> list[Hunk]:
    before, after = _children(old, "body"), _children(new, "body")
    found = _Differ(grain).between_lists(before, after)
    if found is None:
        return [Hunk(before, after)]
    return found


def _children(node: Node, field: str) -> Run:
    group = next(group for group in node.groups if group.field == field)
    return Run(node, group, 0, len(group.nodes))


class _Differ:
    """Each method returns None if the difference can be spelt only as a replacement of something larger."""

    def __init__(self, grain: Grain) -> None:
        self._grain = grain
        self._words_of = functools.cache(_words_of)

    def between_lists(self, old: Run, new: Run) -> list[Hunk] | None:
        if _is_same(old.nodes, new.nodes):
            return []
        if old.group.sort == "part":
            return self._between_parts(old, new)
        if old.group.sort != "decorator" and not (old.nodes and new.nodes):
            return None  # An empty list has no item to anchor an edit to.
        hunks: list[Hunk] = []
        gaps: list[Hunk] = []

        def add_gap(stop: int, new_stop: int) -> None:
            """What lies between the last pair and the next."""
            gap = Hunk(old._replace(start=start, stop=stop), new._replace(start=new_start, stop=new_stop))
            if gap.old.nodes or gap.new.nodes:
                gaps.append(gap)
                hunks.append(gap)

        start = new_start = 0
        for index, new_index in align(old.nodes, new.nodes, _identity, self._likeness):
            inner = self._between_nodes(old.group.nodes[index], new.group.nodes[new_index])
            if inner is not None:  # Otherwise the pair joins the gap around it.
                add_gap(index, new_index)
                hunks += inner
                start, new_start = index + 1, new_index + 1
        add_gap(old.stop, new.stop)
        if not all(spelling.can_spell(gap.old, gap.new) for gap in gaps):
            return None
        return hunks

    def _likeness(self, old: Node, new: Node) -> float:
        if old.kind != new.kind:
            return 0.0
        before, after = self._words_of(old), self._words_of(new)
        score = len(before & after) / max(len(before | after), 1)
        if old.groups and old.groups[0].nodes:
            lead = old.groups[0].field  # The target, callee or condition
            if _children(old, lead).fingerprint == _children(new, lead).fingerprint:
                score += ALIKE
        return score

    def _between_parts(self, old: Run, new: Run) -> list[Hunk] | None:
        if len(old.nodes) != len(new.nodes):
            return None
        hunks = []
        for before, after in zip(old.nodes, new.nodes):
            inner = self._between_nodes(before, after)
            if inner is not None:
                hunks += inner
            elif before.is_expression and after.is_expression and spelling.can_spell(Run.of(before), Run.of(after)):
                hunks.append(Hunk(Run.of(before), Run.of(after)))
            else:
                return None
        return hunks

    def _between_nodes(self, old: Node, new: Node) -> list[Hunk] | None:
        if _is_same([old], [new]):
            return []
        if (old.kind, old.atom) != (new.kind, new.atom) or not old.groups or self._grain == "top level":
            return None
        if old.is_statement and old.field("body"):
            return self._between_compounds(old, new)
        if self._grain == "statement" or (old.has_span and spelling.is_short(Run.of(old).text)):
            return None
        return self._between_fields(old, new, [group.field for group in old.groups])

    def _between_fields(self, old: Node, new: Node, fields: Sequence[str]) -> list[Hunk] | None:
        hunks = []
        for field in fields:
            before, after = _children(old, field), _children(new, field)
            is_else = field == "orelse" and old.is_statement
            inner = self._between_else_clauses(before, after) if is_else else self.between_lists(before, after)
            if inner is None:
                return None
            hunks += inner
        return hunks

    def _between_compounds(self, old: Node, new: Node) -> list[Hunk] | None:
        in_header, outside_header = [], []
        for group in old.groups:
            if group.field in (*_BLOCK_FIELDS, "decorator_list"):
                outside_header.append(group.field)
            else:
                in_header.append(group.field)
        others = self._between_fields(old, new, outside_header)
        if others is None:
            return None
        return self._between_headers(old, new, in_header) + others

    def _between_headers(self, old: Node, new: Node, fields: Sequence[str]) -> list[Hunk]:
        if all(_children(old, field).fingerprint == _children(new, field).fingerprint for field in fields):
            return []
        is_divisible = self._grain == "expression" and not spelling.is_short(spelling.header_of(old))
        if is_divisible and (parts := self._between_fields(old, new, fields)):
            return parts
        return [Hunk(Run.of(old), Run.of(new), "header")]

    def _between_else_clauses(self, old: Run, new: Run) -> list[Hunk] | None:
        old_elif, new_elif = _elif_in(old), _elif_in(new)
        if old.parent.kind in ("If", "Elif"):
            if new_elif and _children(new_elif, "orelse").fingerprint == old.fingerprint:
                return [Hunk(old._replace(stop=0), new, "clause")]
            if old_elif and _children(old_elif, "orelse").fingerprint == new.fingerprint:
                return [Hunk(old, new._replace(stop=0), "clause")]
            if new.nodes and not old.nodes:
                return [Hunk(old, new, "clause")]
        if old_elif and new_elif:
            return self._between_nodes(old_elif, new_elif)
        if old_elif or new_elif:
            return None
        return self.between_lists(old, new)


def _is_same(old: Sequence[Node], new: Sequence[Node]) -> bool:
    if len(old) != len(new):
        return False
    for before, after in zip(old, new):
        # Most defs are untouched, and their text shows that without the cost of building their nodes.
        is_untouched = before.kind in DEFINITIONS and after.has_span and Run.of(before).text == Run.of(after).text
        if not is_untouched and before.fingerprint != after.fingerprint:
            return False
    return True


def _elif_in(run: Run) -> Node | None:
    return next((node for node in run.nodes if node.kind == "Elif"), None)


def _identity(node: Node) -> Hashable:
    """A def goes by its name."""
    if node.kind in DEFINITIONS:
        return node.kind, node.name
    return node.fingerprint


def _words_of(node: Node) -> set[str]:
    return set(re.findall(r"\w+", Run.of(node).text))
