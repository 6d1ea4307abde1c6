"""How to verify, as the command line or a test says."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from kpatch.errors import log
from kpatch.verifier.job import Backend

DEFAULT_TIMEOUT = 1800


@dataclass(frozen=True)
class Options:
    source: str | None = None
    on: Backend = "auto"
    full: bool = False
    explore: float = 0
    """Seconds, for each check."""
    command: tuple[str, ...] = ()
    """It takes the place of the recipe's own checks."""
    timeout: float = DEFAULT_TIMEOUT
    progress: Callable[[str], object] = log
