"""Gives each hunk an edit with just enough pattern to be unique, and a test that upstream has it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from kpatch.errors import KpatchError
from kpatch.recipe.model import Edit, Evidence, Search
from kpatch.recorder import spelling
from kpatch.recorder.hunks import Hunk
from kpatch.rewrite import edits, forms
from kpatch.rewrite.forms import Code
from kpatch.rewrite.matcher import Match
from kpatch.rewrite.source import unix_lines
from kpatch.rewrite.tree import DEFINITIONS, Node, Run

_TELLING_LENGTH = 16
"""A shorter pattern could turn up by chance in another revision, so it gets a context even where it is unique."""
_MOST_CONTEXTS = 8

Context = dict[str, Any]


class Unspellable(Exception):
    """This grain of hunks does not work out."""


def scope_of(run: Run) -> tuple[str, ...]:
    """The path of the innermost def or class that a run is part of."""
    return run.parent.path


def _contexts(node: Node) -> Iterator[Context]:
    """What can narrow a search down to a node: what holds it, what it follows, and both."""
    chain = list(itertools.takewhile(lambda each: each.kind not in (*DEFINITIONS, "Module"), node.ancestors()))
    holders = [each for each in chain if each.is_statement or each.kind in ("Call", "keyword", "entry")]
    within = [{"within": text} for each in holders for text in itertools.islice(spelling.sketches(each), 1)][
        :_MOST_CONTEXTS
    ]
    earlier = [each.group.nodes[each.index - 1] for each in (node, *chain) if each.index and each.group.sort != "part"]
    follows = [{"follows": text} for each in earlier for text in spelling.sketches(each)][:_MOST_CONTEXTS]
    yield from (each for pair in itertools.zip_longest(within, follows) for each in pair if each)
    yield from ({**a, **b} for a, b in itertools.product(within[:3], follows[:3]))


class Anchoring:
    """`base` is the path of the patch's `function`."""

    def __init__(self, old_root: Node, new_root: Node, base: tuple[str, ...]) -> None:
        self._roots, self._base = (old_root, new_root), base
        self._found: dict[tuple[int, Search], list[Match]] = {}

    def _name(self, path: tuple[str, ...]) -> str | None:
        return ".".join(path[len(self._base) :]) or None

    def _matches(self, side: int, wanted: Search) -> list[Match]:
        if (side, wanted) not in self._found:
            try:
                outer = edits.find_scopes([self._roots[side]], ".".join(self._base) or None, "", exact=True)
                self._found[side, wanted] = edits.search(wanted, edits.find_scopes(outer, wanted.scope, ""))
            except KpatchError:
                self._found[side, wanted] = []
        return self._found[side, wanted]

    def edits_for(self, hunks: list[Hunk]) -> list[Edit]:
        """One change that is made at every match of its pattern is one edit, with a count."""
        options = [list(self._options(hunk)) for hunk in hunks]
        places: dict[Edit, list[Run]] = {}
        for edit, target in (each[0] for each in options if each):
            places.setdefault(edit, []).append(target)
        result: list[Edit] = []
        for hunk, own in zip(hunks, options):
            same = places[own[0][0]] if own else []
            if len(same) > 1 and [match.whole.nodes for match in self._matches(0, own[0][0])] == [
                run.nodes for run in same
            ]:
                result.append(dataclasses.replace(own[0][0], count=len(same)))
            else:
                result.append(self._unique(own) if own else self._for_empty_module(hunk))
        return list(dict.fromkeys(result))

    @staticmethod
    def _for_empty_module(hunk: Hunk) -> Edit:
        if hunk.old.parent.kind != "Module" or hunk.old.group.nodes:
            raise Unspellable
        return Edit(after=spelling.code_of(hunk.new, with_comments=True))

    def _unique(self, options: list[tuple[Edit, Run]]) -> Edit:
        def places(edit: Edit, target: Run) -> list[bool]:
            return [target.nodes in (match.run.nodes, match.whole.nodes) for match in self._matches(0, edit)]

        usable = [(edit, target) for edit, target in options if any(places(edit, target))]
        alone = [edit for edit, target in usable if places(edit, target) == [True]]
        if telling := [
            edit
            for edit in alone
            if edit.find and (len(edit.find) >= _TELLING_LENGTH or edit.find.startswith(("import", "def", "class")))
        ]:
            return telling[0]
        for edit, target in usable:
            for narrowed in (dataclasses.replace(edit, **context) for context in _contexts(target.nodes[0])):
                if (narrowed.within or edit not in alone) and places(narrowed, target) == [True]:
                    return narrowed
            if edit in alone:
                return edit
        if not usable:
            raise Unspellable
        found = places(*usable[0])
        return dataclasses.replace(usable[0][0], count=len(found), nth=found.index(True) + 1)

    def _options(self, hunk: Hunk) -> Iterator[tuple[Edit, Run]]:
        """Edits that would make the change, each with what it must match; the preferred first."""
        old, new, shape = hunk
        scope = self._name(scope_of(old))
        if shape == "header":
            scope = self._name(old.nodes[0].path)
            yield Edit(scope, spelling.header_of(old.nodes[0]), replace=spelling.header_of(new.nodes[0])), old
        elif shape == "clause" and old.nodes:
            yield Edit(scope, spelling.header_of(old.nodes[0]), delete=True), old
        elif shape == "clause":
            yield (
                Edit(scope, spelling.header_of(old.parent), after=_clause_text(new, whole=not old.group.nodes)),
                Run.of(old.parent),
            )
        elif old.nodes and not new.nodes:
            yield Edit(scope, spelling.pattern_of(old), delete=True), old
        elif old.nodes:
            for omitted in [*filter(None, [spelling.moved_statements(old, new)]), (None, None)]:
                yield Edit(scope, spelling.pattern_of(old, omitted[0]), replace=spelling.code_of(new, omitted[1])), old
        else:
            yield from self._insertions(old, spelling.code_of(new, with_comments=True), scope)

    def _insertions(self, gap: Run, code: str, scope: str | None) -> Iterator[tuple[Edit, Run]]:
        if gap.group.sort == "decorator" and not gap.group.nodes:
            yield Edit(scope, next(spelling.sketches(gap.parent)), before=code), Run.of(gap.parent)
        neighbours = [("after", node) for node in gap.group.nodes[: gap.start][-1:]] + [
            ("before", node) for node in gap.group.nodes[gap.start :][:1]
        ]
        options = [
            (Edit(scope, text, after=code) if side == "after" else Edit(scope, text, before=code), Run.of(node))
            for side, node in neighbours
            for text in spelling.sketches(node)
        ]
        yield from sorted(options, key=lambda option: not spelling.is_short(option[0].find or ""))

    def evidence_for(self, hunk: Hunk) -> list[Evidence]:
        """A test that finds something after the change, and tells that from before."""
        for wanted in self._signs(hunk):
            before, after = (len(self._matches(side, wanted)) for side in (0, 1))
            if after and after != before:
                return [Evidence(**dataclasses.asdict(wanted), count=after if before else None)]
        # Code that only moved out of a def or a block is found both times, so its old home must be gone too.
        present = next((wanted for wanted in self._signs(hunk) if self._matches(1, wanted)), None)
        gone = Search(self._name(scope_of(hunk.old)), spelling.pattern_of(hunk.old)) if hunk.old.nodes else None
        if present and gone and (left := len(self._matches(1, gone))) < len(self._matches(0, gone)):
            return [Evidence(**dataclasses.asdict(present)), Evidence(**dataclasses.asdict(gone), count=left)]
        return []

    def _signs(self, hunk: Hunk) -> Iterator[Search]:
        _, new, shape = hunk
        scope, siblings = self._name(scope_of(new)), new.group.nodes
        if shape == "header":
            subjects = [(spelling.header_of(new.nodes[0]), new.nodes[0])]
        elif shape == "clause" or not siblings:
            subjects = [(spelling.header_of(node), node) for node in new.nodes if node.kind == "Elif"]
            subjects += _telling_parts(new)
        elif new.nodes:
            subjects = _telling_parts(new)
        else:
            # What is gone may only have changed, so the sign of a deletion is that its neighbours now meet.
            node = siblings[min(new.start, len(siblings) - 1)]
            ends = [{"position": "last" if new.start else "first"}] if new.start in (0, len(siblings)) else []
            links: list[Context] = ends or [{"follows": text} for text in spelling.sketches(siblings[new.start - 1])]
            for text, link in itertools.product(list(spelling.sketches(node)), links):
                yield from (Search(scope, text, **{**context, **link}) for context in [{}, *_contexts(node)])
            subjects = []
        yield from (Search(scope, text) for text, _ in subjects)
        for text, node in subjects[:2]:
            ends = [
                {"position": end}
                for end, index in (("first", 0), ("last", len(node.group.nodes) - 1))
                if node.index == index
            ]
            yield from (Search(scope, text, **context) for context in itertools.chain(_contexts(node), ends))
        for holder in (new.parent, *new.parent.ancestors()):
            if (
                holder.is_statement
                and holder.kind != "Elif"
                and holder.path[: len(self._base)] == self._base
                and holder.parent
                and holder.parent.path[: len(self._base)] == self._base
            ):
                yield Search(self._name(scope_of(Run.of(holder))), spelling.pattern_of(Run.of(holder)))


def _telling_parts(run: Run) -> list[tuple[str, Node]]:
    """Patterns for new code: all of it if that is short, or else its longest lines."""
    if not run.nodes:
        return []
    everything = [] if run.nodes[0].kind == "Elif" else [(spelling.pattern_of(run), run.nodes[0])]
    if run.group.sort != "statement" or spelling.is_short(run.text):
        return everything
    simple = [
        node
        for outer in run.nodes
        for node in outer.walk()
        if node.is_statement and not node.field("body") and node.kind != "Match"
    ]
    simple.sort(
        key=lambda node: (
            not spelling.is_short(text := Run.of(node).text),
            -len(text) if spelling.is_short(text) else len(text),
        )
    )
    return [(spelling.pattern_of(Run.of(node)), node) for node in simple[:6]] + everything


def _clause_text(run: Run, whole: bool) -> str:
    """An `elif` with or without the clauses after it, or an `else`."""
    source, first = run.source, run.nodes[0]
    start = first.span[0] if first.kind == "Elif" else source.masked.rindex("else", 0, first.span[0])
    end = run.span[1] if whole or first.kind != "Elif" else first.field("body")[-1].span[1]
    return Code(unix_lines(source.text[start:end]), forms.ELIF, source.indent_at(start)).at("")
