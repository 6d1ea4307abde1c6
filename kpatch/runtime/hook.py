"""The import hook. It changes only which file a module is loaded from, and not what loads it."""

from __future__ import annotations

import contextlib
import copy
import marshal
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Protocol

from kpatch import cache
from kpatch.errors import KpatchError
from kpatch.process.after_import import notify_after_running, spec_from_others, when_imported


class Client(Protocol):
    def importing(self, name: str) -> ModuleSpec | None:
        """Called before a watched name is looked for. Returns the spec of a module that a recipe creates."""

    def found(self, spec: ModuleSpec) -> None:
        """Called with what the import has found for a watched name."""

    def file_for(self, path: str) -> str:
        """The file to load in the place of another; mostly the same."""

    def running(self, path: str, name: str = "") -> bool:
        """Called as a file that `file_for` gave starts to run, as module `name` if any. True for a rendering."""

    def counted(self, test: FunctionType, holds: Callable[..., bool]) -> Callable[..., bool]:
        """What is to take the place of a guard's function, `holds`, in a rendering."""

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
        self.kpatch_counted = client.counted
        """A rendering looks for this among the finders, and runs as well without it."""

    def watch(self, paths: Iterable[str], modules: Sequence[str]) -> None:
        self.file_names.update(map(os.path.basename, paths))
        for name in modules:
            self._stems.update(name.split("."))
            if "." in name:
                self._packages.add(name.rpartition(".")[0])
        if not self._is_installed:
            self._is_installed = True
            self._follow_loaders()
            self._come_first()
            when_imported("runpy", self._follow_runpy)

    @contextlib.contextmanager
    def paused(self, is_paused: bool = True) -> Iterator[None]:
        """For while this thread looks for modules itself."""
        was_paused = getattr(self._thread, "is_paused", False)
        self._thread.is_paused = is_paused
        try:
            yield
        finally:
            self._thread.is_paused = was_paused

    def _follow_loaders(self) -> None:
        stock_create_module, stock_get_code = SourceFileLoader.create_module, SourceFileLoader.get_code

        def create_module(loader: SourceFileLoader, spec: ModuleSpec) -> ModuleType | None:
            self._come_first()
            if self._is_watched(loader.path):
                self._redirect(loader, spec)
            return stock_create_module(loader, spec)

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            if self._is_watched(loader.path):
                self._redirect_module(loader, name)
                if self._client.running(loader.path, name):
                    return _code_of(loader)
            return stock_get_code(loader, name)

        SourceFileLoader.create_module = create_module  # type: ignore[method-assign,assignment]
        SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]

    def _follow_runpy(self) -> None:
        """`runpy.run_path` reads its file without a loader."""
        names = vars(sys.modules["runpy"])
        stock = names["_get_code_from_file"]

        def get_code_from_file(*arguments: str) -> object:
            *others, path = arguments  # The others differ between versions of Python.
            if self._is_watched(path):
                path = self._client.file_for(os.fspath(path))
                self._client.running(path)
            return stock(*others, path)

        names["_get_code_from_file"] = get_code_from_file

    def _come_first(self) -> None:
        """pytest and aiter put finders of their own in front. The list is replaced whole, for other threads."""
        if sys.meta_path[0] is not self:
            others = [finder for finder in sys.meta_path if finder is not self]
            sys.meta_path = [self, *others]

    def _is_watched(self, path: str) -> bool:
        return os.fsdecode(path).rpartition(os.sep)[2] in self.file_names

    def _redirect(self, loader: SourceFileLoader, spec: ModuleSpec | None) -> None:
        path = os.fspath(loader.path)
        loader.path = self._client.file_for(path)
        if spec and spec.origin == path:
            point(spec, loader.path)

    def _redirect_module(self, loader: SourceFileLoader, name: str) -> None:
        """Another thread may have applied a recipe since the module was made."""
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        spec = namespace.get("__spec__") if namespace.get("__loader__") is loader else None
        self._redirect(loader, spec)
        if spec and spec.origin == loader.path:
            namespace["__file__"] = loader.path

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
            return PathFinder.find_spec(name, self._client.mirror_folders(package))
        if spec.origin and spec.has_location:
            spec = self._served(spec, spec.origin, target)
        self._client.found(spec)
        return spec

    def _served(self, spec: ModuleSpec, origin: str, target: ModuleType | None) -> ModuleSpec:
        served = self._client.file_for(origin)
        if served == origin:
            return spec
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = copy.copy(spec.loader)
            spec.loader.path = served
            point(spec, served)
        else:
            spec = self._found_again(spec, served, target)
        if getattr(type(spec.loader), "get_code", None) is not SourceFileLoader.get_code:
            notify_after_running(spec, lambda: self._client.running(served, spec.name))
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


def _code_of(loader: SourceFileLoader) -> CodeType:
    """That of a rendering. Python would run a damaged .pyc, so the bytecode is kept where it has a checksum."""

    def compiled() -> CodeType:
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    if type(loader) is not SourceFileLoader:  # Another tool's loader may compile it in its own way.
        return compiled()
    key = "bytecode", loader.path, sys.version, sys.flags.optimize  # A mirror is named after its content.
    return marshal.loads(cache.cached(key, lambda: marshal.dumps(compiled())))


def point(spec: ModuleSpec, path: str) -> None:
    """Give a spec another file. A package keeps the folder in which it finds its modules."""
    if spec.origin != path:
        spec.origin, spec.cached = path, None
