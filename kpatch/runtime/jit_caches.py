"""What the JIT libraries' adapters need to know about the applied patches, and when they are called in."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable

from kpatch import cache
from kpatch.rewrite.change import Change
from kpatch.runtime.adapters import adapter

ADAPTERS = {"flydsl.compiler.jit_function": "flydsl.cache", "triton.runtime.jit": "triton.cache"}
"""By the module whose import calls for them."""

builder_salts: dict[tuple[str, str], str] = {}
"""By file and function name: what the launchers that a patched builder makes are cached under."""

shared_salt = ""
"""What every launcher is cached under, while code that any kernel may use is patched."""

changes: list[Change] = []


def note_version(filename: str, own: Iterable[Change], key: str) -> None:
    if any(change.reach == "own" for change in own) and ".kpatch-" in filename:
        builder_salts[filename, key.rpartition(".")[2].partition("#")[0]] = filename.rpartition("-")[2]


def prepare(new: list[Change]) -> Callable[[], None]:
    """Raises if a library has already handed out kernels that the new patches could not reach."""
    salt = salt_of([change for change in new if change.reach == "all"])
    loaded = [adapter(name) for module, name in ADAPTERS.items() if module in sys.modules]
    steps = [each.prepare(changes, new, salt != shared_salt) for each in loaded]

    def commit() -> None:
        global shared_salt, changes
        shared_salt, changes = salt, new
        for step in steps:
            step()

    return commit


def salt_of(shared: list[Change]) -> str:
    """Covers the whole files too, because an upgrade of a helper may be missing from the library's own key."""
    from kpatch.sources.folders import Sources

    return cache.digest([(tuple(change), Sources().stamp(change.path)) for change in shared])[:12] if shared else ""
