"""Carries out splices. All that fall inside one statement are made together, by libcst."""

from __future__ import annotations

import difflib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kpatch.errors import ConflictError, DriftError
from kpatch.rewrite.places import EnclosingBlock, Excerpt, Inside
from kpatch.rewrite.source import newline_of, split_lines
from kpatch.rewrite.splice import Splice


class Cut(NamedTuple):
    """A replacement of characters, with the splices that it carries out."""

    start: int
    end: int
    text: str
    splices: tuple[Splice, ...]


def apply_splices(text: str, splices: Iterable[Splice]) -> str:
    """Raises ConflictError if two overlap. The text around them stays byte for byte."""
    parts = []
    position = 0
    for cut in cuts_of(text, splices):
        parts += [text[position : cut.start], cut.text]
        position = cut.end
    return "".join([*parts, text[position:]])


def cuts_of(text: str, splices: Iterable[Splice]) -> list[Cut]:
    """In the order of the text. Raises DriftError if an edit cannot keep its meaning."""
    ordered = in_order(text, splices)
    newline = newline_of(text)
    emptied = _emptied_blocks(ordered)
    inside: dict[Excerpt, list[Splice]] = defaultdict(list)
    cuts = []
    for splice in ordered:
        place, code = splice.place, splice.text
        if isinstance(place, Inside):
            inside[place.excerpt].append(splice)
            continue
        if place and place.start in emptied:
            emptied.remove(place.start)
            code = f"{place.indent}pass{newline}"
        cuts.append(Cut(splice.start, splice.end, code, (splice,)))
    for excerpt, own in inside.items():
        try:
            cuts += _edit_statement(excerpt, text[excerpt.start : excerpt.end], tuple(own), newline)
        except SyntaxError as error:
            raise DriftError(f"{own[0].origin}: {error.msg}, at line {_line_at(text, own[0].start)}") from None
    cuts.sort(key=lambda cut: (cut.start, cut.end))
    for earlier, later in itertools.pairwise(cuts):
        if later.start < earlier.end:
            raise _overlap(text, earlier.splices[0], later.splices[0])
    return cuts


def in_order(text: str, splices: Iterable[Splice]) -> list[Splice]:
    """Raises ConflictError if two overlap."""
    ordered = sorted(splices, key=_order)
    for earlier, later in itertools.pairwise(ordered):
        if later.start < earlier.end:
            raise _overlap(text, earlier, later)
    return ordered


def _order(splice: Splice) -> tuple[int, int, int]:
    """Of two insertions after one line, the more deeply indented goes first, to stay in its block."""
    code = splice.text.lstrip("\r\n")
    indentation = len(code) - len(code.lstrip())
    return splice.start, splice.end, -indentation


def _overlap(text: str, earlier: Splice, later: Splice) -> ConflictError:
    line = _line_at(text, later.start)
    if earlier.origin == later.origin:
        return ConflictError(f"{later.origin}: its matches overlap at line {line}")
    return ConflictError(f"two edits overlap at line {line}:\n  {earlier.origin}\n  {later.origin}")


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _emptied_blocks(splices: Sequence[Splice]) -> set[int]:
    """Where the blocks start that are left with no statement."""
    sizes: dict[int, int] = {}
    for splice in splices:
        block = splice.place
        if isinstance(block, EnclosingBlock):
            sizes[block.start] = sizes.get(block.start, block.size) + block.growth
    return {start for start, size in sizes.items() if size == 0}


@functools.lru_cache(maxsize=4096)  # A statement is edited once to check it, and again for each version of its def.
def _edit_statement(excerpt: Excerpt, code: str, splices: tuple[Splice, ...], newline: str) -> list[Cut]:
    """One cut for each stretch of lines that changes, with the splices on those lines."""
    from kpatch.rewrite import editor  # libcst takes longer to import than a large file takes to patch.

    new_code = editor.edited(excerpt, code, splices, newline)
    first_line = {splice: code.count("\n", 0, splice.start - excerpt.start) for splice in splices}
    on_line = defaultdict(list)
    for splice, first in first_line.items():
        breaks = code.count("\n", splice.start - excerpt.start, splice.end - excerpt.start)
        for line in range(first, first + breaks + 1):
            on_line[line].append(splice)
    cuts = []
    for lines, cut in changed_lines(code, new_code, excerpt.start):
        near = lines or (lines.start - 1, lines.start)
        own = dict.fromkeys(splice for line in near for splice in on_line[line])
        cuts.append(cut._replace(splices=tuple(own) or splices))
    placed = {splice for cut in cuts for splice in cut.splices}
    others = tuple(splice for splice in splices if splice not in placed)
    if others:  # They change nothing, or the comparison saw their change on another line.
        cuts.append(Cut(excerpt.end, excerpt.end, "", others))
    return cuts


def changed_lines(before: str, after: str, offset: int) -> Iterator[tuple[range, Cut]]:
    """The cuts that turn one text into another, each with its lines, counted from 0. The first text is at `offset`."""
    old, new = split_lines(before), split_lines(after)
    starts = list(itertools.accumulate(map(len, old), initial=offset))
    for tag, first, stop, new_first, new_stop in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            continue
        if stop - first != new_stop - new_first:
            yield range(first, stop), Cut(starts[first], starts[stop], "".join(new[new_first:new_stop]), ())
            continue
        for line, text in enumerate(new[new_first:new_stop], first):
            yield range(line, line + 1), Cut(starts[line], starts[line + 1], text, ())
