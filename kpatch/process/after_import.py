"""Calls back as soon as a module has run, without importing it."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_OWN_MODULES = __name__.partition(".")[0] + "."  # An export has them under another name.
_callbacks: dict[str, list[Callable[[], object]]] = {}
_asking = threading.local()


def when_imported(name: str, callback: Callable[[], object]) -> None:
    """Now, if the module is imported, and after each time that it runs."""
    _callbacks.setdefault(name, []).append(callback)
    if _Finder not in sys.meta_path:
        sys.meta_path = [_Finder, *sys.meta_path]
    if name in sys.modules:
        callback()


def cancel(name: str, callback: Callable[[], object]) -> None:
    _callbacks[name].remove(callback)


def spec_from_others(
    finder: object, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """What the import would find without this finder. Two finders that both ask do not ask each other again."""
    asking = vars(_asking).setdefault("finders", [])
    if (finder, name) in asking:  # Another tool's finder is asking in turn.
        return None
    asking.append((finder, name))
    try:
        for other in sys.meta_path:
            if (other, name) not in asking and hasattr(other, "find_spec"):
                spec = other.find_spec(name, path, target)
                if spec:
                    return spec
        return None
    finally:
        asking.pop()


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not getattr(sys.meta_path[0], "__module__", "").startswith(_OWN_MODULES):
            # pytest puts a finder in front, which would take a module such as aiter.test_common for itself.
            sys.meta_path = [cls, *(finder for finder in sys.meta_path if finder is not cls)]
        if not _callbacks.get(name):
            return None
        spec = spec_from_others(cls, name, path, target)
        if spec and spec.loader:
            notify_after_running(spec, functools.partial(_call_back, name))
        return spec


def _call_back(name: str) -> None:
    for callback in list(_callbacks[name]):
        callback()


def notify_after_running(spec: ModuleSpec, callback: Callable[[], object]) -> None:
    spec.loader = _Notifying(spec, callback)  # type: ignore[assignment]


def when_finished(spec: ModuleSpec, callback: Callable[[], object]) -> None:
    """For a module that is being imported: calls back once it has run, or has raised and left `sys.modules`.

    Python marks the spec meanwhile. To wait for that mark to be dropped adds no frame to tracebacks and warnings.
    """
    vars(spec)["_initializing"] = _Mark(callback)


class _Mark:
    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback

    def __del__(self) -> None:
        self._callback()


class _Notifying:
    """Stands in for a loader until the module runs."""

    def __init__(self, spec: ModuleSpec, callback: Callable[[], object]) -> None:
        self._spec, self._loader, self._callback = spec, spec.loader, callback

    def __getattr__(self, attribute: str) -> object:
        return getattr(self._loader, attribute)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._callback()
