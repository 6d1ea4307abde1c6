"""Which recipes are applied in this process."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from kpatch.errors import UnsupportedError
from kpatch.plan.bundle import Bundle, Part, bundle_of
from kpatch.plan.model import Plan, Shelf
from kpatch.plan.plan import plan_with_includes
from kpatch.process.after_import import when_imported
from kpatch.recipe import catalog
from kpatch.runtime import handover
from kpatch.runtime.handover import Handover
from kpatch.runtime.installer import Installer
from kpatch.sources.folders import Sources
from kpatch.sources.tracked import TrackedSources

if TYPE_CHECKING:
    from kpatch.runtime.late.move import LateMove

_PARSERS = ("libcst", "pyflakes", "tomli")


class Session:
    can_patch_late = True

    def __init__(self) -> None:
        self.requested: list[str] = []
        self.plans: dict[str, Plan] = {}
        self.inherited: set[str] = set()
        """The paths of the recipes that a parent process applied."""
        self._postponed: Handover | None = None
        self.installer = Installer(self)
        os.register_at_fork(after_in_child=lambda: self.inherited.update(self.plans))  # After the installer's own
        when_imported("multiprocessing.spawn", self._follow_multiprocessing)
        when_imported("ray", self._follow_ray)

    def move(
        self,
        choose: Callable[[list[str]], list[str]],
        fresh: Collection[str] = (),
        may_be_absent: bool = False,
        shelf: Shelf | None = None,
    ) -> list[str]:
        """Apply what `choose` makes of the present recipes, and return those. Those in `fresh` are read again."""
        before: list[str] = []

        def step() -> LateMove | None:
            before[:] = self.requested
            with _collector_paused():
                requested = list(dict.fromkeys(choose(self.requested)))
                return self._install(requested, self._plan(requested, fresh, may_be_absent, shelf))

        self.installer.change(step)
        return before

    def _plan(
        self, requested: list[str], fresh: Collection[str], may_be_absent: bool, shelf: Shelf | None
    ) -> list[Plan]:
        known = {path: plan for path, plan in self.plans.items() if path not in fresh}
        with self.installer.hook.paused():
            plans = plan_with_includes(requested, Sources(), known=known, shelf=shelf)
        for plan in plans:
            if plan.path not in known and not (may_be_absent and plan.state == "absent"):
                plan.require()
        return plans

    def _install(self, requested: list[str], plans: list[Plan]) -> LateMove | None:
        bundle = bundle_of(plans, Sources())
        before = self.requested, self.plans, self._postponed
        self.requested, self.plans, self._postponed = requested, {plan.path: plan for plan in plans}, None
        try:
            move = self.installer.install(bundle)
        except BaseException:
            self.requested, self.plans, self._postponed = before
            raise
        self.inherited &= self.plans.keys()
        return move

    def inherit(self, given: Handover) -> None:
        """Apply what a parent has applied, and nothing else."""
        self.installer.roster.ancestors = given.ancestors or self.installer.roster.ancestors
        self.inherited = set(given.included)
        try:
            self._take_over(given)
        except ModuleNotFoundError as error:
            if error.name not in _PARSERS:
                raise
            self._postpone(given)

    def _take_over(self, given: Handover) -> None:
        shelf = Shelf(given.files, given.included)
        self.move(lambda _: list(given.requested), given.included, may_be_absent=True, shelf=shelf)

    def _postpone(self, given: Handover) -> None:
        """A Python that cannot read recipes runs as usual, unless it goes on to import one of their targets."""
        self._postponed = given
        parts = tuple(Part(catalog.name_of(path), path, "absent") for path in given.included)
        self.installer.change(lambda: self.installer.install(Bundle(parts, modules=given.modules)))

    def handover(self) -> Handover:
        ancestors = tuple(self.installer.addresses)
        if self._postponed:
            return self._postponed._replace(ancestors=ancestors)
        shelf = Shelf.of(self.plans.values())
        modules = tuple(sorted({module for plan in self.plans.values() for module in plan.modules}))
        return Handover(tuple(self.requested), dict(shelf.files), dict(shelf.included), modules, ancestors)

    def _follow_multiprocessing(self) -> None:
        from kpatch.runtime import workers

        def first_call() -> workers.FirstCall | None:
            if os.environ.get("KPATCH", "") != handover.encode(self.handover().requested):
                return None  # The program has chosen for its children.
            return workers.FirstCall(inherit, self.handover())

        workers.follow(first_call)

    def _follow_ray(self) -> None:
        from kpatch.runtime import ray

        ray.follow(self.handover)

    # What follows is the installer's `Owner`.

    def refresh(self) -> None:
        tracked = TrackedSources(Sources())
        try:
            if self._postponed and any(tracked.has(module.partition(".")[0]) for module in self._postponed.modules):
                self._take_over(self._postponed)
            outdated = {path: plan for path, plan in self.plans.items() if not tracked.confirms(plan.answers)}
            if outdated:
                were_absent = all(plan.state == "absent" for plan in outdated.values())
                self.move(list, outdated, may_be_absent=were_absent, shelf=Shelf.of(self.plans.values()))
        except ModuleNotFoundError as error:
            if error.name not in _PARSERS:
                raise
            raise UnsupportedError(f"this Python needs {error.name} to apply recipes; install kpatch in it") from None

    def variables_for_children(self) -> Mapping[str, str]:
        return handover.variables(self.handover())

    def is_inherited(self, path: str) -> bool:
        return path in self.inherited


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


def inherit(given: Handover) -> None:
    """A function, because `multiprocessing` pickles it."""
    SESSION.inherit(given)


def start_ray_worker() -> None:
    """Ray calls it by this name."""
    from kpatch.runtime import ray

    ray.start_worker(inherit)


SESSION = Session()
