"""The import hook. It rejects a module by its last name before it does anything else."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Protocol


class Client(Protocol):
    def code_for(self, path: str) -> CodeType | None:
        """The patched code of a file; None if it is no target."""

    def is_target(self, path: str) -> bool: ...

    def importing(self, name: str) -> ModuleSpec | None:
        """Called for a watched name. Returns the spec of a module that a recipe creates."""


class Hook:
    """Serves patched code from `SourceFileLoader.get_code`, which every ordinary import and load by path goes
    through, and which alone touches `.pyc` files. As a finder, it steers targets away from other loaders."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.file_names: set[str] = set()
        self.stems: set[str] = set()
        self.after_import: dict[str, Callable[[], object]] = {}
        self.busy = threading.local()
        """Set while this thread looks for modules itself."""
        self._is_installed = False

    def watch(self, paths: Sequence[str], modules: Sequence[str]) -> None:
        self.file_names |= {os.path.basename(path) for path in paths}
        names = [*modules, *self.after_import]
        self.stems |= {part for name in names for part in name.split(".")}
        if not self._is_installed:
            self._is_installed = True
            self._install()

    def _install(self) -> None:
        stock = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            self._come_first()
            is_watched = os.fspath(loader.path).rpartition(os.sep)[2] in self.file_names
            return (is_watched and self.client.code_for(os.fspath(loader.path))) or stock(loader, fullname)

        SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
        self._come_first()

    def _come_first(self) -> None:
        """pytest and aiter put finders of their own in front. The list is replaced whole, for other threads."""
        if sys.meta_path[0] is not self:
            sys.meta_path = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.rpartition(".")[2] not in self.stems or getattr(self.busy, "is_set", False):
            return None
        self.busy.is_set = True
        try:
            finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
            spec = self.client.importing(name) or spec
        finally:
            self.busy.is_set = False
        if spec and spec.origin and spec.has_location and self.client.is_target(spec.origin):
            if type(spec.loader).__dict__.get("get_code") is not SourceFileLoader.get_code:
                spec.loader = SourceFileLoader(name, spec.origin)
        if spec and spec.loader and name in self.after_import:
            _call_after_execution(spec.loader, self.after_import[name])
        return spec


def _call_after_execution(loader: Any, callback: Callable[[], object]) -> None:
    execute = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        execute(module)
        callback()

    loader.exec_module = exec_module
