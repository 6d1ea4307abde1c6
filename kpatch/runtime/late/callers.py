"""Looks for results of a function that its callers have kept, and that would hide a change to it."""

from __future__ import annotations

import ast
import functools
import gc
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, ModuleType
from typing import NamedTuple

from kpatch.cache import installed_file
from kpatch.errors import KpatchError
from kpatch.process.modules import Namespace, attributes_of, is_half_imported, loaded_modules, lookup
from kpatch.rewrite import difference
from kpatch.rewrite.source import decode, one_line
from kpatch.runtime.late.heap import Heap
from kpatch.sources.folders import Sources
from kpatch.support import keeping, launches
from kpatch.support.launches import objects_of

_RUN_THEIR_ARGUMENTS = ("map", "filter", "sorted", "min", "max", "reduce", "starmap", "accumulate")
_KNOWN_DECORATORS = ("builtins", "functools", "flydsl", "triton", "torch")
_MOST_DECORATORS = 32
_KERNEL_DECORATOR = re.compile(r"(flyc|flydsl|triton|gluon)\.([\w.]+\.)?(jit|kernel)\b")


class Def(NamedTuple):
    namespace: Namespace
    key: str

    @property
    def package(self) -> str:
        return str(self.namespace.get("__name__")).partition(".")[0]

    @property
    def full_name(self) -> str:
        return f"{self.namespace.get('__name__')}.{self.key.partition('#')[0]}"


class _Reference(NamedTuple):
    node: ast.Name | ast.Attribute
    key: str | None
    """Of the def that it is in."""


class Holder(NamedTuple):
    """Something that has a result of the function, or may have."""

    description: str
    store: object = None
    """A cache that could be emptied; None for a module's top level."""


class Callers:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._modules = [namespace for _, namespace in loaded_modules((".py",))]
        self._text_of = functools.cache(_text_of)
        self._references = functools.cache(self._references_in)

    def holders(self, changed: Def) -> Iterator[Holder]:
        """Above a def, at any distance. Its own `functools` cache is not among them."""
        callees = [changed]
        yield from _filled(changed, keeping.keepers_of_own_results(self._node_of(changed), changed.namespace))
        yield from _memoisers(changed)
        seen = {(id(changed.namespace), changed.key)}
        for callee in callees:
            for namespace in self._modules_that_may_use(callee):
                for key, nodes in self._uses(callee, namespace).items():
                    if key is None:
                        yield from self._on_import(namespace, nodes)
                        continue
                    caller = Def(namespace, key)
                    yield from self._stores(caller, nodes)
                    if (id(namespace), key) not in seen:
                        seen.add((id(namespace), key))
                        callees.append(caller)
                        yield from self._caches(caller)
                        yield from _memoisers(caller)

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

    def _on_import(self, namespace: Namespace, nodes: list[ast.expr]) -> Iterator[Holder]:
        # The code that is applying the recipe knows what it has called so far.
        if namespace.get("__name__") not in ("__main__", "__mp_main__") and not is_half_imported(namespace):
            source = self._heap.source_of(namespace["__file__"])
            start = source.span(nodes[0])[0]
            line = one_line(source.text[source.line_start(start) : source.line_end(start)], 60)
            yield Holder(f"the top level of {namespace.get('__name__')}, at `{line}`,")

    def _caches(self, caller: Def) -> Iterator[Holder]:
        made = self._heap.made_in(installed_file(caller.namespace["__file__"])).get(caller.key)
        if made is None:
            return
        for cache in made.caches:
            if cache.cache_info().currsize:
                yield Holder(f"the cache of {caller.full_name}", cache)

    def _stores(self, caller: Def, nodes: list[ast.expr]) -> Iterator[Holder]:
        """Where a caller keeps results by hand."""

        def is_source(node: ast.AST) -> bool:
            return isinstance(node, ast.Call) and node.func in nodes

        yield from _filled(caller, keeping.keepers(self._node_of(caller), is_source, caller.namespace))

    def _node_of(self, definition: Def) -> difference.Function:
        return difference.functions_of(self._heap.source_of(definition.namespace["__file__"]))[definition.key]


def _filled(user: Def, keepers: Iterable[keeping.Keeper]) -> Iterator[Holder]:
    owner = lookup(user.namespace, user.key).owner
    for name, attribute in keepers:
        if name in ("self", "cls") and isinstance(owner, type):
            objects = [owner, *objects_of(lambda kind: issubclass(kind, owner))]
            description = f"{name}.{attribute} in {user.full_name}"
        else:
            objects = [user.namespace.get(name)]
            description = ".".join(filter(None, [user.namespace.get("__name__"), name, attribute]))
        for each in objects:
            store = attributes_of(each).get(attribute) if attribute else each
            if _is_filled(store) and not isinstance(store, ModuleType):
                yield Holder(description, store)


def _is_filled(store: object) -> bool:
    if isinstance(store, (dict, list, set)):
        return bool(store)
    return store is not None


def _memoisers(definition: Def) -> Iterator[Holder]:
    """The hand-made caches among a def's decorators: dicts in a wrapper's closure, or on a wrapping object."""
    wrappers = [lookup(definition.namespace, definition.key).value]
    for wrapper in itertools.islice(wrappers, _MOST_DECORATORS):
        held = _held_by(wrapper)
        for store in _stores_of(wrapper, held):
            if isinstance(store, dict) and store:
                yield Holder(f"the decorator of {definition.full_name}", store)
        for value in held.values():
            if isinstance(value, FunctionType) and value not in wrappers:
                wrappers.append(value)


def _held_by(wrapper: object) -> Namespace:
    if isinstance(wrapper, FunctionType):
        contents = map(_content_of, wrapper.__closure__ or ())
        return dict(zip(wrapper.__code__.co_freevars, contents))
    if type(wrapper).__module__.partition(".")[0] in _KNOWN_DECORATORS:
        return {"__wrapped__": getattr(wrapper, "__wrapped__", None)}
    return attributes_of(wrapper)


def _stores_of(wrapper: object, held: Namespace) -> list[object]:
    """Of all that a wrapper holds, what may have the results of the function."""
    if not isinstance(wrapper, FunctionType):
        return [value for name, value in held.items() if not name.startswith("__")]
    if not held or wrapper.__globals__ is vars(launches):
        return []
    node = keeping.definition_at(wrapper.__code__, wrapper.__code__.co_firstlineno)
    if node is None:
        return []
    return [held.get(keeper.name) for keeper in keeping.keepers_of_own_results(node, held)]


def _content_of(cell: CellType) -> object:
    return next(iter(gc.get_referents(cell)), None)  # It may be empty.


def _run_by(node: ast.AST) -> list[ast.expr]:
    """The functions that a node runs."""
    if isinstance(node, (ast.For, ast.comprehension)):  # As in `for each in (f, g): each()`
        return getattr(node.iter, "elts", [])
    if not isinstance(node, ast.Call):
        return getattr(node, "decorator_list", [])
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
