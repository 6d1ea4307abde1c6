"""Reads a unified diff."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kpatch.rewrite.source import split_lines, unix_lines

_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_FILE_NAMES = re.compile(r"(?m)^--- (.*?)(?:\t.*)?\n\+\+\+ (.*?)(?:\t.*)?$")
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
    name: str
    old_hash: str | None
    """The beginning of git's name for the old content."""
    is_creation_or_deletion: bool
    hunks: Sequence[DiffHunk]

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
    parts: list[list[str]] = []
    is_in_git_header = False
    lines = split_lines(unix_lines(diff))
    for line, following in itertools.zip_longest(lines, lines[1:], fillvalue=""):
        if line.startswith("diff --git "):
            parts.append([])
            is_in_git_header = True
        elif line.startswith("--- ") and following.startswith("+++ "):
            if not is_in_git_header:
                parts.append([])
            is_in_git_header = False
        if parts:
            parts[-1].append(line)
    return [_read_part(part) for part in parts]


def _read_part(lines: list[str]) -> FileDiff:
    text = "".join(lines)
    if found := _FILE_NAMES.search(text):
        names = found.groups()
    else:  # Only a mode or a binary has changed.
        names = (lines[0].split()[-1],)
    existing = [name for name in names if name != _NO_FILE] or names
    old_hash = re.search(r"(?m)^index (\w+)\.\.", text)

    hunks = []
    for number, line in enumerate(lines):
        if header := _HUNK_HEADER.match(line):
            hunks.append(_read_hunk(header, lines[number + 1 :]))
    return FileDiff(
        text,
        name=re.sub("^[ab]/", "", existing[-1]),
        old_hash=old_hash[1] if old_hash else None,
        is_creation_or_deletion=_NO_FILE in names,
        hunks=hunks,
    )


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
        if line[0] != "+":
            old_left -= 1
        if line[0] != "-":
            new_left -= 1
    return DiffHunk(int(header[1]) - 1, lines)
