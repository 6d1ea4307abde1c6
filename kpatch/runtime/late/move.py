"""Goes from one bundle to another in a process where some of their modules have run."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Collection, Iterator

from kpatch.cache import installed_file
from kpatch.errors import TooLateError, log
from kpatch.libraries.interface import Commit, Late
from kpatch.process.modules import Namespace, loaded_modules
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.rendered import RenderedFile
from kpatch.rewrite.source import Source
from kpatch.runtime.late.caches import Clearing
from kpatch.runtime.late.callers import Def
from kpatch.runtime.late.heap import Cache, Heap
from kpatch.runtime.late.holders import Holders
from kpatch.runtime.late.module import ModuleChange
from kpatch.runtime.serving import Serving, provide_support


class LateMove:
    """Raises TooLateError, and has then changed nothing, wherever it cannot show that the change would take effect."""

    def __init__(self, old: Serving, new: Serving, served: dict[str, RenderedFile], moved: Collection[str]) -> None:
        self._old, self._new, self._served = old, new, served
        self._heap = Heap(served)
        self._holders = Holders(self._heap)
        leaving = _patches_of(old, moved)
        self._arriving = _patches_of(new, moved)
        self._moved = [*leaving, *self._arriving]
        self._clearing = Clearing([place for patch in self._moved for place in patch.clears], self._heap)
        self._changes: list[tuple[ModuleChange, RenderedFile | None]] = []
        self._forgotten: list[str] = []
        self._warnings: list[str] = []
        for real in {**old.files, **new.files}:
            before, after = old.files.get(real), new.files.get(real)
            if before != after or (after and _depends_on(after, moved)):
                self._add_file(real, before, after)

    @property
    def late(self) -> Late | None:
        if not self._changes and not self._forgotten:
            return None
        return Late(self._heap.kernels, has_clears=any(patch.clears for patch in self._moved))

    def _add_file(self, real: str, before: RenderedFile | None, after: RenderedFile | None) -> None:
        file = after or before
        assert file
        namespaces = self._namespaces_of(real, file)
        if after and not namespaces and sys.modules.get(file.module) is not None:
            raise TooLateError(
                f"{file.module} is already imported, but not from {file.path}\n"
                "  nothing was changed; apply the recipe before the import"
            )
        for namespace in namespaces:
            if file.stamp is None and after is None:
                self._forgotten.append(namespace["__name__"])
                continue
            original = Source("", file.path) if file.stamp is None else self._heap.source_of(file.path)
            new = original
            if after:
                filename = self._new.path_of(after)
                self._served[filename] = after
                new = self._heap.source_of(filename)
            change = ModuleChange(namespace, real, original, new, self._heap)
            change.require_possible()
            for key in self._keys_with_new_results(change, real):
                self._check_results(Def(namespace, key), real)
            self._changes.append((change, after))

    def _keys_with_new_results(self, change: ModuleChange, real: str) -> list[str]:
        """A wrapper changes the results of a def, and not its text."""
        keys = change.changed_keys()
        for patch in _in_file(self._moved, real):
            if patch.is_routed and patch.function and change.has(patch.function) and patch.function not in keys:
                keys.append(patch.function)
        return keys

    def _namespaces_of(self, real: str, file: RenderedFile) -> list[Namespace]:
        """The globals of each module that has run a file."""
        imported = {}
        for _, namespace in loaded_modules((os.path.basename(real), os.path.basename(file.path))):
            if installed_file(namespace["__file__"]) == real:
                imported[namespace["__name__"]] = namespace
        found = list(imported.values())
        for namespace in self._heap.namespaces_of(real):
            # A compiler may have copied a module's globals. The copy has its name, but is no second module.
            namesake = imported.get(namespace.get("__name__"))
            is_known = namesake is not None and namesake.get("__spec__") is namespace.get("__spec__")
            if "__file__" in namespace and not is_known:
                found.append(namespace)
        return found

    def _check_results(self, changed: Def, real: str) -> None:
        """Have the caches emptied that may be, and raise if an old result would live on elsewhere."""
        arriving = _in_file(self._arriving, real)
        own_caches = self._heap.made_by(real, changed.key).caches
        self._clearing.add(own_caches)
        is_called = any(cache.cache_info().misses for cache in own_caches)
        if arriving and is_called and not any(patch.clears for patch in arriving):
            raise TooLateError(
                f"{arriving[0].label}: {changed.key} has already been called, and its callers may keep the result\n"
                "  nothing was changed; apply the recipe earlier, or list every cache above the function in `clears`; "
                f'if there is none, write clears = ["{changed.full_name}"]'
            )
        for holder in self._holders.of(changed):
            if self._clearing.covers(holder.store):
                continue
            complaint = f"{holder.description} already holds a result of {changed.full_name}"
            if arriving:
                advice = "" if holder.store is None else ", or list that cache in `clears`"
                raise TooLateError(
                    f"{arriving[0].label}: {complaint}\n  nothing was changed; apply the recipe earlier{advice}"
                )
            # To refuse a revert would leave all of the patch in place.
            if isinstance(holder.store, Cache):
                self._clearing.add([holder.store])
            else:
                self._warnings.append(f"{complaint}, which stays as it is")

    def prepare(self) -> Commit:
        """Runs the code that the patches add, which may raise."""
        commits: list[Commit] = [functools.partial(_forget_module, name) for name in self._forgotten]
        with _restored_on_failure([change.namespace for change, _ in self._changes]):
            for change, file in self._changes:
                if file:
                    provide_support(file)
                    commits.append(functools.partial(self._new.start, file))
                    commits.append(functools.partial(self._new.go_live, file, change.namespace))
                change.add_names()
                commits += change.prepare()

        def commit() -> None:
            for step in commits:
                step()
            self._clearing.start()
            for warning in self._warnings:
                log(warning)

        return commit

    def finish(self) -> None:
        self._clearing.finish()


def _depends_on(file: RenderedFile, patches: Collection[str]) -> bool:
    keys = [*file.patches, *(guard.patch for guard in file.guards)]
    return any(key in patches for key in keys)


def _patches_of(serving: Serving, keys: Collection[str]) -> list[SourcePatch]:
    return [patch for part in serving.bundle.parts for patch in part.patches if patch.key in keys]


def _in_file(patches: list[SourcePatch], real: str) -> list[SourcePatch]:
    return [patch for patch in patches if os.path.realpath(patch.path) == real]


@contextlib.contextmanager
def _restored_on_failure(namespaces: list[Namespace]) -> Iterator[None]:
    copies = [dict(namespace) for namespace in namespaces]
    try:
        yield
    except BaseException:
        for namespace, before in zip(namespaces, copies):
            namespace.update(before)
            for name in namespace.keys() - before.keys():
                del namespace[name]
        raise


def _forget_module(name: str) -> None:
    """Undo the import of a module that a recipe created."""
    sys.modules.pop(name, None)
    package, _, attribute = name.rpartition(".")
    with contextlib.suppress(KeyError, AttributeError):
        delattr(sys.modules[package], attribute)
