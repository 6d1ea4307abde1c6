"""Declarative, guarded and verified patches for GPU kernel libraries.

import kpatch
kpatch.apply("iter115")
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from kpatch.errors import (
    AbsentError,
    ConflictError,
    DriftError,
    KpatchError,
    RecipeError,
    TooLateError,
    UnsupportedError,
    UsageError,
)

if TYPE_CHECKING:
    from kpatch.libraries.emulation import emulate
    from kpatch.runtime.adapters import arch
    from kpatch.runtime.api import apply, revert, status

__version__ = "0.1.0"
__all__ = [
    "AbsentError", "ConflictError", "DriftError", "KpatchError", "RecipeError", "TooLateError", "UnsupportedError",
    "UsageError", "apply", "arch", "emulate", "revert", "status",
]  # fmt: skip

_HOMES = {
    **dict.fromkeys(("apply", "revert", "status"), "kpatch.runtime.api"),
    "arch": "kpatch.runtime.adapters",
    "emulate": "kpatch.libraries.emulation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kpatch' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
