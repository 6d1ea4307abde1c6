"""Gives each recorded edit the tests that keep it from being skipped, made twice, or made where it means otherwise."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kpatch.recipe.model import Edit, Evidence, Search
from kpatch.recorder import spelling
from kpatch.recorder.anchoring import Unspellable
from kpatch.recorder.hunks import Hunk
from kpatch.recorder.merge.outline import IMPORTS
from kpatch.recorder.searches import Narrowing, Searcher, SomeSearch, contexts_of, ends_of, holders_of
from kpatch.recorder.sketches import loose_sketches, sketches
from kpatch.rewrite import difference, need, positional
from kpatch.rewrite.tree import DEFINITIONS, Node, Run

_DISTINCTIVE_LENGTH = 60
"""Longer code does not turn up by chance, so it counts wherever it stands in its def."""
_MOST_PLACES_TRIED = 12
_MOST_LOOKALIKES = 3
_MOST_VARIABLES_WATCHED = 2
_DECLARATIONS = (*DEFINITIONS, *IMPORTS)


class Prover:
    """Knows a module before and after all of its edits."""

    def __init__(self, old: Searcher, new: Searcher) -> None:
        self._old = old
        self._new = new

    def with_tests(self, edit: Edit, hunks: Sequence[Hunk]) -> Edit:
        """`hunks` are the changes that the edit makes. Raises Unspellable if nothing tells the two versions apart."""
        hunk = hunks[0]
        absence = self._absence_of_old_code(edit, hunk)
        presence = self._presence_of_new_code(edit, hunks, is_old_code_gone=bool(absence))
        could_be_made_again = edit.find is not None and self._new.count(edit) == edit.count
        lookalikes = self._lookalikes(hunk) if could_be_made_again else []

        upstream = [presence, *absence]
        # Where these stricter tests fail, the edit must drift, and not be made a second time.
        if _runs_in_place(hunk) and (lookalikes or not could_be_made_again):
            upstream[0] = dataclasses.replace(presence, depth=_depth_of(presence, self._new))
            upstream += self._assignment_counts(hunk)
        is_insertion = _runs_in_place(hunk) and hunk.new.group.sort == "statement" and not hunk.old.nodes
        return dataclasses.replace(
            edit,
            depth=_depth_of(edit, self._old) if is_insertion and edit.find else None,
            signatures=tuple(_signatures(hunk)),
            upstream=tuple(_shortened(test, edit) for test in upstream),
            unless=tuple(_without_scope_of(edit, wanted) for wanted in lookalikes + self._new_variables(hunk)),
        )

    def _presence_of_new_code(self, edit: Edit, hunks: Sequence[Hunk], is_old_code_gone: bool) -> Evidence:
        found_both_times = []
        for sign in _signs(hunks[0], self._new, in_place=len(hunks) == 1):
            if edit.scope and not sign.scope:
                continue  # A test without `in` looks where its edit does.
            before, after = self._old.count(sign), self._new.count(sign)
            if after and after != before:
                needs_count = before or not spelling.is_short(sign.find or "")
                return _evidence(sign, after if needs_count else None)
            if after:
                found_both_times.append(sign)
        if found_both_times and is_old_code_gone:  # The code has only moved, so it is the absence that tells.
            return _evidence(found_both_times[0], None)
        raise Unspellable

    def _absence_of_old_code(self, edit: Edit, hunk: Hunk) -> list[Evidence]:
        if not hunk.old.nodes or edit.find is None:
            return []
        candidates = []
        if not spelling.is_short(edit.find) and hunk.shape == "run":
            candidates = [Search(edit.scope, sketch) for sketch in _short_sketches(hunk.old)]
        anywhere = Search(edit.scope, edit.find)
        if self._new.count(anywhere):
            candidates.append(Search(edit.scope, edit.find, edit.within, edit.follows, edit.position))
        else:  # Then it cannot just have moved.
            candidates.append(anywhere)
        for wanted in candidates:
            left = self._new.count(wanted)
            if left < self._old.count(wanted):
                return [_evidence(wanted, left)]
        return []

    def _assignment_counts(self, hunk: Hunk) -> list[Evidence]:
        """Upstream may have the new code, and undo it by assigning the same variable once more."""
        scope = self._new.scope_name(hunk.new.parent)
        tests = []
        for variable in dict.fromkeys(_assigned_in(hunk)):
            if self._old.count(Search(scope, variable)):
                assignment = Search(scope, f"{variable} = $_")
                tests.append(_evidence(assignment, self._new.count(assignment)))
            if len(tests) == _MOST_VARIABLES_WATCHED:
                break
        return tests

    def _lookalikes(self, hunk: Hunk) -> list[Search]:
        """Searches that find nothing before the edit, and find its new code even after upstream has retuned it."""
        scope = self._new.scope_name(hunk.new.parent)
        found = []
        for node in hunk.new.nodes[:_MOST_LOOKALIKES]:
            is_import = node.kind in IMPORTS or node.group.sort == "import"  # A second one does no harm.
            if not is_import and (wanted := self._lookalike(node, scope)):
                found.append(wanted)
        return list(dict.fromkeys(found))

    def _lookalike(self, node: Node, scope: str | None) -> Search | None:
        for context, pattern in itertools.product(_any_or_own_context(node), loose_sketches(node)):
            wanted = context.narrow(Search(scope, pattern))
            if self._is_new(wanted):
                return wanted
        return None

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


def _runs_in_place(hunk: Hunk) -> bool:
    """Whether it matters which blocks hold the new code. For imports, defs and their parameters it hardly does."""
    if hunk.new.group.sort in ("import", "parameter", "decorator"):
        return False
    return any(node.kind not in _DECLARATIONS for node in hunk.new.nodes)


def _depth_of(wanted: Search, searcher: Searcher) -> int | None:
    """None unless all matches have the same."""
    depths = {need.depth_of(match.whole.nodes[0]) for match in searcher.matches(wanted)}
    return depths.pop() if len(depths) == 1 else None


def _assigned_in(hunk: Hunk) -> Iterator[str]:
    """The variables, attributes and items that get their value from the new code."""
    if hunk.shape == "header":
        return
    candidates = holders_of(hunk.new.nodes[0])
    for node in hunk.new.nodes:
        if node.is_statement and node.kind not in _DECLARATIONS:
            candidates += node.walk()
    for node in candidates:
        if node.kind not in ("Assign", "AugAssign"):
            continue
        for target in node.field("targets") + node.field("target"):
            text = Run.of(target).text
            if target.kind in ("Name", "Attribute", "Subscript") and spelling.is_short(text):
                yield spelling.compact(text)


def _signatures(hunk: Hunk) -> Iterator[str]:
    """For each def of the file that gets new positional arguments, the parameters that they reach."""
    positions = defaultdict(set)
    for argument in _arguments_in(hunk.new) - _arguments_in(hunk.old):
        positions[argument.callee].add(argument.position)
    before, after = positional.signatures_in(hunk.old.source), positional.signatures_in(hunk.new.source)
    for callee in sorted(positions.keys() & before.keys() & after.keys()):
        parameters = {}
        for position in positions[callee]:
            name, *other_names = {each.parameter_at(position) for each in before[callee] + after[callee]}
            if name and not other_names:  # Otherwise the patch changes the def too, or several defs have the name.
                parameters[position] = name
        if parameters:
            names = [parameters.get(position, positional.ANY) for position in range(max(parameters) + 1)]
            yield str(positional.Signature(callee, names))


def _arguments_in(run: Run) -> set[positional.Argument]:
    if run.group.sort == "argument":
        return positional.arguments_in([run.parent.ast])
    code = []
    for node in run.nodes:
        parts = [node] if node.ast else node.children  # A dict's entry and a parameter are no nodes of `ast`.
        code += [part.ast for part in parts if part.ast]
    return positional.arguments_in(code)


def _any_or_own_context(node: Node) -> list[Narrowing]:
    return [Narrowing(), *itertools.islice(contexts_of(node), _MOST_PLACES_TRIED)]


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
        for sketch in sketches(run.parent):
            yield Search(scope, sketch)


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
    node = siblings[min(gap.start, len(siblings) - 1)]
    if gap.start == len(siblings):
        links = [Narrowing(position="last")]
    elif gap.start == 0:
        links = [Narrowing(position="first")]
    else:
        links = [Narrowing(follows=sketch) for sketch in sketches(siblings[gap.start - 1])]
    for sketch, link in itertools.product(list(sketches(node)), links):
        for context in _any_or_own_context(node):
            yield link.narrow(context.narrow(Search(scope, sketch)))
