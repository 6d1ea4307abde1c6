"""Refuses a rewrite that is not Python, leaves a name undefined, or breaks a call to a def in the same file.

Only what is new counts: upstream has undefined names of its own.
"""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import re
import symtable
import warnings
from collections import ChainMap
from collections.abc import Collection, Iterator, MutableMapping, Sequence
from types import CodeType
from typing import NamedTuple

from kpatch.errors import DriftError, closest
from kpatch.rewrite import difference
from kpatch.rewrite.difference import SCOPES, Function, bound_names
from kpatch.rewrite.source import Source, one_line, read_source
from kpatch.rewrite.version import Version

_IMPLICIT = {"__file__", "__path__", "__cached__", "__builtins__", "__annotations__", "__class__", "__qualname__"}
_IMPLICIT |= {"__module__", "__conditional_annotations__", *vars(builtins)}
_TRANSPARENT_DECORATOR = re.compile(r"(\w+\.)?(cache|lru_cache|contextmanager)\b")
_GLOBAL_STATEMENT = re.compile(r"\bglobal ([\w, ]+)")

Bindings = MutableMapping[str, ast.AST | None]


class Problem(NamedTuple):
    scope: str
    name: str
    complaint: str


Problems = dict[Problem, str]
"""Each with advice and its place."""


class Checker:
    """Checks the versions of one file: first the module with its unguarded edits, and then each guarded def."""

    def __init__(self, original: Source, unchecked: Collection[str]) -> None:
        self._original = original
        self._base = original
        self._unchecked = unchecked

    def module(self, text: str, where: str) -> Source:
        _refuse(new_problems(self._original, text, where, self._unchecked), where)
        source = read_source(text, self._original.name)
        if self._base is self._original:
            self._base = source
        return source

    def version(self, old: Version, new: Version, where: str) -> None:
        try:
            found = _problems(self._base, new.source, new.source.tree.body, self._may_change_a_call(new))
            for function in new.edited_functions():
                for problem, read in _early_reads(function, list(difference.own_nodes(function)), function.name):
                    found[problem] = _place(new.source, read)
        except SyntaxError as error:
            raise not_python(error, where) from None
        if found:
            known = _problems(self._base, old.source, old.source.tree.body)
            found = _only_new(found, known, self._original, self._unchecked)
        # The lines of a def by itself are not those of the file.
        _refuse({problem: re.sub(r":\d+ \(patched\)", " (patched)", place) for problem, place in found.items()}, where)

    def _may_change_a_call(self, version: Version) -> bool:
        """Whether an edited statement names a def. To go through every call of a large kernel is slow."""
        statements = difference.statements_below(version.node)
        nested = {each.name for each in statements if isinstance(each, Function)}
        top_level = difference.top_level_of(self._base)
        for code in version.edited_statements():
            for word in re.findall(r"\w+", code):
                if word in nested or isinstance(top_level.get(word), Function):
                    return True
        return False


def check(old: Source, text: str, where: str, unchecked: Collection[str] = ()) -> None:
    _refuse(new_problems(old, text, where, unchecked), where)


def _refuse(problems: Problems, where: str) -> None:
    for problem, place in problems.items():
        raise DriftError(f"{where}: after the change, in {problem.scope or 'the module'}, {problem.complaint}{place}")


def not_python(error: SyntaxError, where: str) -> DriftError:
    return DriftError(f"{where}: the result is not valid Python: {error.msg}\n  at  {(error.text or '').strip()}")


def new_problems(old: Source, text: str, where: str, unchecked: Collection[str] = ()) -> Problems:
    try:
        new = read_source(text, old.name)
        found = _problems(new, new, _suspects(old, new))
    except SyntaxError as error:
        raise not_python(error, where) from None
    if not found:
        return {}
    return _only_new(found, _problems(old, old, old.tree.body), old, unchecked)


