"""The defs and names of a module, and what differs between two versions of it. It needs only the standard library."""

from __future__ import annotations

import ast
import copy
import functools
import importlib.util
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from kpatch.rewrite.rendered import PREFIX
from kpatch.rewrite.source import Source, one_line

Function = ast.FunctionDef | ast.AsyncFunctionDef
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)

BLOCK_FIELDS = ("body", "handlers", "orelse", "finalbody", "cases")
"""The fields of a syntax node below which statements can be."""

_NEW_NAME_STATEMENTS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


class Difference(NamedTuple):
    changed: list[str]
    """Keys of the defs whose text differs."""
    added: list[ast.stmt]
    """Top-level statements that only bind new names."""
    other_change: str | None
    """The first other difference; only running the module again could make it."""


class Import(NamedTuple):
    statement: ast.Import | ast.ImportFrom
    alias: ast.alias


class ImportStep(NamedTuple):
    """What a top-level statement does when the module runs. A def's body and parameters are left out."""

    effect: str
    statement: ast.stmt


@functools.lru_cache(maxsize=16)
def functions_of(source: Source) -> dict[str, Function]:
    """The defs that are in no other def, by dotted name. A second def of one name is `name#2`."""
    seen: Counter[str] = Counter()
    found = {}
    for name, function in _functions_below(source.tree, ""):
        seen[name] += 1
        key = name if seen[name] == 1 else f"{name}#{seen[name]}"
        found[key] = function
    return found


def _functions_below(node: ast.AST, prefix: str) -> Iterator[tuple[str, Function]]:
    for child in blocks_of(node):
        if isinstance(child, Function):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from _functions_below(child, f"{prefix}{child.name}.")
        else:
            yield from _functions_below(child, prefix)


def blocks_of(node: ast.AST) -> list[ast.AST]:
    """The statements and clauses right below a node."""
    return [child for field in BLOCK_FIELDS for child in getattr(node, field, ())]


