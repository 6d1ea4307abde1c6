"""Tries out searches on one version of a module."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeVar

from kpatch.errors import DriftError, KpatchError
from kpatch.recipe.model import Search
from kpatch.recorder.sketches import sketches
from kpatch.rewrite import edits
from kpatch.rewrite.matcher import Match
from kpatch.rewrite.tree import DEFINITIONS, Node

SomeSearch = TypeVar("SomeSearch", bound=Search)

_MOST_CONTEXTS = 8
_MOST_COMBINED = 3


class Narrowing(NamedTuple):
    """What narrows down a search."""

    within: str | None = None
    follows: str | None = None
    position: Literal["first", "last"] | None = None

    def narrow(self, search: SomeSearch) -> SomeSearch:
        return dataclasses.replace(
            search,
            within=self.within or search.within,
            follows=self.follows or search.follows,
            position=self.position or search.position,
        )


class Searcher:
    def __init__(self, root: Node, function: tuple[str, ...]) -> None:
        """`function` is the path of the patch's function, below which all searches begin."""
        self._root = root
        self._function = function
        self._found: dict[Search, list[Match]] = {}
        self._scopes = functools.cache(self._find_scopes)

    def covers(self, node: Node) -> bool:
        return node.path[: len(self._function)] == self._function

    def scope_name(self, node: Node) -> str | None:
        """The `in` key for the innermost def or class that a node is, or is part of."""
        return ".".join(node.path[len(self._function) :]) or None

    def matches(self, wanted: Search) -> list[Match]:
        """Empty if the scope is missing or the pattern is invalid."""
        key = Search(wanted.scope, wanted.find, wanted.within, wanted.follows, wanted.position)
        if key not in self._found:
            try:
                self._found[key] = edits.search(key, self._scopes(key.scope))
            except KpatchError:
                self._found[key] = []
        return self._found[key]

    def _find_scopes(self, name: str | None) -> list[Node]:
        try:
            outer = edits.find_scopes([self._root], ".".join(self._function) or None, "", exact=True)
            return edits.find_scopes(outer, name, "")
        except DriftError:
            return []

    def count(self, wanted: Search) -> int:
        return len(self.matches(wanted))


def holders_of(node: Node) -> list[Node]:
    """What holds a node inside its def, the innermost first."""
    holders = []
    for ancestor in node.ancestors():
        if ancestor.kind in (*DEFINITIONS, "Module"):
            break
        holders.append(ancestor)
    return holders


def contexts_of(node: Node) -> Iterator[Narrowing]:
    """What can narrow a search down to a node: what holds it, what it follows, and both."""
    within: list[str] = []
    follows: list[str] = []
    for holder in holders_of(node):
        if holder.is_statement or holder.kind in ("Call", "keyword", "entry"):
            within += itertools.islice(sketches(holder), 1)
    for each in (node, *holders_of(node)):
        if each.index and each.group.sort != "part":
            follows += sketches(each.group.nodes[each.index - 1])
    for rank in range(_MOST_CONTEXTS):
        if rank < len(within):
            yield Narrowing(within=within[rank])
        if rank < len(follows):
            yield Narrowing(follows=follows[rank])
    for outer, earlier in itertools.product(within[:_MOST_COMBINED], follows[:_MOST_COMBINED]):
        yield Narrowing(outer, earlier)


def ends_of(node: Node) -> Iterator[Narrowing]:
    if node.index == 0:
        yield Narrowing(position="first")
    if node.index == len(node.group.nodes) - 1:
        yield Narrowing(position="last")
