"""How much of a launch to run, and what the emulator saw while it ran."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from kpatch.emulator.findings import Finding

# A line in these files says nothing about the kernel.
_PLUMBING = re.compile(
    r"(?<!/ops)/(flydsl/(expr|compiler|_mlir)|triton/(language|experimental))/"
    r"|/(buffer_ops|vector|contextlib|demo/hardware)\.py$|^<frozen "
)


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def describe(lines: Sequence[Line]) -> str:
    """The innermost line outside the kernel language itself and, in a helper, the line that called it."""
    own = [line for line in lines if not _PLUMBING.search(line.file)] or lines
    if not own:
        return "an unknown line"
    folder = os.path.dirname(own[0].file)
    for caller in own[1:]:
        if caller.file != own[0].file and os.path.dirname(caller.file) == folder:
            return f"{own[0]}, called from {os.path.basename(str(caller))}"
    return str(own[0])


class Arm(NamedTuple):
    """A side of a branch that the compiler has turned into a `select`. Its statements may have lost their own lines."""

    line: Line
    """That of the `if`."""
    is_true_side: bool
    """Of the select, whose condition may be the opposite of the source's."""
    has_work: bool
    """Whether something is computed just for this side."""


@dataclass(frozen=True)
class Portion:
    workgroups: int | None = None
    """At most so many: the first, the last, and others spread evenly between. None is all, and 0 skips the launch."""


EVERYTHING = Portion()


@dataclass(frozen=True)
class Outcome:
    workgroups_run: int
    """Fewer than all for a sample, and after a trap."""
    workgroups: int
    lines: frozenset[Line]
    """The Python lines that the kernel has instructions from, with the lines that called those."""
    lines_run: frozenset[Line]
    """Those of which an instruction was run by an active lane, and its result not just dropped by a `select`."""
    findings: tuple[Finding, ...]
    arms: frozenset[Arm] = frozenset()
    arms_run: frozenset[Arm] = frozenset()
