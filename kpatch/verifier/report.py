"""The result of verifying one recipe."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["pass", "fail", "inconclusive", "skipped"]


@dataclass
class Report:
    name: str
    state: str
    hardware: str = ""
    columns: tuple[str, ...] = ()
    rows: list[tuple[str, ...]] = field(default_factory=list)
    figures: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Original and patched, for the first case's first launcher."""
    failures: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What could not be run or told, and what would settle it."""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        if self.state in ("absent", "not-needed"):
            return "skipped"
        return "fail" if self.failures else "inconclusive" if self.doubts else "pass"

    def add(self, where: list[str], text: str) -> None:
        if text not in where:
            where.append(text)
