"""Every kernel library. A new one is a folder with a `cache` and a `seam` module, and an entry here."""

from collections.abc import Callable
from typing import NamedTuple

from kpatch.libraries.interface import Caches, Seam


class KernelLibrary(NamedTuple):
    module: str
    """Its import calls for the two parts, which are loaded only then."""
    caches: Callable[[], Caches]
    seam: Callable[[], Seam]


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
