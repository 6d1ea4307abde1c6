"""Text as lines that remember where they came from, however they are then copied and indented."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kpatch.rewrite.combining import Cut
from kpatch.rewrite.places import Inside
from kpatch.rewrite.source import Source, split_lines
from kpatch.rewrite.splice import Splice


class RenderedLine(NamedTuple):
    text: str
    """With its line break. It is empty for a gap, which stands where whole lines were removed."""
    origin: int = 0
    splices: tuple[Splice, ...] = ()
    """The edits that wrote it."""
    is_in_branch: bool = False


def text_of(lines: Iterable[RenderedLine]) -> str:
    return "".join(line.text for line in lines)


def new_lines(code: str, indent: str, source: Source) -> list[RenderedLine]:
    """Code that kpatch adds, written with four spaces to a level, in the layout of a file."""
    lines = []
    for line in code.split("\n"):
        content = line.lstrip(" ")
        depth = (len(line) - len(content)) // 4
        margin = indent + source.indent_unit * depth if content else ""
        lines.append(RenderedLine(margin + content + source.newline))
    return lines


def cut_lines(source: Source, start: int, end: int, cuts: Sequence[Cut]) -> list[RenderedLine]:
    """The lines of a range that begins at the start of one, after the cuts in it."""
    writer = _Writer(source)
    position = start
    for cut in cuts:
        writer.keep(position, cut.start)
        writer.change(cut)
        position = cut.end
    writer.keep(position, end)
    writer.end_line()
    return writer.lines


class _Writer:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.lines: list[RenderedLine] = []
        self._open = RenderedLine("")

    def keep(self, start: int, end: int) -> None:
        for number, piece in enumerate(split_lines(self._source.text[start:end]), self._source.line_of(start)):
            if not self._open.text and not self._open.splices and piece.endswith("\n"):  # Nearly all lines
                self.lines.append(RenderedLine(piece, number))
                continue
            is_only_a_break = self._open.text and not piece.strip()
            self._add(piece, 0 if is_only_a_break else number, ())

    def change(self, cut: Cut) -> None:
        source = self._source
        old = source.text[cut.start : cut.end]
        if not cut.text.strip():
            self._add("", 0, cut.splices)
            is_inside_a_statement = isinstance(cut.splices[0].place, Inside)
            if not self._open.text and old.endswith(("\n", "\r")) and not is_inside_a_statement:
                self.end_line()
        first = source.line_of(cut.start)
        # A line that an edit only carries along, as in a captured block, is still the line that it was.
        carried: dict[str, int] = {}
        for number, line in enumerate(split_lines(old), first):
            carried.setdefault(line.strip(), number)
        for piece in split_lines(cut.text):
            if piece.strip():
                self._add(piece, carried.get(piece.strip(), first if old else 0), cut.splices)
            else:
                self._add(piece, 0, ())

    def _add(self, piece: str, origin: int, splices: tuple[Splice, ...]) -> None:
        line = self._open
        self._open = RenderedLine(line.text + piece, line.origin or origin, line.splices + splices)
        if piece.endswith(("\n", "\r")):
            self.end_line()

    def end_line(self) -> None:
        if self._open.text or self._open.splices:
            self.lines.append(self._open)
        self._open = RenderedLine("")
