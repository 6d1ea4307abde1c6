"""The import hook. It changes only which file a module is loaded from, and not what loads it."""

from __future__ import annotations

import contextlib
import copy
import marshal
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Protocol

from kpatch import cache
from kpatch.errors import KpatchError
from kpatch.process.after_import import notify_after_running, spec_from_others


class Client(Protocol):
    def importing(self, name: str) -> ModuleSpec | None:
        """Called before a watched name is looked for. Returns the spec of a module that a recipe creates."""

    def found(self, spec: ModuleSpec) -> None:
        """Called with what the import has found for a watched name."""

    def file_for(self, path: str) -> str:
        """The file to load in the place of another; mostly the same."""

    def prepare(self, spec: ModuleSpec) -> None:
        """Called for the spec of a file that `file_for` gave."""

    def running(self, path: str) -> None: ...

    def mirror_folders(self, package: str) -> list[str]:
        """Where a patched module may have put files beside itself."""


class Hook:
    """A finder, which rejects a module by its last name before it does anything else.

    A module that is loaded by its path, or through a finder ahead of this one, is caught in `SourceFileLoader`.
    Neither method that is replaced there is on the stack while a module runs, so tracebacks and warnings are as usual.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self.file_names: set[str] = set()
        self._stems: set[str] = set()
        self._packages: set[str] = set()
        self._thread = threading.local()
        self._is_installed = False
        self.kpatch_claims: set[str] = set()
        """The files that it has handed out and the variables that are set with it. The hook of an export, which is of
        another class, looks here."""

    def watch(self, paths: Iterable[str], modules: Sequence[str]) -> None:
        self.file_names |= {os.path.basename(path) for path in paths}
        self._stems |= {part for name in modules for part in name.split(".")}
        self._packages |= {name.rpartition(".")[0] for name in modules} - {""}
        if not self._is_installed:
            self._is_installed = True
            self._install()

    @contextlib.contextmanager
    def paused(self, is_paused: bool = True) -> Iterator[None]:
        """For while this thread looks for modules itself."""
        was_paused = getattr(self._thread, "is_paused", False)
        self._thread.is_paused = is_paused
        try:
            yield
        finally:
            self._thread.is_paused = was_paused

    def _install(self) -> None:
        stock_create_module, stock_get_code = SourceFileLoader.create_module, SourceFileLoader.get_code

        def create_module(loader: SourceFileLoader, spec: ModuleSpec) -> ModuleType | None:
            self._come_first()
            if self._is_watched(loader):
                self._redirect(loader, spec)
            return stock_create_module(loader, spec)

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            if not self._is_watched(loader):
                return stock_get_code(loader, name)
            self._redirect_module(loader, name)
            path = os.fspath(loader.path)
            self._client.running(path)
            if cache.unmirrored(path) == path:
                return stock_get_code(loader, name)
            return _code_of(loader, path)

        SourceFileLoader.create_module = create_module  # type: ignore[method-assign,assignment]
        SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
        self._come_first()

    def _come_first(self) -> None:
        """pytest and aiter put finders of their own in front. The list is replaced whole, for other threads."""
        if sys.meta_path[0] is not self:
            sys.meta_path = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def _is_watched(self, loader: SourceFileLoader) -> bool:
        return os.fspath(loader.path).rpartition(os.sep)[2] in self.file_names

    def _redirect(self, loader: SourceFileLoader, spec: ModuleSpec | None) -> None:
        path = os.fspath(loader.path)
        loader.path = self._client.file_for(path)
        if spec and spec.origin == path:
            point(spec, loader.path)
            self._client.prepare(spec)

    def _redirect_module(self, loader: SourceFileLoader, name: str) -> None:
        """Another thread may have applied a recipe since the module was made."""
        module = sys.modules.get(name)
        is_its_module = getattr(module, "__dict__", {}).get("__loader__") is loader
        self._redirect(loader, module.__spec__ if module and is_its_module else None)
        if module and is_its_module and module.__spec__ and module.__spec__.origin == loader.path:
            module.__file__ = loader.path

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, stem = name.rpartition(".")
        if stem not in self._stems and package not in self._packages:
            return None
        if getattr(self._thread, "is_paused", False):
            return None
        with self.paused():
            spec = self._client.importing(name)
        spec = spec or spec_from_others(self, name, path, target)
        if spec is None:
            folders = self._client.mirror_folders(package)
            return PathFinder.find_spec(name, folders) if folders else None
        if spec.origin and spec.has_location:
            spec = self._served(spec, spec.origin, target)
        self._client.found(spec)
        return spec

    def _served(self, spec: ModuleSpec, origin: str, target: ModuleType | None) -> ModuleSpec:
        served = self._client.file_for(origin)
        if served == origin:
            self._client.prepare(spec)
            return spec
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = copy.copy(spec.loader)
            spec.loader.path = served
            point(spec, served)
        else:
            spec = self._found_again(spec, served, target)
        self._client.prepare(spec)
        if getattr(type(spec.loader), "get_code", None) is not SourceFileLoader.get_code:
            notify_after_running(spec, lambda: self._client.running(served))
        return spec

    def _found_again(self, spec: ModuleSpec, served: str, target: ModuleType | None) -> ModuleSpec:
        """Have whichever tool made a spec make one for the file in the mirror."""
        folder = os.path.dirname(served)
        if spec.submodule_search_locations is not None:
            folder = os.path.dirname(folder)
        again = spec_from_others(self, spec.name, [folder], target)
        if again is None or again.origin != served:
            raise KpatchError(f"{spec.name} is loaded by {type(spec.loader).__name__}, which cannot be given its patch")
        again.submodule_search_locations = spec.submodule_search_locations
        return again


def _code_of(loader: SourceFileLoader, path: str) -> CodeType:
    """For a file in a mirror. Python would run a damaged .pyc, so the bytecode is kept where it has a checksum."""
    content = loader.get_data(path)
    if type(loader) is not SourceFileLoader:  # Another tool's loader may compile it in its own way.
        return loader.source_to_code(content, path)
    key = "bytecode", path, cache.digest(content), sys.version, sys.flags.optimize
    return marshal.loads(cache.cached(key, lambda: marshal.dumps(loader.source_to_code(content, path))))


def point(spec: ModuleSpec, path: str) -> None:
    """Give a spec another file. A package keeps the folder in which it finds its modules."""
    if spec.origin != path:
        spec.origin, spec.cached = path, None
