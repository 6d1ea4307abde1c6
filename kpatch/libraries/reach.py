"""Works out from the source which kernels a change can alter."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator

from kpatch.errors import DriftError
from kpatch.rewrite import difference
from kpatch.rewrite.change import Change, Reach
from kpatch.rewrite.soundness import Function
from kpatch.rewrite.source import Source, read_source
from kpatch.rewrite.splice import apply_splices

_TRITON_KERNEL = r"(triton|gluon)\.jit\b"
_ANY_KERNEL = r"(\w+\.)*(jit|kernel)\b"


def classify(source: Source, changes: list[Change], host_only: Collection[str]) -> list[Change]:
    """The changes to one file, with `reach` and `edits_kernel` filled in."""
    functions = difference.functions_of(source)
    uses_kernels = bool(re.search(r"(?m)^\s*(import|from) (flydsl|triton)\b", source.text))
    classified = []
    for change in changes:
        if change.creates or (change.wrapper and not change.wrapper[0].endswith(".py")):
            classified.append(change)  # Only other edits can call new code, and dispatch rules pick among kernels.
            continue
        found = difference.compare(source, read_source(apply_splices(source.text, change.splices), source.name))
        touched = [functions[key] for key in ([change.function or ""] if change.wrapper else found.changed)]
        if change.is_routed and any(map(_is_launcher, touched)):
            raise DriftError(
                f"{change.label}: {change.function} is a FlyDSL launcher, which callers compile and keep, so its calls "
                "cannot be routed; guard the function that builds it, or the kernel"
            )
        reaches = {_reach_of(function, bool(change.wrapper)) for function in touched}
        reach: Reach = "all" if found.obstacle or "all" in reaches else "own" if "own" in reaches else "none"
        edits_kernel = any(map(_holds_kernel, touched)) or bool(found.obstacle and uses_kernels)
        change = change._replace(
            edited_functions=() if found.obstacle or change.wrapper else tuple(each.name for each in touched)
        )
        if change.label not in host_only:
            change = change._replace(reach=reach, edits_kernel=edits_kernel and not change.wrapper)
        elif edits_kernel and reach != "none" and touched and not change.wrapper:
            raise DriftError(f"{change.label}: it edits a FlyDSL kernel or its builder, so it cannot be `host_only`")
        classified.append(change)
    return classified


def _reach_of(function: Function, is_wrapped: bool) -> Reach:
    if difference.decorated_with(function, _TRITON_KERNEL):
        return "none"
    is_builder = any(_is_launcher(node) for node in _defs_in(function) if node is not function)
    return "own" if is_builder and not is_wrapped else "all"


def _is_launcher(node: ast.AST) -> bool:
    """A `@flyc.jit` def that launches a kernel. Others are helpers that run inside a kernel's trace."""
    if not (isinstance(node, Function) and difference.decorated_with(node, r"(flyc\.|flydsl\.compiler\.)?jit\b")):
        return False
    return any(getattr(inner, "attr", None) == "launch" for inner in ast.walk(node))


def _holds_kernel(function: Function) -> bool:
    return any(difference.decorated_with(node, _ANY_KERNEL) for node in _defs_in(function))


def _defs_in(function: Function) -> Iterator[Function]:
    """Itself included. Expressions, which are most of the tree, hold none."""
    pending: list[ast.AST] = [function]
    for node in pending:
        for field in difference.BLOCK_FIELDS:
            pending += getattr(node, field, ())
        if isinstance(node, Function):
            yield node
