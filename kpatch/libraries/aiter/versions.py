"""Which flydsl an aiter was written for."""

from __future__ import annotations

import importlib.metadata
import os
import re

from kpatch.sources.folders import Sources

_STAGE2 = "aiter.ops.flydsl.kernels.mixed_moe_gemm_2stage"


def flydsl_advice(sources: Sources) -> str:
    """What to install instead; empty if the installed flydsl is the one that aiter pins, or nothing is known."""
    kernel = sources.find(_STAGE2)
    if kernel and re.search(rb"\bimport flir\b|\bflir\.", sources.read(kernel)):
        return "this aiter is written for flydsl 0.0.1.dev (the `flir` API), which is not on PyPI"
    pinned, installed = _pinned(sources), _version("flydsl")
    if pinned and pinned != installed:
        advice = f"run `pip install flydsl=={pinned}`"
        return f"this aiter pins flydsl {pinned}, and {installed or 'none'} is installed; {advice}"
    return ""


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _pinned(sources: Sources) -> str | None:
    folder = sources.folder("aiter")
    if folder is None:
        return None
    root = os.path.dirname(folder)
    files = [os.path.join(root, name) for name in ("requirements.txt", "setup.py")]
    texts = [sources.read(path).decode(errors="replace") for path in files if sources.is_file(path)]
    texts += [str(each.requires) for each in importlib.metadata.distributions(name="amd-aiter", path=[root])]
    found = re.search(r"flydsl\s*==\s*([\w.]+)", "\n".join(texts))
    return found[1] if found else None
