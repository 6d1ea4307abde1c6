"""Works out the rows that a `[[table]]` section adds or changes."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kpatch.errors import DriftError, RecipeError
from kpatch.libraries.aiter.tuned.csv_files import read_users_csv
from kpatch.libraries.aiter.tuned.sheet import ARCH, COMPUTE_UNITS, TAG, Key, Row, Sheet, UnknownColumn, Value
from kpatch.recipe.keys import Guard
from kpatch.recipe.model import Table
from kpatch.recipe.rules import numbered
from kpatch.rewrite import guards

_MEASUREMENTS = re.compile(r"(us|err|tflops|bw|errRatio|err_ratio)\d?")
_NOT_SIZES = (COMPUTE_UNITS, "use_g1u1", "doweight_stage1", "bias", "scaleAB", "bpreshuffle")
_ALWAYS_NEEDED = ("block_m", "kernelName1")
# `list` evaluates predicates, and must run nothing that has an effect.
_FUNCTIONS = {function.__name__: function for function in (str, int, float, abs, min, max, len)}
_METHODS = ("startswith", "endswith")


class GivenRow(NamedTuple):
    """A row as the user wrote it."""

    cells: Mapping[str, object]
    where: str


def typed(sheet: Sheet, given: GivenRow) -> Row:
    """The cells under the table's own column names, and in its spelling."""
    row = {}
    for name, value in given.cells.items():
        column = sheet.column(name, given.where)
        row[column] = sheet.cell(column, value, given.where)
    return row


def rows_in_file(content: bytes, sheet: Sheet, where: str) -> Iterator[GivenRow]:
    file = read_users_csv(content, where, sheet.columns)
    names = {}
    for index, name in enumerate(file.columns):
        if name and not name.startswith("Unnamed: "):  # Otherwise it is the index that pandas or a spreadsheet added.
            names[index] = name
    _check_header(list(names.values()), sheet, where)

    width = max(names) + 1
    fewest_cells = width - 1 if names[width - 1] == TAG else width  # aiter's own files leave out an empty tag.
    for line in file.lines:
        place = f"{where} line {line.number}"
        if any(line.cells[width:]) or len(line.cells) < fewest_cells:
            raise RecipeError(f"{place}: it has {len(line.cells)} cells, and the header has {width}")
        cells = {}
        for index, cell in enumerate(line.cells):
            if cell and index in names:
                cells[names[index]] = cell
        yield GivenRow(cells, place)


def _check_header(names: list[str], sheet: Sheet, where: str) -> None:
    seen = set()
    for name in names:
        try:
            column = sheet.column(name, where)
        except UnknownColumn as error:
            raise UnknownColumn(f"{error}\n  rename that column of the file, or delete it if it is your own") from None
        if column in seen:
            raise RecipeError(f"{where}: the header names {column!r} twice")
        seen.add(column)


def draft_of(section: Table, file_content: bytes, sheet: Sheet, where: str) -> Draft:
    """`file_content` is that of the section's `file`, if it has one."""
    given = [GivenRow(cells, place) for cells, place in numbered(section.rows, where, "row")]
    if section.file is not None:
        from_file = list(rows_in_file(file_content, sheet, f"{where}, {section.file}"))
        if not from_file:
            raise RecipeError(f"{where}, {section.file}: it has no rows")
        given += from_file

    draft = Draft(sheet)
    common = section.common or {}
    for row in given:
        draft.add(GivenRow({**common, **row.cells}, row.where))
    for shape, place in numbered(section.nearest, where, "nearest"):
        draft.add_nearest(GivenRow({**common, **shape}, place))
    if section.where is not None and section.changes:
        draft.update(section.where, GivenRow(section.changes, where))
    return draft


