"""Keeps Triton's caches true to the patches.

Its cache key covers the text of a kernel and of its callees, so only a patch to Triton itself needs a cache of its own.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable

from kpatch import cache
from kpatch.process.modules import loaded_modules
from kpatch.rewrite.change import Change
from kpatch.runtime import jit_caches

_is_redirected = False


def install() -> None:
    global _is_redirected
    own = [change for change in jit_caches.changes if change.module.partition(".")[0] == "triton"]
    if not own and not _is_redirected:
        return
    from triton import knobs

    _is_redirected = bool(own)
    if own:
        vars(knobs.cache)["dir"] = cache.private_folder(
            f"triton-{jit_caches.salt_of(own)}"
        )  # Not through the environment
    else:
        del vars(knobs.cache)["dir"]


def prepare(old: list[Change], new: list[Change], salt_changes: bool) -> Callable[[], None]:
    moved = [change for change in [*old, *new] if (change in old) != (change in new)]
    loaded = {namespace["__file__"] for _, namespace in loaded_modules()} if moved else ()
    is_stale = any(
        change.path in loaded and (change.edits_kernel or change.module.startswith("triton.")) for change in moved
    )

    def commit() -> None:
        install()
        kernel_class = sys.modules["triton.runtime.jit"].JITFunction
        # A kernel keeps its compiled forms and its key, which covers the functions that it calls.
        for kernel in gc.get_objects() if is_stale else ():
            if issubclass(type(kernel), kernel_class):
                kernel.hash = None
                getattr(kernel, "device_caches", {}).clear()

    return commit
