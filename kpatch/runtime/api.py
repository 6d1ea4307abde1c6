"""`apply`, `revert` and `status`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kpatch.errors import UsageError, suggestion
from kpatch.recipe import catalog
from kpatch.runtime.session import SESSION

if TYPE_CHECKING:
    from kpatch.runtime.live import LivePatch
    from kpatch.runtime.status import Status

Recipe = str | os.PathLike[str]


class AppliedRecipes:
    """As a context manager, reverts on exit the recipes that were not applied before."""

    def __init__(self, added: list[str]) -> None:
        self._added = added

    def __enter__(self) -> AppliedRecipes:
        return self

    def __exit__(self, *exception: object) -> None:
        SESSION.move(lambda applied: [path for path in applied if path not in self._added])


def apply(*recipes: Recipe | Iterable[Recipe]) -> AppliedRecipes:
    """Apply recipes, by name or path: all of them, or none and raise a KpatchError. The target is not imported."""
    paths = [_inherited(recipe) or catalog.locate(recipe) for recipe in _flattened(recipes)]
    if not paths:
        raise UsageError("apply() needs a recipe")
    # A worker that runs its parent's script again keeps what the parent applied, whatever the file says by now.
    fresh = [path for path in paths if path not in SESSION.inherited]
    before = SESSION.move(lambda applied: [*applied, *paths], fresh)
    return AppliedRecipes([path for path in paths if path not in before])


def _inherited(recipe: Recipe) -> str | None:
    if not isinstance(recipe, (str, os.PathLike)):
        return None
    for path in SESSION.inherited:
        if _is_named(path, os.fspath(recipe)):
            return path
    return None


def revert(*recipes: Recipe | Iterable[Recipe]) -> None:
    """Undo the named recipes, or with no name all of them."""

    def remaining(applied: list[str]) -> list[str]:
        if not recipes:
            return []
        gone = {_applied_as(str(recipe), applied) for recipe in _flattened(recipes)}
        return [path for path in applied if path not in gone]

    SESSION.move(remaining)


def _applied_as(recipe: str, applied: list[str]) -> str:
    """The path of the one applied recipe that a name or a path means."""
    named = [path for path in SESSION.plans if _is_named(path, recipe)]
    if not named:
        raise UsageError(f"{recipe!r} is not applied{suggestion(recipe, map(catalog.name_of, applied))}")
    requested = [path for path in named if path in applied]
    if not requested:
        raise UsageError(f"{recipe!r} is applied because another recipe includes it; revert that one")
    if len(requested) > 1:
        raise UsageError(f"several recipes are named {recipe!r}; give the path of one: {', '.join(requested)}")
    return requested[0]


def _is_named(path: str, recipe: str) -> bool:
    return recipe == catalog.name_of(path) or os.path.abspath(os.path.expanduser(recipe)) == path


def status() -> Status:
    """For each patch: its state, and how often its guard chose each side."""
    from kpatch.runtime.status import status_of

    with SESSION.installer.lock:
        return status_of(SESSION.installer.roster)


def live_patches() -> list[LivePatch]:
    """One for each patch and other change that is applied."""
    return list(SESSION.installer.roster.patches.values())


def _flattened(recipes: Iterable[Recipe | Iterable[Recipe]]) -> list[Recipe]:
    flat: list[Recipe] = []
    for each in recipes:
        if isinstance(each, (str, bytes, os.PathLike)) or not isinstance(each, Iterable):
            flat.append(each)
        else:
            flat += each
    return flat
