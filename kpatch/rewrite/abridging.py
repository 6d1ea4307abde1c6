"""Parses an edited module without the defs that the edits cannot affect, which in a kernel file are most of it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from kpatch.rewrite import difference
from kpatch.rewrite.difference import Function
from kpatch.rewrite.source import Source, shared_length, split_lines

_WORD = re.compile(r"\w+")


class Abridged(NamedTuple):
    source: Source
    """It has the whole new text. In its tree, the body of each unaffected def is `()`."""
    words: set[str]
    """Every name whose meaning or use may have changed."""


def abridged(old: Source, text: str) -> Abridged:
    """`text` is the old source after some edits. Raises SyntaxError."""
    old_lines, new_lines = split_lines(old.text), split_lines(text)
    same_above = shared_length(old_lines, new_lines)
    while same_above and old_lines[same_above - 1].lstrip()[:1] in ("", "#"):  # The def above them may be growing.
        same_above -= 1
    same_below = shared_length(old_lines[same_above:][::-1], new_lines[same_above:][::-1])
    changed = range(same_above + 1, len(old_lines) - same_below + 1)
    removed = "".join(old_lines[same_above : changed.stop - 1])
    added = "".join(new_lines[same_above : len(new_lines) - same_below])
    rebound = {*_bound_on(old.tree, changed), *re.findall(r"\b(?:def|del)\s+(\w+)", added), "global", "nonlocal"}
    mention = re.compile(rf"\b(?:{'|'.join(sorted(rebound - {'*'}))})\b")
    skipped = []
    for function in _unaffected(old.tree, old, changed, mention):
        shift = len(text) - len(old.text) if function.lineno >= changed.stop else 0
        skipped.append(range(old.span(function.body[0])[0] + shift, old.span(function)[1] + shift))
    return Abridged(Source(text, old.name, skipped), rebound.union(_WORD.findall(f"{removed} {added}")))


def _touches(node: ast.AST, lines: range) -> bool:
    """The range is empty for an insertion, which may extend the statement above it."""
    if not isinstance(node, (ast.stmt, ast.expr)):
        return True
    first = difference.first_line_of(node) if isinstance(node, Function) else node.lineno
    return first < lines.stop and (node.end_lineno or first) >= lines.start - 1


def _bound_on(tree: ast.AST, lines: range) -> Iterator[str]:
    """The names that are bound on some lines, and those of the defs and classes around them."""
    nodes = [tree]
    for node in nodes:
        is_simple_statement = isinstance(node, ast.stmt) and not difference.blocks_of(node)
        nodes += [child for child in ast.iter_child_nodes(node) if is_simple_statement or _touches(child, lines)]
    for node in nodes:
        is_elsewhere = isinstance(node, ast.arg) and node.lineno not in lines
        if not is_elsewhere:
            yield from difference.bindings_among([node])


def _unaffected(node: ast.AST, source: Source, lines: range, mention: re.Pattern[str]) -> Iterator[Function]:
    for child in difference.blocks_of(node):
        is_apart = isinstance(child, Function) and not _touches(child, lines)
        if isinstance(child, Function) and is_apart and not mention.search(source.text, *source.span(child)):
            yield child
        else:
            yield from _unaffected(child, source, lines, mention)
