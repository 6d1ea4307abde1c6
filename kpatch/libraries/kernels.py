"""Changes Triton's and FlyDSL's kernel objects in place. They read their source when they are made."""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import FunctionType
from typing import Any

from kpatch.errors import KpatchError
from kpatch.rewrite.change import Change
from kpatch.runtime.launch import Call

# By class name: the attribute that holds the function, and the method through which it is launched.
_KINDS = {
    "JITFunction": ("fn", "run"),
    "InterpretedFunction": ("fn", "run"),
    "KernelFunction": ("_func", "__call__"),
    "JitFunction": ("func", "__call__"),
}


class KernelBody:
    is_kernel = True

    def __init__(self, kernel: Any, attribute: str, method: str) -> None:
        self.subject, self._attribute, self._method = kernel, attribute, method
        self._class = type(kernel)
        self.found = object.__new__(self._class)
        self.found.__dict__ = copy.copy(vars(kernel))

    def check_routable(self, changes: list[Change]) -> None:
        if self._attribute == "func":
            raise KpatchError(f"{changes[0].label}: calls of a @flyc.jit function cannot be routed; guard its caller")

    def signature(self, version: Any) -> FunctionType:
        return getattr(version, self._attribute)

    def entry(self, version: Any) -> Callable[..., Any]:
        return getattr(version, self._method)

    def become(self, version: Any, call: Call | None) -> None:
        self.subject.__dict__ = vars(version)
        if call is None:
            self.subject.__class__ = self._class
            return
        members = {self._method: lambda _, *args, **kwargs: call(args, kwargs), "__module__": self._class.__module__}
        self.subject.__class__ = type(self._class.__name__, (self._class,), members)


def body_of(candidate: object, is_wanted: Callable[[FunctionType], bool]) -> KernelBody | None:
    for base in type(candidate).__mro__:
        if base.__name__ in _KINDS:
            attribute, method = _KINDS[base.__name__]
            return KernelBody(candidate, attribute, method) if is_wanted(getattr(candidate, attribute)) else None
    return None
