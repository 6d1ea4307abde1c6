"""Reads a CSV, as aiter's tuners write it or as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from typing import NamedTuple

from kpatch.errors import RecipeError
from kpatch.recipe.catalog import text_of

_SEPARATORS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 20


class CsvLine(NamedTuple):
    number: int
    cells: list[str]


class CsvFile(NamedTuple):
    columns: list[str]
    lines: list[CsvLine]


def read_stock_csv(content: bytes, path: str) -> CsvFile:
    lines = _lines(text_of(content, path), ",", path)
    if not lines:
        return CsvFile([], [])
    return CsvFile(lines[0].cells, lines[1:])


def read_users_csv(content: bytes, path: str, known_columns: Sequence[str]) -> CsvFile:
    """The header is the line that names the most known columns, under whichever separator."""
    text = text_of(content, path)
    known = {name.lower() for name in known_columns}
    best, most_known = None, 0
    for separator in _SEPARATORS:
        lines = _lines(text, separator, path)
        for index, line in enumerate(lines[:_MOST_LINES_ABOVE_HEADER]):
            count = sum(cell.lower() in known for cell in line.cells)
            if count > most_known:
                best, most_known = CsvFile(line.cells, lines[index + 1 :]), count
    if best is None:
        raise RecipeError(f"{path} has no header line with the table's columns, such as {', '.join(known_columns[:3])}")
    return best


def _lines(text: str, separator: str, path: str) -> list[CsvLine]:
    """Without empty lines and comments."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t")
    lines = []
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells) and not cells[0].startswith("#"):
                lines.append(CsvLine(reader.line_num, cells))
    except csv.Error as error:
        raise RecipeError(f"{path}, line {reader.line_num}: {error}") from None
    return lines
