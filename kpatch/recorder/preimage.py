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

from kpatch.errors import DriftError
from kpatch.recorder.merge.alignment import align
from kpatch.recorder.unified import DiffHunk, FileDiff
from kpatch.rewrite.source import parse, unix_lines

_VARIABLE = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_PLACES_TRIED = 6
_LEAST_SHARE = 0.5
"""Of a hunk's old lines that must be found."""
_CLEAR_LEAD = 0.9

Pairs = list[tuple[int, int]]
"""Numbers of lines that correspond: in a hunk's old side, and in the file."""


def guess_old_text(part: FileDiff, text: str) -> tuple[str, FileDiff]:
    """The old file, and the diff in a form that applies to it. Raises DriftError."""
    lines = unix_lines(text).split("\n")
    places = [_locate(hunk, lines, part.name) for hunk in part.hunks]
    new_names = _renamed_variables(part.hunks, places, lines)
    hunks: list[DiffHunk] = []
    for hunk, pairs in zip(reversed(part.hunks), reversed(places)):  # From the end, so that line numbers hold.
        renamed = [_VARIABLE.sub(lambda found: new_names.get(found[0], found[0]), line) for line in hunk.lines]
        lines, trimmed = _put_back(DiffHunk(hunk.line, renamed), pairs, lines, part.name)
        hunks.insert(0, trimmed)
    return "\n".join(lines), dataclasses.replace(part, hunks=hunks)


def _likeness(one: str, other: str) -> float:
    if not one.strip() or not other.strip():
        return 0.0
    return difflib.SequenceMatcher(None, re.findall(r"\w+|\S", one), re.findall(r"\w+|\S", other)).ratio()


def _locate(hunk: DiffHunk, lines: Sequence[str], name: str) -> Pairs:
    wanted = hunk.before
    candidates = []
    for start in _likely_starts(wanted, lines):
        first = max(0, start - len(hunk.lines))
        window = lines[first : start + 2 * len(hunk.lines)]
        pairs = [(index, first + found) for index, found in align(wanted, window, str.strip, _likeness)]
        pairs = [(index, found) for index, found in pairs if wanted[index].strip()]
        candidates.append((sum(_likeness(wanted[index], lines[found]) for index, found in pairs), pairs))
    score, best = max(candidates, default=(0.0, []))
    where = f"{name}: the hunk at line {hunk.line + 1}"
    if not best or score < _LEAST_SHARE * sum(bool(line.strip()) for line in wanted):
        raise DriftError(f"{where} fits nowhere; in a git clone, the file's history would be searched for its base")
    for other_score, pairs in candidates:
        if other_score >= _CLEAR_LEAD * score and set(pairs).isdisjoint(best):
            raise DriftError(f"{where} fits both at line {best[0][1] + 1} and at line {pairs[0][1] + 1}")
    return best


def _likely_starts(wanted: Sequence[str], lines: Sequence[str]) -> list[int]:
    """Each word votes for the places where it occurs, and a rare word counts most."""
    occurrences = defaultdict(list)
    for number, line in enumerate(lines):
        for word in set(re.findall(r"\w+", line)):
            occurrences[word].append(number)
    votes: dict[int, float] = defaultdict(float)
    for index, line in enumerate(wanted):
        for word in set(re.findall(r"\w+", line)):
            for number in occurrences[word]:
                votes[number - index] += 1 / len(occurrences[word])
    return sorted(votes, key=lambda start: (-votes[start], start))[:_PLACES_TRIED]


def _renamed_variables(hunks: Sequence[DiffHunk], places: Sequence[Pairs], lines: Sequence[str]) -> dict[str, str]:
    """Names of the diff that the file has nowhere, and in whose place it always has one of its variables."""
    text = "\n".join(lines)
    known = set(re.findall(r"\w+", text))
    in_diff = {word for hunk in hunks for line in hunk.lines for word in _VARIABLE.findall(line)}
    found: set[tuple[str, str]] = set()
    for hunk, pairs in zip(hunks, places):
        for index, number in pairs:
            old, new = hunk.before[index].strip(), lines[number].strip()
            if _VARIABLE.sub("_", old) == _VARIABLE.sub("_", new):
                found.update(zip(_VARIABLE.findall(old), _VARIABLE.findall(new)))
    variables = _variables_of(text)
    uses = Counter(old for old, _ in found)
    return {old: new for old, new in found if old not in known and uses[old] == 1 and new in variables - in_diff}


def _variables_of(text: str) -> set[str]:
    try:
        nodes = list(ast.walk(parse(text)))
    except SyntaxError:
        return set()
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return assigned | {node.arg for node in nodes if isinstance(node, ast.arg)}


def _put_back(hunk: DiffHunk, pairs: Pairs, lines: list[str], name: str) -> tuple[list[str], DiffHunk]:
    """The file with the hunk's old lines in place, and the hunk with just the context that went in."""
    for trimmed, start, stop in _trimmings(hunk, pairs):
        old, new = (lines[:start] + side + lines[stop:] for side in (trimmed.before, trimmed.after))
        try:
            parse("\n".join(old))
            parse("\n".join(new))
        except SyntaxError:
            continue
        return old, trimmed
    raise DriftError(f"{name}: the hunk at line {hunk.line + 1} does not fit the code around line {pairs[0][1] + 1}")


def _trimmings(hunk: DiffHunk, pairs: Pairs) -> Iterator[tuple[DiffHunk, int, int]]:
    """The hunk cut off at lines that the file has too, the longest first, with the file's range between those."""
    positions = [position for position, line in enumerate(hunk.lines) if line[0] != "+"]
    changed = [position for position, line in enumerate(hunk.lines) if line[0] != " "]
    found = {positions[index]: number for index, number in pairs}
    firsts = [position for position in found if position <= changed[0]] or [changed[0]]
    lasts = [position for position in reversed(found) if position >= changed[-1]] or [changed[-1]]
    for first, last in itertools.product(firsts, lasts):
        inside = [number for position, number in found.items() if first <= position <= last]
        if inside:
            yield DiffHunk(inside[0], hunk.lines[first : last + 1]), inside[0], inside[-1] + 1
