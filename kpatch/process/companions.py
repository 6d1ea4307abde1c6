"""Runs the Python that lies beside a recipe: transformers and workloads."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from kpatch import cache
from kpatch.errors import RecipeError


def run_file(path: str, content: bytes) -> ModuleType:
    """The file as a module, run once for each content that it has had."""
    stem = os.path.splitext(os.path.basename(path))[0].replace(".", "_")
    name = f"kpatch_{stem}_{cache.digest((path, content))[:8]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = path
        try:
            exec(compile(content, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_companion(path: str, name: str, content: bytes) -> object:
    try:
        return getattr(run_file(path, content), name)
    except Exception as error:
        raise RecipeError(f"{path} raised {type(error).__name__}: {error}") from error
