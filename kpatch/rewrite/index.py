"""Narrows down where a pattern can match, so that many edits to one def take time in proportion to their number."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence

from kpatch.rewrite.tree import Node, definitions

# An index needs every node of the scope, which costs more than a few searches that pass over most statements.
_SEARCHES_WITHOUT_INDEX = 12


class Index:
    def __init__(self, scope: Node) -> None:
        self._scope = scope
        self._searches = 0

    def candidates(self, leaves: Sequence[Node], word: str) -> Iterator[tuple[Node, list[Node]]]:
        """Nodes, each with those of its children, in order, that may be part of code with these leaves and word."""
        self._searches += 1
        if not leaves or self._searches <= _SEARCHES_WITHOUT_INDEX:
            for parent in self._scope.walk(word, into_fstrings=True):
                yield parent, parent.children
            return
        rarest = min((self._leaves.get(leaf.atom, []) for leaf in leaves), key=len)
        above: dict[Node, dict[Node, None]] = {}
        for node in rarest:
            while node is not self._scope and node.parent:
                above.setdefault(node.parent, {})[node] = None
                node = node.parent
        for parent, children in above.items():
            yield parent, list(children)

    @functools.cached_property
    def _leaves(self) -> dict[Hashable, list[Node]]:
        found: dict[Hashable, list[Node]] = {}
        for node in self._scope.walk(into_fstrings=True):
            if node.kind in ("Name", "Constant"):
                found.setdefault(node.atom, []).append(node)
        return found

    @functools.cached_property
    def definitions(self) -> dict[str, list[Node]]:
        """The defs and classes at any depth, by their own name."""
        found: dict[str, list[Node]] = {}
        for node in definitions(self._scope):
            found.setdefault(node.name, []).append(node)
        return found


index_of = functools.lru_cache(maxsize=64)(Index)
