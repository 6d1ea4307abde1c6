"""Structural search for a pattern with holes."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from kpatch.errors import RecipeError
from kpatch.rewrite import forms, snippet
from kpatch.rewrite.index import index_of
from kpatch.rewrite.source import mask
from kpatch.rewrite.tree import Group, Node, Run

# Matching with repeated names is NP-hard, so it gets a number of steps in proportion to the file.
_BASE_STEPS, _STEPS_PER_CHARACTER = 100_000, 4
_ASCII_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_NOT_IN_HEADER = ("body", "orelse", "decorator_list")

Captures = dict[str, Run]
Shape = Literal["statements", "header", "items", "expression"]


class Match(NamedTuple):
    run: Run
    shape: Shape
    captures: Captures

    @property
    def whole(self) -> Run:
        """An expression that stands alone is its statement."""
        return Run.of(self.run.parent) if self.run.parent.kind == "Expr" else self.run


class Pattern:
    """A parsed `find`. Its last character decides its shape: a colon ends a header, and a comma ends list items."""

    def __init__(self, text: str) -> None:
        self.text = snippet.tidy(text)
        self.holes = snippet.holes_in(self.text)
        self.shape, self.readings = _read(self.text)
        for run in self.readings:
            snippet.check_nesting(run)
        if all(map(snippet.hole_of, self.readings[0].nodes)):
            raise RecipeError("holes alone match anything; name some of the code")
        for hole in self.holes:
            if hole.name and hole._replace(many=not hole.many) in self.holes:
                raise RecipeError(f"${hole.name} and $$${hole.name} cannot share a name")
        uses = Counter(hole.name for hole in self.holes if hole.name)
        self.repeated = [name for name, count in uses.items() if count > 1]
        names = [str(leaf.atom) for leaf in _literal_leaves(self.readings[0]) if leaf.kind == "Name"]
        self.word = max(filter(_ASCII_NAME.fullmatch, names), key=len, default="")
        """Text that every match holds."""

    def search(self, scope: Node) -> list[Match]:
        """Every match below a node, in the order of the text."""
        search = _Search(self, _BASE_STEPS + _STEPS_PER_CHARACTER * len(scope.source.text))
        matches: list[Match] = []
        index = index_of(scope)
        for wanted in self.readings:
            for parent, candidates in index.candidates(_literal_leaves(wanted), self.word):
                matches += search.among(wanted, parent, candidates)
        if self.shape == "header" and scope.parent:
            matches += search.in_list(self.readings[0], Run.of(scope), [scope])
        return sorted(matches, key=lambda match: match.run.span)


pattern_for = functools.lru_cache(maxsize=4096)(Pattern)  # Room for all the patterns of the largest recipe


def _literal_leaves(pattern: Run) -> list[Node]:
    """The names and constants that a match must hold. A docstring is none, since its spacing may differ."""
    leaves = []
    for node in pattern.nodes:
        for leaf in node.walk():
            if leaf.kind in ("Name", "Constant") and not _is_docstring(leaf) and not snippet.hole_of(leaf):
                leaves.append(leaf)
    return leaves


def _read(text: str) -> tuple[Shape, list[Run]]:
    code = mask(text).strip()
    if code.endswith(":"):
        _, run = snippet.first_reading(text, forms.HEADER_FORMS)
        if len(run.nodes) > 1 or run.source.masked[run.nodes[0].header[1] :].strip() != "pass":
            raise RecipeError("a pattern that ends in a colon is one header; write $$$ for a body")
        return "header", [run]
    if code.endswith(","):
        with contextlib.suppress(RecipeError):  # It may be a statement such as `return a,`.
            return "items", [run for _, run in snippet.readings(text, forms.ITEM_FORMS.values())]
    possible = [*forms.BLOCK_FORMS]
    if code.startswith("@"):
        possible.append(forms.DECORATORS)
    elif code:
        possible += [forms.EXPRESSION, *forms.ITEM_FORMS.values()]
    form, run = snippet.first_reading(text, possible)
    if form == forms.EXPRESSION:
        return "expression", [run]
    if form not in forms.BLOCK_FORMS:
        return "items", [run]
    if [node.kind for node in run.nodes] == ["Expr"]:
        return "expression", [Run.of(run.nodes[0].field("value")[0])]
    return "statements", [run]


class _Search:
    def __init__(self, pattern: Pattern, steps: int) -> None:
        self.pattern = pattern
        self.steps = steps
        self.hole_of = functools.cache(snippet.hole_of)

    def among(self, wanted: Run, parent: Node, candidates: list[Node]) -> Iterator[Match]:
        """The matches that hold one of some children of a node."""
        first = wanted.nodes[0]
        if self.pattern.shape == "expression":
            for node in candidates:
                if node.kind == first.kind and node.is_expression and not _is_longer_chain(node, first):
                    for captures in self.node(first, node, {})[:1]:
                        yield Match(Run.of(node), "expression", captures)
            if not _is_longer_chain(parent, first):
                return
            wanted = Run.of(first.field("values")[0]).whole_list
        for group in parent.groups:
            if group.sort == wanted.group.sort:
                in_group = [node for node in candidates if node.group is group]
                yield from self.in_list(wanted, Run(parent, group, 0, len(group.nodes)), in_group)

    def in_list(self, wanted: Run, within: Run, candidates: list[Node]) -> Iterator[Match]:
        patterns = wanted.nodes
        covered = within.start
        for start in self._starts(patterns, within, candidates):
            if start < covered:
                continue
            for stop, captures in self.sequence(patterns, within._replace(start=start), {}, to_end=False)[:1]:
                yield Match(within._replace(start=start, stop=stop), self.pattern.shape, captures)
                covered = stop

    def _starts(self, patterns: list[Node], within: Run, candidates: list[Node]) -> Sequence[int]:
        """Where a match that holds one of the candidates can start."""
        if not candidates:
            return ()
        if any(hole and hole.many for hole in map(self.hole_of, patterns)):
            return range(within.start, candidates[-1].index + 1)
        return sorted({node.index - offset for node in candidates for offset in range(len(patterns))})

    def node(self, wanted: Node, node: Node, captures: Captures) -> list[Captures]:
        """Each way, as far as repeated names can tell ways apart, in which a node fits."""
        self._spend(1)
        if hole := self.hole_of(wanted):
            return self._bind(hole, Run.of(node), captures)
        if wanted.kind != node.kind or (wanted.atom != node.atom and not _is_same_docstring(wanted, node)):
            return []
        is_header = self.pattern.shape == "header" and wanted is self.pattern.readings[0].nodes[0]
        ways = [captures]
        for wanted_group, group in zip(wanted.groups, node.groups):
            if ways and not (is_header and group.field in _NOT_IN_HEADER):
                ways = self._group(wanted_group, Run(node, group, 0, len(group.nodes)), ways)
        return ways

    def _group(self, wanted: Group, run: Run, ways: list[Captures]) -> list[Captures]:
        distinct: dict[object, Captures] = {}
        for way in ways:
            for _, captures in self.sequence(wanted.nodes, run, way, to_end=True):
                distinct.setdefault(self._identity(captures), captures)
        return list(distinct.values())

    def sequence(self, patterns: list[Node], run: Run, captures: Captures, to_end: bool) -> list[tuple[int, Captures]]:
        """Where a list of patterns can end, shortest first."""
        states = [(run.start, captures)]
        for wanted in patterns:
            hole = self.hole_of(wanted)
            reached: dict[object, tuple[int, Captures]] = {}
            for position, way in states:
                if hole and hole.many:
                    shortest = run.stop if wanted is patterns[-1] else position  # The last hole takes all that is left.
                    for stop in range(shortest, run.stop + 1):
                        if hole.name not in self.pattern.repeated and (stop, self._identity(way)) in reached:
                            break  # An earlier start has covered the rest.
                        for bound in self._bind(hole, run._replace(start=position, stop=stop), way):
                            reached.setdefault((stop, self._identity(bound)), (stop, bound))
                elif position < run.stop:
                    for bound in self.node(wanted, run.group.nodes[position], way):
                        reached.setdefault((position + 1, self._identity(bound)), (position + 1, bound))
            states = list(reached.values())
            if not states:
                break
        return [(stop, way) for stop, way in states if stop == run.stop or not to_end]

    def _bind(self, hole: snippet.Hole, run: Run, captures: Captures) -> list[Captures]:
        self._spend(1)
        if not hole.name:
            return [captures]
        if hole.name not in captures:
            return [{**captures, hole.name: run}]
        if captures[hole.name].fingerprint == run.fingerprint:
            return [captures]
        return []

    def _identity(self, captures: Captures) -> object:
        runs = [captures[name] for name in self.pattern.repeated if name in captures]
        self._spend(sum(1 + run.stop - run.start for run in runs))
        return tuple(run.fingerprint for run in runs)

    def _spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise RecipeError("the pattern can fit in too many ways; use fewer $$$ holes or fewer repeated names")


def _is_same_docstring(wanted: Node, node: Node) -> bool:
    """Formatters change the spacing inside docstrings."""
    return _is_docstring(wanted) and _is_docstring(node) and wanted.ast.value.split() == node.ast.value.split()


def _is_docstring(node: Node) -> bool:
    stands_alone = node.parent is not None and node.parent.kind == "Expr"
    return stands_alone and node.kind == "Constant" and isinstance(node.ast.value, str)


def _is_longer_chain(node: Node, wanted: Node) -> bool:
    """Whether `a and b` is to be looked for inside a longer chain of `and`. A pattern with $$$ spans it all."""
    if not (node.kind == wanted.kind == "BoolOp" and node.atom == wanted.atom):
        return False
    holes = filter(None, map(snippet.hole_of, wanted.field("values")))
    return len(node.field("values")) > len(wanted.field("values")) and not any(hole.many for hole in holes)
