"""Replacements of character ranges. Every edit ends as one, so the text around it stays byte for byte."""

from __future__ import annotations

from collections.abc import Iterable

from kpatch.errors import ConflictError

Splice = tuple[int, int, str, str]
"""Start, end, the new text, and the edit that asked for it. A plain tuple, because it is cached."""


def apply_splices(text: str, splices: Iterable[Splice]) -> str:
    parts = []
    position, previous = 0, ""
    for start, end, new, origin in sorted(splices, key=_order):
        if start < position:
            line = text.count("\n", 0, start) + 1
            if origin == previous:
                raise ConflictError(f"{origin}: its matches overlap at line {line}; make the pattern more specific")
            raise ConflictError(f"two edits overlap at line {line}:\n  {previous}\n  {origin}")
        parts += [text[position:start], new]
        position, previous = end, origin
    return "".join([*parts, text[position:]])


def _order(splice: Splice) -> tuple[int, int, int]:
    """Of two insertions after one line, the more deeply indented goes first, to stay in its block."""
    start, end, new, _ = splice
    code = new.lstrip("\r\n")
    return start, end, len(code.lstrip()) - len(code)
