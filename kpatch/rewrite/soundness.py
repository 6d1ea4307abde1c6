"""Refuses a rewrite that is not Python, leaves a name undefined, or breaks a call to a def in the same file."""

from __future__ import annotations

import ast
import builtins
import inspect
import re
import symtable
import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from kpatch.errors import DriftError, suggestion
from kpatch.rewrite.nearest import one_line
from kpatch.rewrite.source import Source, read_source

Function = ast.FunctionDef | ast.AsyncFunctionDef

_IMPLICIT = {"__file__", "__path__", "__cached__", "__builtins__", "__annotations__", "__class__", "__qualname__"}
_IMPLICIT |= {"__module__", "__conditional_annotations__", *vars(builtins)}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_TRANSPARENT_DECORATOR = re.compile(r"(\w+\.)?(cache|lru_cache|contextmanager)\b")


class Problem(NamedTuple):
    scope: str
    name: str
    complaint: str


def check(old: Source, text: str, where: str, unchecked: Collection[str] = ()) -> None:
    """Only what is new counts: upstream has undefined names of its own."""
    if found := new_problems(old, text, where, unchecked):
        problem, place = next(iter(found.items()))
        raise DriftError(f"{where}: after the change, in {problem.scope or 'the module'}, {problem.complaint}{place}")


def new_problems(old: Source, text: str, where: str, unchecked: Collection[str] = ()) -> dict[Problem, str]:
    try:
        new = read_source(text, old.name)
        suspects = _suspects(old, new)
        found = _problems(new, suspects)
    except SyntaxError as error:
        raise DriftError(
            f"{where}: the result is not valid Python: {error.msg}\n  at  {(error.text or '').strip()}"
        ) from None
    if not found:
        return {}
    # A fault that was there before may have moved to another def.
    known = {problem[1:] for problem in _problems(old, old.tree.body)}
    was_bound = _bindings(old.tree)
    return {
        problem: place
        for problem, place in found.items()
        if problem[1:] not in known
        and problem.name not in unchecked
        and ("*" not in was_bound or problem.name in was_bound)
    }


def _suspects(old: Source, new: Source) -> list[ast.stmt]:
    """The top-level statements that changed, or that mention a name whose definition did."""
    before, after = ({source.code(statement): statement for statement in source.tree.body} for source in (old, new))
    names = bound_names([statement for code, statement in before.items() if code not in after])
    return [statement for code, statement in after.items() if code not in before or any(name in code for name in names)]


def _problems(source: Source, statements: list[ast.stmt]) -> dict[Problem, str]:
    found = {}
    top_level = _bindings(source.tree)
    declared = {name for line in re.findall(r"\bglobal ([\w, ]+)", source.masked) for name in re.findall(r"\w+", line)}
    future = "from __future__ import annotations\n" * ("annotations" in top_level)
    for statement in statements:
        code = future + source.code(statement)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(
                code, "<patched>", "exec", dont_inherit=True
            )  # Finds what the parser lets pass, like a stray `break`.
            table = symtable.symtable(code, "<patched>", "exec")
        for scope, name, visible in _global_reads(table, (), []):
            if name not in top_level and name not in _IMPLICIT and name not in declared:
                uses = (node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id == name)
                advice = suggestion(name, [*visible, *top_level]).partition("; there is")[0]
                found[Problem(scope, name, f"{name!r} is not defined")] = advice + _place(source, next(uses, statement))
        for problem, call in _misfits(statement, top_level, ()):
            found[problem] = _place(source, call)
    return found


def _place(source: Source, node: ast.AST) -> str:
    start = source.span(node)[0]
    line = source.text[source.line_start(start) : source.next_line_start(start)]
    return f"\n  at  {source.name}:{source.line_of(start)} (patched)  {one_line(line)}"


def _global_reads(
    table: symtable.SymbolTable, path: tuple[str, ...], outer: list[str]
) -> Iterator[tuple[str, str, list[str]]]:
    symbols = table.get_symbols()
    own = [
        symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_parameter() or symbol.is_imported()
    ]
    for symbol in symbols:
        if symbol.is_referenced() and symbol.is_global() and symbol.get_name() not in own:
            yield ".".join(path), symbol.get_name(), outer + own
    for child in table.get_children():
        yield from _global_reads(child, (*path, child.get_name()), outer + own)


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a scope, down to and including the scopes nested in it."""
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def _bindings(scope: ast.AST) -> dict[str, ast.AST | None]:
    """What binds each name of a scope; None if several things do."""
    found: dict[str, ast.AST | None] = {}
    for node in _own_nodes(scope):
        if isinstance(node, ast.Name):
            name = None if isinstance(node.ctx, ast.Load) else node.id
        elif isinstance(node, ast.alias):
            name = node.asname or node.name.partition(".")[0]
        else:
            name = node.arg if isinstance(node, ast.arg) else getattr(node, "name", None)
        if isinstance(name, str):
            found[name] = None if name in found else node
    return found


def _misfits(
    node: ast.AST, visible: dict[str, ast.AST | None], path: tuple[str, ...]
) -> Iterator[tuple[Problem, ast.Call]]:
    if isinstance(node, _SCOPES):
        path = (*path, getattr(node, "name", "lambda"))
        visible = visible if isinstance(node, ast.ClassDef) else {**visible, **_bindings(node)}
    for inner in _own_nodes(node):
        if isinstance(inner, _SCOPES):
            yield from _misfits(inner, visible, path)
        elif isinstance(inner, ast.Call) and isinstance(inner.func, ast.Name):
            callee = visible.get(inner.func.id)
            if isinstance(callee, Function) and (reason := _misfit(inner, callee)):
                yield Problem(".".join(path), callee.name, f"a call does not fit {callee.name}(): {reason}"), inner


def _misfit(call: ast.Call, callee: Function) -> str | None:
    if not all(_TRANSPARENT_DECORATOR.match(ast.unparse(decorator)) for decorator in callee.decorator_list):
        return None
    positional = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    keywords = {keyword.arg: keyword for keyword in call.keywords if keyword.arg}
    is_complete = len(positional) + len(keywords) == len(call.args) + len(call.keywords)
    signature = signature_of(callee)
    try:
        (signature.bind if is_complete else signature.bind_partial)(*positional, **keywords)
    except TypeError as error:
        return str(error)
    return None


def signature_of(function: Function) -> inspect.Signature:
    """A def's signature, in which each default is its syntax tree."""
    spec, kinds = function.args, inspect.Parameter
    positional: list[tuple[ast.arg, Any]] = [(each, kinds.POSITIONAL_ONLY) for each in spec.posonlyargs]
    positional += [(each, kinds.POSITIONAL_OR_KEYWORD) for each in spec.args]
    defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults
    parameters = [
        *((parameter, kind, default) for (parameter, kind), default in zip(positional, defaults)),
        (spec.vararg, kinds.VAR_POSITIONAL, None),
        *((parameter, kinds.KEYWORD_ONLY, default) for parameter, default in zip(spec.kwonlyargs, spec.kw_defaults)),
        (spec.kwarg, kinds.VAR_KEYWORD, None),
    ]
    return inspect.Signature(
        [kinds(each.arg, kind, default=default or kinds.empty) for each, kind, default in parameters if each]
    )


def bound_names(statements: list[ast.stmt]) -> Collection[str]:
    return _bindings(ast.Module(statements, [])).keys()
