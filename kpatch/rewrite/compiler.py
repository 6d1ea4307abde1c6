"""Compiles patched text: a whole module to import, or one def to put into a module that is running."""

from __future__ import annotations
import __future__

import ast
import copy
from collections.abc import Collection
from types import CodeType

from kpatch import cache
from kpatch.rewrite import difference
from kpatch.rewrite.change import Build
from kpatch.rewrite.soundness import Function, signature_of
from kpatch.rewrite.source import Source, parse, read_source

_HOOK = "__kpatch__"


def compile_module(original: str, text: str, path: str, filename: str, hooked: Collection[str], start: str) -> Build:
    """The code first evaluates `start`, and gives each changed or `hooked` def to that object's `attach`."""
    old, new = read_source(original, path), read_source(text, path)
    changed, added, obstacle = difference.compare(old, new) if text != original else ([], [], None)
    patched = difference.functions_of(new)
    # Where only defs changed, the rest keeps its real file and lines, for breakpoints and for Triton's cache keys.
    keeps_file = not added and not obstacle
    base = old if keeps_file else new
    substitutes = {}
    for key, function in difference.functions_of(base).items():
        if key in changed or key in hooked:
            substitutes[function] = _with_hook(patched[key] if key in changed else function, key)
    body = _substituted(base.tree, substitutes).body
    position = sum(getattr(statement, "module", None) == "__future__" for statement in body)
    position += ast.get_docstring(base.tree) is not None
    body[position:position] = parse(f"{_HOOK} = {start}").body
    code = compile(ast.Module(body, []), path if keeps_file else filename, "exec", dont_inherit=True)
    if keeps_file:
        code = _relocate(code, {(key.partition("#")[0], _first_line(patched[key])) for key in changed}, filename)
    additions = _compile_statements(added, new, filename) if added else None
    top_level = [each for each, _ in difference.outline(new)] if obstacle else [*map(ast.dump, added)]
    digests = {key: cache.digest(new.code(patched[key])) for key in changed}
    return Build(code, digests, additions, obstacle, cache.digest(top_level), (_twins(old), _twins(new)))


def _twins(source: Source) -> dict[str, list[int]]:
    lines: dict[str, list[int]] = {}
    for key, function in difference.functions_of(source).items():
        lines.setdefault(key.partition("#")[0], []).append(_first_line(function))
    return {name: each for name, each in lines.items() if len(each) > 1}


def compile_definition(
    current: str, text: str, path: str, filename: str, key: str, is_kernel: bool
) -> tuple[CodeType, list[str]]:
    """Code that runs one def of `text` as a module or class body, and the parameters that keep their defaults.

    A plain function is made without decorators, annotations and unchanged defaults, which have been evaluated
    once and may have had effects. A kernel needs them, and its innermost decorator.
    """
    source = read_source(text, path)
    function = copy.copy(difference.functions_of(source)[key])
    kept = [] if is_kernel else _strip(function, difference.functions_of(read_source(current, path))[key])
    decorators = function.decorator_list
    function.decorator_list = [_expression("lambda function: function", each.lineno) for each in decorators]
    if is_kernel:
        function.decorator_list[-1] = decorators[-1]
    classes = key.split(".")[:-1]
    statement: ast.stmt = function
    for name in reversed(classes):
        holder = parse(f"class {name}: pass").body[0]
        holder.body = [statement]  # type: ignore[attr-defined]
        statement = holder
    code = _compile_statements([statement], source, filename)
    for _ in classes:
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code, kept


def _first_line(function: Function) -> int:
    return min(node.lineno for node in (function, *function.decorator_list))


def _strip(function: Function, current: Function) -> list[str]:
    def defaults(of: Function) -> dict[str, ast.AST]:
        return {
            name: each.default for name, each in signature_of(of).parameters.items() if each.default is not each.empty
        }

    function.returns, function.args, before = None, copy.deepcopy(function.args), defaults(current)
    kept = {
        node: name
        for name, node in defaults(function).items()
        if name in before and ast.dump(node) == ast.dump(before[name])
    }
    for values in (function.args.defaults, function.args.kw_defaults):
        values[:] = [_expression("None", function.lineno) if value in kept else value for value in values]  # type: ignore[misc]
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return list(kept.values())


def _compile_statements(statements: list[ast.stmt], source: Source, filename: str) -> CodeType:
    imports = [each for each in source.tree.body if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
    flags = sum({getattr(__future__, alias.name).compiler_flag for each in imports for alias in each.names})
    return compile(ast.Module(statements, []), filename, "exec", flags, dont_inherit=True)


def _expression(code: str, line: int) -> ast.expr:
    return ast.increment_lineno(ast.parse(code, mode="eval").body, line - 1)


def _with_hook(function: Function, key: str) -> Function:
    hooked = copy.copy(function)
    hooked.decorator_list = [_expression(f"{_HOOK}.attach({key!r})", _first_line(function)), *function.decorator_list]
    return hooked


def _substituted(node: ast.Module, substitutes: dict[Function, Function]) -> ast.Module:
    """A copy of the statements outside functions; the tree itself is shared with other steps."""

    def rebuilt(each: ast.AST) -> ast.AST:
        if isinstance(each, Function):
            return substitutes.get(each, each)
        clone = copy.copy(each)
        for field in difference.BLOCK_FIELDS:
            if hasattr(each, field):
                setattr(clone, field, [rebuilt(child) for child in getattr(each, field)])
        return clone

    return rebuilt(node)  # type: ignore[return-value]


def _relocate(code: CodeType, wanted: set[tuple[str, int]] | None, filename: str, prefix: str = "") -> CodeType:
    """Give the wanted defs, or with None all code, another file name."""

    def visit(inner: CodeType) -> CodeType:
        if wanted is None or (prefix + inner.co_name, inner.co_firstlineno) in wanted:
            return _relocate(inner, None, filename).replace(co_filename=filename)
        if inner.co_name.startswith("<generic"):  # The scope of a def's or a class's type parameters
            return _relocate(inner, wanted, filename, prefix)
        is_above = any(name.startswith(f"{prefix}{inner.co_name}.") for name, _ in wanted)
        return _relocate(inner, wanted, filename, f"{prefix}{inner.co_name}.") if is_above else inner

    return code.replace(co_consts=tuple(visit(each) if isinstance(each, CodeType) else each for each in code.co_consts))
