"""Declarative, guarded and verified patches for GPU kernel libraries.

import kpatch
kpatch.apply("iter115")
"""

from __future__ import annotations

from typing import TYPE_CHECKING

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
    from kpatch.runtime.api import apply, revert, status
    from kpatch.support.gpu import architecture as arch

__version__ = "0.1.0"
__all__ = [
    "AbsentError", "ConflictError", "DriftError", "KpatchError", "RecipeError", "TooLateError", "UnsupportedError",
    "UsageError", "apply", "arch", "emulate", "revert", "status",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """Each part is imported when it is first used, so that `import kpatch` costs next to nothing."""
    if name in ("apply", "revert", "status"):
        from kpatch.runtime import api

        return getattr(api, name)
    if name == "arch":
        from kpatch.support.gpu import architecture

        return architecture
    if name == "emulate":
        from kpatch.libraries.emulation import emulate

        return emulate
    raise AttributeError(f"module 'kpatch' has no attribute {name!r}")
