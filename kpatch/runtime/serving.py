"""Decides which file each module is loaded from, for one bundle."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import FunctionType

from kpatch import cache
from kpatch.errors import DriftError
from kpatch.plan.bundle import Bundle
from kpatch.process.modules import Namespace
from kpatch.rewrite.rendered import RenderedFile
from kpatch.runtime import mirror
from kpatch.runtime.live import LivePatch
from kpatch.sources.folders import Sources


class Serving:
    def __init__(self, bundle: Bundle, patches: Mapping[str, LivePatch]) -> None:
        self.bundle = bundle
        self.files = {os.path.realpath(file.path): file for file in bundle.files}
        self._by_module = {file.module: file for file in bundle.files}
        self._patches = patches
        self._packages_with_data = {file.package for file in bundle.data}

    @functools.cached_property
    def _data_entries(self) -> list[mirror.MirroredFile]:
        return mirror.entries_of(self.bundle.data)

    @functools.cached_property
    def _data_mirror(self) -> mirror.Mirror:
        """One without patched modules, since a package goes on looking there after those are reverted."""
        return mirror.Mirror(self._data_entries)

    @functools.cached_property
    def _mirror(self) -> mirror.Mirror:
        entries = {entry.path: entry for entry in self._data_entries}
        entries |= {file.path: mirror.entry_of(file) for file in self.bundle.files}
        return mirror.Mirror(list(entries.values()))

    def file_at(self, path: str) -> RenderedFile | None:
        return self.files.get(cache.installed_file(path))

    def path_of(self, file: RenderedFile) -> str:
        return self._mirror.path_of(file.path)

    def created_spec(self, name: str) -> ModuleSpec | None:
        """That of a module that a recipe creates, or of a package that is there only to hold one."""
        created = {module: file for module, file in self._by_module.items() if file.stamp is None}
        if name in created:
            path = created[name].path
            return spec_from_file_location(name, path, loader=SourceFileLoader(name, path))
        holds_one = any(module.startswith(f"{name}.") for module in created)
        if holds_one and not os.path.isdir(Sources().folder(name) or ""):
            return ModuleSpec(name, None, is_package=True)
        return None

    def require_planned_file(self, spec: ModuleSpec) -> None:
        file = self._by_module.get(spec.name)
        if file and spec.has_location and self.file_at(spec.origin or "") is None:
            raise DriftError(f"{spec.name} is being imported from {spec.origin}, but its patch is for {file.path}")

    def redirect_package(self, spec: ModuleSpec) -> None:
        """A package with changed data files is served whole from a mirror, as any of its modules may look for them."""
        if spec.name not in self._packages_with_data or not spec.submodule_search_locations:
            return
        first, *others = spec.submodule_search_locations
        folder = self._data_mirror.path_of(cache.unmirrored(os.path.abspath(first)))
        spec.submodule_search_locations = [folder, *others]
        if spec.origin and self.file_at(spec.origin) is None:
            spec.origin, spec.cached = os.path.join(folder, os.path.basename(spec.origin)), None
            spec.loader = SourceFileLoader(spec.name, spec.origin)

    def start(self, file: RenderedFile) -> None:
        """Called as a rendered module starts to run."""
        provide_support(file)
        for alias in file.support:
            on_doubt = getattr(sys.modules[alias], "on_doubt", None)
            if on_doubt is not None and self._doubt not in on_doubt:
                on_doubt.append(self._doubt)

    def go_live(self, file: RenderedFile, namespace: Namespace | None = None) -> None:
        """`namespace` is the module's, if that has run to its end."""
        for patch in self._patches_in(file):
            name = file.doubtful_defs.get(patch.key)
            if name and namespace is not None and not _is_defined_here(name, namespace):
                patch.fail(f"{file.module} has replaced {name}, or has not defined it")
            else:
                patch.go_live()

    def fail(self, file: RenderedFile, reason: str) -> None:
        for patch in self._patches_in(file):
            patch.fail(reason)

    def _patches_in(self, file: RenderedFile) -> list[LivePatch]:
        """Another thread may have reverted some."""
        return [self._patches[key] for key in file.patches if key in self._patches]

    def counted(self, file: RenderedFile, test: FunctionType, holds: Callable[..., bool]) -> Callable[..., bool]:
        from kpatch.runtime.counting import counting

        guard = next(guard for guard in file.guards if guard.name == test.__name__)
        if guard.patch not in self._patches:  # Another thread has reverted it since the module began to run.
            return holds
        return counting(guard, self._patches[guard.patch], test, holds)

    def _doubt(self, key: str, reason: str) -> None:
        """Called by a launch guard that chooses the original because of a cache."""
        if key in self._patches:
            self._patches[key].declined(reason)

    def mirror_folders(self, package: str) -> list[str]:
        neighbours = [file for file in self.bundle.files if file.module.rpartition(".")[0] == package]
        return [os.path.dirname(self.path_of(file)) for file in neighbours if b"__file__" in file.content]


def _is_defined_here(name: str, namespace: Namespace) -> bool:
    import inspect

    function = inspect.unwrap(namespace[name]) if name in namespace else None
    return isinstance(function, FunctionType) and function.__globals__ is namespace and function.__name__ == name


def provide_support(file: RenderedFile) -> None:
    """Let a rendering import the modules of `kpatch.support` under the names that a diff would give them."""
    package = __name__.partition(".")[0]  # An export has them under another name.
    for alias in file.support:
        name = alias.rpartition(".")[2]
        sys.modules.setdefault(alias, importlib.import_module(f"{package}.support.{name}"))
