"""Makes random numbers the same on both sides."""

from __future__ import annotations

import functools
import random
import sys
from typing import Any

from kpatch.process.after_import import when_imported


def seed_all(seed: int) -> None:
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def seed_as_imported() -> None:
    """For a program that seeds nothing itself."""
    random.seed(0)
    when_imported("torch", lambda: sys.modules["torch"].manual_seed(0))
    when_imported("numpy.random", _seed_numpy)


def _seed_numpy() -> None:
    module: Any = sys.modules["numpy.random"]
    module.seed(0)
    default_rng = module.default_rng

    @functools.wraps(default_rng)
    def seeded_rng(seed: object = None) -> Any:
        if seed is None:
            seed = module.randint(1 << 31)
        return default_rng(seed)

    module.default_rng = seeded_rng
