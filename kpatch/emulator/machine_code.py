"""A kernel as the real code generator made it."""

from __future__ import annotations

from dataclasses import dataclass

from kpatch.errors import KpatchError


class CompileError(KpatchError):
    """The real code generator rejects the kernel."""


@dataclass(frozen=True)
class MachineCode:
    assembly: str
    """Without debug information, so that two can be compared as text."""
    digest: str
    """Of what the code does: names and source lines are left out."""
    counts: dict[str, int]
    """Instructions, registers, spills and static LDS, by the names under which they are reported."""