def _only_new(found: Problems, known: Problems, old: Source, unchecked: Collection[str]) -> Problems:
    old_complaints = {problem.complaint for problem in known}  # Without the scope: a fault may have moved.
    was_bound = difference.top_level_of(old)
    new = {}
    for problem, place in found.items():
        may_come_from_a_star = "*" in was_bound and problem.name not in was_bound
        if problem.complaint not in old_complaints and problem.name not in unchecked and not may_come_from_a_star:
            new[problem] = place
    return new


def _suspects(old: Source, new: Source) -> list[ast.stmt]:
    """The top-level statements that changed, or that mention a name whose definition did."""
    changed = set(difference.not_in(new, old))
    names = set(bound_names(difference.not_in(old, new)))
    suspects = []
    for statement in new.tree.body:
        if statement in changed or not names.isdisjoint(re.findall(r"\w+", new.code(statement))):
            suspects.append(statement)
    return suspects


def _problems(module: Source, source: Source, statements: Sequence[ast.stmt], has_calls: bool = True) -> Problems:
    """Those of some statements of `source`, were they part of `module`."""
    found = {}
    top_level = difference.top_level_of(module)
    declared = _declared_global(module) | _declared_global(source)
    for statement in statements:
        code = source.code(statement)
        if "annotations" in top_level:
            code = f"from __future__ import annotations\n{code}"
        _compiled(code)  # Finds what the parser lets pass, like a stray `break`.
        for scope, name, visible in _global_reads(_symbols(code), (), []):
            if name in top_level or name in _IMPLICIT or name in declared:
                continue
            uses = (node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id == name)
            similar = closest(name, [*visible, *top_level])
            advice = f"; did you mean {similar!r}?" if similar else ""
            found[Problem(scope, name, f"{name!r} is not defined")] = advice + _place(source, next(uses, statement))
        if has_calls:
            for problem, call in _misfits(ast.Module([statement], []), top_level, ()):
                found[problem] = _place(source, call)
    return found


@functools.lru_cache(maxsize=4)
def _declared_global(source: Source) -> set[str]:
    if "global" not in source.text:
        return set()
    return set(re.findall(r"\w+", " ".join(_GLOBAL_STATEMENT.findall(source.masked))))


def _compiled(code: str) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(code, "<patched>", "exec", dont_inherit=True)


@functools.lru_cache(maxsize=4)
def _symbols(code: str) -> symtable.SymbolTable:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return symtable.symtable(code, "<patched>", "exec")


def _place(source: Source, node: ast.AST) -> str:
    start = source.span(node)[0]
    line = source.text[source.line_start(start) : source.next_line_start(start)]
    return f"\n  at  {source.name}:{source.line_of(start)} (patched)  {one_line(line)}"


class _GlobalRead(NamedTuple):
    scope: str
    name: str
    visible: list[str]
    """The local names that it might have meant."""


def _global_reads(table: symtable.SymbolTable, path: tuple[str, ...], outer: list[str]) -> Iterator[_GlobalRead]:
    own = _own_names(table)
    visible = [*outer, *own]
    for symbol in table.get_symbols():
        if symbol.is_referenced() and symbol.is_global() and symbol.get_name() not in own:
            yield _GlobalRead(".".join(path), symbol.get_name(), visible)
    for child in table.get_children():
        yield from _global_reads(child, (*path, child.get_name()), visible)


def _own_names(table: symtable.SymbolTable) -> set[str]:
    names = set()
    for symbol in table.get_symbols():
        if symbol.is_assigned() or symbol.is_parameter() or symbol.is_imported():
            names.add(symbol.get_name())
    return names


def can_share_a_scope(versions: Sequence[Version]) -> bool:
    """Whether the bodies of some versions of a def would mean the same as branches of one body."""
    local: set[str] = set()
    read_as_global: set[str] = set()
    kinds = set()
    for version in versions:
        words = set(re.findall(r"\b(?:yield|global)\b", version.source.masked))
        nodes = list(difference.own_nodes(version.node)) if words else []
        if any(isinstance(node, ast.Global) for node in nodes):  # It may not follow a use of its name.
            return False
        kinds.add(any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in nodes))
        table = _table_of(_symbols(version.source.code(version.source.tree.body[0])), version.node.name)
        local |= _own_names(table)
        read_as_global.update(read.name for read in _global_reads(table, (), []))
    return len(kinds) == 1 and local.isdisjoint(read_as_global)


