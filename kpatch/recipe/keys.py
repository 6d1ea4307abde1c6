"""What the sections of a recipe are declared with."""

from __future__ import annotations

from dataclasses import MISSING, field
from typing import Any

from kpatch.errors import RecipeError

Guard = str | dict[str, Any]
Row = dict[str, str | int | float | bool]


def key(doc: str, default: Any = MISSING, *, name: str | None = None) -> Any:
    """A TOML key. `name` is its spelling, where that differs from the field's."""
    return field(default=default, metadata={"doc": doc, "name": name})


def require(condition: object, where: str, complaint: str) -> None:
    if not condition:
        raise RecipeError(f"{where}: {complaint}")
