"""A patched module while it runs: moves its defs from one set of patches to another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kpatch.errors import KpatchError, TooLateError
from kpatch.process.modules import lookup
from kpatch.runtime import jit_caches
from kpatch.runtime.sites import Site, publish, roles_in
from kpatch.runtime.target import Target


class Instance:
    """One execution of a target file, known by its globals."""

    def __init__(self, namespace: dict[str, Any], target: Target) -> None:
        self.namespace = namespace
        self.target = self.origin = target
        """What holds now, and what held when the module last ran."""
        self.sites: list[Site] = []

    def attach(self, key: str) -> Callable[[Any], Any]:
        """The outermost decorator of each def that has a role, so that the module's own code meets it patched."""

        def decorate(outer: Any) -> Any:
            site = Site(self.namespace, key, outer, self.origin, self.origin.build.changed.get(key))
            self.sites.append(site)
            if site.roles != roles_in(self.target).get(key):
                self._require_body(site)
                site.prepare(self.target)()
            return site.exposed

        return decorate

    def adopt(self, target: Target) -> None:
        self.target = target
        _, filename = publish(target, self.namespace["__name__"])
        for key in target.build.changed:
            jit_caches.note_version(filename, [patch.change for patch in target.patches], key)
        for patch in target.patches:
            patch.go_live()

    def moving_sites(self, target: Target) -> list[Site]:
        """The defs whose roles differ in the new target."""
        self._check_top_level(target)
        old, new = roles_in(self.target), roles_in(target)
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        for key in keys:
            self._discover(key)
        moving = [site for site in self.sites if site.key in keys]
        for site in moving:
            self._require_body(site)
        return moving

    def _discover(self, key: str) -> None:
        """Find a def that ran without a hook, and so with its original code."""
        site = Site(self.namespace, key, lookup(self.namespace, key)[2], self.origin, None)
        known = [each.unwrapped[0] for each in self.sites if each.key == key]
        if body := site.unwrapped[0]:
            if not any(each and each.subject is body.subject for each in known):
                self.sites.append(site)
        elif not known and not self.origin.twins(key, is_patched=False):  # Of twins, some never ran.
            self._require_body(site)

    def _require_body(self, site: Site) -> None:
        if site.unwrapped[0] is None:
            raise TooLateError(
                f"cannot change {site.key} in {self.origin.path}: the module no longer holds that function under its "
                "name; it was replaced, or a decorator hid it"
            )

    def _check_top_level(self, target: Target) -> None:
        old, new = self.target.build.obstacle, target.build.obstacle
        if (old or new) and self.target.build.top_level != target.build.top_level:
            raise TooLateError(
                f"{self.namespace.get('__name__')} is already imported, and a change to its top level cannot be "
                f"{'undone' if old else 'made'} without running it again\n  at  {old or new}\n"
                f"  nothing was changed; {'start a new process' if old else 'apply the recipe before the import'}"
            )

    def add_names(self, target: Target) -> None:
        """Run the top-level statements that the new edits add. They stay after a revert, when nothing uses them."""
        if target.build.additions and target.build.top_level != self.target.build.top_level:
            publish(target, self.namespace["__name__"])
            try:
                exec(target.build.additions, self.namespace)
            except Exception as error:
                raise KpatchError(f"the code added to {target.path} raised {type(error).__name__}: {error}") from error
