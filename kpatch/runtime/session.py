"""What is applied in this process. Every change of it is prepared in full before any of it is made."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import importlib
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import TYPE_CHECKING, Any

from kpatch.errors import KpatchError, TooLateError, log
from kpatch.plan.plan import Plan, plan_with_includes
from kpatch.process import environment
from kpatch.process.after_import import when_imported
from kpatch.process.modules import loaded_modules
from kpatch.runtime import children, jit_caches, stale
from kpatch.runtime.adapters import adapter
from kpatch.runtime.hook import Hook
from kpatch.runtime.live import LivePatch
from kpatch.runtime.target import Target, targets_of
from kpatch.runtime.variables import prepare as variables_of
from kpatch.sources.folders import Sources

if TYPE_CHECKING:
    from kpatch.runtime.instance import Instance
    from kpatch.runtime.sites import Commit, Site
    from kpatch.runtime.status import Status


class _ImportInProgress(Exception):
    pass


class Session:
    def __init__(self) -> None:
        self.requested: list[str] = []
        self.plans: dict[str, Plan] = {}
        self._patches: dict[tuple[str, str], LivePatch] = {}
        self._targets: dict[str, Target] = {}
        self._served: dict[str, Target] = {}
        self._instances: dict[int, Instance] = {}
        self._lock = threading.RLock()
        self._hook = Hook(self)
        for module, name in jit_caches.ADAPTERS.items():
            when_imported(module, lambda name=name: self.plans and adapter(name).install())  # type: ignore[misc]
        when_imported("multiprocessing.spawn", children.follow_multiprocessing)
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(lambda: self.status().log_unused())

    @property
    def patches(self) -> list[LivePatch]:
        return list(self._patches.values())

    def move(
        self, choose: Callable[[list[str]], list[str]], fresh: Collection[str] = (), may_be_absent: bool = False
    ) -> list[str]:
        """Apply the recipes that `choose` makes of the present ones; those in `fresh` are read again.

        Returns the ones that were applied before.
        """
        while True:
            try:
                with self._lock, _collector_paused():
                    before, requested = self.requested, choose(self.requested)
                    finish = self._move(requested, self._plan(requested, fresh, may_be_absent))
                finish()
                return before
            except _ImportInProgress as pending:
                self._wait_for_import(pending.args[0])

    def _wait_for_import(self, name: str) -> None:
        with contextlib.suppress(Exception):  # The thread that began the import reports its failure.
            importlib.import_module(name)
        if _is_importing(name):
            raise TooLateError(f"{name} is half imported; apply the recipe before or after that import")

    def _move(self, requested: list[str], plans: dict[str, Plan]) -> Commit:
        patches = {
            (path, change.label): LivePatch(plan.name, change)
            for path, plan in plans.items()
            for change in plan.changes
        }
        patches |= {
            key: old for key, old in self._patches.items() if key in patches and patches[key].change == old.change
        }
        targets = targets_of([(plans[path], patch) for (path, _), patch in patches.items()], self._targets)
        # Watching comes before the look at what is imported, so that no import can slip in between.
        paths = [*targets, *(target.path for target in targets.values())]
        self._hook.watch(paths, [module for plan in plans.values() for module in plan.modules])
        moved = {*patches.values()} ^ {*self._patches.values()}
        variables, commits = variables_of(list(self.plans.values()), list(plans.values()))
        clearing = stale.Clearing(moved, arriving={*patches.values()} & moved)
        running = self._running(targets, commits)
        for _, target, sites in running:
            clearing.add(sites, target)
        commits.append(jit_caches.prepare([patch.change for patch in patches.values()]))

        before = self.requested, self.plans
        self.requested, self.plans, self._patches, self._targets = requested, plans, patches, targets
        try:
            # Added statements may import modules that these recipes patch or create, so those come first.
            for instance, target, sites in running:
                instance.add_names(target)
                commits += [*(site.prepare(target) for site in sites), functools.partial(instance.adopt, target)]
        except Exception:
            self._move(*before)
            raise
        environment.assign({**variables, **children.variables(requested)})
        for commit in commits:
            commit()
        for plan in plans.values():
            if plan != before[1].get(plan.path):
                _announce(plan)
        return clearing.start()

    def _plan(self, requested: list[str], fresh: Collection[str], may_be_absent: bool) -> dict[str, Plan]:
        known = {path: plan for path, plan in self.plans.items() if path not in fresh}
        with self._hook.paused():
            plans = {plan.path: plan for plan in plan_with_includes(requested, Sources(), known=known)}
        for path, plan in plans.items():
            if path not in known and not (may_be_absent and plan.state == "absent"):
                plan.require()
        return plans

    def _running(self, targets: dict[str, Target], commits: list[Commit]) -> list[tuple[Instance, Target, list[Site]]]:
        """The modules that have run and must change, each with its new target and the defs that differ."""
        changing = (real for real in {**self._targets, **targets} if targets.get(real) is not self._targets.get(real))
        moving = {real: targets.get(real) or self._targets[real].unpatched() for real in changing}
        for name, namespace in loaded_modules(tuple(self._hook.file_names)) if moving else ():
            if (real := os.path.realpath(namespace["__file__"])) not in moving:
                continue
            if _is_importing(name):
                raise _ImportInProgress(name)
            if real in self._targets and self._targets[real].is_created:
                commits.append(functools.partial(stale.forget_module, name))
            else:
                self._instance(namespace, moving[real].unpatched())
        pairs = [
            (instance, moving.get(os.path.realpath(instance.target.path))) for instance in self._instances.values()
        ]
        return [
            (each, target, each.moving_sites(target)) for each, target in pairs if target and not each.target.is_created
        ]

    def _instance(self, namespace: dict[str, Any], target: Target) -> Instance:
        from kpatch.runtime.instance import Instance  # Many workers never run a target.

        return self._instances.setdefault(id(namespace), Instance(namespace, target))

    def is_target(self, path: str) -> bool:
        return os.path.realpath(path) in self._targets

    def code_for(self, path: str) -> CodeType | None:
        real = os.path.realpath(path)
        with self._lock:
            target = self._targets.get(real)
        if target and not target.is_created and Sources().read(path) != target.content:
            self._replan([plan for plan in self.plans.values() if target.path in dict(plan.stamps)])
        with self._lock:
            if (target := self._targets.get(real)) is None:
                return None
            self._served[target.key] = target
            return target.build.code

    def importing(self, name: str) -> ModuleSpec | None:
        """A module may turn up, or move, when `sys.path` changes after a recipe was applied."""
        sources = Sources()
        if name not in sys.modules and (sources.folder(name) or sources.find(name)):
            for plan in list(self.plans.values()):
                concerned = [module for module in plan.modules if f"{module}.".startswith(f"{name}.")]
                has_moved = any(path not in dict(plan.stamps) for path in filter(None, map(sources.find, concerned)))
                if concerned and (plan.state == "absent" or has_moved):
                    self._replan([plan])
        created = {patch.change.module: patch.change.path for patch in self.patches if patch.change.creates}
        if name in created:
            return spec_from_file_location(name, created[name], loader=SourceFileLoader(name, created[name]))
        if any(module.startswith(f"{name}.") for module in created) and not os.path.isdir(sources.folder(name) or ""):
            return ModuleSpec(name, None, is_package=True)
        return None

    def _replan(self, plans: list[Plan]) -> None:
        try:
            self.move(list, [plan.path for plan in plans], may_be_absent=all(plan.state == "absent" for plan in plans))
        except KpatchError as error:
            log(f"error: {error}")  # The importer may well swallow the exception.
            raise

    def starting(self, key: str, namespace: dict[str, Any]) -> Instance:
        """Called by the first statement of a patched module."""
        with self._lock:
            target = self._served[key]
            instance = self._instance(namespace, target)
            instance.origin = target
            instance.adopt(target)
            return instance

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        for patch in self._patches.values():
            patch.patched = patch.original = 0

    def status(self) -> Status:
        from kpatch.runtime.status import status_of

        with self._lock:
            return status_of(self.plans.values(), self._patches)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Syntax trees set off full collections, each of which takes 0.1 s once torch is imported."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _is_importing(name: str) -> bool:
    return getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False)


def _announce(plan: Plan) -> None:
    if plan.state == "not-needed" and not plan.includes:
        log(f"{plan.name} is not needed: upstream already has the change")
    for target in plan.other_targets:
        log(f"{plan.name} is live in {target}")


SESSION = Session()
