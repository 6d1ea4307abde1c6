"""Tells whether edits are still needed. Each is judged by itself, and a mixture is drift."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kpatch.errors import DriftError, RecipeError
from kpatch.recipe.model import Edit, Evidence, Search
from kpatch.rewrite import edits, forms, nearest, positional, snippet
from kpatch.rewrite.matcher import pattern_for
from kpatch.rewrite.source import one_line
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import DEFINITIONS, Node

Holds = Callable[[Evidence], bool]

_BLOCKS = ("If", "For", "AsyncFor", "While", "With", "AsyncWith", "Try", "TryStar", "Match", "IfExp")


class PlacedEdit(NamedTuple):
    edit: Edit
    where: str
    """Its place in the recipe, as messages give it."""


class EditsDrifted(DriftError):
    """Lists every edit that does not fit. The text waits until it is reported, because the nearest match is costly."""

    def __init__(self, errors: Sequence[DriftError], fitting: int) -> None:
        self.errors = errors
        self.fitting = fitting
        """How many other edits do fit."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))


def depth_of(node: Node) -> int:
    """How many blocks and conditional expressions hold a node inside its def."""
    depth = 0
    for holder in node.ancestors():
        if holder.kind in DEFINITIONS:
            break
        if holder.kind in _BLOCKS:
            depth += 1
    return depth


def is_true(test: Evidence, scopes: Sequence[Node]) -> bool:
    if not scopes or not edits.holds(test, scopes):
        return False
    return test.depth is None or all(depth_of(node) == test.depth for node in _matches(test, scopes))


def own_tests(edit: Edit) -> list[Evidence]:
    """An edit's `upstream` tests. They look where the edit does, and for its new code, unless they say otherwise."""
    written = next(iter(_new_code(edit)), None)
    tests = []
    for test in edit.upstream:
        scope = test.scope if test.scope or test.module else edit.scope
        tests.append(dataclasses.replace(test, scope=scope, find=test.find or written))
    return tests


def is_upstream(edit: Edit, scopes: Sequence[Node], holds: Holds) -> bool:
    return bool(edit.upstream) and all(map(holds, own_tests(edit))) and _is_beside_its_anchor(edit, scopes)


def _is_beside_its_anchor(edit: Edit, scopes: Sequence[Node]) -> bool:
    """Inserted code that upstream has in another block, as under a condition, is not the same change."""
    test = own_tests(edit)[0]
    if edit.find is None or test.module or (edit.before is None and edit.after is None):
        return True
    anchors, found = _matches(edit, scopes), _matches(test, scopes)
    if not anchors or not found:
        return True
    # The test may also find a clause that was added to the anchor, or a statement that holds it.
    places: set[Node | None] = set()
    holders: set[Node] = set()
    for anchor in anchors:
        places.update((anchor, anchor.parent))
        holders.update((anchor, *anchor.ancestors()))
    return any(node.parent in places or node in holders for node in found)


def contradicts(tests: Sequence[Evidence], planned: Sequence[PlacedEdit], scopes: Sequence[Node]) -> bool:
    """Whether a patch's `upstream` tests find its new code while code that it replaces is still there."""
    if not any(_looks_for_new_code(test, each.edit) for test in tests for each in planned):
        return False  # They find another fix, which may well leave the old code in place.
    return any(_old_code_remains(each.edit, planned, scopes) for each in planned)


def needed_splices(
    planned: Sequence[PlacedEdit], scopes: Sequence[Node], shared_tests: Sequence[Evidence], holds: Holds
) -> list[Splice]:
    """The splices of all edits. Raises EditsDrifted unless each of them fits and none is upstream."""
    present = [each for each in planned if is_upstream(each.edit, scopes, holds)]
    if not present:
        present = _found_by_shared_tests(planned, scopes, shared_tests, holds)
    splices: list[Splice] = []
    errors: list[DriftError] = []
    for each in planned:
        if each in present:
            errors.append(DriftError(f"{each.where}: upstream has this edit, but not all of the others"))
            continue
        try:
            splices += edits.splices_for(each.edit, scopes, each.where)
            _require_no_own_version(each, scopes)
            _require_depth(each, scopes)
            _require_signatures(each, scopes[0])
        except DriftError as error:
            errors.append(error)
    if errors:
        raise EditsDrifted(errors, fitting=len(planned) - len(errors) + len(present))
    return splices


