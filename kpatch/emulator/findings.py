"""What the checks found, in words."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from kpatch.emulator.outcome import Line, describe

UNPROVEN = "unproven"
"""The kind that is no fault: the checks cannot tell."""


@dataclass(frozen=True)
class Access:
    action: str
    workgroup: tuple[int, ...]
    wave: int
    lane: int
    lines: tuple[Line, ...]
    """The innermost first, and then each that called it."""

    @property
    def line(self) -> str:
        return describe(self.lines)

    def __str__(self) -> str:
        return f"{self.action} by workgroup {self.workgroup}, wave {self.wave}, lane {self.lane} at {self.line}"


@dataclass(frozen=True)
class Finding:
    """The first of `count` occurrences."""

    kind: str
    headline: str
    kernel: str
    buffer: str
    offset: int
    size: int
    accesses: tuple[Access, ...]
    count: int

    @property
    def place(self) -> tuple[object, ...]:
        return self.kind, self.kernel, self.buffer, frozenset((access.action, access.line) for access in self.accesses)

    def __str__(self) -> str:
        text = f"{self.headline} in {self.kernel}"
        if self.buffer:
            text += f": {self.buffer} ({self.size} bytes), offset {self.offset}"
        if self.count > 1:
            text += f", {self.count} times"
        return "\n  ".join([text, *map(str, self.accesses)])


def collapse(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each kind, buffer and set of lines."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        if known := merged.get(finding.place):
            finding = replace(known, count=known.count + finding.count)
        merged[finding.place] = finding
    return list(merged.values())
