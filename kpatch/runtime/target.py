"""One source file, with all that the applied recipes ask of it."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable

from kpatch import cache
from kpatch.errors import DriftError
from kpatch.plan.plan import Plan, engine_version
from kpatch.rewrite.change import Build
from kpatch.rewrite.splice import apply_splices
from kpatch.runtime.live import LivePatch
from kpatch.sources.folders import Sources


class Target:
    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.content, self.stamp = path, content, cache.digest(content)
        self.patches: list[LivePatch] = []
        self.launched: list[tuple[str, LivePatch]] = []
        self.split: set[str] = set()

    @property
    def is_created(self) -> bool:
        return any(patch.change.creates for patch in self.patches)

    @functools.cached_property
    def key(self) -> str:
        changes = [tuple(patch.change) for patch in self.patches]
        return cache.digest((self.path, self.stamp, changes, sorted(self.hooked()), engine_version()))

    def hooked(self) -> set[str]:
        routed = {patch.change.function or "" for patch in self.patches if patch.change.is_routed}
        return routed | {function for function, _ in self.launched} | self.split

    @functools.cached_property
    def build(self) -> Build:
        return Build._make(cache.cached(("module", self.key), self._compile))

    def _compile(self) -> tuple[object, ...]:
        from kpatch.rewrite import compiler, resolver, source
        from kpatch.runtime import virtual

        if len({patch.recipe for patch in self.patches}) > 1:
            resolver.check_together(
                source.read_source(self.original, self.path), [patch.change for patch in self.patches]
            )
        text = self.text()
        start = f"__import__('kpatch.runtime.session').runtime.session.SESSION.starting({self.key!r}, globals())"
        filename = virtual.name_for(self.path, text)
        return tuple(compiler.compile_module(self.original, text, self.path, filename, self.hooked(), start))

    @functools.cached_property
    def original(self) -> str:
        from kpatch.rewrite.source import decode

        return decode(self.content)

    def text(self, selected: Iterable[LivePatch] = ()) -> str:
        """The file with its unguarded edits, and with those of the selected guarded patches."""
        chosen = [patch for patch in self.patches if not patch.change.is_guarded or patch in selected]
        return apply_splices(self.original, [splice for patch in chosen for splice in patch.change.splices])

    def twins(self, key: str, is_patched: bool) -> list[int]:
        """The first lines of all defs that share a def's name; empty if it is the only one."""
        return self.build.twins[is_patched].get(key.partition("#")[0], [])

    def unpatched(self) -> Target:
        return Target(self.path, self.content)


def targets_of(patches: Iterable[tuple[Plan, LivePatch]], current: dict[str, Target]) -> dict[str, Target]:
    """By real path. A file that is already patched keeps the content that it had, and its Target if nothing differs."""
    targets: dict[str, Target] = {}

    def target(plan: Plan, path: str) -> Target:
        real, stamp = os.path.realpath(path), dict(plan.stamps).get(path)  # A new module has no stamp.
        if real not in targets:
            known = current.get(real) or Target(path, b"")
            targets[real] = Target(path, known.content if stamp in (None, known.stamp) else Sources().read(path))
        if stamp not in (None, targets[real].stamp):
            raise DriftError(f"{path} has changed on disk since another recipe was applied to it")
        return targets[real]

    for plan, patch in patches:
        change = patch.change
        own = target(plan, change.path)
        own.patches.append(patch)
        if change.launch:
            _, path, function = change.launch[0]
            target(plan, path).launched.append((function, patch))
            own.split.add(change.function or "")
            for _, path, function in change.clears:
                target(plan, path).split.add(function)
    for real, new in targets.items():
        old = current.get(real)
        is_same = old and (old.key, old.patches, old.launched) == (new.key, new.patches, new.launched)
        targets[real] = old if old and is_same else new
        targets[real].build  # noqa: B018  (A conflict between recipes is raised now, and not at the import.)
    return targets
