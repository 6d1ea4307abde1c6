"""`[[moe]]` rules, and the watch on a recipe's rows of `tuned_fmoe`: both steer aiter's choice of MoE kernels."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kpatch.changes.interface import Activation, Active, Change
from kpatch.libraries.aiter.moe.dispatch import FUNCTION, MODULE, Steering, steer
from kpatch.process.after_import import cancel, when_imported

if TYPE_CHECKING:
    from kpatch.changes.interface import Context
    from kpatch.recipe.model import Recipe
    from kpatch.recipe.moe import MoeRule


def resolve(recipe: Recipe, context: Context) -> list[Change]:
    from kpatch.libraries.aiter.moe.resolve import resolve_rule

    def resolve_one(section: MoeRule, where: str) -> Change:
        return MoeChange(where, resolve_rule(section, where, context.sources))

    return context.resolve_each(recipe.moe_rules, "moe", resolve_one)


@dataclass(frozen=True)
class MoeChange(Change):
    label: str
    steering: Steering

    is_guarded = True
    waits_for_import = True

    @property
    def target(self) -> str:
        return f"{MODULE}.{FUNCTION}"

    def describe(self) -> list[str]:
        return [f"at run time, in {self.target}: {self.steering.describe()}"]

    @classmethod
    def activate(cls, before: Sequence[Active[MoeChange]], after: Sequence[Active[MoeChange]]) -> Activation:
        """A recipe that is applied later comes after the others, so those that stay are left as they are."""

        def commit() -> None:
            for active in before:
                if active not in after:
                    _installed.pop(active).remove()
            for active in after:
                if active not in before:
                    _installed[active] = _Installation(active)

        return Activation(commit=commit)


class _Installation:
    """Steers the module as soon as it has run, and again if it is reloaded."""

    def __init__(self, active: Active[MoeChange]) -> None:
        self._undo: Callable[[], None] | None = None
        self._on_import = functools.partial(self._steer, active)
        when_imported(MODULE, self._on_import)

    def _steer(self, active: Active[MoeChange]) -> None:
        self._undo = steer(sys.modules[MODULE], active.change.steering, active.tally)
        active.tally.go_live()

    def remove(self) -> None:
        cancel(MODULE, self._on_import)
        if self._undo:
            self._undo()


_installed: dict[Active[MoeChange], _Installation] = {}
