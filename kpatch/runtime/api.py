"""`apply`, `revert` and `status`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kpatch.errors import UsageError, suggestion
from kpatch.recipe import catalog
from kpatch.runtime.session import SESSION

if TYPE_CHECKING:
    from kpatch.runtime.status import Status

Recipe = str | os.PathLike[str]


class Applied:
    """As a context manager, reverts on exit the recipes that were not applied before."""

    def __init__(self, added: list[str]) -> None:
        self._added = added

    def __enter__(self) -> Applied:
        return self

    def __exit__(self, *exception: object) -> None:
        SESSION.move(lambda applied: [path for path in applied if path not in self._added])


def apply(*recipes: Recipe | Iterable[Recipe]) -> Applied:
    """Apply recipes, by name or path: all of them, or none and raise a KpatchError. The target is not imported."""
    paths = [catalog.locate(recipe) for recipe in _flattened(recipes)]
    if not paths:
        raise UsageError("apply() needs a recipe")
    before = SESSION.move(lambda applied: list(dict.fromkeys([*applied, *paths])), fresh=paths)
    return Applied([path for path in paths if path not in before])


def revert(*recipes: Recipe | Iterable[Recipe]) -> None:
    """Undo the named recipes, or with no name all of them."""

    def remaining(applied: list[str]) -> list[str]:
        gone = [] if recipes else applied
        for recipe in map(str, _flattened(recipes)):
            named = [
                path for path in SESSION.plans if recipe == catalog.name_of(path) or os.path.abspath(recipe) == path
            ]
            if not named:
                raise UsageError(f"{recipe!r} is not applied{suggestion(recipe, map(catalog.name_of, applied))}")
            if not set(named) & set(applied):
                raise UsageError(f"{recipe!r} is applied because another recipe includes it; revert that one")
            gone += named
        return [path for path in applied if path not in gone]

    SESSION.move(remaining)


def status() -> Status:
    """For each patch: its state, and how often its guard chose each side."""
    return SESSION.status()


def _flattened(recipes: Iterable[Recipe | Iterable[Recipe]]) -> list[Recipe]:
    return [each for recipe in recipes for each in (recipe if isinstance(recipe, (list, tuple, set)) else [recipe])]  # type: ignore[misc]
