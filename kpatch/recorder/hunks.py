"""The smallest differences between two syntax trees that an edit can spell."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kpatch.recorder import spelling
from kpatch.rewrite.tree import DEFINITIONS, Node, Run

Grain = Literal["expression", "statement", "top level"]
GRAINS: tuple[Grain, ...] = ("expression", "statement", "top level")

_BLOCKS = ("body", "orelse", "finalbody", "handlers")
_LISTS = ("statement", "argument", "element", "entry", "parameter", "import", "decorator", "operand")
_ALIKE = 0.5
_MOST_PAIRS_WEIGHED = 2500


class Hunk(NamedTuple):
    """`old` or `new` may be empty. With `header`, only the two statements' headers differ; with `clause`, the one
    side is an `elif` or `else` that the other side's `if` lacks."""

    old: Run
    new: Run
    shape: Literal["run", "header", "clause"] = "run"


def whole(node: Node, field: str) -> Run:
    group = next(group for group in node.groups if group.field == field)
    return Run(node, group, 0, len(group.nodes))


def find_hunks(old: Node, new: Node, grain: Grain) -> list[Hunk]:
    both = whole(old, "body"), whole(new, "body")
    found = _Differ(grain).lists(*both)
    return [Hunk(*both)] if found is None else found


class _Differ:
    """Each method returns None if the difference can be spelt only as a replacement of something larger."""

    def __init__(self, grain: Grain) -> None:
        self.grain = grain

    def lists(self, old: Run, new: Run) -> list[Hunk] | None:
        if old.fingerprint == new.fingerprint:
            return []
        if old.group.sort not in _LISTS:
            return self._parts(old, new)
        if not (old.nodes and new.nodes) and old.group.sort != "decorator":
            return None
        hunks: list[Hunk] = []
        done = 0, 0
        for index, new_index in [*_aligned(old.nodes, new.nodes), (old.stop, new.stop)]:
            is_end = index == old.stop
            inner = [] if is_end else self._pair(old.nodes[index], new.nodes[new_index])
            if inner is None:
                continue  # It joins the gap around it.
            if (index, new_index) != done:
                gap = Hunk(old._replace(start=done[0], stop=index), new._replace(start=done[1], stop=new_index))
                if not spelling.can_spell(gap.old, gap.new):
                    return None
                hunks.append(gap)
            hunks += inner
            done = index + 1, new_index + 1
        return hunks

    def _parts(self, old: Run, new: Run) -> list[Hunk] | None:
        if len(old.nodes) != len(new.nodes):
            return None
        hunks = []
        for before, after in zip(old.nodes, new.nodes):
            inner = self._pair(before, after)
            if inner is None and not (
                before.is_expression and after.is_expression and spelling.can_spell(Run.of(before), Run.of(after))
            ):
                return None
            hunks += [Hunk(Run.of(before), Run.of(after))] if inner is None else inner
        return hunks

    def _pair(self, old: Node, new: Node) -> list[Hunk] | None:
        if old.fingerprint == new.fingerprint:
            return []
        if (old.kind, old.atom) != (new.kind, new.atom) or not old.groups or self.grain == "top level":
            return None
        if old.is_statement and old.field("body"):
            return self._compound(old, new)
        if self.grain == "statement" or (old.has_span and spelling.is_short(Run.of(old).text)):
            return None
        return self._groups(old, new, [group.field for group in old.groups])

    def _groups(self, old: Node, new: Node, fields: list[str]) -> list[Hunk] | None:
        hunks = []
        for field in fields:
            inner = self.lists(whole(old, field), whole(new, field))
            if inner is None:
                return None
            hunks += inner
        return hunks

    def _compound(self, old: Node, new: Node) -> list[Hunk] | None:
        fields = [group.field for group in old.groups]
        in_header = [field for field in fields if field not in (*_BLOCKS, "decorator_list")]
        header: list[Hunk] | None = []
        if any(whole(old, field).fingerprint != whole(new, field).fingerprint for field in in_header):
            is_long = self.grain == "expression" and not spelling.is_short(spelling.header_of(old))
            header = (is_long and self._groups(old, new, in_header)) or [Hunk(Run.of(old), Run.of(new), "header")]
        others = self._groups(old, new, [field for field in fields if field not in (*in_header, "orelse")])
        rest = (
            self._else(whole(old, "orelse"), whole(new, "orelse")) if "orelse" in fields and others is not None else []
        )
        return None if others is None or rest is None else [*(header or ()), *others, *rest]

    def _else(self, old: Run, new: Run) -> list[Hunk] | None:
        old_elif, new_elif = ([node for node in run.nodes if node.kind == "Elif"] for run in (old, new))
        if old.parent.kind in ("If", "Elif"):
            if new_elif and whole(new_elif[0], "orelse").fingerprint == old.fingerprint:
                return [Hunk(old._replace(stop=0), new, "clause")]
            if old_elif and whole(old_elif[0], "orelse").fingerprint == new.fingerprint:
                return [Hunk(old, new._replace(stop=0), "clause")]
            if new.nodes and not old.nodes:
                return [Hunk(old, new, "clause")]
        if old_elif and new_elif:
            return self._pair(old_elif[0], new_elif[0])
        return None if old_elif or new_elif else self.lists(old, new)


def _aligned(old: list[Node], new: list[Node]) -> Iterator[tuple[int, int]]:
    """Pairs of indices, in order: the equal nodes, and between them those that are alike. A def goes by its name."""
    keys = [
        [(node.kind, node.name) if node.kind in DEFINITIONS else node.fingerprint for node in nodes]
        for nodes in (old, new)
    ]
    for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(
        None, keys[0], keys[1], autojunk=False
    ).get_opcodes():
        if tag == "equal":
            yield from zip(range(start, stop), range(new_start, new_stop))
        elif tag == "replace" and (stop - start) * (new_stop - new_start) <= _MOST_PAIRS_WEIGHED:
            yield from ((start + a, new_start + b) for a, b in _most_alike(old[start:stop], new[new_start:new_stop]))


def _most_alike(old: list[Node], new: list[Node]) -> list[tuple[int, int]]:
    """The pairing that keeps the order and has the most in common."""
    words = [[set(re.findall(r"\w+", Run.of(node).text)) for node in nodes] for nodes in (old, new)]
    previous: list[tuple[float, list[tuple[int, int]]]] = [(0.0, [])] * (len(new) + 1)
    for a, before in enumerate(old):
        row = [previous[0]]
        for b, after in enumerate(new):
            likeness = len(words[0][a] & words[1][b]) / (len(words[0][a] | words[1][b]) or 1)
            if (
                before.kind == after.kind
                and before.groups
                and whole(before, before.groups[0].field).fingerprint
                == whole(after, after.groups[0].field).fingerprint
                != ()
            ):
                likeness += _ALIKE  # The same target, callee or condition
            paired = previous[b][0] + likeness, [*previous[b][1], (a, b)]
            options = [row[b], previous[b + 1], *[paired] * (before.kind == after.kind and likeness >= _ALIKE)]
            row.append(max(options, key=lambda option: option[0]))
        previous = row
    return previous[-1][1]
