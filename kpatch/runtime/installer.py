"""Puts a bundle into effect in this process. Every change is prepared in full before any of it is made.

It reads no recipe and renders nothing, and so runs unchanged inside an export.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from typing import Protocol

from kpatch import cache
from kpatch.changes.interface import Active, Change
from kpatch.errors import ConflictError, KpatchError, TooLateError, log
from kpatch.libraries.interface import Commit, Late, Patched
from kpatch.libraries.registry import LIBRARIES, KernelLibrary
from kpatch.plan.bundle import Bundle
from kpatch.process import environment
from kpatch.process.after_import import when_imported
from kpatch.process.modules import attributes_of, is_half_imported, loaded_modules
from kpatch.rewrite.rendered import RenderedFile
from kpatch.runtime.hook import Hook
from kpatch.runtime.live import LivePatch, Roster
from kpatch.runtime.serving import Serving
from kpatch.sources.folders import Sources

ANCESTORS = "KPATCH_ANCESTORS"
"""The addresses of the boards that want to hear what goes live in a child, one to a line."""


class Owner(Protocol):
    """What the bundles come from."""

    def refresh(self) -> None:
        """Install another bundle, or raise, if the sources are no longer those that this one was made for."""

    def variables_for_children(self) -> Mapping[str, str]: ...

    def is_inherited(self, recipe: str) -> bool: ...


class ImportInProgress(Exception):
    """Another thread, or this one, is running a module that is to change."""

    def __init__(self, name: str) -> None:
        self.name = name

    def wait(self) -> None:
        with contextlib.suppress(Exception):  # The thread that began the import reports its failure.
            importlib.import_module(self.name)
        if is_half_imported(attributes_of(sys.modules.get(self.name))):
            raise TooLateError(f"{self.name} is half imported; apply the recipe before or after that import")


class Installer:
    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self.lock = threading.RLock()
        self.hook = Hook(self)
        self.roster = Roster()
        self.roster.ancestors = os.environ.get(ANCESTORS, "").splitlines()
        self._serving = Serving(self.roster.bundle, {})
        self._active: dict[str, Active[Change]] = {}
        self.served: dict[str, RenderedFile] = {}
        """Every rendering that has been handed out, by its file name."""
        self._address = self.roster.board.address
        for library in LIBRARIES:
            when_imported(library.module, functools.partial(self._library_imported, library))
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self._at_exit)

    def install(self, bundle: Bundle) -> Commit:
        """Call it with `lock` held, and the step that it returns without. Raises ImportInProgress."""
        old, old_patches = self._serving, self.roster.patches
        patches = self.roster.patches_for(bundle)
        new = Serving(bundle, patches)
        # Watching comes before the look at what is imported, so that no import can slip in between.
        self.hook.watch([*new.files, *(file.path for file in bundle.files)], _watched_modules(bundle))
        _require_data_unread(old.bundle, bundle)
        active = self._active_changes(bundle, patches)
        variables, commits = self._activate(active)
        moved = {*patches.values()} ^ {*old_patches.values()}
        self._serving = new  # Code that a late change adds may import modules that this bundle patches or creates.
        try:
            with self.hook.paused(False):
                late_commits, finish = self._prepare_running(old, new, moved)
        except BaseException:
            self._serving = old
            if any(patch.is_live for patch in moved - {*old_patches.values()}):
                self._take_back(new, old, moved)
            raise
        commits += late_commits
        self._active = active
        self.roster.adopt(bundle, patches)
        self._set_variables(variables)
        for commit in commits:
            commit()
        self._announce(old.bundle, bundle)
        return finish

    def _prepare_running(self, old: Serving, new: Serving, moved: set[LivePatch]) -> tuple[list[Commit], Commit]:
        """The steps that change what has already run, and the one that finishes them."""
        if not self._has_run(old, new, moved):
            return self._prepare_libraries(None), _nothing
        from kpatch.runtime.late.move import LateMove

        move = LateMove(old, new, self.served, {patch.key for patch in moved})
        return [*self._prepare_libraries(move.late), move.prepare()], move.finish

    def _take_back(self, failed: Serving, old: Serving, moved: set[LivePatch]) -> None:
        """From the modules that were imported while a bundle that then failed was being prepared."""
        from kpatch.runtime.late.move import LateMove

        with contextlib.suppress(KpatchError):
            LateMove(failed, old, self.served, {patch.key for patch in moved}).prepare()()

    def _set_variables(self, variables: Mapping[str, str]) -> None:
        for_children = dict(self._owner.variables_for_children())
        if self.roster.bundle.parts:
            for_children[ANCESTORS] = "\n".join(self.addresses)
        self.hook.kpatch_claims = {*self.served, *(f"${name}" for name in variables)}
        environment.assign({**variables, **for_children})

    @property
    def addresses(self) -> list[str]:
        """Of the processes that will say at their exit what never went live: those that applied a recipe themselves."""
        has_own = not all(self._owner.is_inherited(part.name) for part in self.roster.bundle.parts)
        return [*self.roster.ancestors, self._address] if has_own else list(self.roster.ancestors)

    def _active_changes(self, bundle: Bundle, patches: Mapping[str, LivePatch]) -> dict[str, Active[Change]]:
        active = {}
        for part in bundle.parts:
            for key, change in part.changes.items():
                stays = patches[key] is self.roster.patches.get(key)
                active[key] = self._active[key] if stays else Active(change, patches[key])
        return active

    def _activate(self, active: Mapping[str, Active[Change]]) -> tuple[dict[str, str], list[Commit]]:
        variables: dict[str, str] = {}
        commits = []
        for kind in dict.fromkeys(type(each.change) for each in [*active.values(), *self._active.values()]):
            before = [each for each in self._active.values() if type(each.change) is kind]
            after = [each for each in active.values() if type(each.change) is kind]
            activation = kind.activate(before, after)
            for name, value in activation.variables.items():
                self._require_unclaimed(f"${name}")
                if variables.setdefault(name, value) != value:
                    raise ConflictError(f"{after[0].change.label} and another change both set {name}")
            if activation.commit:
                commits.append(activation.commit)
        return variables, commits

    def _has_run(self, old: Serving, new: Serving, moved: set[LivePatch]) -> bool:
        """Whether any module may have run that is to change."""
        if not moved:
            return False
        paths = {*old.files, *new.files}
        has_run = any(os.path.realpath(file.path) in paths for file in self.served.values())
        for name, namespace in loaded_modules(tuple(self.hook.file_names)):
            real = os.path.realpath(cache.unmirrored(namespace["__file__"]))
            if real not in paths:
                continue
            if is_half_imported(namespace) and old.files.get(real) != new.files.get(real):
                raise ImportInProgress(name)
            self._require_unclaimed(namespace["__file__"])
            has_run = True
        return has_run

    def _require_unclaimed(self, claim: str) -> None:
        """Where an export is imported beside another, or beside kpatch, each has an installer of its own."""
        for finder in sys.meta_path:
            if finder is not self.hook and claim in getattr(finder, "kpatch_claims", ()):
                raise ConflictError(
                    f"{cache.unmirrored(claim)} is changed twice, by separate exports or by an export and kpatch\n"
                    "  export the recipes together"
                )

    def _prepare_libraries(self, late: Late | None) -> list[Commit]:
        loaded = [library for library in LIBRARIES if library.module in sys.modules]
        return [library.caches().prepare(self._patched(), late) for library in loaded]

    def _library_imported(self, library: KernelLibrary) -> None:
        if self._serving.bundle.parts:
            library.caches().prepare(self._patched(), None)()

    def _patched(self) -> Patched:
        files = self._serving.files
        return Patched(files, self.served, cache.digest(b"".join(file.content for file in files.values())))

    def _announce(self, old: Bundle, new: Bundle) -> None:
        for part in new.parts:
            if part.state == "not-needed" and not part.has_includes and part not in old.parts:
                log(f"{part.name} is not needed: upstream already has the change")
        for active in self._active.values():
            if not active.change.waits_for_import:
                active.tally.go_live()

    def _after_fork(self) -> None:
        self.lock = threading.RLock()
        self.roster.start_afresh(self.addresses)
        self._address = self.roster.board.address

    def _at_exit(self) -> None:
        own = [part.name for part in self.roster.bundle.parts if not self._owner.is_inherited(part.name)]
        if own:
            from kpatch.runtime.status import log_unused

            log_unused(self.roster, own)

    # What follows is the hook's `Client`.

    def importing(self, name: str) -> ModuleSpec | None:
        """A module may turn up, or move, when `sys.path` changes after a recipe was applied."""
        is_concerned = any(name in (module, module.partition(".")[0]) for module in self._serving.bundle.modules)
        is_installing = self._serving.bundle is not self.roster.bundle
        if is_concerned and name not in sys.modules and not is_installing:
            with _logged():
                self._owner.refresh()
        return self._serving.created_spec(name)

    def found(self, spec: ModuleSpec) -> None:
        with _logged(), self.hook.paused():
            self._serving.require_planned_file(spec)
            self._serving.redirect_package(spec)

    def file_for(self, path: str) -> str:
        with self.lock:
            file = self._serving.file_at(path)
        if file and self.served.get(path) is file:
            return path
        if file and file.stamp is not None and file.stamp != Sources().stamp(file.path):
            with _logged(), self.hook.paused():
                self._owner.refresh()
        with self.lock, _logged(), self.hook.paused():
            file = self._serving.file_at(path)
            if file is None:
                return cache.unmirrored(path) if path in self.served else path
            self._require_unclaimed(path)
            served = self._serving.path_of(file)
            self.served[served] = file
            self.hook.kpatch_claims.add(served)
            return served

    def prepare(self, spec: ModuleSpec) -> None:
        file = self.served.get(spec.origin or "")
        if file:
            self._serving.equip(spec, file)

    def running(self, path: str) -> None:
        with self.lock:
            file = self.served.get(path)
            if file:
                self._serving.run(file)

    def mirror_folders(self, package: str) -> list[str]:
        return self._serving.mirror_folders(package)


def _watched_modules(bundle: Bundle) -> list[str]:
    return [*bundle.modules, *(file.module for file in bundle.files), *(file.package for file in bundle.data)]


def _require_data_unread(old: Bundle, new: Bundle) -> None:
    for file in {*old.data} ^ {*new.data}:
        if file.package in sys.modules:
            raise TooLateError(
                f"{file.package} is already imported, and may have read {file.path} or kept its path\n"
                "  nothing was changed; apply the recipe before the import, and revert it by starting a new process"
            )


@contextlib.contextmanager
def _logged() -> Iterator[None]:
    """The importer may well swallow the exception."""
    try:
        yield
    except KpatchError as error:
        log(f"error: {error}")
        raise


def _nothing() -> None:
    pass


def until_imports_end(step: Callable[[], Commit], installer: Installer) -> None:
    """Run a step that installs a bundle, again if it has to wait for a module that is being imported."""
    while True:
        try:
            with installer.lock:
                finish = step()
        except ImportInProgress as pending:
            pending.wait()
        else:
            finish()
            return
