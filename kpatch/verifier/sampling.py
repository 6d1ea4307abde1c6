"""Which launches are too large to emulate whole."""

from __future__ import annotations

import math

from kpatch.emulator.outcome import EVERYTHING, Portion
from kpatch.libraries.launches import Launch

SAMPLE = Portion(workgroups=16)
"""Few, because one workgroup of a persistent kernel may write to ten thousand pages."""
_MOST_WORKGROUPS = 1 << 18
_MOST_OUTPUT_BYTES = 256 << 20


def portion_of(launch: Launch) -> Portion:
    """By what the launch writes and not by what it reads, since most of a large model's weights go unread."""
    output_bytes = sum(memory.size for memory in launch.memory if memory.may_write)
    if output_bytes > _MOST_OUTPUT_BYTES or math.prod(launch.grid) > _MOST_WORKGROUPS:
        return SAMPLE
    return EVERYTHING
