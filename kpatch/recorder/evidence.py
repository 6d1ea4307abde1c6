"""Gives each recorded edit its `upstream` and `unless` tests, so that it is neither skipped nor made twice."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from kpatch.recipe.model import Edit, Evidence, Search
from kpatch.recorder import spelling
from kpatch.recorder.anchoring import Unspellable
from kpatch.recorder.hunks import Hunk
from kpatch.recorder.searches import Narrowing, Searcher, SomeSearch, contexts_of, ends_of
from kpatch.recorder.sketches import loose_sketches, sketches
from kpatch.rewrite import difference
from kpatch.rewrite.tree import DEFINITIONS, Node, Run

_DISTINCTIVE_LENGTH = 60
"""Longer code does not turn up by chance, so it counts wherever it stands in its def."""
_MOST_PLACES_TRIED = 12
_MOST_LOOKALIKES = 3
_DECLARATIONS = (*DEFINITIONS, "Import", "ImportFrom")


class Prover:
    """Knows a module before and after all of its edits."""

    def __init__(self, old: Searcher, new: Searcher) -> None:
        self._old = old
        self._new = new

    def with_tests(self, edit: Edit, hunks: Sequence[Hunk]) -> Edit:
        """Raises Unspellable if nothing tells the two versions apart."""
        upstream = [_shortened(test, edit) for test in self._upstream_tests(edit, hunks)]
        lookalikes = self._lookalikes(hunks[0]) if self._could_be_made_again(edit) else []
        lookalikes += self._new_variables(hunks[0])
        unless = [_without_scope_of(edit, wanted) for wanted in lookalikes]
        return dataclasses.replace(edit, upstream=tuple(upstream), unless=tuple(unless))

    def _could_be_made_again(self, edit: Edit) -> bool:
        return edit.find is not None and self._new.count(edit) == edit.count

    def _upstream_tests(self, edit: Edit, hunks: Sequence[Hunk]) -> list[Evidence]:
        """The new code must be in its place, and the old code must be gone."""
        gone = self._absence_of_old_code(edit, hunks[0])
        signs = _signs(hunks[0], self._new, in_place=len(hunks) == 1)
        found_both_times = None
        for sign in signs:
            if edit.scope and not sign.scope:
                continue  # A test without `in` looks where its edit does.
            before, after = self._old.count(sign), self._new.count(sign)
            if after and after != before:
                needs_count = before or not spelling.is_short(sign.find or "")
                return [_evidence(sign, after if needs_count else None), *gone]
            if after and gone:
                found_both_times = found_both_times or sign
        if found_both_times:  # The code has only moved, so it is the absence that tells.
            return [_evidence(found_both_times, None), *gone]
        raise Unspellable

    def _absence_of_old_code(self, edit: Edit, hunk: Hunk) -> list[Evidence]:
        if not hunk.old.nodes or edit.find is None:
            return []
        whole = Search(edit.scope, edit.find, edit.within, edit.follows, edit.position)
        candidates = [whole]
        anywhere = Search(edit.scope, edit.find)
        if not self._new.count(anywhere):  # Then it cannot just have moved.
            candidates = [anywhere]
        if not spelling.is_short(edit.find) and hunk.shape == "run":
            candidates = [Search(edit.scope, sketch) for sketch in _short_sketches(hunk.old)] + candidates
        for wanted in candidates:
            left = self._new.count(wanted)
            if left < self._old.count(wanted):
                return [_evidence(wanted, left)]
        return []

    def _lookalikes(self, hunk: Hunk) -> list[Search]:
        """Searches that find nothing before the edit, and find its new code even after upstream has retuned it."""
        found = []
        for node in hunk.new.nodes[:_MOST_LOOKALIKES]:
            if node.kind in ("Import", "ImportFrom") or node.group.sort == "import":
                continue  # A second import does no harm.
            scope = self._new.scope_name(hunk.new.parent)
            patterns = list(loose_sketches(node))
            for context in (Narrowing(), *itertools.islice(contexts_of(node), _MOST_PLACES_TRIED)):
                searches = (context.narrow(Search(scope, pattern)) for pattern in patterns)
                if wanted := next(filter(self._is_new, searches), None):
                    found.append(wanted)
                    break
        return list(dict.fromkeys(found))

    def _new_variables(self, hunk: Hunk) -> list[Search]:
        """If upstream comes to use one of these names, the edit would overwrite it."""
        if hunk.shape != "run" or hunk.new.group.sort != "statement" or not hunk.new.parent.path:
            return []
        scope = self._new.scope_name(hunk.new.parent)
        statements = [node.ast for node in hunk.new.nodes if node.kind not in _DECLARATIONS]
        searches = [Search(scope, name) for name in sorted(difference.bound_names(statements)) if name != "_"]
        return list(filter(self._is_new, searches))

    def _is_new(self, wanted: Search) -> bool:
        return not self._old.count(wanted) and bool(self._new.count(wanted))


def _evidence(wanted: Search, count: int | None) -> Evidence:
    return Evidence(wanted.scope, wanted.find, wanted.within, wanted.follows, wanted.position, count=count)


def _shortened(test: Evidence, edit: Edit) -> Evidence:
    """A test need not repeat long new code."""
    is_new_code = test.find in (edit.replace, edit.after, edit.before)
    if is_new_code and test.count != 0 and not spelling.is_short(test.find or ""):
        test = dataclasses.replace(test, find=None)
    return _without_scope_of(edit, test)


def _without_scope_of(edit: Edit, search: SomeSearch) -> SomeSearch:
    return dataclasses.replace(search, scope=None) if search.scope == edit.scope else search


def _short_sketches(run: Run) -> Iterator[str]:
    for node in run.nodes[:_MOST_PLACES_TRIED]:
        yield from filter(spelling.is_short, sketches(node))


def _signs(hunk: Hunk, new: Searcher, in_place: bool) -> Iterator[Search]:
    """Searches that may find the changed code, the preferred first."""
    run = hunk.new
    scope = new.scope_name(run.parent)
    if run.nodes:
        node = run.nodes[0]
        if hunk.shape == "header":
            scope = new.scope_name(node)
        for pattern in _patterns_of_new_code(hunk):
            is_distinctive = len(pattern) >= _DISTINCTIVE_LENGTH or node.kind in _DECLARATIONS
            for context in _places(node, anywhere_first=is_distinctive or not in_place):
                yield context.narrow(Search(scope, pattern))
    elif run.group.nodes:
        yield from _signs_of_deletion(run, scope)
    for holder in (run.parent, *run.parent.ancestors()):
        if holder.parent and holder.is_statement and holder.kind != "Elif" and new.covers(holder.parent):
            yield Search(new.scope_name(holder.parent), spelling.pattern_of(Run.of(holder)))
    if run.parent.parent and not run.group.nodes:  # A def has lost its last decorator, or an `if` its last clause.
        yield from (Search(scope, sketch) for sketch in sketches(run.parent))


def _patterns_of_new_code(hunk: Hunk) -> Iterator[str]:
    first = hunk.new.nodes[0]
    if hunk.shape == "header" or first.kind == "Elif":
        yield spelling.header_of(first)
        return
    if hunk.shape == "run" and hunk.new.group.sort == "statement" and not spelling.is_short(hunk.new.text):
        # Spelt as in the edit, so that the test can leave it out.
        moved = spelling.moved_statements(hunk.old, hunk.new)
        yield spelling.code_of(hunk.new, moved.new if moved else None, hunk.old.source.text)
    yield spelling.pattern_of(hunk.new)


def _places(node: Node, anywhere_first: bool) -> Iterator[Narrowing]:
    if anywhere_first:
        yield Narrowing()
    yield from itertools.islice(contexts_of(node), _MOST_PLACES_TRIED)
    yield from ends_of(node)
    yield Narrowing()


def _signs_of_deletion(gap: Run, scope: str | None) -> Iterator[Search]:
    """What is gone may only have changed, so the sign of a deletion is that its neighbours now meet."""
    siblings = gap.group.nodes
    if gap.start == len(siblings):
        node, links = siblings[-1], [Narrowing(position="last")]
    elif gap.start == 0:
        node, links = siblings[0], [Narrowing(position="first")]
    else:
        node, links = siblings[gap.start], [Narrowing(follows=sketch) for sketch in sketches(siblings[gap.start - 1])]
    for sketch, link in itertools.product(list(sketches(node)), links):
        for context in (Narrowing(), *itertools.islice(contexts_of(node), _MOST_PLACES_TRIED)):
            yield link.narrow(context.narrow(Search(scope, sketch)))
