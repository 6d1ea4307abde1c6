"""Why a change cannot be carried over, and how that is shown."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from kpatch.recorder.merge.outline import Piece, text_of

_MOST_LINES_SHOWN = 8


class Reason(enum.Enum):
    BOTH_CHANGED = "the recipe and upstream change the same code"
    BOTH_ADDED = "the recipe and upstream add code at the same place, and the order matters"
    OWN_VERSION = "upstream has some of the new code, or its own version of it"
    UNDONE = "upstream has the new code, but then assigns the same variable again"
    REMOVES_CHANGED = "the recipe removes or moves code that upstream has changed"
    GONE = "the code that the recipe changes is gone, or has been rewritten"
    NO_PLACE = "the code around the new lines is gone, or has been split up"
    RENAMED_IN_PART = "the new code uses a name that upstream has renamed in some places only"
    LOST_ATTRIBUTE = "the new code uses an attribute that upstream no longer has in this file"
    OTHER_GLOBAL = "the new code uses a global that is something else in the file to which the code has moved"
    OTHER_PARAMETER = "a positional argument in the new code would go to another parameter"
    IN_DOUBT = "the code is there more than once, and its surroundings do not tell which is meant"


@dataclass(frozen=True)
class Conflict:
    reason: Reason
    near: Piece
    """A piece of the old or the patched version, at the place of the change."""
    old: Sequence[Piece]
    patched: Sequence[Piece]
    target: Sequence[Piece]

    def __str__(self) -> str:
        lines = [f"{self.near.place}: {self.reason.value}"]
        sides = {"before": self.old, "recipe": self.patched, "upstream": self.target}
        code = {label: _code_lines(pieces) for label, pieces in sides.items()}
        skipped = _lines_to_skip(list(code.values()))
        for label in sides:
            first, *rest = _excerpt(code[label], skipped)
            lines.append(f"  {label:10}{first}")
            lines += [f"  {'':10}{line}" for line in rest]
        if self.target:
            lines.append(f"  {'at':10}{self.target[0].place}")
        return "\n".join(lines)


def _code_lines(pieces: Sequence[Piece]) -> list[str]:
    lines = text_of(pieces).splitlines()
    return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _lines_to_skip(sides: Sequence[list[str]]) -> int:
    """Long code may begin alike on all sides, and then its beginning would not show the conflict."""
    shared = 0
    for lines in zip(*filter(None, sides)):
        if len(lines) == 1 or len(set(lines)) > 1:
            break
        shared += 1
    if shared < _MOST_LINES_SHOWN // 2 or all(len(side) <= _MOST_LINES_SHOWN for side in sides):
        return 0
    return shared - 1


def _excerpt(lines: list[str], skipped: int) -> list[str]:
    if not lines:
        return ["(nothing)"]
    if skipped:
        lines = [lines[0], "...", *lines[skipped:]]
    if len(lines) > _MOST_LINES_SHOWN:
        shown = _MOST_LINES_SHOWN - 1
        return [*lines[:shown], f"... and {len(lines) - shown} more lines"]
    return lines
