"""The variables that tune the emulator."""

from __future__ import annotations

import os

from kpatch.errors import UsageError


def positive_setting(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not text.isdecimal() or not 0 < int(text[:20]) < 1 << 62:
        raise UsageError(f"{name} must be a positive whole number, not {text!r}")
    return int(text)


def available_threads() -> int:
    return positive_setting("KPATCH_THREADS", len(os.sched_getaffinity(0)))
