"""Rebuilds the file that a diff was made against, from a later or earlier version of it.

A three-way merge needs that file, and a diff shows only some of its lines. The rest is taken to be unchanged.
"""

from __future__ import annotations

import ast
import dataclasses
import difflib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kpatch.errors import DriftError
from kpatch.recorder.alignment import align
from kpatch.recorder.unified import DiffHunk, FileDiff
from kpatch.rewrite.source import parse, unix_lines

_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"\w+|\S")
_VARIABLE = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_PLACES_TRIED = 6
_LEAST_SHARE = 0.5
"""Of a hunk's old lines that must be found."""
_CLEAR_LEAD = 0.9
"""A place is in doubt if another reaches this share of its score."""


@dataclass(frozen=True)
class Preimage:
    text: str
    diff: FileDiff
    """In a form that applies to the text."""


@dataclass(frozen=True)
class _Location:
    """Where a hunk may belong in the file."""

    lines: dict[int, int]
    """For each of the hunk's old lines that is found, its number in the file. Both are counted from 0."""
    score: float

    @property
    def first_line(self) -> int:
        """As an editor counts."""
        return min(self.lines.values()) + 1


@dataclass(frozen=True)
class _Cutting:
    """Some of a hunk's lines, and the lines of the file that they stand for."""

    hunk: DiffHunk
    start: int
    stop: int


def guess_preimage(diff: FileDiff, text: str) -> Preimage:
    """Raises DriftError."""
    lines = unix_lines(text).split("\n")
    locations = [_locate(hunk, lines, diff.name) for hunk in diff.hunks]
    new_names = _renamed_variables(diff.hunks, locations, lines)
    hunks: list[DiffHunk] = []
    for hunk, location in zip(reversed(diff.hunks), reversed(locations)):  # From the end, so that line numbers hold.
        cutting = _longest_valid_cutting(_renamed(hunk, new_names), location, lines, diff.name)
        lines[cutting.start : cutting.stop] = cutting.hunk.before
        hunks.insert(0, cutting.hunk)
    return Preimage("\n".join(lines), dataclasses.replace(diff, hunks=hunks))


def _locate(hunk: DiffHunk, lines: Sequence[str], name: str) -> _Location:
    where = f"{name}: the hunk at line {hunk.line + 1}"
    candidates = [_location_near(start, hunk, lines) for start in _likely_starts(hunk.before, lines)]
    best = max(candidates, key=lambda location: location.score, default=_Location({}, 0.0))
    lines_with_code = len(list(filter(str.strip, hunk.before)))
    if not best.lines or best.score < _LEAST_SHARE * lines_with_code:
        raise DriftError(f"{where} fits nowhere; in a git clone, the file's history would be searched for its base")
    for other in candidates:
        is_elsewhere = other.lines.items().isdisjoint(best.lines.items())
        if is_elsewhere and other.score >= _CLEAR_LEAD * best.score:
            raise DriftError(f"{where} fits both at line {best.first_line} and at line {other.first_line}")
    return best


def _likely_starts(wanted: Sequence[str], lines: Sequence[str]) -> list[int]:
    """Each word votes for the places where it occurs, and a rare word counts most."""
    occurrences = defaultdict(list)
    for number, line in enumerate(lines):
        for word in set(_WORD.findall(line)):
            occurrences[word].append(number)
    votes: dict[int, float] = defaultdict(float)
    for index, line in enumerate(wanted):
        for word in set(_WORD.findall(line)):
            for number in occurrences[word]:
                votes[number - index] += 1 / len(occurrences[word])
    return sorted(votes, key=lambda start: (-votes[start], start))[:_PLACES_TRIED]


def _location_near(start: int, hunk: DiffHunk, lines: Sequence[str]) -> _Location:
    wanted = hunk.before
    first = max(0, start - len(hunk.lines))
    window = lines[first : start + 2 * len(hunk.lines)]
    found = {}
    score = 0.0
    for index, in_window in align(wanted, window, str.strip, _likeness):
        if wanted[index].strip():
            found[index] = first + in_window
            score += _likeness(wanted[index], window[in_window])
    return _Location(found, score)


def _likeness(one: str, other: str) -> float:
    if not one.strip() or not other.strip():
        return 0.0
    return difflib.SequenceMatcher(None, _TOKEN.findall(one), _TOKEN.findall(other)).ratio()


def _renamed_variables(
    hunks: Sequence[DiffHunk], locations: Sequence[_Location], lines: Sequence[str]
) -> dict[str, str]:
    """Names of the diff that the file has nowhere, and in whose place it always has one of its variables."""
    in_diff: set[str] = set()
    in_same_place: set[tuple[str, str]] = set()
    for hunk, location in zip(hunks, locations):
        in_diff.update(_VARIABLE.findall("\n".join(hunk.lines)))
        for index, number in location.lines.items():
            old_line, new_line = hunk.before[index].strip(), lines[number].strip()
            if _VARIABLE.sub("_", old_line) == _VARIABLE.sub("_", new_line):
                in_same_place.update(zip(_VARIABLE.findall(old_line), _VARIABLE.findall(new_line)))

    text = "\n".join(lines)
    in_file = set(_WORD.findall(text))
    only_in_file = _variables_of(text) - in_diff
    successors = Counter(old for old, _ in in_same_place)
    new_names = {}
    for old, new in in_same_place:
        if old not in in_file and new in only_in_file and successors[old] == 1:
            new_names[old] = new
    return new_names


def _variables_of(text: str) -> set[str]:
    variables = set()
    for node in ast.walk(parse(text)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            variables.add(node.id)
        elif isinstance(node, ast.arg):
            variables.add(node.arg)
    return variables


def _renamed(hunk: DiffHunk, new_names: dict[str, str]) -> DiffHunk:
    def new_name(variable: re.Match[str]) -> str:
        return new_names.get(variable[0], variable[0])

    return DiffHunk(hunk.line, [_VARIABLE.sub(new_name, line) for line in hunk.lines])


def _longest_valid_cutting(hunk: DiffHunk, location: _Location, lines: list[str], name: str) -> _Cutting:
    """The file must be Python with its old lines in place, and with its new ones."""
    for cutting in _cuttings(hunk, location):
        above, below = lines[: cutting.start], lines[cutting.stop :]
        try:
            parse("\n".join(above + cutting.hunk.before + below))
            parse("\n".join(above + cutting.hunk.after + below))
        except SyntaxError:
            continue
        return cutting
    raise DriftError(
        f"{name}: the hunk at line {hunk.line + 1} does not fit the code around line {location.first_line}"
    )


def _cuttings(hunk: DiffHunk, location: _Location) -> Iterator[_Cutting]:
    """The hunk cut off at lines that the file has too, the longest first. Each holds all of its changes."""
    old_positions, changed_positions = [], []
    for position, line in enumerate(hunk.lines):
        if not line.startswith("+"):
            old_positions.append(position)
        if not line.startswith(" "):
            changed_positions.append(position)
    in_file = {old_positions[index]: number for index, number in location.lines.items()}

    first_change, last_change = changed_positions[0], changed_positions[-1]
    starts = [position for position in in_file if position <= first_change]
    ends = [position for position in reversed(in_file) if position >= last_change]
    for first, last in itertools.product(starts or [first_change], ends or [last_change]):
        numbers = [number for position, number in in_file.items() if first <= position <= last]
        if numbers:
            yield _Cutting(DiffHunk(numbers[0], hunk.lines[first : last + 1]), numbers[0], numbers[-1] + 1)
