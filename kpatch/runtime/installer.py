"""Puts a bundle into effect in this process. Every change is prepared in full before any of it is made.

It reads no recipe and renders nothing, and so runs unchanged inside an export. What only some bundles need is
imported when one does, since every Python that a server starts comes through here.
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
from types import FunctionType
from typing import TYPE_CHECKING, Protocol

from kpatch import cache
from kpatch.errors import ConflictError, KpatchError, TooLateError, log
from kpatch.libraries.registry import LIBRARIES, KernelLibrary
from kpatch.plan.bundle import Bundle
from kpatch.process import environment
from kpatch.process.after_import import when_finished, when_imported
from kpatch.process.modules import Namespace, attributes_of, is_half_imported, loaded_modules
from kpatch.rewrite.rendered import RenderedFile
from kpatch.runtime.hook import Hook
from kpatch.runtime.live import LivePatch, Roster
from kpatch.runtime.serving import Serving, provide_support
from kpatch.sources.folders import Sources

if TYPE_CHECKING:
    from kpatch.libraries.interface import Commit, Late, Patched
    from kpatch.runtime.activation import ActiveChanges
    from kpatch.runtime.late.move import LateMove

ANCESTORS = "KPATCH_ANCESTORS"
"""The addresses of the boards that want to hear what goes live in a child, one to a line."""


class Owner(Protocol):
    """What the bundles come from."""

    can_patch_late: bool

    def refresh(self) -> None:
        """Install another bundle, or raise, if the sources are no longer those that this one was made for."""

    def variables_for_children(self) -> Mapping[str, str]: ...

    def is_inherited(self, path: str) -> bool:
        """Whether a parent process applied this recipe."""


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
        self._changes: ActiveChanges | None = None
        self.served: dict[str, RenderedFile] = {}
        """Every rendering that has been handed out, by its file name."""
        self._address = self.roster.board.address
        for library in LIBRARIES:
            when_imported(library.module, functools.partial(self._library_imported, library))
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self._at_exit)

    def change(self, step: Callable[[], LateMove | None]) -> None:
        """Run a step that calls `install`, again if it has to wait for a module that is being imported."""
        while True:
            try:
                with self.lock:
                    move = step()
                break
            except ImportInProgress as pending:
                pending.wait()
        if move:
            move.finish()

    def install(self, bundle: Bundle) -> LateMove | None:
        """For a step of `change`. Returns what changed the modules that had already run."""
        old = self._serving
        patches = self.roster.patches_for(bundle)
        new = Serving(bundle, patches)
        # Watching comes before the look at what is imported, so that no import can slip in between.
        self.hook.watch([*new.files, *(file.path for file in bundle.files)], _watched_modules(bundle))
        _require_data_unread(old.bundle, bundle)
        changes = self._prepare_changes(bundle, patches)
        arriving = set(patches.values()).difference(self.roster.patches.values())
        leaving = set(self.roster.patches.values()).difference(patches.values())
        moved = {patch.key for patch in arriving | leaving}
        self._serving = new  # Code that a late change adds may import modules that this bundle patches or creates.
        try:
            with self.hook.paused(False):
                move = self._late_move(old, new, moved) if moved and self._has_run(old, new) else None
                commits = self._prepare_libraries(move.late if move else None)
                if move:
                    commits.append(move.prepare())
        except BaseException:
            self._serving = old
            if any(patch.is_live for patch in arriving):  # In modules that were imported meanwhile
                with contextlib.suppress(KpatchError):
                    self._late_move(new, old, moved).prepare()()
            raise
        self._changes = changes
        self.roster.adopt(bundle, patches)
        self._set_variables(changes.variables if changes else {})
        if changes:
            changes.commit()
        for commit in commits:
            commit()
        for part in bundle.parts:
            if part.is_upstream and part not in old.bundle.parts:
                log(f"{part.name} is not needed: upstream already has the change")
        return move

    def _prepare_changes(self, bundle: Bundle, patches: Mapping[str, LivePatch]) -> ActiveChanges | None:
        if self._changes is None and not any(part.changes for part in bundle.parts):
            return None
        from kpatch.runtime.activation import ActiveChanges

        changes = ActiveChanges(bundle, patches, self._changes)
        for name in changes.variables:
            self._require_unclaimed(f"${name}")
        return changes

    def _has_run(self, old: Serving, new: Serving) -> bool:
        """Whether any module may have run that is to change. Raises ImportInProgress."""
        paths = {*old.files, *new.files}
        # A module may have put another object in its place, or have been loaded from another kind of file.
        imported = [file.module for file in new.files.values() if sys.modules.get(file.module) is not None]
        for name, namespace in loaded_modules(tuple(self.hook.file_names)):
            real = cache.installed_file(namespace["__file__"])
            if real not in paths:
                continue
            if is_half_imported(namespace) and old.files.get(real) != new.files.get(real):
                raise ImportInProgress(name)
            self._require_unclaimed(namespace["__file__"])
            imported.append(name)
        if imported and not self._owner.can_patch_late:
            raise TooLateError(
                f"{imported[0]} is already imported, and this export was made with --early\n"
                "  nothing was changed; import the export first, or export again without --early"
            )
        return bool(imported) or any(os.path.realpath(file.path) in paths for file in self.served.values())

    def _late_move(self, old: Serving, new: Serving, moved: set[str]) -> LateMove:
        from kpatch.runtime.late.move import LateMove

        return LateMove(old, new, self.served, moved)

    def _prepare_libraries(self, late: Late | None) -> list[Commit]:
        commits = []
        for library in LIBRARIES:
            if library.module in sys.modules and self._has_patched_source():
                commits.append(library.caches().prepare(self._patched(), late))
        return commits

    def _library_imported(self, library: KernelLibrary) -> None:
        if self._has_patched_source():
            commit = library.caches().prepare(self._patched(), None)
            commit()

    def _has_patched_source(self) -> bool:
        return bool(self._serving.files or self.roster.bundle.files or self.served)

    def _patched(self) -> Patched:
        from kpatch.libraries.interface import Patched

        files = self._serving.files
        return Patched(files, self.served, cache.digest([file.digest for file in files.values()]))

    def _set_variables(self, variables: Mapping[str, str]) -> None:
        for_children = dict(self._owner.variables_for_children())
        if self.roster.bundle.parts:
            for_children[ANCESTORS] = "\n".join(self.addresses)
        self.hook.kpatch_claims = {*self.served, *(f"${name}" for name in variables)}
        environment.assign({**variables, **for_children})

    def _require_unclaimed(self, claim: str) -> None:
        """Where an export is imported beside another, or beside kpatch, each has an installer of its own."""
        for finder in sys.meta_path:
            if finder is not self.hook and claim in getattr(finder, "kpatch_claims", ()):
                raise ConflictError(
                    f"{cache.unmirrored(claim)} is changed twice, by separate exports or by an export and kpatch\n"
                    "  export the recipes together"
                )

    @property
    def addresses(self) -> list[str]:
        """Of the processes that will say at their exit what never went live: those that applied a recipe themselves."""
        if self._own_recipes():
            return [*self.roster.ancestors, self._address]
        return list(self.roster.ancestors)

    def _own_recipes(self) -> list[str]:
        return [part.path for part in self.roster.bundle.parts if not self._owner.is_inherited(part.path)]

    def start_script_patched(self, variables: Mapping[str, str]) -> None:
        """For `python pkg/mod.py`, as Python starts. No hook sees a script, so Python starts anew on its rendering."""
        script = sys.argv[0]
        if not os.path.isfile(script):
            return
        served = self.file_for(script)
        if served != script and cache.unmirrored(script) == script:
            options = sys.orig_argv[: -len(sys.argv)]
            os.execve(sys.executable, [*options, served, *sys.argv[1:]], variables)
        self.running(served)

    def _after_fork(self) -> None:
        self.lock = threading.RLock()
        self.roster.start_afresh(self.addresses)
        self._address = self.roster.board.address

    def _at_exit(self) -> None:
        if recipes := self._own_recipes():
            from kpatch.runtime.status import log_unused

            log_unused(self.roster, recipes)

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
            if spec.origin not in self.served:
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
            provide_support(file)  # Another tool's loader says nothing until the module has run.
            return served

    def running(self, path: str, name: str = "") -> bool:
        namespace = attributes_of(sys.modules.get(name))
        with self.lock:
            file = self.served.get(path)
            if file is None:
                return False
            self._serving.start(file)
            if is_half_imported(namespace) and namespace.get("__file__") == path:
                when_finished(namespace["__spec__"], lambda: self._finished(file, name, namespace))
            else:  # Nothing tells when a script, or a module that is run by hand, comes to its end.
                self._serving.go_live(file)
            return True

    def _finished(self, file: RenderedFile, name: str, namespace: Namespace) -> None:
        with self.lock:
            if name in sys.modules:
                self._serving.go_live(file, namespace)
            else:
                self._serving.fail(file, f"the import of {name} raised")

    def counted(self, test: FunctionType, holds: Callable[..., bool]) -> Callable[..., bool]:
        file = self.served.get(test.__code__.co_filename)
        return self._serving.counted(file, test, holds) if file else holds

    def mirror_folders(self, package: str) -> list[str]:
        return self._serving.mirror_folders(package)


def _watched_modules(bundle: Bundle) -> list[str]:
    modules = list(bundle.modules)
    modules += [file.module for file in bundle.files]
    modules += [file.package for file in bundle.data]
    return modules


def _require_data_unread(old: Bundle, new: Bundle) -> None:
    for file in set(old.data).symmetric_difference(new.data):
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
