"""The `[check]` section."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from kpatch.recipe.keys import key, require


@dataclass(frozen=True)
class Check:
    """How `verify` tests the recipe."""

    workload: str = key("A bundled workload, or a .py file beside the recipe.")
    expect: Literal["same", "fixes"] = key("Whether the patch keeps the output or corrects it.", "same")
    cases: tuple[dict[str, Any], ...] = key("Arguments for the workload, inside the guard.", ({},))
    full: tuple[dict[str, Any], ...] = key("More cases, for --full.", ())
    outside: tuple[dict[str, Any], ...] = key("Changes to the first case that leave the guard.", ())
    tolerance: float = key("The relative error allowed between the two sides; 0 means bit for bit.", 0.0)
    arch: Literal["gfx950", "gfx942"] = key("The GPU to emulate.", "gfx950")


def validate_check(check: Check, where: str) -> None:
    require(check.cases, where, "`cases` is empty")
    require(0 <= check.tolerance < 1, where, "`tolerance` must be at least 0 and below 1")
