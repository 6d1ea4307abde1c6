"""Finds the arrays that a call can reach without being given them: in modules, in classes and behind methods."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from kpatch.verifier import values

_DEPTH = 4
_MOST_ITEMS = 1000
"""A larger container is a table of settings, which would be searched anew for every call."""


def of_modules(namespaces: Iterable[Mapping[str, Any]], packages: Collection[str]) -> dict[str, Any]:
    """By their full names. Classes and objects are entered only if they are of these packages."""
    arrays: dict[str, Any] = {}
    for namespace in namespaces:
        for name, value in list(namespace.items()):
            if not name.startswith("__"):
                arrays.update(_arrays_in(value, f"{namespace.get('__name__')}.{name}", packages, _DEPTH))
    return arrays


def behind_methods(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """An argument such as `results.append` keeps what it is handed."""
    arrays: dict[str, Any] = {}
    for name, leaf in leaves.items():
        if inspect.isbuiltin(leaf) and not inspect.ismodule(leaf.__self__):
            arrays.update(_arrays_in(leaf.__self__, f"{name}.__self__", (), _DEPTH))
    return arrays


def _arrays_in(value: Any, name: str, packages: Collection[str], depth: int) -> Iterator[tuple[str, Any]]:
    if values.is_array(value):
        yield name, value
    elif depth and not isinstance(value, values.SCALARS):
        for part_name, part in _parts(value, name, packages):
            yield from _arrays_in(part, part_name, packages, depth - 1)


def _parts(value: Any, name: str, packages: Collection[str]) -> list[tuple[str, object]]:
    if isinstance(value, (dict, list, tuple)):
        return values.parts(value, name) if len(value) <= _MOST_ITEMS else []
    if values.package_of(value) not in packages:
        return []
    if isinstance(value, type):
        return [(f"{name}.{key}", member) for key, member in vars(value).items()]
    return values.parts(value, name)
