"""Loads what knows a target, by name and only when it is needed."""

from __future__ import annotations

import importlib
from typing import Any


def adapter(name: str) -> Any:
    return importlib.import_module(f"kpatch.libraries.{name}")


def arch() -> str:
    """The GPU's architecture, such as "gfx950" or "sm_90"; empty if there is none."""
    return adapter("gpu").architecture()
