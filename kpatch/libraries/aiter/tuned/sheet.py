"""A tuned table in memory: its columns, their types and its keys. Cells stay text, as aiter wrote them."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

from kpatch.errors import DriftError, RecipeError, suggestion
from kpatch.libraries.aiter.tuned.csv_files import CsvFile

Row = dict[str, str]
Value = str | int | float
Key = tuple[Value, ...]

TAG = "_tag"
ARCH = "gfx"
COMPUTE_UNITS = "cu_num"

_ARCH_BY_COMPUTE_UNITS = {"256": "gfx950", "304": "gfx942", "228": "gfx942", "80": "gfx942"}
_FIRST_RESULT_COLUMNS = ("kernelId", "libtype", "solidx", "splitK", "block_m", "us")
_FLAGS = {"true": 1, "false": 0}
# One empty cell would make pandas read a whole column as float.
_MISSING_CELLS = {str: "", bool: "False", int: "0", float: "0"}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number"}


class UnknownColumn(DriftError):
    """Another version of aiter may have it."""


class Sheet:
    """Several files as one table, with the union of their columns."""

    def __init__(self, files: Iterable[CsvFile], shape_columns: Sequence[str]) -> None:
        """`shape_columns` are those that the tuner is given; if they are unknown, all before the first result."""
        self.columns: list[str] = []
        rows: list[Row] = []
        for file in files:
            self.columns += [name for name in file.columns if name not in self.columns]
            rows += [dict(zip(file.columns, line.cells)) for line in file.lines]
        self.cells: dict[str, set[str]] = {}
        """Those that occur in each column."""
        self.types: dict[str, type] = {}
        for name in self.columns:
            self.cells[name] = {row[name] for row in rows if row.get(name)}
            self.types[name] = _type_of(self.cells[name])
        key_columns = {*(shape_columns or self._columns_before_results()), COMPUTE_UNITS, ARCH, TAG}
        self.keys = [name for name in self.columns if name in key_columns]
        self.rows = [self.completed(row) for row in rows]

    def _columns_before_results(self) -> list[str]:
        for index, name in enumerate(self.columns):
            if name in _FIRST_RESULT_COLUMNS:
                return self.columns[:index]
        return self.columns

    def completed(self, row: Row) -> Row:
        """With a cell for each column."""
        filled = {}
        for name in self.columns:
            cell = row.get(name, _MISSING_CELLS[self.types[name]])
            if self.types[name] is int and cell.lower() in _FLAGS:
                cell = str(_FLAGS[cell.lower()])
            filled[name] = cell
        if filled.get(ARCH) in ("", "0"):
            filled[ARCH] = _ARCH_BY_COMPUTE_UNITS.get(filled.get(COMPUTE_UNITS, ""), "")
        return filled

    def key(self, row: Row) -> Key:
        return tuple(self.value(row, name) for name in self.keys)

    def value(self, row: Row, column: str) -> Value:
        cell = row[column]
        if self.types[column] is str or (number := _number_in(cell)) is None:
            return cell
        return _whole_if_possible(number)

    def values_of(self, row: Row, columns: Iterable[str]) -> dict[str, Value]:
        return {name: self.value(row, name) for name in columns}

    def rows_by_key(self) -> dict[Key, Row]:
        """In the table's order. Of rows with one key, aiter keeps the fastest."""
        best: dict[Key, Row] = {}
        for row in self.rows:
            key = self.key(row)
            if key not in best or _microseconds(row) < _microseconds(best[key]):
                best[key] = row
        return best

    def shape_of(self, row: Row) -> str:
        return " ".join(f"{name}={row[name]}" for name in self.keys if row[name] and self.types[name] is not str)

    def column(self, name: str, where: str) -> str:
        """The column that a user means, in any letter case."""
        if name in self.columns:
            return name
        for column in self.columns:
            if column.lower() == name.lower():
                return column
        raise UnknownColumn(f"{where}: the table has no column {name!r}{suggestion(name, self.columns)}")

    def cell(self, column: str, value: object, where: str) -> str:
        """A user's value, spelt as the column spells its own."""
        text, kind = str(value).strip(), self.types[column]
        if kind is str:
            return self._text_cell(column, text, where)
        number = _number_in(text)
        may_be_thousands = kind is int and re.fullmatch(r"[1-9]\d{0,2}\.000", text)
        if number is None or not _fits(number, kind) or may_be_thousands:
            complaint = f"{where}: {column} must be {_TYPE_NAMES[kind]}, not {text!r}"
            if any(map(str.isdigit, text)):
                complaint += "; write numbers with a decimal point and no thousands separator"
            raise RecipeError(complaint)
        if kind is bool:
            return str(bool(number))
        return str(_whole_if_possible(number))

    def _text_cell(self, column: str, text: str, where: str) -> str:
        if not text.isprintable():
            raise RecipeError(f"{where}: {column} holds a control character")
        if text not in self.cells[column]:
            for known in sorted(self.cells[column]):
                if known.lower() == text.lower():
                    return known
        return text

    def merged(self, own_rows: Iterable[Row]) -> bytes:
        """The table as one CSV. The recipes' rows come first, as aiter takes the first row of any activation."""
        rows = {self.key(row): row for row in own_rows}
        for key, row in self.rows_by_key().items():
            rows.setdefault(key, row)
        output = io.StringIO()
        writer = csv.DictWriter(output, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())
        return output.getvalue().encode()


def _number_in(text: str) -> float | None:
    try:
        return float(_FLAGS.get(text.lower(), text))
    except ValueError:
        return None


def _whole_if_possible(number: float) -> int | float:
    return int(number) if number.is_integer() else number


def _microseconds(row: Row) -> float:
    return _number_in(row.get("us", "")) or 0.0


def _fits(number: float, kind: type) -> bool:
    if kind is bool:
        return number in (0, 1)
    if kind is int:
        return number.is_integer()
    return not math.isnan(number)


def _type_of(values: set[str]) -> type:
    if not values or None in map(_number_in, values):
        return str
    numerals = [value for value in values if value.lower() not in _FLAGS]
    if not numerals:
        return bool
    if all(value.lstrip("-").isdigit() for value in numerals):
        return int
    return float
