"""What differs between versions of aiter: the flydsl that each was written for, and its rule for MXFP4 scales."""

from __future__ import annotations

import importlib.metadata
import os
import re
import sys

from kpatch.sources.folders import Sources

_STAGE2 = "aiter.ops.flydsl.kernels.mixed_moe_gemm_2stage"


def rounds_scales_up() -> bool:
    """Whether the imported aiter gives each group the least scale that clips nothing, as it does from v0.1.16."""
    return "aiter.utility.mx_types" in sys.modules  # The rule came with this module.


def flydsl_advice(sources: Sources) -> str:
    """What to install instead; empty if the installed flydsl is the one that aiter pins, or nothing is known."""
    kernel = sources.find(_STAGE2)
    if kernel and re.search(rb"\bimport flir\b|\bflir\.", sources.read(kernel)):
        return "this aiter is written for flydsl 0.0.1.dev (the `flir` API), which is not on PyPI"
    pinned, installed = _pinned_flydsl(sources), _installed_flydsl()
    if pinned is None or pinned == installed:
        return ""
    return f"this aiter pins flydsl {pinned}, and {installed} is installed; run `pip install flydsl=={pinned}`"


def _installed_flydsl() -> str:
    try:
        return importlib.metadata.version("flydsl")
    except importlib.metadata.PackageNotFoundError:
        return "none"


def _pinned_flydsl(sources: Sources) -> str | None:
    """From a checkout's build files, or from an installed wheel's metadata."""
    folder = sources.folder("aiter")
    if folder is None:
        return None
    root = os.path.dirname(folder)
    texts = []
    for name in ("requirements.txt", "setup.py"):
        path = os.path.join(root, name)
        if sources.is_file(path):
            texts.append(sources.read(path).decode(errors="replace"))
    for distribution in importlib.metadata.distributions(name="amd-aiter", path=[root]):
        texts += distribution.requires or []
    found = re.search(r"flydsl\s*==\s*([\w.]+)", "\n".join(texts))
    if found is None:
        return None
    return found[1]
