"""Decides which file each module is loaded from, for one bundle."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import FunctionType

from kpatch import cache, support
from kpatch.errors import DriftError
from kpatch.plan.bundle import Bundle
from kpatch.rewrite.rendered import GuardFunction, RenderedFile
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
    def _data_entries(self) -> list[mirror.Entry]:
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
        return self.files.get(os.path.realpath(cache.unmirrored(path)))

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

    def equip(self, spec: ModuleSpec | None, file: RenderedFile) -> None:
        """Give a rendered module what it looks for as it runs."""
        for alias in file.support:
            name = alias.rpartition(".")[2]
            module = sys.modules.setdefault(alias, importlib.import_module(f"{support.__name__}.{name}"))
            if name == "launches" and self._doubt not in module.on_doubt:
                module.on_doubt.append(self._doubt)
        if spec and file.guards:
            vars(spec)["kpatch_watch"] = functools.partial(self._watch, {guard.name: guard for guard in file.guards})

    def run(self, file: RenderedFile) -> None:
        """Called as a rendered module starts to run."""
        self.equip(None, file)
        for key in file.patches:
            if key in self._patches:
                self._patches[key].go_live()

    def _watch(self, guards: Mapping[str, GuardFunction], test: FunctionType, holds: FunctionType) -> object:
        from kpatch.runtime.counting import counting

        guard = guards[test.__name__]
        return counting(guard, self._patches[guard.patch], test, holds)

    def _doubt(self, key: str, reason: str) -> None:
        if key in self._patches:
            self._patches[key].declined(reason)

    def mirror_folders(self, package: str) -> list[str]:
        neighbours = [file for file in self.bundle.files if file.module.rpartition(".")[0] == package]
        return [os.path.dirname(self.path_of(file)) for file in neighbours if b"__file__" in file.content]
