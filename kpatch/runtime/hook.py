"""The import hook. It rejects a module by its last name before it does anything else."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Protocol

from kpatch.process.after_import import spec_from_others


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
        self._thread = threading.local()
        self._is_installed = False

    def watch(self, paths: Sequence[str], modules: Sequence[str]) -> None:
        self.file_names |= {os.path.basename(path) for path in paths}
        self.stems |= {part for name in modules for part in name.split(".")}
        if not self._is_installed:
            self._is_installed = True
            self._install()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For while this thread looks for modules itself."""
        was_paused, self._thread.is_paused = getattr(self._thread, "is_paused", False), True
        try:
            yield
        finally:
            self._thread.is_paused = was_paused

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
        if name.rpartition(".")[2] not in self.stems or getattr(self._thread, "is_paused", False):
            return None
        with self.paused():
            spec = self.client.importing(name) or spec_from_others(self, name, path, target)
        is_ours = (
            getattr(getattr(spec and spec.loader, "get_code", None), "__func__", None) is SourceFileLoader.get_code
        )
        if spec and spec.origin and spec.has_location and not is_ours and self.client.is_target(spec.origin):
            spec.loader = SourceFileLoader(name, spec.origin)
        return spec
