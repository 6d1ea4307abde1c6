"""Reads a function's source to tell whether it keeps a value for later calls, as a hand-made cache does."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
IsSource = Callable[[ast.AST], bool]
"""Whether an expression gives the value that is being followed."""

_STORING_METHODS = {"setdefault", "append", "appendleft", "add", "extend", "insert", "update", "put", "set", "store"}
_NEW_CONTAINERS = (ast.Dict, ast.List, ast.Set, ast.DictComp, ast.ListComp, ast.SetComp)
_NEW_FROM_CALLS = ("dict", "list", "set", "torch", "np", "numpy")
_HELPER_DEPTH = 3


def definition_at(code: CodeType, line: int) -> Definition | None:
    """The innermost def or lambda around a line; None if its source is not there."""
    lines = linecache.getlines(code.co_filename)
    around = []
    for node in _definitions_in("".join(lines)):
        first_line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        is_named = getattr(node, "name", "<lambda>") in (code.co_name, "_kpatch_version")
        is_comprehension = code.co_name.startswith("<") and code.co_name != "<lambda>"
        if first_line <= line <= (node.end_lineno or 0) and (is_named or is_comprehension):
            around.append(node)
    return max(around, key=lambda node: node.lineno, default=None)


@functools.lru_cache(maxsize=8)
def _definitions_in(text: str) -> list[Definition]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]
    except SyntaxError:  # The file has changed since it was imported.
        return []


def keepers(function: Definition, is_source: IsSource, namespace: Mapping[str, Any], depth: int = 0) -> list[str]:
    """The names, such as a global dict or `self`, through which a function stores a value or what it makes of it."""
    flow = _Flow(function, is_source, namespace)
    found = list(flow.keepers())
    if depth < _HELPER_DEPTH:
        for call in flow.calls:
            found += _kept_by_helper(call, flow, namespace, depth)
    return found


def _kept_by_helper(call: ast.Call, flow: _Flow, namespace: Mapping[str, Any], depth: int) -> list[str]:
    helper = namespace.get(call.func.id) if isinstance(call.func, ast.Name) else None
    if not isinstance(helper, FunctionType):
        return []
    code = helper.__code__
    given = {name for name, argument in zip(code.co_varnames, call.args) if flow.carries(argument)}
    given |= {keyword.arg or "" for keyword in call.keywords if flow.carries(keyword.value)}
    definition = definition_at(code, code.co_firstlineno) if given else None
    if definition is None:
        return []
    return keepers(
        definition, lambda node: isinstance(node, ast.Name) and node.id in given, helper.__globals__, depth + 1
    )


class _Flow:
    """Follows a value through the names of one function, without regard to the order of its statements."""

    def __init__(self, function: Definition, is_source: IsSource, namespace: Mapping[str, Any]) -> None:
        self._namespace = namespace
        self._is_source = is_source
        nodes = list(_own_nodes(function))
        self.calls = [node for node in nodes if isinstance(node, ast.Call)]
        self._assignments = list(_assignments(nodes))
        self._outer = {name for node in nodes if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names}
        self._own_containers = set()
        for target, value in self._assignments:
            if isinstance(target, ast.Name) and _is_new_container(value):
                self._own_containers.add(target.id)
        self._own_containers -= self._outer
        self._carriers: set[str] = set()
        while self._spread():
            pass

    def _spread(self) -> bool:
        known = len(self._carriers)
        for target, value in self._assignments:
            if isinstance(target, ast.Name) and self.carries(value):
                self._carriers.add(target.id)
        self._carriers.update(name for name, _ in self._stores() if name in self._own_containers)
        return len(self._carriers) > known

    def carries(self, node: ast.AST) -> bool:
        if self._is_source(node):
            return True
        if isinstance(node, ast.Name):
            return node.id in self._carriers
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call) and not isinstance(node.func, ast.Attribute):
            parts.remove(node.func)  # What a kernel returns is not the kernel.
        return any(map(self.carries, parts))

    def _stores(self) -> Iterator[tuple[str, ast.expr]]:
        """Each object that the value is put into, with the name that it is reached through."""
        for target, value in self._assignments:
            if isinstance(target, (ast.Subscript, ast.Attribute)) and not _is_slice(target) and self.carries(value):
                yield _root_of(target), target.value
        for call in self.calls:
            if not any(map(self.carries, [*call.args, *call.keywords])):
                continue
            if isinstance(call.func, ast.Attribute) and call.func.attr in _STORING_METHODS:
                holder = call.func.value
                if not isinstance(self._namespace.get(getattr(holder, "id", "")), ModuleType):  # As in `tl.store`
                    yield _root_of(holder), holder
            elif _root_of(call.func) == "setattr" and call.args:
                yield _root_of(call.args[0]), call.args[0]

    def keepers(self) -> Iterator[str]:
        yield from self._carriers & self._outer
        for name, holder in self._stores():
            # To store something on the value itself, as aiter does with a compiled kernel, keeps nothing apart from it.
            is_on_itself = isinstance(holder, ast.Name) and self.carries(holder)
            if name not in self._own_containers and not is_on_itself:
                yield name


def _own_nodes(function: Definition) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(function))
    for node in pending:
        yield node
        if not isinstance(node, Definition):
            pending += ast.iter_child_nodes(node)


def _assignments(nodes: list[ast.AST]) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each single target, with the value that it gets all or part of."""
    for node in nodes:
        if isinstance(node, ast.Assign):
            targets, value = list(node.targets), node.value
        elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)) and node.value:
            targets, value = [node.target], node.value
        else:
            continue
        pairs = [(target, value) for target in targets]
        for target, value in pairs:
            if not isinstance(target, (ast.Tuple, ast.List)):
                yield target, value
            elif isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts):
                pairs += zip(target.elts, value.elts)
            else:
                pairs += [(part, value) for part in target.elts]


def _is_new_container(value: ast.expr) -> bool:
    return isinstance(value, _NEW_CONTAINERS) or (isinstance(value, ast.Call) and _root_of(value) in _NEW_FROM_CALLS)


def _is_slice(target: ast.expr) -> bool:
    """As in `out[:] = result`, which fills a tensor and is no cache."""
    if not isinstance(target, ast.Subscript):
        return False
    parts = ast.walk(target.slice)
    return any(isinstance(part, ast.Slice) or getattr(part, "value", None) is Ellipsis for part in parts)


def _root_of(node: ast.expr) -> str:
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
