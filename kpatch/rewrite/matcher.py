"""Structural search for a pattern with holes."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kpatch.errors import RecipeError
from kpatch.rewrite import forms, snippet
from kpatch.rewrite.source import mask
from kpatch.rewrite.tree import Group, Node, Run

# Matching with repeated names is NP-hard, so it gets a number of steps in proportion to the file.
_BASE_STEPS, _STEPS_PER_CHARACTER = 100_000, 4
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
        leaves = [leaf for node in self.readings[0].nodes for leaf in node.walk() if leaf.kind == "Name"]
        words = [str(leaf.atom) for leaf in leaves if not snippet.hole_of(leaf)]
        self.word = max((word for word in words if re.fullmatch(r"[A-Za-z_]\w*", word, re.ASCII)), key=len, default="")

    def search(self, scope: Node) -> list[Match]:
        """Every match below a node, in the order of the text."""
        search = _Search(self, _BASE_STEPS + _STEPS_PER_CHARACTER * len(scope.source.text))
        matches = [match for parent in scope.walk(self.word) for match in search.below(parent)]
        if self.shape == "header" and scope.parent:
            matches += search.in_run(self.readings[0], Run.of(scope))
        return sorted(matches, key=lambda match: match.run.span)


pattern_for = functools.lru_cache(maxsize=512)(Pattern)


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
    others = (forms.DECORATORS,) if code.startswith("@") else (forms.EXPRESSION, *forms.ITEM_FORMS.values())
    form, run = snippet.first_reading(text, (*forms.BLOCK_FORMS, *others) if code else (forms.STATEMENTS,))
    if form not in forms.BLOCK_FORMS:
        return "expression" if form == forms.EXPRESSION else "items", [run]
    if [node.kind for node in run.nodes] == ["Expr"]:
        return "expression", [Run.of(run.nodes[0].field("value")[0])]
    return "statements", [run]


class _Search:
    def __init__(self, pattern: Pattern, steps: int) -> None:
        self.pattern = pattern
        self.steps = steps
        self.hole_of = functools.cache(snippet.hole_of)

    def below(self, parent: Node) -> Iterator[Match]:
        """Matches among the children of one node."""
        for wanted in self.pattern.readings:
            first = wanted.nodes[0]
            for group in parent.groups:
                whole = Run(parent, group, 0, len(group.nodes))
                if self.pattern.shape != "expression":
                    if group.sort == wanted.group.sort:
                        yield from self.in_run(wanted, whole)
                    continue
                for node in group.nodes:
                    if node.kind == first.kind and node.is_expression and not _is_longer_chain(node, first):
                        yield from (
                            Match(Run.of(node), "expression", found) for found in self.node(first, node, {})[:1]
                        )
                if group.sort == "operand" and _is_longer_chain(parent, first):
                    yield from self.in_run(Run(first, first.groups[0], 0, len(first.field("values"))), whole)

    def in_run(self, wanted: Run, within: Run) -> Iterator[Match]:
        start, patterns = within.start, wanted.nodes
        while start < within.stop:
            ends = self.sequence(patterns, within._replace(start=start), {}, to_end=False)
            if ends:
                yield Match(within._replace(start=start, stop=ends[0][0]), self.pattern.shape, ends[0][1])
            start = ends[0][0] if ends else start + 1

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
        ends = (end for way in ways for end in self.sequence(wanted.nodes, run, way, to_end=True))
        return list({self._identity(way): way for _, way in reversed(list(ends))}.values())[::-1]

    def sequence(self, patterns: list[Node], run: Run, captures: Captures, to_end: bool) -> list[tuple[int, Captures]]:
        """Where a list of patterns can end, shortest first."""
        states = [(run.start, captures)]
        for wanted in patterns:
            hole = self.hole_of(wanted)
            reached: dict[object, tuple[int, Captures]] = {}
            for position, way in states:
                if hole and hole.many:
                    for stop in range(run.stop if wanted is patterns[-1] else position, run.stop + 1):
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
        return [state for state in states if state[0] == run.stop or not to_end]

    def _bind(self, hole: snippet.Hole, run: Run, captures: Captures) -> list[Captures]:
        self._spend(1)
        if hole.name in captures:
            return [captures] if captures[hole.name].fingerprint == run.fingerprint else []
        return [{**captures, hole.name: run} if hole.name else captures]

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
    texts = [
        each.ast.value
        for each in (wanted, node)
        if each.kind == "Constant" and each.parent and each.parent.kind == "Expr"
    ]
    return len(texts) == 2 and all(isinstance(text, str) for text in texts) and texts[0].split() == texts[1].split()


def _is_longer_chain(node: Node, wanted: Node) -> bool:
    """Whether `a and b` is to be looked for inside a longer chain of `and`. A pattern with $$$ spans it all."""
    if not (node.kind == wanted.kind == "BoolOp" and node.atom == wanted.atom):
        return False
    holes = filter(None, map(snippet.hole_of, wanted.field("values")))
    return len(node.field("values")) > len(wanted.field("values")) and not any(hole.many for hole in holes)
