"""Gives each hunk an edit with just enough pattern to be unique."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpatch.recipe.model import Edit
from kpatch.recorder import spelling
from kpatch.recorder.hunks import Hunk
from kpatch.recorder.searches import Searcher, contexts_of
from kpatch.recorder.sketches import sketches
from kpatch.rewrite.tree import Node, Run

_TELLING_LENGTH = 16
"""A shorter pattern could turn up by chance in another revision, so it gets a context even where it is unique."""


class Unspellable(Exception):
    """This grain of hunks does not work out."""


class _Option(NamedTuple):
    """An edit that would make a hunk's change, and the code that it must match for that."""

    edit: Edit
    anchor: Run


def edits_for(hunks: Sequence[Hunk], old: Searcher) -> dict[Edit, list[Hunk]]:
    """A change that is made at every match of its pattern is one edit, with a count."""
    options = [list(_options(hunk, old)) for hunk in hunks]
    anchors: dict[Edit, list[list[Node]]] = defaultdict(list)
    for own in filter(None, options):
        anchors[own[0].edit].append(own[0].anchor.nodes)
    edits: dict[Edit, list[Hunk]] = defaultdict(list)
    for hunk, own in zip(hunks, options):
        if not own:
            edits[_edit_for_empty_module(hunk)].append(hunk)
            continue
        preferred = own[0].edit
        places = anchors[preferred]
        if len(places) > 1 and places == [match.whole.nodes for match in old.matches(preferred)]:
            edits[dataclasses.replace(preferred, count=len(places))].append(hunk)
        else:
            edits[_unique_edit(own, old)].append(hunk)
    return edits


def _edit_for_empty_module(hunk: Hunk) -> Edit:
    if hunk.old.parent.kind != "Module" or hunk.old.group.nodes:
        raise Unspellable
    return Edit(after=spelling.code_of(hunk.new, known_text=""))


def _unique_edit(options: Sequence[_Option], old: Searcher) -> Edit:
    usable = [option for option in options if any(_hits(option, old))]
    if not usable:
        raise Unspellable
    for option in usable:
        if _is_unique(option, old) and _is_telling(option.edit.find or ""):
            return option.edit
    for option in usable:
        is_unique = _is_unique(option, old)
        for context in contexts_of(option.anchor.nodes[0]):
            if is_unique and not context.within:
                continue  # It would gain little from what it follows, and would drift with that.
            narrowed = option._replace(edit=context.narrow(option.edit))
            if _is_unique(narrowed, old):
                return narrowed.edit
        if is_unique:
            return option.edit
    hits = _hits(usable[0], old)
    return dataclasses.replace(usable[0].edit, count=len(hits), nth=hits.index(True) + 1)


def _hits(option: _Option, old: Searcher) -> list[bool]:
    """For each match, whether it is the one that is meant."""
    return [option.anchor.nodes in (match.run.nodes, match.whole.nodes) for match in old.matches(option.edit)]


def _is_unique(option: _Option, old: Searcher) -> bool:
    return _hits(option, old) == [True]


def _is_telling(pattern: str) -> bool:
    return len(pattern) >= _TELLING_LENGTH or pattern.startswith(("import ", "def ", "class "))


def _options(hunk: Hunk, searcher: Searcher) -> Iterator[_Option]:
    """The preferred first."""
    old, new = hunk.old, hunk.new
    scope = searcher.scope_name(old.parent)
    known_text = old.source.text
    if hunk.shape == "header":
        before, after = spelling.header_of(old.nodes[0]), spelling.header_of(new.nodes[0])
        yield _Option(Edit(searcher.scope_name(old.nodes[0]), before, replace=after), old)
    elif hunk.shape == "clause" and old.nodes:
        yield _Option(Edit(scope, spelling.header_of(old.nodes[0]), delete=True), old)
    elif hunk.shape == "clause":
        clause = spelling.clause_of(new, with_later_clauses=not old.group.nodes)
        yield _Option(Edit(scope, spelling.header_of(old.parent), after=clause), Run.of(old.parent))
    elif not old.nodes:
        yield from _insertions(hunk, spelling.code_of(new, known_text=known_text), scope)
    elif not new.nodes:
        yield _Option(Edit(scope, spelling.pattern_of(old), delete=True), old)
    else:
        if moved := spelling.moved_statements(old, new):
            code = spelling.code_of(new, moved.new, known_text)
            yield _Option(Edit(scope, spelling.pattern_of(old, moved.old), replace=code), old)
        yield _Option(Edit(scope, spelling.pattern_of(old), replace=spelling.code_of(new, None, known_text)), old)


def _insertions(hunk: Hunk, code: str, scope: str | None) -> list[_Option]:
    gap = hunk.old
    siblings = gap.group.nodes
    if gap.group.sort == "decorator" and not siblings:
        return [_Option(Edit(scope, next(sketches(gap.parent)), before=code), Run.of(gap.parent))]
    after_previous, before_next = [], []
    if gap.start > 0:
        previous = siblings[gap.start - 1]
        for sketch in sketches(previous):
            after_previous.append(_Option(Edit(scope, sketch, after=code), Run.of(previous)))
    if gap.start < len(siblings):
        following = siblings[gap.start]
        for sketch in sketches(following):
            before_next.append(_Option(Edit(scope, sketch, before=code), Run.of(following)))
    options = before_next + after_previous if _begins_a_paragraph(hunk.new) else after_previous + before_next
    return sorted(options, key=_is_long)


def _is_long(option: _Option) -> bool:
    return not spelling.is_short(option.edit.find or "")


def _begins_a_paragraph(new: Run) -> bool:
    """Statements that a blank line parts from the previous one belong to what follows."""
    if new.group.sort != "statement" or new.start == 0:
        return False
    previous = new.group.nodes[new.start - 1]
    lines_between = new.source.text[previous.span[1] : new.span[0]].split("\n")[1:-1]
    return any(not line.strip() for line in lines_between)
