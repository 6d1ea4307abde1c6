"""Refuses recipes whose edits do not overlap, and would still undo each other through a name."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpatch.errors import ConflictError
from kpatch.rewrite import difference, soundness
from kpatch.rewrite.abridging import abridged
from kpatch.rewrite.combining import apply_splices, in_order
from kpatch.rewrite.difference import Function
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.source import Source


class _NewName(NamedTuple):
    name: str
    owner: str
    """The module or the def that gets it, as a message names that."""


def require_none(source: Source, patches: Sequence[SourcePatch]) -> None:
    by_recipe = defaultdict(list)
    for patch in patches:
        by_recipe[patch.recipe].append(patch)
    if len(by_recipe) < 2:
        return
    _require_no_overlap(source, patches)
    first_to_add: dict[_NewName, SourcePatch] = {}
    meanings: dict[_NewName, str] = {}
    for patch, *others in by_recipe.values():
        new = _after(source, [patch, *others])
        _require_no_edit_hidden(source, new, patch, patches)
        for added, meaning in _new_names(source, new, patch).items():
            rival = first_to_add.setdefault(added, patch)
            if meanings.setdefault(added, meaning) != meaning:
                raise _conflict(f"two recipes add the name {added.name!r} to {added.owner}", rival, patch)


def _require_no_overlap(source: Source, patches: Sequence[SourcePatch]) -> None:
    """With the path of each recipe, since two may share a name."""
    named = []
    for patch in patches:
        named += [splice._replace(origin=f"{splice.origin}, in {patch.recipe}") for splice in patch.splices]
    in_order(source.text, named)


def _after(source: Source, patches: Sequence[SourcePatch]) -> Source:
    text = apply_splices(source.text, [splice for patch in patches for splice in patch.splices])
    try:
        return abridged(source, text).source
    except SyntaxError as error:
        raise soundness.not_python(error, patches[0].label) from None


def _new_names(old: Source, new: Source, patch: SourcePatch) -> dict[_NewName, str]:
    """Each with its meaning. Two recipes may add the same definition to a module, but never one local to a def."""
    names = {}
    known = difference.meanings_of_names(old)
    for name, meaning in difference.meanings_of_names(new).items():
        if name not in known:
            names[_NewName(name, patch.module)] = meaning
    old_functions = dict(_all_functions(old.tree, ""))
    for path, function in _all_functions(new.tree, ""):
        if path in old_functions and old.code(old_functions[path]) != new.code(function):
            for name in _locals_of(function) - _locals_of(old_functions[path]):
                names[_NewName(name, f"{path}()")] = patch.recipe
    return names


def _all_functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, Function]]:
    """At any depth, each with its dotted name."""
    for child in difference.blocks_of(node):
        if isinstance(child, Function):
            yield prefix + child.name, child
        if isinstance(child, Function | ast.ClassDef):
            yield from _all_functions(child, f"{prefix}{child.name}.")
        else:
            yield from _all_functions(child, prefix)


def _locals_of(function: Function) -> set[str]:
    """Apart from imports and the variables of comprehensions, which disturb nothing."""
    nodes = set(difference.own_nodes(function))
    for node in list(nodes):
        if isinstance(node, ast.comprehension):
            nodes.difference_update(ast.walk(node.target))
        elif isinstance(node, ast.alias):
            nodes.remove(node)
    return set(difference.bindings_among(nodes)) - {"_"}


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


def _conflict(complaint: str, one: SourcePatch, other: SourcePatch) -> ConflictError:
    return ConflictError(f"{complaint}:\n  {one.label}, in {one.recipe}\n  {other.label}, in {other.recipe}")
