"""What a workload's `reference` may return besides plain outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class OneOf:
    """Several right answers by name, for a target that may take any of several paths that round differently."""

    alternatives: Mapping[str, object]