def _table_of(module: symtable.SymbolTable, name: str) -> symtable.SymbolTable:
    table = module
    while named := [child for child in table.get_children() if child.get_name() == name]:
        table = named[-1]
        if table.get_type() == "function":  # Otherwise it is the scope of its type parameters.
            break
    return table


def _misfits(scope: ast.AST, visible: Bindings, path: tuple[str, ...]) -> Iterator[tuple[Problem, ast.AST]]:
    nodes = list(difference.own_nodes(scope))
    if isinstance(scope, SCOPES):
        path = (*path, getattr(scope, "name", "lambda"))
        if not isinstance(scope, ast.ClassDef):
            visible = ChainMap(difference.bindings_among(nodes), visible)
    if isinstance(scope, Function):
        yield from _early_reads(scope, nodes, ".".join(path))
    for node in nodes:
        if isinstance(node, SCOPES):
            yield from _misfits(node, visible, path)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            callee = visible.get(node.func.id)
            if isinstance(callee, Function) and (reason := _misfit(node, callee)):
                yield Problem(".".join(path), callee.name, f"a call does not fit {callee.name}(): {reason}"), node


def _early_reads(function: Function, nodes: Sequence[ast.AST], scope: str) -> Iterator[tuple[Problem, ast.AST]]:
    """The reads of a local that stand above every line that assigns it, with no loop to lead back up."""
    first_store: dict[str, int] = {}
    exempt = set(difference.parameters_of(function))
    reads, loops = [], []
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            reads.append(node)
        elif isinstance(node, ast.Name):
            first_store[node.id] = min(node.lineno, first_store.get(node.id, node.lineno))
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            loops.append(range(node.lineno, (node.end_lineno or 0) + 1))
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            exempt.update(node.names)
        elif isinstance(node, (ast.comprehension, ast.NamedExpr)):
            exempt.update(each.id for each in ast.walk(node.target) if isinstance(each, ast.Name))
        elif isinstance(node, (ast.alias, ast.excepthandler, ast.pattern, *SCOPES)):  # Bound in some other way
            exempt.update(difference.bindings_among([node]))
    for read in reads:
        stored_at = first_store.get(read.id, 0)
        if read.id in exempt or not function.body[0].lineno <= read.lineno < stored_at:
            continue
        if not any(read.lineno in loop and stored_at in loop for loop in loops):
            yield Problem(scope, read.id, f"{read.id!r} is read before it is assigned"), read


def _misfit(call: ast.Call, callee: Function) -> str | None:
    if not all(_TRANSPARENT_DECORATOR.match(ast.unparse(decorator)) for decorator in callee.decorator_list):
        return None
    positional = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    keywords = {keyword.arg: keyword for keyword in call.keywords if keyword.arg}
    is_complete = len(positional) + len(keywords) == len(call.args) + len(call.keywords)
    signature = signature_of(callee)
    bind = signature.bind if is_complete else signature.bind_partial
    try:
        bind(*positional, **keywords)
    except TypeError as error:
        return str(error)
    return None


def signature_of(function: Function) -> inspect.Signature:
    """A def's signature, in which each default is its syntax tree."""
    spec, defaults = function.args, difference.default_nodes_of(function)
    by_kind = {
        inspect.Parameter.POSITIONAL_ONLY: spec.posonlyargs,
        inspect.Parameter.POSITIONAL_OR_KEYWORD: spec.args,
        inspect.Parameter.VAR_POSITIONAL: [spec.vararg] if spec.vararg else [],
        inspect.Parameter.KEYWORD_ONLY: spec.kwonlyargs,
        inspect.Parameter.VAR_KEYWORD: [spec.kwarg] if spec.kwarg else [],
    }
    parameters = []
    for kind, nodes in by_kind.items():
        for node in nodes:
            parameters.append(
                inspect.Parameter(node.arg, kind, default=defaults.get(node.arg, inspect.Parameter.empty))
            )
    return inspect.Signature(parameters)
