"""Keeps Triton's caches true to the patches.

Its cache key covers the text of a kernel and of its callees, so only a patch to Triton itself needs a cache of its own.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from kpatch import cache
from kpatch.libraries.interface import Commit, Late, Patched
from kpatch.libraries.triton.compiling import break_graphs_at_guarded_kernels

_salt = ""


def prepare(patched: Patched, late: Late | None) -> Commit:
    break_graphs_at_guarded_kernels()
    own = [file.digest for file in patched.files.values() if file.module.partition(".")[0] == "triton"]

    def commit() -> None:
        _redirect(cache.digest(own) if own else "")
        if late:
            _forget_compiled_kernels(late.kernels)

    return commit


def _redirect(salt: str) -> None:
    global _salt
    if salt == _salt:
        return
    _salt = salt
    from triton import knobs

    # Not through the environment, which unpatched children would inherit.
    if salt:
        vars(knobs.cache)["dir"] = cache.private_folder(f"triton-{salt}")
    else:
        del vars(knobs.cache)["dir"]


def _forget_compiled_kernels(kernels: Sequence[object]) -> None:
    """A kernel keeps its compiled forms and its key, which covers the functions that it calls."""
    kernel_class = sys.modules["triton.runtime.jit"].JITFunction
    for kernel in kernels:
        if isinstance(kernel, kernel_class):
            kernel.hash = None
            getattr(kernel, "device_caches", {}).clear()
