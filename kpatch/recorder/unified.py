"""Reads a unified diff."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kpatch.rewrite.source import unix_lines

_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_NO_FILE = "/dev/null"


@dataclass(frozen=True)
class DiffHunk:
    line: int
    """Where it begins in the old file, counted from 0."""
    lines: Sequence[str]
    """Each begins with a blank, a minus or a plus."""

    @property
    def before(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    @property
    def after(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]


@dataclass(frozen=True)
class FileDiff:
    """The part of a diff for one file."""

    text: str
    name: str = ""
    old_hash: str | None = None
    """The beginning of git's name for the old content."""
    is_creation_or_deletion: bool = False
    hunks: Sequence[DiffHunk] = ()

    def apply_to(self, text: str) -> str | None:
        """None unless the old lines of each hunk are there. Of several places, the nearest to its own counts."""
        lines = unix_lines(text).split("\n")
        bare = [line.rstrip() for line in lines]
        result: list[str] = []
        position = 0
        for hunk in self.hunks:
            wanted = [line.rstrip() for line in hunk.before]
            starts = [start for start in range(position, len(lines)) if bare[start : start + len(wanted)] == wanted]
            if not starts:
                return None
            start = min(starts, key=lambda start: abs(start - hunk.line))
            result += lines[position:start] + hunk.after
            position = start + len(wanted)
        return "\n".join(result + lines[position:])


def split_diff(diff: str) -> list[FileDiff]:
    """Text between the parts, as in a mail, goes with the part before it."""
    groups: list[list[str]] = [[]]
    lines = unix_lines(diff).splitlines(keepends=True)
    for number, line in enumerate(lines):
        names_files = line.startswith("--- ") and "".join(lines[number + 1 : number + 2]).startswith("+++ ")
        has_header = bool(groups[-1]) and groups[-1][0].startswith("diff --git ")
        has_names = any(earlier.startswith("+++ ") for earlier in groups[-1][:8])
        if line.startswith("diff --git ") or (names_files and (has_names or not has_header)):
            groups.append([])
        groups[-1].append(line)
    return [_read_part(group) for group in groups[1:]]


def _read_part(lines: list[str]) -> FileDiff:
    text = "".join(lines)
    part = FileDiff(text, name=lines[0].split()[-1].removeprefix("b/"))
    if found := re.search(r"(?m)^--- (.*?)(?:\t.*)?\n\+\+\+ (.*?)(?:\t.*)?$", text):
        old, new = found.groups()
        name = old if new == _NO_FILE else new
        part = dataclasses.replace(
            part, name=re.sub("^[ab]/", "", name), is_creation_or_deletion=_NO_FILE in (old, new)
        )
    if found := re.search(r"(?m)^index (\w+)\.\.", text):
        part = dataclasses.replace(part, old_hash=found[1])
    hunks = []
    for number, line in enumerate(lines):
        if header := _HUNK_HEADER.match(line):
            hunks.append(_read_hunk(header, lines[number + 1 :]))
    return dataclasses.replace(part, hunks=hunks)


def _read_hunk(header: re.Match[str], following: list[str]) -> DiffHunk:
    old_left, new_left = int(header[2] or 1), int(header[3] or 1)
    lines = []
    for raw in following:
        line = raw.removesuffix("\n") or " "  # Editors strip the blank of an empty line.
        if line.startswith("\\"):
            continue
        if (old_left <= 0 and new_left <= 0) or line[0] not in " +-":
            break
        lines.append(line)
        old_left -= line[0] != "+"
        new_left -= line[0] != "-"
    return DiffHunk(int(header[1]) - 1, lines)
