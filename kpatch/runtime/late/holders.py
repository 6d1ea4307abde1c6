"""Looks for kept results of a function, which would hide a change to it."""

from __future__ import annotations

import ast
import gc
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, ModuleType
from typing import NamedTuple

from kpatch.cache import installed_file
from kpatch.process.bindings import lookup
from kpatch.process.modules import Namespace, attributes_of, is_half_imported
from kpatch.rewrite import difference
from kpatch.rewrite.source import one_line
from kpatch.runtime.late.callers import Callers, Def
from kpatch.runtime.late.heap import Cache, Heap, Made
from kpatch.support import keeping, launches, routing
from kpatch.support.launches import objects_of

_KNOWN_DECORATORS = ("builtins", "functools", "flydsl", "triton", "torch")
_MOST_DECORATORS = 32
_PLAIN_MEMBERS = (FunctionType, Cache, staticmethod, classmethod, property)


class Holder(NamedTuple):
    """Something that has a result of the function, or may have."""

    description: str
    store: object = None
    """A cache that could be emptied; None for anything else, such as a module's top level."""


class Holders:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._callers = Callers(heap)

    def of(self, changed: Def) -> Iterator[Holder]:
        """In a def and above it, at any distance. Its own `functools` cache is not among them."""
        yield from self._filled(changed, keeping.keepers_of_own_results(self._node_of(changed), changed.namespace))
        yield from self._around(changed)
        callees = [changed]
        seen = {(id(changed.namespace), changed.key)}
        for callee in callees:
            for namespace, key, nodes in self._callers.uses_of(callee):
                if key is None:
                    yield from self._on_import(namespace, nodes[0])
                    continue
                user = Def(namespace, key)
                if nodes:
                    yield from self._stores(user, nodes)
                if (id(namespace), key) not in seen:
                    seen.add((id(namespace), key))
                    callees.append(user)
                    yield from self._caches(user)
                    if nodes:
                        yield from self._around(user)

    def _on_import(self, namespace: Namespace, node: ast.expr) -> Iterator[Holder]:
        # The code that is applying the recipe knows what it has called so far.
        if namespace.get("__name__") not in ("__main__", "__mp_main__") and not is_half_imported(namespace):
            source = self._heap.source_of(namespace["__file__"])
            start = source.span(node)[0]
            line = one_line(source.text[source.line_start(start) : source.line_end(start)], 60)
            yield Holder(f"the top level of {namespace.get('__name__')}, at `{line}`,")

    def _caches(self, user: Def) -> Iterator[Holder]:
        made = self._made_by(user)
        for cache in [*made.caches, *made.inner_caches, user.namespace.get(user.key)]:
            if isinstance(cache, Cache) and cache.cache_info().currsize:
                yield Holder(f"the cache of {user.full_name}", cache)

    def _stores(self, caller: Def, nodes: list[ast.expr]) -> Iterator[Holder]:
        """Where a caller keeps results by hand."""

        def is_source(node: ast.AST) -> bool:
            if not isinstance(node, ast.Call):
                return False
            callee = node.func
            while isinstance(callee, ast.Subscript):  # As in `TABLE[key]()`
                callee = callee.value
            return callee in nodes

        yield from self._filled(caller, keeping.keepers(self._node_of(caller), is_source, caller.namespace))

    def _filled(self, user: Def, keepers: Iterable[keeping.Keeper]) -> Iterator[Holder]:
        owner = lookup(user.namespace, user.key).owner
        parameters = difference.parameters_of(self._node_of(user))
        for name, attribute in keepers:
            if name in ("self", "cls") and isinstance(owner, type):
                objects = [owner, *_instances_of(owner)]
                description = f"{name}.{attribute} in {user.full_name}"
            elif name in parameters:  # As in `def get(key, known={})`
                objects = [routing.defaults_of(function).get(name) for function in self._made_by(user).functions]
                description = f"the default of `{name}` in {user.full_name}"
            else:
                objects = [user.namespace.get(name)]
                description = ".".join(filter(None, [user.namespace.get("__name__"), name, attribute]))
            for each in objects:
                store = attributes_of(each).get(attribute) if attribute else each
                if _is_filled(store) and not isinstance(store, ModuleType):
                    yield Holder(description, store)

    def _around(self, definition: Def) -> Iterator[Holder]:
        """What decorators and compilers have kept of a def."""
        yield from _memoisers(definition)
        owner, name, member = lookup(definition.namespace, definition.key)
        is_descriptor = hasattr(type(member), "__get__") and not isinstance(member, _PLAIN_MEMBERS)
        # As a `cached_property` does
        if owner and is_descriptor and any(name in attributes_of(each) for each in _instances_of(owner)):
            yield Holder(f"an object that has read {definition.full_name}")
        scripted = attributes_of(sys.modules.get("torch.jit._state")).get("_jit_caching_layer", ())
        if any(function in scripted for function in self._made_by(definition).functions):
            yield Holder(f"TorchScript, which has compiled {definition.full_name},")

    def _made_by(self, definition: Def) -> Made:
        return self._heap.made_by(installed_file(definition.namespace["__file__"]), definition.key)

    def _node_of(self, definition: Def) -> difference.Function:
        return difference.functions_of(self._heap.source_of(definition.namespace["__file__"]))[definition.key]


def _instances_of(owner: type) -> list[object]:
    return objects_of(lambda kind: issubclass(kind, owner))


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
