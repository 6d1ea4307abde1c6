"""Parses an edited module without the statements that the edits cannot affect, which in a kernel file are most."""

from __future__ import annotations

import ast
import bisect
import keyword
import re
from collections.abc import Iterator
from typing import NamedTuple

from kpatch.rewrite import difference
from kpatch.rewrite.source import Source, preamble_length, shared_length, split_lines

_NAME = re.compile(r"[^\W\d]\w*")


class Abridged(NamedTuple):
    source: Source
    """It has the whole new text. In its tree, each statement that is left out is `()`."""
    names: set[str]
    """Every name whose meaning or use may have changed. No statement that mentions one is left out."""


def abridged(old: Source, text: str) -> Abridged:
    """`text` is the old source after some edits. Raises SyntaxError."""
    old_lines, new_lines = split_lines(old.text), split_lines(text)
    same_above = shared_length(old_lines, new_lines)
    same_below = shared_length(old_lines[same_above:][::-1], new_lines[same_above:][::-1])
    while same_above and old_lines[same_above - 1].lstrip()[:1] in ("", "#"):  # The block above them may be growing.
        same_above -= 1
    changed = _widened(range(max(same_above, 1), len(old_lines) - same_below + 1), old.tree)
    removed = old_lines[changed.start - 1 : changed.stop - 1]
    added = new_lines[changed.start - 1 : changed.stop - 1 + len(new_lines) - len(old_lines)]
    names = set(_NAME.findall("".join([*removed, *added]))).difference(keyword.kwlist)
    needed = [*changed]
    for number, line in enumerate(old_lines, 1):
        if not names.isdisjoint(_NAME.findall(line)):
            needed.append(number)
    needed += [statement.lineno for statement in old.tree.body[: preamble_length(old.tree)]]
    skipped = []
    for statement in _unneeded(old.tree, old, sorted(needed)):
        start, end = old.span(statement)
        shift = len(text) - len(old.text) if statement.lineno >= changed.stop else 0
        skipped.append(range(start + shift, end + shift))
    return Abridged(Source(text, old.name, skipped), names)


def _widened(lines: range, node: ast.AST) -> range:
    """To whole statements. A block belongs to the change only if its header does."""
    for child in difference.blocks_of(node):
        if not isinstance(child, ast.stmt):
            lines = _widened(lines, child)
            continue
        own = _lines_of(child)
        if own.stop <= lines.start or lines.stop <= own.start:
            continue
        body = getattr(child, "body", None)
        if body and _lines_of(body[0]).start <= lines.start:
            lines = _widened(lines, child)
        else:
            lines = range(min(lines.start, own.start), max(lines.stop, own.stop))
    return lines


def _lines_of(statement: ast.stmt) -> range:
    decorators = getattr(statement, "decorator_list", None)
    first = decorators[0].lineno if decorators else statement.lineno
    return range(first, (statement.end_lineno or first) + 1)


def _unneeded(node: ast.AST, source: Source, needed: list[int]) -> Iterator[ast.stmt]:
    """The largest statements that have none of some lines, which are in order."""
    for child in difference.blocks_of(node):
        if isinstance(child, ast.stmt) and not source.text.startswith("elif", source.span(child)[0]):
            own = _lines_of(child)
            if bisect.bisect_left(needed, own.start) == bisect.bisect_left(needed, own.stop):
                yield child
                continue
        yield from _unneeded(child, source, needed)
