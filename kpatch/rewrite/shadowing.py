"""Notices a patch to a def that its module goes on to replace, or may never define."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from kpatch.errors import DriftError
from kpatch.rewrite import difference
from kpatch.rewrite.difference import Function
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.source import Source

_SURE_TO_BIND = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign)


def doubtful_defs(source: Source, patches: Sequence[SourcePatch]) -> dict[str, str]:
    """By the key of a patch, the def that the module must still have once it has run, where only that can tell.

    Raises DriftError for a patch whose def is sure to be replaced.
    """
    unsure = _unsure_defs(source)
    doubtful = {}
    for patch in patches:
        function = next((each for each in unsure if _is_inside(patch, each, source)), None)
        if function and not _is_used_on_import(function.name, source):
            _require_not_replaced(patch, function, source, patches)
            doubtful[patch.key] = function.name
    return doubtful


def _unsure_defs(source: Source) -> list[Function]:
    """The module's own functions that are under a condition, or whose name something else may bind too."""
    bindings = difference.top_level_of(source)
    unconditional = set(source.tree.body)
    unsure = []
    for key, function in difference.functions_of(source).items():
        if "." in key or function.decorator_list:  # A class or a decorator may put it anywhere.
            continue
        if "*" in bindings or bindings[function.name] not in unconditional:
            unsure.append(function)
    return unsure


def _is_inside(patch: SourcePatch, function: Function, source: Source) -> bool:
    if not patch.splices:
        return patch.function == function.name
    start, end = source.span(function)
    return all(start < splice.start < end for splice in patch.splices)


def _is_used_on_import(name: str, source: Source) -> bool:
    """As in `f = cache(f)`, after which the def may live on under another object."""
    for node, key in difference.nodes_with_owners(source):
        if isinstance(node, ast.Global) and name in node.names:
            return True
        if key is None and isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load):
            return True
    return False


def _require_not_replaced(
    patch: SourcePatch, function: Function, source: Source, patches: Sequence[SourcePatch]
) -> None:
    splices = [splice for each in patches for splice in each.splices]
    for statement in source.tree.body:
        if statement.lineno <= function.lineno or not isinstance(statement, _SURE_TO_BIND):
            continue
        start, end = source.span(statement)
        is_edited = any(splice.start <= end and start <= splice.end for splice in splices)
        if not is_edited and function.name in difference.bound_names([statement]):
            raise DriftError(
                f"{patch.label}: the {function.name} that it edits is never used, because "
                f"{source.name}:{statement.lineno} replaces it"
            )
