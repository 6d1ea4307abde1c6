"""Finds the code in the running modules that may call a def."""

from __future__ import annotations

import ast
import functools
import gc
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import NamedTuple

from kpatch.errors import KpatchError
from kpatch.process.modules import Namespace, attributes_of, loaded_modules
from kpatch.rewrite import difference
from kpatch.rewrite.source import decode
from kpatch.runtime.late.heap import Cache, Heap
from kpatch.sources.folders import Sources
from kpatch.support import keeping

_RUN_THEIR_ARGUMENTS = ("map", "filter", "sorted", "min", "max", "reduce", "starmap", "accumulate")
_KERNEL_DECORATOR = re.compile(r"(flyc|flydsl|triton|gluon)\.([\w.]+\.)?(jit|kernel)\b")
_CONTAINERS = (dict, list, tuple, functools.partial, Cache)
_CONTAINER_DEPTH = 3
_MOST_MEMBERS = 10_000


class Def(NamedTuple):
    """A def of a running module, or a global there through which one is called."""

    namespace: Namespace
    key: str

    @property
    def package(self) -> str:
        return str(self.namespace.get("__name__")).partition(".")[0]

    @property
    def full_name(self) -> str:
        return f"{self.namespace.get('__name__')}.{self.key.partition('#')[0]}"


class Usage(NamedTuple):
    namespace: Namespace
    key: str | None
    """Of the def or the global that uses it; None for the top level."""
    nodes: list[ast.expr]
    """The expressions there that may mean it. A global, such as a table of functions, has none."""


class _Reference(NamedTuple):
    node: ast.Name | ast.Attribute
    key: str | None
    """Of the def that it is in."""


class Callers:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._modules = [namespace for _, namespace in loaded_modules((".py",))]
        self._text_of = functools.cache(_text_of)
        self._references = functools.cache(self._references_in)
        self._containers: dict[int, dict[int, list[str]]] = {}

    def uses_of(self, callee: Def) -> Iterator[Usage]:
        value = callee.namespace.get(callee.key)
        for namespace in self._modules_that_may_use(callee):
            for key, nodes in self._uses(callee, namespace).items():
                yield Usage(namespace, key, nodes)
            for name in self._containers_in(namespace).get(id(value), ()):
                yield Usage(namespace, name, [])

    def _containers_in(self, namespace: Namespace) -> dict[int, list[str]]:
        """The names of a module's globals, by the id of each callable that they hold."""
        if id(namespace) not in self._containers:
            names = self._containers[id(namespace)] = defaultdict(list)
            for name, container in list(namespace.items()):
                if not name.startswith("__"):
                    for value in filter(callable, _values_in(container)):
                        names[id(value)].append(name)
        return self._containers[id(namespace)]

    def _modules_that_may_use(self, callee: Def) -> Iterator[Namespace]:
        """Those of its package, and those that have it, its class or its module."""
        home, package = callee.namespace, callee.package
        outermost = home.get(callee.key.partition("#")[0].partition(".")[0])
        yield home
        for namespace in self._modules:
            if namespace is home:
                continue
            is_in_package = str(namespace.get("__name__")).partition(".")[0] == package
            if is_in_package or any(_leads_to(value, outermost, package) for value in list(namespace.values())):
                yield namespace

    def _uses(self, callee: Def, namespace: Namespace) -> dict[str | None, list[ast.expr]]:
        """The expressions that may mean a def, by the key of the def that each is in."""
        outermost, *inner = callee.key.partition("#")[0].split(".")
        value = callee.namespace.get(outermost)
        aliases = {alias for alias, each in list(namespace.items()) if each is value}
        if value is None or not any(word in self._text_of(namespace["__file__"]) for word in (outermost, *aliases)):
            return {}
        references = self._references(namespace["__file__"])
        names = {**namespace, **self._local_imports(namespace)}
        aliases.update(alias for alias, each in names.items() if each is value)
        found = []
        for word in {outermost, *aliases}:
            found += [each for each in references.get(word, ()) if keeping.value_of(each.node, names) is value]
        # A method is known only by its name. One such as `__init__` runs for whoever uses the class.
        if inner and not inner[-1].endswith("__") and (found or aliases):
            found = [each for each in references.get(inner[-1], ()) if isinstance(each.node, ast.Attribute)]
        uses: dict[str | None, list[ast.expr]] = {}
        for node, key in found:
            uses.setdefault(key, []).append(node)
        return uses

    def _local_imports(self, namespace: Namespace) -> Namespace:
        """What a module's functions import for themselves, as far as that has been loaded."""
        values = {}
        for name, imports in difference.imports_in(self._heap.source_of(namespace["__file__"]).tree).items():
            statement, alias = imports[0]
            if name in namespace:
                continue
            if isinstance(statement, ast.Import):
                values[name] = sys.modules.get(alias.name if alias.asname else name)
                continue
            home = difference.module_of(statement, namespace.get("__package__") or "")
            values[name] = attributes_of(sys.modules.get(home)).get(alias.name)
        return values

    def _references_in(self, filename: str) -> dict[str, list[_Reference]]:
        """By name. On import only what runs a function counts, since to list one is not to run it."""
        references: dict[str, list[_Reference]] = {}
        source = self._heap.source_of(filename)
        for node, key in difference.nodes_with_owners(source, is_skipped=_is_traced_later):
            candidates = [node] if key else _run_by(node)
            for each in candidates:
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load):
                    references.setdefault(each.id, []).append(_Reference(each, key))
                elif isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Load):
                    references.setdefault(each.attr, []).append(_Reference(each, key))
        return references


def _values_in(container: object) -> list[object]:
    """What a table, a partial, a cache or a lambda can call, some levels down."""
    found: list[object] = []
    level = [container]
    for _ in range(_CONTAINER_DEPTH):
        level = [each for value in level for each in _members_of(value) if gc.is_tracked(each)][:_MOST_MEMBERS]
        found += level
    return found


def _members_of(value: object) -> list[object]:
    if type(value) is FunctionType and value.__name__ == "<lambda>":
        return [value.__globals__.get(name) for name in value.__code__.co_names]
    if issubclass(type(value), _CONTAINERS) and value is not sys.modules:
        return gc.get_referents(value)
    return []


def _run_by(node: ast.AST) -> list[ast.expr]:
    """The functions that a node runs."""
    if isinstance(node, (ast.For, ast.comprehension)):  # As in `for each in (f, g): each()`
        return getattr(node.iter, "elts", [])
    if not isinstance(node, ast.Call):
        return getattr(node, "decorator_list", [])
    if isinstance(node.func, ast.Subscript):  # As in `TABLE[key]()`
        return [node.func.value]
    if ast.unparse(node.func).rpartition(".")[2] in _RUN_THEIR_ARGUMENTS:
        return [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
    return [node.func]


def _is_traced_later(node: ast.AST) -> bool:
    """Whether it is a kernel that a builder makes. To build one runs none of it, and its library's caches are reset."""
    if not isinstance(node, ast.FunctionDef):
        return False
    return any(_KERNEL_DECORATOR.match(ast.unparse(decorator)) for decorator in node.decorator_list)


def _text_of(filename: str) -> str:
    try:
        return decode(Sources().read(filename))
    except (KpatchError, SyntaxError, UnicodeError):
        return ""


def _leads_to(value: object, wanted: object, package: str) -> bool:
    if type(value) is ModuleType:
        return str(vars(value).get("__name__")).partition(".")[0] == package
    return value is wanted and wanted is not None
