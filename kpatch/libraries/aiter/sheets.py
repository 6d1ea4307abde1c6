"""A tuned CSV in memory: its columns, their types and its keys. Cells stay text, as aiter wrote them."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kpatch.errors import RecipeError, suggestion
from kpatch.recipe.catalog import text_of

Row = dict[str, str]

TAG = "_tag"
_ARCH_BY_COMPUTE_UNITS = {"256": "gfx950", "304": "gfx942", "80": "gfx942"}
_FIRST_RESULT_COLUMNS = ("kernelId", "libtype", "solidx", "splitK", "block_m", "us")
_FLAGS = {"true": 1, "false": 0}


class File(NamedTuple):
    columns: list[str]
    rows: list[tuple[int, list[str]]]
    """With their line numbers."""


def read_csv(content: bytes, path: str, known: Sequence[str] = ()) -> File:
    """The header is the first line that names a known column, under whichever separator makes it name the most."""
    text, wanted = text_of(content, path), {name.lower() for name in known}
    best: tuple[int, File] = (0, File([], []))
    for separator in ",;\t|" if known else ",":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t")
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise RecipeError(f"{path}, line {reader.line_num}: {error}") from None
        lines = [(number, cells) for number, cells in lines if any(cells) and not cells[0].startswith("#")]
        for index, (_, cells) in enumerate(lines[:20]):
            score = sum(cell.lower() in wanted for cell in cells) if known else index == 0
            if score > best[0]:
                best = score, File(cells, lines[index + 1 :])
    if known and not best[0]:
        raise RecipeError(f"{path} has no header line with the table's columns, such as {', '.join(known[:3])}")
    return best[1]


def number_in(text: str) -> float | None:
    try:
        return _FLAGS[text.lower()] if text.lower() in _FLAGS else float(text)
    except ValueError:
        return None


class Sheet:
    """Several files as one table, with the union of their columns."""

    def __init__(self, files: Iterable[File], shape_columns: Sequence[str]) -> None:
        self.columns: list[str] = []
        self.rows: list[Row] = []
        for file in files:
            self.columns += [name for name in file.columns if name not in self.columns]
            self.rows += [dict(zip(file.columns, cells)) for _, cells in file.rows]
        self.values = {name: {row[name] for row in self.rows if row.get(name)} for name in self.columns}
        self.types = {name: _type_of(values) for name, values in self.values.items()}
        if not shape_columns:
            shape_columns = self.columns[
                : min(
                    (self.columns.index(name) for name in _FIRST_RESULT_COLUMNS if name in self.columns),
                    default=len(self.columns),
                )
            ]
        self.keys = [name for name in self.columns if name in (*shape_columns, "cu_num", "gfx", TAG)]
        self.rows = [self.completed(row) for row in self.rows]

    def completed(self, row: Row) -> Row:
        """One empty cell would make pandas read a whole column as float, so a missing number is 0."""
        filled = {name: row.get(name, {str: "", bool: "False"}.get(self.types[name], "0")) for name in self.columns}
        for name in (name for name in self.columns if self.types[name] is int and filled[name].lower() in _FLAGS):
            filled[name] = str(_FLAGS[filled[name].lower()])
        if filled.get("gfx") in ("", "0"):
            filled["gfx"] = _ARCH_BY_COMPUTE_UNITS.get(filled.get("cu_num", ""), "")
        return filled

    def key(self, row: Row) -> tuple[object, ...]:
        return tuple(self.value(row, name) for name in self.keys)

    def value(self, row: Row, column: str) -> Any:
        number = None if self.types[column] is str else number_in(row[column])
        return row[column] if number is None else int(number) if float(number).is_integer() else number

    def column(self, name: str, where: str) -> str:
        for column in (name, *self.columns):
            if column in self.columns and column.lower() == name.lower():
                return column
        raise LookupError(f"{where}: the table has no column {name!r}{suggestion(name, self.columns)}")

    def cell(self, column: str, value: object, where: str) -> str:
        """A user's value, spelt as the column spells its own."""
        text, kind = str(value).strip(), self.types[column]
        if kind is str:
            if not text.isprintable():
                raise RecipeError(f"{where}: {column} holds a control character")
            return (
                text
                if text in self.values[column]
                else next((each for each in self.values[column] if each.lower() == text.lower()), text)
            )
        number = number_in(text)
        fits = {
            bool: lambda: number in (0, 1),
            int: lambda: float(number or 0).is_integer(),
            float: lambda: not math.isnan(number or 0),
        }
        if number is None or not fits[kind]():
            wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
            advice = (
                "; write numbers with a decimal point and no thousands separator" if any(map(str.isdigit, text)) else ""
            )
            raise RecipeError(f"{where}: {column} must be {wanted}, not {text!r}{advice}")
        return (
            repr(float(number))
            if kind is float and not float(number).is_integer()
            else str(bool(number) if kind is bool else int(number) if math.isfinite(number) else number)
        )

    def merged(self, overlay: Iterable[Row]) -> bytes:
        """Overlay rows come first, as aiter takes the first row of any activation. Of twins, it keeps the faster."""
        best: dict[object, Row] = {}
        for row in self.rows:
            known = best.setdefault(self.key(row), row)
            if (number_in(row.get("us", "")) or 0) < (number_in(known.get("us", "")) or 0):
                best[self.key(row)] = row
        own = {self.key(row): row for row in overlay}
        output = io.StringIO()
        writer = csv.DictWriter(output, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows([*own.values(), *(row for key, row in best.items() if key not in own)])
        return output.getvalue().encode()


def _type_of(values: set[str]) -> type:
    numbers = [number_in(value) for value in values]
    if not values or None in numbers:
        return str
    if all(value.lower() in _FLAGS for value in values):
        return bool
    return int if all(value.lstrip("-").isdigit() or value.lower() in _FLAGS for value in values) else float
