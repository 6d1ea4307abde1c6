"""Makes a plan when the cache has none. This is where TOML is parsed and patterns are matched."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator

from kpatch.changes import patches as source_patches
from kpatch.changes.interface import Change, Companion, Item, Result
from kpatch.changes.kinds import KINDS
from kpatch.errors import AbsentError, DriftError, UnworkableError
from kpatch.plan import bundle
from kpatch.plan.model import Plan, Shelf, State
from kpatch.recipe import catalog, reader
from kpatch.recipe.rules import numbered
from kpatch.rewrite.need import EditsDrifted
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.rendering import render
from kpatch.rewrite.resolver import Resolver
from kpatch.sources.tracked import TrackedSources


def make_plan(path: str, content: bytes, tracked: TrackedSources, run_code: bool, shelf: Shelf | None = None) -> Plan:
    recipe = reader.parse(content, path)
    context = _Context(path, content, tracked, shelf or Shelf())
    plan = Plan(path, recipe.summary, recipe.include, "applies", answers=tracked.answers, files=context.files)
    source_patches.validate(recipe, context)
    if not run_code and any(patch.transformer and tracked.find(patch.module) for patch in recipe.patches):
        tracked.is_complete = False
        return plan._replace(state="unknown", problems=("it has a transformer, which only `check` runs",))
    resolved: list[Change | SourcePatch] = []
    for resolve in KINDS:
        resolved += resolve(recipe, context)
        if resolve is source_patches.resolve:
            plan = plan._replace(has_drifted_patch=any(map(_has_lost_its_place, context.failures)))
    patches = tuple(each for each in resolved if isinstance(each, SourcePatch))
    changes = tuple(each for each in resolved if isinstance(each, Change))
    if not context.failures:
        context.check_together(patches, changes)
    if context.failures:
        # Drift outranks absence.
        drifts = [failure for failure in context.failures if isinstance(failure, DriftError)]
        state: State = "drifted" if drifts else "absent"
        problems = tuple(map(str, drifts or context.failures[:1]))
        return plan._replace(state=state, problems=problems)
    if not resolved:
        return plan._replace(state="not-needed")
    return plan._replace(patches=patches, changes=changes)


def _has_lost_its_place(error: DriftError | AbsentError) -> bool:
    if isinstance(error, EditsDrifted):
        return any(map(_has_lost_its_place, error.errors))
    return not isinstance(error, UnworkableError)


class _Context:
    """What each kind of change is resolved with; see `changes.interface.Context`."""

    def __init__(self, path: str, content: bytes, sources: TrackedSources, shelf: Shelf) -> None:
        self.path = path
        self.where = f"recipe {catalog.name_of(path)!r}"
        self.sources = sources
        self.resolver = Resolver(sources, lambda reference: source_patches.load_transformer(reference, self))
        self.files = {path: content}
        self.failures: list[DriftError | AbsentError] = []
        self._shelf = shelf

    def read_beside(self, name: str) -> Companion:
        path = os.path.abspath(os.path.join(os.path.dirname(self.path), name))
        self.files[path] = self._shelf.read(path)
        return Companion(path, self.files[path])

    def resolve_each(
        self, items: Iterable[Item], noun: str, step: Callable[[Item, str], Result | None]
    ) -> list[Result]:
        results = []
        for item, where in numbered(items, self.where, noun):
            with self._noting_failures(where):
                result = step(item, where)
                if result is not None:
                    results.append(result)
        return results

    def check_together(self, patches: tuple[SourcePatch, ...], changes: tuple[Change, ...]) -> None:
        for file in bundle.files_to_render(patches):
            with self._noting_failures(self.where):
                original = None if file.is_new else self.sources.read(file.path)
                render(file, original)
        for kind, own in bundle.by_kind(changes).items():
            with self._noting_failures(self.where):
                kind.files(own, self.sources.read)

    @contextlib.contextmanager
    def _noting_failures(self, where: str) -> Iterator[None]:
        try:
            yield
        except (DriftError, AbsentError) as error:
            self.failures.append(error)
        except RecursionError:
            self.failures.append(DriftError(f"{where}: the source nests too deeply to rewrite"))
