"""Every kernel library. A new one is a folder with a `cache` and a `seam` module, and an entry here."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kpatch.libraries.interface import Caches, Seam


class KernelLibrary:
    """The import of `module` calls for the two parts, which are loaded only then."""

    def __init__(self, module: str, caches: Callable[[], Caches], seam: Callable[[], Seam]) -> None:
        self.module = module
        self.caches = caches
        self.seam = seam


def _flydsl_caches() -> Caches:
    from kpatch.libraries.flydsl import cache

    return cache


def _flydsl_seam() -> Seam:
    from kpatch.libraries.flydsl import seam

    return seam


def _triton_caches() -> Caches:
    from kpatch.libraries.triton import cache

    return cache


def _triton_seam() -> Seam:
    from kpatch.libraries.triton import seam

    return seam


LIBRARIES = (
    KernelLibrary("flydsl.compiler.jit_function", _flydsl_caches, _flydsl_seam),
    KernelLibrary("triton", _triton_caches, _triton_seam),
)
