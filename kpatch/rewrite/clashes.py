"""Refuses recipes whose edits do not overlap, and would still undo each other through a name."""

from __future__ import annotations

import ast
import bisect
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kpatch.errors import ConflictError
from kpatch.rewrite import difference
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.difference import Function
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.source import Source, mask
from kpatch.rewrite.splice import Splice

_BINDINGS = re.compile(r"(?m)^\s*([\w, ]+?)\s*(?::[^=\n]+)?=(?!=)|^\s*for ([\w, ]+?) in\b|\b(?:def|class|as) (\w+)")


def require_none(source: Source, patches: Sequence[SourcePatch]) -> None:
    by_recipe = defaultdict(list)
    for patch in patches:
        by_recipe[patch.recipe].append(patch)
    if len(by_recipe) < 2:
        return
    _require_distinct_locals(source, patches)
    before = difference.meanings_of_names(source)
    added: dict[str, tuple[str, SourcePatch]] = {}
    for own in by_recipe.values():
        splices = [splice for patch in own if not patch.is_routed for splice in patch.splices]
        if not splices:
            continue
        new = Source(apply_splices(source.text, splices), source.name)
        _require_no_edit_hidden(source, new, own[0], patches)
        after = difference.meanings_of_names(new)
        for name in after.keys() - before.keys():
            meaning, rival = added.setdefault(name, (after[name], own[0]))
            if meaning != after[name]:
                raise _conflict(f"two recipes add the name {name!r} to {rival.module}", rival, own[0])


def _require_no_edit_hidden(source: Source, new: Source, patch: SourcePatch, patches: Sequence[SourcePatch]) -> None:
    """A second def of one name takes the place of the first, with whatever other recipes did to that."""
    old = difference.functions_of(source)
    for key in difference.functions_of(new).keys() - old.keys():
        name = key.partition("#")[0]
        if name not in old:
            continue
        start, end = source.span(old[name])
        for other in patches:
            is_edited = other.function == name or any(start <= splice.start < end for splice in other.splices)
            if is_edited and other.recipe != patch.recipe:
                raise _conflict(f"one recipe defines {name} anew, and another edits the old one", patch, other)


def _require_distinct_locals(source: Source, patches: Sequence[SourcePatch]) -> None:
    added: dict[tuple[Function, str], SourcePatch] = {}
    for patch in patches:
        for splice in patch.splices:
            for function, name in _new_locals(source, splice):
                rival = added.setdefault((function, name), patch)
                if rival.recipe != patch.recipe:
                    raise _conflict(f"two recipes add the name {name!r} to {function.name}()", rival, patch)


def _new_locals(source: Source, splice: Splice) -> Iterator[tuple[Function, str]]:
    names = re.findall(r"\w+", " ".join(map("".join, _BINDINGS.findall(mask(splice.text)))))
    function = _innermost_def(source, splice) if names else None
    if function is None:
        return
    known = set(re.findall(r"\w+", source.masked[slice(*source.span(function))]))
    is_in_a_list = splice.siblings is not None and splice.siblings.kind not in ("block", "line", "suite")
    for name in names:
        if name not in known and name != "_" and not is_in_a_list:  # There it is a keyword argument.
            yield function, name


def _innermost_def(source: Source, splice: Splice) -> Function | None:
    statements = source.tree.body
    index = bisect.bisect_right(statements, splice.start, key=lambda statement: source.span(statement)[0])
    around = []
    for node in difference.statements_below(ast.Module(statements[index - 1 : index], [])):
        if isinstance(node, Function):
            start, end = source.span(node)
            if start < splice.start < end:
                around.append(node)
    return max(around, key=lambda node: node.lineno, default=None)


def _conflict(complaint: str, one: SourcePatch, other: SourcePatch) -> ConflictError:
    return ConflictError(f"{complaint}:\n  {one.label}, in {one.recipe}\n  {other.label}, in {other.recipe}")
