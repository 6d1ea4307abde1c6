"""Looks for results of a function that its callers have kept, and that would hide a change to it."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from kpatch.errors import KpatchError
from kpatch.process.modules import Namespace, is_half_imported, loaded_modules, lookup
from kpatch.rewrite import difference
from kpatch.rewrite.source import Source, one_line
from kpatch.runtime.late.heap import Heap, real_path_of
from kpatch.sources.folders import Sources
from kpatch.support import keeping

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


class Holder(NamedTuple):
    """Something that has a result of the function, or may have."""

    description: str
    store: Any = None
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
        *classes, name = callee.key.partition("#")[0].split(".")
        outermost = classes[0] if classes else name
        text = self._text_of(namespace["__file__"])
        value = callee.namespace.get(outermost)
        aliases = {alias for alias, each in list(namespace.items()) if each is value and value is not None}
        if not aliases and outermost not in text:
            return {}
        if outermost not in namespace:  # It may be imported inside a function.
            aliases.add(outermost)
        is_method = bool(classes) and not name.endswith("__")
        if classes and not is_method:  # Such as `__init__`, which runs for whoever uses the class
            name = outermost
        uses: dict[str | None, list[ast.expr]] = {}
        references = self._references(namespace["__file__"])
        for word in {name} if is_method else {name, *aliases}:
            for node, key in references.get(word, ()):
                if isinstance(node, ast.Name):
                    is_use = not is_method and word in aliases
                else:
                    is_use = word == name and (is_method or _may_be_in(callee, node.value, namespace))
                if is_use:
                    uses.setdefault(key, []).append(node)
        return uses

    def _references_in(self, filename: str) -> dict[str, list[tuple[ast.Name | ast.Attribute, str | None]]]:
        """By name. On import only calls and decorators count, since to list a function is not to run it."""
        references: dict[str, list[tuple[ast.Name | ast.Attribute, str | None]]] = {}
        try:
            source = self._heap.source_of(filename)
        except (KpatchError, SyntaxError, UnicodeError):
            return references
        traced = _traced_later(source)
        for node, key in difference.nodes_with_owners(source):
            candidates = [] if node in traced else [node]
            if key is None:
                candidates = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", [])
            for each in candidates:
                if isinstance(each, (ast.Name, ast.Attribute)) and isinstance(each.ctx, ast.Load):
                    word = each.id if isinstance(each, ast.Name) else each.attr
                    references.setdefault(word, []).append((each, key))
        return references

    def _on_import(self, namespace: Namespace, nodes: list[ast.expr]) -> Iterator[Holder]:
        # The code that is applying the recipe knows what it has called so far.
        if namespace.get("__name__") not in ("__main__", "__mp_main__") and not is_half_imported(namespace):
            source: Source = self._heap.source_of(namespace["__file__"])
            start = source.span(nodes[0])[0]
            line = one_line(source.text[source.line_start(start) : source.line_end(start)], 60)
            yield Holder(f"the top level of {namespace.get('__name__')}, at `{line}`,")

    def _caches(self, caller: Def) -> Iterator[Holder]:
        made = self._heap.made_in(real_path_of(caller.namespace["__file__"])).get(caller.key)
        for cache in made.caches if made else ():
            if cache.cache_info().currsize:
                yield Holder(f"the cache of {caller.full_name}", cache)

    def _stores(self, caller: Def, nodes: list[ast.expr]) -> Iterator[Holder]:
        """The globals in which a caller keeps results by hand."""
        function = difference.functions_of(self._heap.source_of(caller.namespace["__file__"]))[caller.key]

        def is_source(node: ast.AST) -> bool:
            return isinstance(node, ast.Call) and node.func in nodes

        for name in keeping.keepers(function, is_source, caller.namespace):
            store = lookup(caller.namespace, name).value
            is_empty = store is None or (isinstance(store, (dict, list, set)) and not store)
            if not is_empty and name not in difference.parameters_of(function):
                yield Holder(f"{caller.namespace.get('__name__')}.{name}", store)


def _traced_later(source: Source) -> set[ast.AST]:
    """The nodes in the kernels that builders make. To build one runs none of it, and its library's caches are reset."""
    nodes: set[ast.AST] = set()
    for builder in difference.functions_of(source).values():
        for inner in difference.statements_below(builder)[1:]:
            decorators = map(ast.unparse, getattr(inner, "decorator_list", ()))
            if any(map(_KERNEL_DECORATOR.match, decorators)):
                nodes.update(ast.walk(inner))
    return nodes


def _text_of(filename: str) -> str:
    try:
        return Sources().read(filename).decode(errors="replace")
    except KpatchError:
        return ""


def _leads_to(value: object, wanted: object, package: str) -> bool:
    if type(value) is ModuleType:
        return str(vars(value).get("__name__")).partition(".")[0] == package
    return value is wanted and wanted is not None


def _may_be_in(callee: Def, node: ast.expr, namespace: Namespace) -> bool:
    """Whether an expression may be a module of a def's package."""
    while isinstance(node, ast.Attribute):
        node = node.value
    if not isinstance(node, ast.Name) or node.id in ("self", "cls"):
        return False
    return node.id not in namespace or _leads_to(namespace[node.id], None, callee.package)