class Draft:
    """A section's rows, as they are worked out."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._stock = sheet.rows_by_key()
        self._rows: dict[Key, Row] = {}
        self._origins: dict[Key, str] = {}

    def add(self, given: GivenRow) -> None:
        """An update keeps the cells that it does not name. A new row must name all that aiter needs."""
        sheet = self._sheet
        cells = typed(sheet, given)
        known = self._stock.get(sheet.key(sheet.completed(cells)))
        missing = [name for name in sheet.keys if name not in (*cells, ARCH, TAG)]
        if not missing and not known:
            missing = [name for name in sheet.columns if name not in cells and self._is_needed(name)]
        if missing:
            raise RecipeError(f"{given.where}: it lacks {', '.join(missing)}")
        self._put(sheet.completed({**(known or {}), **cells}), given.where)

    def _is_needed(self, column: str) -> bool:
        if column == ARCH or _MEASUREMENTS.fullmatch(column):
            return False
        if column in _ALWAYS_NEEDED:
            return True
        return self._sheet.types[column] is str and all(row[column] for row in self._sheet.rows)

    def add_nearest(self, given: GivenRow) -> None:
        """Sizes may differ, by as small a factor as possible. All other key cells that are given must be equal."""
        sheet = self._sheet
        cells = typed(sheet, given)
        sizes, fixed = {}, {}
        for name in sheet.keys:
            if name not in cells:
                continue
            if sheet.types[name] is int and name not in _NOT_SIZES:
                sizes[name] = int(cells[name])
            else:
                fixed[name] = sheet.value(cells, name)
        alike = self._rows_with(fixed, tag=cells.get(TAG, ""))
        if not alike:
            conditions = ", ".join(f"{name} = {value}" for name, value in fixed.items())
            raise DriftError(f"{given.where}: no row has {conditions}")

        row = dict(min(alike, key=functools.partial(_distance, sizes)))
        for name in sheet.columns:
            if _MEASUREMENTS.fullmatch(name) and sheet.types[name] is not str:
                row[name] = "0"  # Nothing was measured for the new shape.
        row.update(cells)
        if sheet.key(row) not in self._stock:  # A shape that is tuned stays as it is.
            self._put(row, given.where)

    def _rows_with(self, values: Mapping[str, Value], tag: str) -> list[Row]:
        found = []
        for row in (*self._rows.values(), *self._sheet.rows):
            if self._sheet.values_of(row, values) == values and row.get(TAG, "") == tag:
                found.append(row)
        return found

    def _put(self, row: Row, where: str) -> None:
        key = self._sheet.key(row)
        if key in self._origins:
            earlier = self._origins[key].rpartition(", ")[2]
            raise RecipeError(f"{where}: the same key as {earlier}: {self._sheet.shape_of(row)}")
        self._rows[key] = row
        self._origins[key] = where

    def update(self, predicate: Guard, changes: GivenRow) -> None:
        sheet = self._sheet
        cells = typed(sheet, changes)
        for name in sheet.keys:
            if name in cells:
                raise RecipeError(f"{changes.where}: `set` cannot change the key column {name}; add rows instead")
        all_rows = self._stock | self._rows
        for row in _selected(sheet, list(all_rows.values()), predicate, changes.where):
            self._rows[sheet.key(row)] = {**row, **cells}

    def new_rows(self) -> dict[str, Row]:
        """Those with a key that the table lacks, by where they were given."""
        return {where: self._rows[key] for key, where in self._origins.items() if key not in self._stock}

    def changed_rows(self) -> list[Row]:
        return [row for row in self._rows.values() if not self._is_stock(row)]

    def replaced_rows(self) -> list[Row]:
        changed_keys = map(self._sheet.key, self.changed_rows())
        return [self._stock[key] for key in changed_keys if key in self._stock]

    def _is_stock(self, row: Row) -> bool:
        sheet = self._sheet
        stock = self._stock.get(sheet.key(row))
        return stock is not None and sheet.values_of(stock, sheet.columns) == sheet.values_of(row, sheet.columns)


def _distance(sizes: Mapping[str, int], row: Row) -> float:
    """The factors between some sizes and a row's, added up on a logarithmic scale."""
    distance = 0.0
    for name, size in sizes.items():
        own_size = int(row[name] or 0)
        distance += abs(math.log(max(own_size, 1) / max(size, 1)))
    return distance


def _selected(sheet: Sheet, rows: list[Row], predicate: Guard, where: str) -> list[Row]:
    if isinstance(predicate, dict):
        predicate = {sheet.column(name, where): value for name, value in predicate.items()}
    code = compile(guards.checked(predicate, where, "the table", sheet.columns), "<where>", "eval")
    has_nested_code = any(hasattr(constant, "co_code") for constant in code.co_consts)
    if has_nested_code or not set(code.co_names) <= {*sheet.columns, *_FUNCTIONS, *_METHODS}:
        raise RecipeError(f"{where}: `where` may use only columns, {', '.join([*_FUNCTIONS, *_METHODS])}")
    used = [name for name in sheet.columns if name in code.co_names]
    found = []
    for row in rows:
        try:
            if eval(code, {"__builtins__": _FUNCTIONS}, sheet.values_of(row, used)):
                found.append(row)
        except Exception as error:
            raise DriftError(f"{where}: `where` raised {type(error).__name__}: {error}") from None
    if not found:
        raise DriftError(f"{where}: `where` selects no row")
    return found
