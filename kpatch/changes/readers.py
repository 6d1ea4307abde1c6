"""Tells whether a package has already read an environment variable, for good."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator

from kpatch import cache
from kpatch.errors import TooLateError
from kpatch.process.bindings import lookup
from kpatch.process.modules import Namespace, loaded_modules
from kpatch.rewrite import difference
from kpatch.rewrite.source import Source, decode
from kpatch.sources.folders import Sources


def require_unread(name: str, package: str, label: str) -> None:
    """A read counts if it is at a module's top level, in a def that the top level calls, or in a cached def."""
    if package not in sys.modules:
        return
    sources = Sources()
    folder = sources.folder(package)
    for module, namespace in loaded_modules((".py",)):
        path = namespace["__file__"]
        is_inside = cache.unmirrored(path).startswith(f"{folder}/") if folder else module == package
        if not is_inside or name.encode() not in (content := sources.read(path)):
            continue
        reader = _lasting_reader(name, Source(decode(content)), namespace)
        if reader:
            raise TooLateError(
                f"{label}: {module} has already read {name}, {reader}\n"
                f"  nothing was changed; set it before {package} is imported, for example with KPATCH"
            )


def _lasting_reader(variable: str, source: Source, namespace: Namespace) -> str | None:
    owned = list(difference.nodes_with_owners(source))
    readers = [key for node, key in owned if isinstance(node, ast.Constant) and node.value == variable]
    for key in readers:
        if key is None:
            return "on import"
        function = difference.functions_of(source)[key]
        if any(each.cache_info().misses for each in _caches_of(lookup(namespace, key).value)):
            return f"in {function.name}(), which is cached"
        if any(isinstance(node, ast.Global) for node in difference.statements_below(function)):
            return f"or may have, since {function.name}() keeps state in globals"
        for node, caller in owned:
            if isinstance(node, ast.Call) and caller not in readers and _name_of(node.func) == function.name:
                readers.append(caller)
    return None


def _name_of(callee: ast.expr) -> str | None:
    return getattr(callee, "id", None) or getattr(callee, "attr", None)


def _caches_of(value: object) -> Iterator[functools._lru_cache_wrapper[object]]:
    """Among the decorators of a def."""
    while value is not None:
        if isinstance(value, functools._lru_cache_wrapper):
            yield value
        value = getattr(value, "__wrapped__", None)
