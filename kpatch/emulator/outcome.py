"""How much of a launch to run, and what the emulator saw while it ran."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from kpatch.emulator.findings import Finding


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass(frozen=True)
class Portion:
    workgroups: int | None = None
    """At most so many: the first, the last, and others spread evenly between. None is all, and 0 skips the launch."""


EVERYTHING = Portion()


@dataclass(frozen=True)
class Outcome:
    workgroups_run: int
    workgroups: int
    lines: frozenset[Line]
    """The Python lines that the kernel has instructions from, with the lines that called those."""
    lines_run: frozenset[Line]
    """Those of which an instruction was run by an active lane."""
    written: Mapping[int, tuple[range, ...]]
    """By the address of each allocation, the offsets of the pages that the kernel wrote to."""
    findings: tuple[Finding, ...]
