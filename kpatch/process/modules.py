"""Looks at imported modules without running any of their code."""

import sys
from collections.abc import Iterator
from typing import Any

Namespace = dict[str, Any]


def attributes_of(holder: object) -> Namespace:
    """Bypasses `__getattr__`, with which lazy modules import on a touch."""
    try:
        return object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}


def loaded_modules(endings: tuple[str, ...] = ("",)) -> Iterator[tuple[str, Namespace]]:
    """The name and the globals of each imported module whose file has one of the endings."""
    for name, module in sys.modules.copy().items():
        namespace = attributes_of(module)
        path = namespace.get("__file__")
        if isinstance(path, str) and path.endswith(endings):
            yield name, namespace


def is_half_imported(namespace: Namespace) -> bool:
    return bool(getattr(namespace.get("__spec__"), "_initializing", False))
