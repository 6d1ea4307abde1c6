"""Reads a function's source to tell whether it keeps a value for later calls, as a hand-made cache does."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
IsSource = Callable[[ast.AST], bool]
"""Whether an expression gives the value that is being followed."""

_STORING_METHODS = {
    "setdefault", "append", "appendleft", "add", "extend", "insert", "update", "put", "set", "store", "__setitem__",
}  # fmt: skip
_READING_METHODS = ("get", "setdefault")
_STORING_FUNCTIONS = ("setattr", "setitem", "operator.setitem", "object.__setattr__")
_NEW_CONTAINERS = (ast.Dict, ast.List, ast.Set, ast.DictComp, ast.ListComp, ast.SetComp)
_CONTAINER_CLASSES = ("dict", "list", "set")
_ARRAY_LIBRARIES = ("torch", "np", "numpy")
_HELPER_DEPTH = 3
_TRUSTED = {"flydsl", "triton", "torch", *sys.stdlib_module_names}
"""Their functions use what they are given, and keep nothing that a program would get back."""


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


class Keeper(NamedTuple):
    """Where a value is kept: in `name`, such as a global dict, or in `name.attribute`, such as `self.kernels`."""

    name: str
    attribute: str = ""


def keepers(function: Definition, is_source: IsSource, names: Mapping[str, object], depth: int = 0) -> list[Keeper]:
    """Where a function stores a value, or what it makes of it. `names` has what is known of its globals and locals."""
    flow = _Flow(function, is_source, names)
    found = list(flow.keepers())
    for call in flow.calls:
        if any(map(flow.carries, [*call.args, *call.keywords])):
            found += _kept_by_callee(call, flow, names, depth)
    return found


def keepers_of_own_results(function: Definition, names: Mapping[str, object]) -> list[Keeper]:
    """What a function both stores in and reads back from, and that outlives the call."""
    nodes = list(_own_nodes(function))
    own = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own -= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    read = set()
    for node in nodes:
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            read.add(_keeper_of(node))
        if isinstance(node, ast.Attribute) and node.attr in _READING_METHODS:
            read.add(_keeper_of(node.value))
        if isinstance(node, ast.Return) and node.value:
            read.add(_keeper_of(node.value))
    flow = _Flow(function, lambda node: not isinstance(node, ast.Name) or node.id in own, names)
    read = {origin for keeper in read for origin in flow.with_origins(keeper)}
    return [keeper for keeper in flow.keepers() if keeper.name not in own and keeper in read]


def value_of(node: ast.expr, names: Mapping[str, object]) -> object:
    """What a dotted name means, found without running any code; None if that is not known."""
    if isinstance(node, ast.Name):
        return names.get(node.id)
    if not isinstance(node, ast.Attribute):
        return None
    holder = value_of(node.value, names)
    if holder is None:
        return None
    return inspect.getattr_static(holder, node.attr, None)


def _kept_by_callee(call: ast.Call, flow: _Flow, names: Mapping[str, object], depth: int) -> list[Keeper]:
    """For a call that is given the value."""
    callee = value_of(call.func, names)
    if not isinstance(call.func, ast.Attribute):
        return _kept_inside(callee, None, call, flow, depth)
    place = _keeper_of(call.func.value)
    if callee is None:  # A method of an object that outlives the call may well be a cache's.
        return [place] if place.name in ("self", "cls") else []
    receiver = value_of(call.func.value, names)
    # The callee's own names mean nothing to the caller, who knows the place through the module or the object.
    if isinstance(receiver, ModuleType):
        found = _kept_inside(callee, None, call, flow, depth)
        return [Keeper(place.name, place.attribute or keeper.name) for keeper in found]
    is_unbound = isinstance(callee, staticmethod) or (isinstance(receiver, type) and isinstance(callee, FunctionType))
    found = _kept_inside(callee, None if is_unbound else receiver, call, flow, depth)
    return [Keeper(place.name, place.attribute or keeper.attribute) for keeper in found]


def _kept_inside(callee: object, receiver: object, call: ast.Call, flow: _Flow, depth: int) -> list[Keeper]:
    """Where a callee keeps the arguments that carry the value. `receiver` is what a method gets as `self`."""
    function = getattr(callee, "__func__", callee)
    if not isinstance(function, FunctionType) or depth == _HELPER_DEPTH:
        return []
    if str(function.__module__).partition(".")[0] in _TRUSTED:
        return []
    code = function.__code__
    definition = definition_at(code, code.co_firstlineno)
    if definition is None:
        return []
    parameters = list(code.co_varnames[: code.co_argcount])
    names = dict(function.__globals__)
    if parameters and receiver is not None:
        names[parameters.pop(0)] = receiver
    given = {name for name, argument in zip(parameters, call.args) if flow.carries(argument)}
    given |= {keyword.arg or "" for keyword in call.keywords if flow.carries(keyword.value)}
    return keepers(definition, lambda node: isinstance(node, ast.Name) and node.id in given, names, depth + 1)


class _Flow:
    """Follows a value through the names of one function, without regard to the order of its statements."""

    def __init__(self, function: Definition, is_source: IsSource, names: Mapping[str, object]) -> None:
        self._names = names
        self._is_source = is_source
        nodes = list(_own_nodes(function))
        self.calls = [node for node in nodes if isinstance(node, ast.Call)]
        self._assignments = list(_assignments(nodes))
        # As in `CACHE |= {key: value}`
        self._growths = [node for node in nodes if isinstance(node, ast.AugAssign) and _is_new_container(node.value)]
        self._outer = {name for node in nodes if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names}
        self._own_containers = _own_containers(nodes) - self._outer
        self._carriers: set[str] = set()
        while self._spread():
            pass

    def _spread(self) -> bool:
        known = len(self._carriers)
        for target, value in self._assignments:
            if isinstance(target, ast.Name) and self.carries(value):
                self._carriers.add(target.id)
        self._carriers.update(keeper.name for keeper, _ in self._stores() if keeper.name in self._own_containers)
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

    def _stores(self) -> Iterator[tuple[Keeper, ast.expr]]:
        """Each place that the value is put in, with the object that has the place."""
        for target, value in self._assignments:
            if isinstance(target, (ast.Subscript, ast.Attribute)) and not _is_slice(target) and self.carries(value):
                yield _keeper_of(target), target.value
        for growth in self._growths:
            if self.carries(growth.value):
                yield _keeper_of(growth.target), growth.target
        for call in self.calls:
            if not any(map(self.carries, [*call.args, *call.keywords])):
                continue
            if isinstance(call.func, ast.Attribute) and call.func.attr in _STORING_METHODS:
                holder = call.func.value
                if not isinstance(value_of(holder, self._names), ModuleType):  # As in `tl.store`
                    yield _keeper_of(holder), holder
            elif call.args and ast.unparse(call.func) in _STORING_FUNCTIONS:
                yield _keeper_of(call.args[0]), call.args[0]

    def keepers(self) -> Iterator[Keeper]:
        yield from map(Keeper, self._carriers & self._outer)
        for keeper, holder in self._stores():
            # To store something on the value itself, as aiter does with a compiled kernel, keeps nothing apart from it.
            is_on_itself = isinstance(holder, ast.Name) and self.carries(holder)
            if keeper.name not in self._own_containers and not is_on_itself:
                yield from self.with_origins(keeper)

    def with_origins(self, keeper: Keeper) -> list[Keeper]:
        """Also what a local stands for, as after `known = self.known` or `known = CACHE.get(device)`."""
        found = [keeper]
        for each in found:
            for target, value in self._assignments:
                if isinstance(target, ast.Name) and target.id == each.name:
                    origin = _looked_up_in(value)
                    if origin and origin not in found:
                        found.append(origin)
        return found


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
        elif isinstance(node, ast.For):
            targets, value = [node.target], node.iter
        elif isinstance(node, ast.withitem) and node.optional_vars:
            targets, value = [node.optional_vars], node.context_expr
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


def _own_containers(nodes: list[ast.AST]) -> set[str]:
    """The locals that only ever name what one call makes for itself, unlike `known` in `known = self.known = {}`."""
    assignments = list(_assignments(nodes))
    holders = Counter(value for _, value in assignments)
    containers, arrays = set(), set()
    shared = {node.arg for node in nodes if isinstance(node, ast.arg)}
    for target, value in assignments:
        if not isinstance(target, ast.Name):
            continue
        if isinstance(value, ast.Call) and _keeper_of(value).name in _ARRAY_LIBRARIES:
            arrays.add(target.id)
        elif _is_new_container(value) and holders[value] == 1:
            containers.add(target.id)
        elif not isinstance(value, ast.Constant):
            shared.add(target.id)
    return arrays | (containers - shared)


def _is_new_container(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        return _keeper_of(value).name in _CONTAINER_CLASSES
    return isinstance(value, _NEW_CONTAINERS)


def _is_slice(target: ast.expr) -> bool:
    """As in `out[:] = result`, which fills a tensor and is no cache."""
    if not isinstance(target, ast.Subscript):
        return False
    for part in ast.walk(target.slice):
        if isinstance(part, ast.Slice) or (isinstance(part, ast.Constant) and part.value is Ellipsis):
            return True
    return False


def _looked_up_in(value: ast.expr) -> Keeper | None:
    """The place that an expression takes an existing object from; None if it may make a new one."""
    match value:
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return _keeper_of(value)
        case ast.Call(func=ast.Attribute(holder, method)) if method in _READING_METHODS:
            return _keeper_of(holder)
        case ast.Call(func=ast.Name("getattr"), args=[ast.Name(name), ast.Constant(str(attribute)), *_]):
            return Keeper(name, attribute)
    return None


def _keeper_of(node: ast.expr) -> Keeper:
    attribute = ""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        attribute = getattr(node, "attr", attribute)
        node = node.func if isinstance(node, ast.Call) else node.value
    return Keeper(getattr(node, "id", ""), attribute)
