"""What differs between two versions of a module, in the units in which a running module can be changed."""

from __future__ import annotations

import ast
import copy
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kpatch.rewrite.nearest import one_line
from kpatch.rewrite.soundness import Function, bound_names
from kpatch.rewrite.source import Source
from kpatch.rewrite.tree import definitions, root_of

_NEW_NAME_STATEMENTS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)

BLOCK_FIELDS = ("body", "orelse", "finalbody", "handlers", "cases")
"""The fields of a syntax node below which statements can be."""


class Difference(NamedTuple):
    changed: list[str]
    """Keys of the defs whose text differs."""
    added: list[ast.stmt]
    """Top-level statements that only bind new names."""
    obstacle: str | None
    """The first other difference; only running the module again could make it."""


def functions_of(source: Source) -> dict[str, Function]:
    """The defs that are in no other def, by dotted name. A second def of one name is `name#2`."""
    seen: Counter[str] = Counter()
    found = {}
    for node in definitions(root_of(source), nested=False):
        if node.kind != "ClassDef":
            name = ".".join(node.path)
            seen[name] += 1
            found[name if seen[name] == 1 else f"{name}#{seen[name]}"] = node.ast
    return found


def compare(old: Source, new: Source) -> Difference:
    before, after = functions_of(old), functions_of(new)
    changed = [key for key in before if key in after and old.code(before[key]) != new.code(after[key])]
    expected = list(outline(old))[::-1]
    taken = bound_names(old.tree.body)
    added, obstacle = [], None
    for effect, statement in outline(new):
        if expected and effect == expected[-1][0]:
            expected.pop()
        elif _only_binds(statement) and not any(name in taken for name in bound_names([statement])):
            added.append(statement)
        else:
            obstacle = obstacle or one_line(new.code(statement), 60)
    if expected:
        obstacle = obstacle or one_line(old.code(expected[-1][1]), 60)
    return Difference(changed, added, obstacle)


def outline(source: Source) -> Iterator[tuple[str, ast.stmt]]:
    """What each top-level statement does when the module runs: a def's body and parameters are left out."""
    for statement in source.tree.body:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            for alias in statement.names:
                single = copy.copy(statement)
                single.names = [alias]
                yield ast.dump(single), single
        else:
            yield _dump_without_functions(statement), statement


def _dump_without_functions(node: object) -> str:
    if isinstance(node, Function):
        return f"def {node.name} {[*map(ast.dump, node.decorator_list)]}"
    if isinstance(node, list):
        return str([*map(_dump_without_functions, node)])
    if isinstance(node, ast.AST) and not isinstance(node, ast.expr):
        return type(node).__name__ + _dump_without_functions([value for _, value in ast.iter_fields(node)])
    return ast.unparse(node) if isinstance(node, ast.AST) else repr(node)


def _only_binds(statement: ast.stmt) -> bool:
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return all(isinstance(target, ast.Name) for target in targets)
    return isinstance(statement, _NEW_NAME_STATEMENTS) and "*" not in bound_names([statement])


def decorated_with(function: Function, pattern: str) -> bool:
    return any(re.match(pattern, ast.unparse(decorator)) for decorator in function.decorator_list)
