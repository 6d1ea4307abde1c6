"""Turns splices into cuts that do not touch each other, by making all the changes to one list together."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable

from kpatch.errors import ConflictError, DriftError
from kpatch.rewrite.source import mask, newline_of, shared_length
from kpatch.rewrite.splice import Cut, Siblings, Splice


def apply_splices(text: str, splices: Iterable[Splice]) -> str:
    """Raises ConflictError if two overlap. The text around them stays byte for byte."""
    return with_cuts(text, 0, len(text), cuts_of(text, splices))


def with_cuts(text: str, start: int, end: int, cuts: Iterable[Cut]) -> str:
    """A range of a text, after the cuts in it."""
    parts = []
    position = start
    for cut in cuts:
        parts += [text[position : cut.start], cut.text]
        position = cut.end
    parts.append(text[position:end])
    return "".join(parts)


def cuts_of(text: str, splices: Iterable[Splice]) -> list[Cut]:
    """In the order of the text."""
    ordered = in_order(text, splices)
    emptied = _emptied_blocks(ordered)
    lists: dict[tuple[int, int], list[Splice]] = {}
    cuts = []
    for splice in ordered:
        siblings = splice.siblings
        if siblings and siblings.kind != "block":
            lists.setdefault((siblings.start, siblings.end), []).append(splice)
        elif siblings and siblings.start in emptied and siblings.first == 0:
            cuts.append(Cut(splice.start, splice.end, f"{siblings.indent}pass{newline_of(text)}", (splice,)))
        else:
            cuts.append(Cut(splice.start, splice.end, splice.text, (splice,)))
    # A list inside another is shorter, so it is finished by the time that the outer one is read.
    for start, end in sorted(lists, key=lambda span: span[1] - span[0]):
        first = bisect.bisect_left(cuts, start, key=lambda cut: cut.start)
        while first < len(cuts) and cuts[first].end == start:  # An insertion ahead of the list
            first += 1
        stop = bisect.bisect_left(cuts, end, lo=first, key=lambda cut: cut.start)
        cuts[first:stop] = [_edit_list(text, lists[start, end], cuts[first:stop])]
    return cuts


def in_order(text: str, splices: Iterable[Splice]) -> list[Splice]:
    """Raises ConflictError if two overlap."""
    ordered = sorted(splices, key=_order)
    previous = Splice(0, 0, "")
    for splice in ordered:
        if splice.start < previous.end:
            line = text.count("\n", 0, splice.start) + 1
            if splice.origin == previous.origin:
                raise ConflictError(f"{splice.origin}: its matches overlap at line {line}, or it is applied twice")
            raise ConflictError(f"two edits overlap at line {line}:\n  {previous.origin}\n  {splice.origin}")
        previous = splice
    return ordered


def _order(splice: Splice) -> tuple[int, int, int]:
    """Of two insertions after one line, the more deeply indented goes first, to stay in its block."""
    code = splice.text.lstrip("\r\n")
    indentation = len(code) - len(code.lstrip())
    return splice.start, splice.end, -indentation


def _emptied_blocks(splices: list[Splice]) -> set[int]:
    """Where the blocks start that are left with no statement."""
    remaining: dict[int, int] = {}
    for splice in splices:
        block = splice.siblings
        if block and block.kind == "block":
            added = 1 if splice.text else 0
            remaining[block.start] = remaining.get(block.start, block.size) + added - (block.stop - block.first)
    return {start for start, count in remaining.items() if count == 0}


def _edit_list(text: str, splices: list[Splice], inner: list[Cut]) -> Cut:
    from kpatch.rewrite import lists  # libcst takes longer to import than most edits take.

    siblings = splices[0].siblings
    assert siblings
    items = with_cuts(text, siblings.start, siblings.last_item_end, inner)
    rest = text[siblings.last_item_end : siblings.end]
    edits = [lists.ListEdit(splice.siblings, splice.text) for splice in splices if splice.siblings]
    try:
        new = lists.edit(siblings, items, rest, edits, newline_of(text))
    except SyntaxError as error:
        line = text.count("\n", 0, siblings.start) + 1
        raise DriftError(f"{splices[0].origin}: {error.msg}, at line {line}") from None
    carried_out = [*splices, *(splice for cut in inner for splice in cut.splices)]
    if siblings.kind == "bare tuple" and _needs_brackets(new, items):
        new = f"({new})"
    return _narrowed(text, siblings, new, tuple(carried_out))


def _needs_brackets(new: str, old: str) -> bool:
    """Whether a tuple without parentheses has become empty, or has gained a line break that nothing encloses."""
    return not new.strip() or (_has_open_line_break(new) and not _has_open_line_break(old))


def _has_open_line_break(code: str) -> bool:
    depth = 0
    for symbol in re.findall(r"[()\[\]{}]|(?<!\\)(?<!\\\r)\n", mask(code)):
        if symbol == "\n" and depth == 0:
            return True
        if symbol in "([{":
            depth += 1
        elif symbol in ")]}":
            depth -= 1
    return False


def _narrowed(text: str, siblings: Siblings, new: str, splices: tuple[Splice, ...]) -> Cut:
    """Without what stayed the same at either end, so that only the changed lines count as the edit's."""
    old = text[siblings.start : siblings.end]
    same_start = shared_length(old, new)
    same_end = shared_length(old[same_start:][::-1], new[same_start:][::-1])
    return Cut(siblings.start + same_start, siblings.end - same_end, new[same_start : len(new) - same_end], splices)