def _found_by_shared_tests(
    planned: Sequence[PlacedEdit], scopes: Sequence[Node], tests: Sequence[Evidence], holds: Holds
) -> list[PlacedEdit]:
    """The edits that upstream has, going by those of the patch's tests that look for their new code."""
    if not any(map(holds, tests)):
        return []
    found = []
    for each in planned:
        its_tests = [test for test in tests if _looks_for_new_code(test, each.edit)]
        if its_tests and all(map(holds, its_tests)) and not _old_code_remains(each.edit, planned, scopes):
            found.append(each)
    if len(found) == len(planned):
        return []  # The author asks for more than the new code, and that is missing.
    return found


def _require_no_own_version(placed: PlacedEdit, scopes: Sequence[Node]) -> None:
    for wanted in placed.edit.unless:
        if found := _matches(dataclasses.replace(wanted, scope=wanted.scope or placed.edit.scope), scopes):
            raise DriftError(
                f"{placed.where}: upstream may have its own version of this edit\n"
                f"  unless      {one_line(wanted.find or '')}\n"
                f"  matched     {nearest.describe(found[0])}"
            )


def _require_depth(placed: PlacedEdit, scopes: Sequence[Node]) -> None:
    """Code that goes beside a line would follow it into a new loop or `if`, where it may not belong."""
    wanted = placed.edit.depth
    if wanted is None:
        return
    for node in _matches(placed.edit, scopes):
        if depth_of(node) != wanted:
            raise DriftError(
                f"{placed.where}: its place has moved into or out of a block: the depth is {depth_of(node)}, "
                f"not {wanted}\n  matched     {nearest.describe(node)}"
            )


def _require_signatures(placed: PlacedEdit, scope: Node) -> None:
    for wanted in map(positional.Signature.parse, placed.edit.signatures):
        found = positional.signatures_in(scope.source).get(wanted.function, [])
        if found and not any(signature.begins_with(wanted) for signature in found):
            raise DriftError(
                f"{placed.where}: a positional argument in its new code would go to another parameter\n"
                f"  written for {one_line(str(wanted))}\n"
                f"  found       {one_line(str(found[0]))}"
            )


def _matches(wanted: Search, scopes: Sequence[Node]) -> list[Node]:
    if not scopes:
        return []
    try:
        found = edits.search(wanted, edits.find_scopes(scopes, wanted.scope, ""))
    except DriftError:
        return []
    return [match.whole.nodes[0] for match in found]


def _old_code_remains(edit: Edit, planned: Sequence[PlacedEdit], scopes: Sequence[Node]) -> bool:
    """Whether an edit still finds code that the patch would have done away with."""
    if edit.find is None or not (edit.delete or edit.replace is not None):
        return False
    if len(_matches(edit, scopes)) != edit.count:
        return False
    return not any(_occurs_in(edit.find, code) for each in planned for code in _new_code(each.edit))


def _looks_for_new_code(test: Evidence, edit: Edit) -> bool:
    if test.module or test.count == 0 or test.find is None:
        return False
    return any(_occurs_in(test.find, code) for code in _new_code(edit))


def _new_code(edit: Edit) -> list[str]:
    return [code for code in (edit.replace, edit.after, edit.before, edit.body) if code is not None]


def _occurs_in(pattern: str, code: str) -> bool:
    try:
        readings = [run for _, run in snippet.readings(snippet.tidy(code), forms.FORMS)]
        return any(pattern_for(pattern).search(run.parent) for run in readings)
    except RecipeError:
        return False
