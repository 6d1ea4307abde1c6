"""Tells from the source which defs a compiler takes, and refuses the guards that cannot work on them."""

from __future__ import annotations

import ast
import enum
import functools
import re

from kpatch.errors import UnworkableError
from kpatch.rewrite import difference
from kpatch.rewrite.difference import Function
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.resolver import Resolver
from kpatch.rewrite.source import Source
from kpatch.sources.tracked import TrackedSources


class Compiler(enum.Enum):
    """By the full names of its decorators."""

    TRITON = r"(triton|gluon)\.([\w.]+\.)?jit"
    FLYDSL_KERNEL = r"(flydsl|flyc)\.([\w.]+\.)?kernel"
    FLYDSL_JIT = r"(flydsl|flyc)\.([\w.]+\.)?jit"
    HOST = r"numba\.([\w.]+\.)?(n?jit|(gu)?vectorize|cfunc)|torch\.jit\.script"


def reviewed(patch: SourcePatch, resolver: Resolver, sources: TrackedSources) -> SourcePatch:
    """The patch, with what a rendering must know of its function. Raises UnworkableError if it cannot work."""
    source = resolver.root(patch.module, patch.label).source
    if patch.host_only:
        _require_host_code(patch, source)
    if patch.launch:
        place = patch.launch.place
        _require_plain_launch(patch, resolver.root(place.module, patch.label).source, place.name)
    if not patch.is_routed:
        return patch
    function = difference.functions_of(source)[patch.function or ""]
    compiler, depth = _compiler_of(function, source)
    if compiler is Compiler.FLYDSL_JIT:
        raise UnworkableError(
            f"{patch.label}: {patch.function} is a @flyc.jit function, which callers compile and keep, so its calls "
            "cannot be routed; guard the function that builds it, or the kernel"
        )
    if compiler is Compiler.TRITON:
        _require_launched(patch, function, source, sources)
    if compiler is Compiler.HOST and (patch.wrapper or patch.launch):
        raise UnworkableError(
            f"{patch.label}: {patch.function} is compiled, so only `when` can guard it; patch its caller"
        )
    if compiler is Compiler.HOST:
        return patch._replace(is_compiled=True)
    return patch._replace(kernel_decorators=depth)


def _compiler_of(function: Function, source: Source) -> tuple[Compiler | None, int]:
    """The compiler that takes a def, and its decorator's place, counted from the innermost."""
    for depth, decorator in enumerate(reversed(function.decorator_list), 1):
        spelling = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)
        first, dot, rest = spelling.partition(".")
        full_name = _imported_names(source).get(first, first) + dot + rest
        for compiler in Compiler:
            if re.fullmatch(compiler.value, full_name):
                return compiler, depth
    return None, 0


@functools.lru_cache(maxsize=8)
def _imported_names(source: Source) -> dict[str, str]:
    names: dict[str, str] = {}
    for node in difference.statements_below(source.tree):
        if isinstance(node, ast.Import):
            names |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    return names


def _require_host_code(patch: SourcePatch, source: Source) -> None:
    for function in difference.functions_of(source).values():
        start, end = source.span(function)
        if not any(start <= splice.start < end for splice in patch.splices):
            continue
        for node in difference.statements_below(function):
            compiler = _compiler_of(node, source)[0] if isinstance(node, Function) else None
            if compiler in (Compiler.FLYDSL_KERNEL, Compiler.FLYDSL_JIT):
                raise UnworkableError(
                    f"{patch.label}: it edits a FlyDSL kernel or its builder, so it cannot be `host_only`"
                )


def _require_plain_launch(patch: SourcePatch, source: Source, name: str) -> None:
    function = difference.functions_of(source)[name]
    yields = any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in difference.own_nodes(function))
    if yields or isinstance(function, ast.AsyncFunctionDef) or _compiler_of(function, source)[0]:
        raise UnworkableError(f"{patch.label}, launch: {name} must be plain Python: no kernel, generator or coroutine")


def _require_launched(patch: SourcePatch, function: Function, source: Source, sources: TrackedSources) -> None:
    """A guard chooses when a kernel is launched. A function that a kernel calls is compiled in, with no launch."""
    call = re.compile(rf"(?<!def )\b{function.name}\(")
    returns_a_value = any(isinstance(node, ast.Return) and node.value for node in difference.own_nodes(function))
    is_called = returns_a_value or call.search(source.masked) is not None
    if not is_called:
        stem = patch.module.rpartition(".")[2]
        for path in sources.sources.mentions(patch.module.partition(".")[0], f"{function.name}("):
            text = sources.read(path).decode(errors="replace")
            is_called |= path != patch.path and stem in text and call.search(text) is not None
    if is_called:
        raise UnworkableError(
            f"{patch.label}: {function.name} is a Triton function that kernels call, so no guard can choose its "
            "version; guard the kernel that is launched, or test a constexpr in the new code"
        )