def statements_below(node: ast.AST) -> list[ast.AST]:
    """At any depth, itself included. It is much quicker than a walk, since expressions are most of a tree."""
    found = [node]
    for each in found:
        found += blocks_of(each)
    return found


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a scope, down to and including the scopes nested in it."""
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def bindings_among(nodes: Iterable[ast.AST]) -> dict[str, ast.AST | None]:
    """What binds each name; None if several things do."""
    found: dict[str, ast.AST | None] = {}
    for node in nodes:
        name = _name_bound_by(node)
        if name:
            found[name] = None if name in found else node
    return found


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, ast.MatchMapping):
        return node.rest
    name = getattr(node, "name", None)
    return name if isinstance(name, str) else None


def bound_names(statements: Sequence[ast.stmt]) -> Collection[str]:
    return bindings_among(own_nodes(ast.Module(list(statements), []))).keys()


@functools.lru_cache(maxsize=16)
def top_level_of(source: Source) -> dict[str, ast.AST | None]:
    return bindings_among(own_nodes(source.tree))


def names_affected_by(statement: ast.stmt) -> Collection[str]:
    """Those that it binds; or, as with `TABLE[key] = value` or `register(f)`, all that it may change."""
    names = bound_names([statement])
    if names:
        return names
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def meanings_of_names(source: Source) -> dict[str, str]:
    """The code that last binds each name of a module or of its classes."""
    meanings = {}
    pending = [("", step.statement) for step in outline(source)]
    for prefix, statement in pending:
        if isinstance(statement, ast.ClassDef):
            pending += [(f"{prefix}{statement.name}.", member) for member in statement.body]
        for name in bound_names([statement]):
            meanings[prefix + name] = _meaning_of(statement, source)
    return meanings


def _meaning_of(statement: ast.stmt, source: Source) -> str:
    if isinstance(statement, ast.Import) and not statement.names[0].asname:
        return "import"  # `import a.b` and `import a.c` bind the same `a`.
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return ast.dump(statement)
    return source.code(statement)


def first_line_of(function: Function) -> int:
    """As its code object gives it."""
    return min(node.lineno for node in (function, *function.decorator_list))


def parameters_of(function: Function) -> dict[str, ast.arg]:
    spec = function.args
    parameters = [*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg]
    return {parameter.arg: parameter for parameter in parameters if parameter}


def default_nodes_of(function: Function) -> dict[str, ast.expr]:
    spec = function.args
    positional = zip(reversed(spec.posonlyargs + spec.args), reversed(spec.defaults))
    pairs = [*positional, *zip(spec.kwonlyargs, spec.kw_defaults)]
    return {parameter.arg: default for parameter, default in pairs if default}


def defaults_of(function: Function) -> dict[str, str]:
    """Equal for equal code."""
    return {name: ast.dump(default) for name, default in default_nodes_of(function).items()}


def compare(old: Source, new: Source) -> Difference:
    before, after = functions_of(old), functions_of(new)
    changed = [key for key in before if key in after and old.code(before[key]) != new.code(after[key])]
    expected = outline(old)[::-1]
    added, other_change = [], None
    for effect, statement in outline(new):
        if expected and effect == expected[-1].effect:
            expected.pop()
        elif _only_binds(statement) and top_level_of(old).keys().isdisjoint(bound_names([statement])):
            added.append(statement)
        else:
            other_change = other_change or one_line(new.code(statement), 60)
    if expected:
        other_change = other_change or one_line(old.code(expected[-1].statement), 60)
    return Difference(changed, added, other_change)


def outline(source: Source) -> list[ImportStep]:
    """Each imported name is a step of its own."""
    steps = []
    for statement in source.tree.body:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            for alias in statement.names:
                single = copy.copy(statement)
                single.names = [alias]
                steps.append(ImportStep(ast.dump(single), single))
        else:
            steps.append(ImportStep(_dump_without_functions(statement), statement))
    return steps


def is_added_decorator(decorator: ast.expr) -> bool:
    return isinstance(decorator, ast.Name) and decorator.id.startswith(PREFIX)


def _dump_without_functions(node: object) -> str:
    if isinstance(node, Function):
        decorators = [ast.dump(each) for each in node.decorator_list if not is_added_decorator(each)]
        return f"def {node.name} {decorators}"
    if isinstance(node, list):
        return str([_dump_without_functions(each) for each in node])
    if isinstance(node, ast.expr):
        return ast.unparse(node)
    if isinstance(node, ast.AST):
        return type(node).__name__ + _dump_without_functions([value for _, value in ast.iter_fields(node)])
    return repr(node)


def _only_binds(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return all(isinstance(target, ast.Name) for target in statement.targets)
    if isinstance(statement, ast.AnnAssign):
        return isinstance(statement.target, ast.Name)
    return isinstance(statement, _NEW_NAME_STATEMENTS) and "*" not in bound_names([statement])


def nodes_with_owners(
    source: Source, is_skipped: Callable[[ast.AST], bool] = lambda node: False
) -> Iterator[tuple[ast.AST, str | None]]:
    """Every node, with the key of the def in whose body it is. None stands for what runs on import.

    A node inside a def may be skipped, with all that is below it.
    """
    keys = {function: key for key, function in functions_of(source).items()}
    pending: list[ast.AST] = [source.tree]
    for node in pending:
        yield node, None
        if isinstance(node, Function):
            pending += [*node.decorator_list, node.args]
            inside: list[ast.AST] = list(node.body)
            for inner in inside:
                if not is_skipped(inner):
                    yield inner, keys[node]
                    inside += ast.iter_child_nodes(inner)
        elif is_main_block(node):
            pending += getattr(node, "orelse", ())
        elif not isinstance(node, ast.Lambda):
            pending += ast.iter_child_nodes(node)


def is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def imports_in(statement: ast.AST) -> dict[str, list[Import]]:
    """At any depth, by the name that each binds."""
    imports: dict[str, list[Import]] = {}
    for node in statements_below(statement):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                imports.setdefault(_name_bound_by(alias) or "", []).append(Import(node, alias))
    return imports


def module_of(statement: ast.ImportFrom, package: str) -> str:
    """The full name of the module that it imports from."""
    try:
        return importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
    except ImportError:  # A relative import in a module that was loaded by itself
        return statement.module or ""
