"""Resolves a recipe's `[[table]]` against the table that aiter would read."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kpatch.errors import AbsentError, DriftError, RecipeError, suggestion
from kpatch.libraries.aiter import overlay
from kpatch.libraries.aiter.overlay import MOE_TABLE, Overlay
from kpatch.libraries.aiter.sheets import TAG, Row, Sheet, read_csv
from kpatch.recipe.model import Table
from kpatch.recipe.rules import numbered
from kpatch.rewrite import guards
from kpatch.sources.witness import Witness

_MEASUREMENTS = re.compile(r"(us|err|tflops|bw|errRatio|err_ratio)\d?")
_DECLARATION = re.compile(r'"(AITER_CONFIG_\w+)",\s*f"[^"]*/configs/(\w+)\.csv"')
_NOT_SIZES = ("cu_num", "use_g1u1", "doweight_stage1", "bias", "scaleAB", "bpreshuffle")

Given = tuple[dict[str, Any], str]
"""A row as the user wrote it, and where."""


def locate(name: str, where: str, witness: Witness) -> Overlay:
    """The table's variable and files, as aiter's own `get_config_file` finds them; with no rows yet."""
    core = witness.find("aiter.jit.core")
    if core is None:
        raise AbsentError(f"{where}: there is no Python source for the module aiter.jit.core")
    code = witness.read(core).decode(errors="replace")
    variables = {stem.lower(): (variable, stem) for variable, stem in _DECLARATION.findall(code)}
    wanted = name.lower().removesuffix(".csv")
    if wanted not in variables:
        raise DriftError(f"{where}: this aiter has no table {name!r}{suggestion(wanted, variables)}")
    variable, stem = variables[wanted]
    word = next(iter(re.findall(rf'get_config_file\(\s*"{variable}",\s*\w+,\s*"(\w+)"', code)), stem)
    configs = os.path.join(os.path.dirname(os.path.dirname(core)), "configs")
    stock = os.path.join(configs, f"{stem}.csv")
    if own := witness.ask("variable", variable):
        files = [os.path.abspath(path) for path in own.split(os.pathsep)]
    else:
        extras = witness.ask("listing", f"{configs}/model_configs")
        files = [
            stock,
            *(
                f"{configs}/model_configs/{each}"
                for each in extras
                if word in each and each.endswith(".csv") and "untuned" not in each
            ),
        ]
    present = [path for path in files if witness.ask("stamp", path)]
    if not present:
        raise DriftError(f"{where}: there is no {files[0]}{f', which ${variable} names' if own else ''}")
    shapes = os.path.join(configs, "untuned".join(stem.rsplit("tuned", 1)) + ".csv")
    columns = read_csv(witness.read(shapes), shapes).columns if witness.ask("stamp", shapes) else []
    return Overlay(
        where, stem, variable, stock, tuple((path, witness.ask("stamp", path)) for path in present), tuple(columns), ()
    )


def resolve(
    table: Table, where: str, witness: Witness, read_beside: Callable[[str], tuple[str, bytes]]
) -> tuple[Any, ...] | None:
    """An Overlay as a plain tuple, or None if the table already holds all of it."""
    place = locate(table.name, where, witness)
    sheet = overlay.sheet_of(place, witness.read)
    stock = {sheet.key(row): row for row in reversed(sheet.rows)}
    rows: dict[tuple[object, ...], Row] = {}
    origins: dict[tuple[object, ...], str] = {}

    def typed(given: dict[str, Any], origin: str) -> Row:
        cells = {sheet.column(name, origin): value for name, value in (*(table.common or {}).items(), *given.items())}
        return {name: sheet.cell(name, value, origin) for name, value in cells.items()}

    def add(row: Row, origin: str) -> None:
        if (key := sheet.key(row)) in origins:
            raise RecipeError(
                f"{origin}: the same key as {origins[key].removeprefix(f'{where}, ')}: {_describe(sheet, row)}"
            )
        rows[key], origins[key] = row, origin

    try:
        for given, origin in [*numbered(table.rows, where, "row"), *_file_rows(table, sheet, where, read_beside)]:
            add(_whole_row(sheet, stock, typed(given, origin), origin), origin)
        for given, origin in numbered(table.nearest, where, "nearest"):
            row = _nearest(sheet, [*rows.values(), *sheet.rows], typed(given, origin), origin)
            if sheet.key(row) not in stock:  # A shape that is tuned stays as it is.
                add(row, origin)
        if table.where is not None and table.changes:
            changes = {sheet.column(name, where): value for name, value in table.changes.items()}
            if keys := [name for name in changes if name in sheet.keys]:
                raise RecipeError(f"{where}: `set` cannot change the key column {keys[0]}; add rows instead")
            for row in _selected(sheet, list((stock | rows).values()), table.where, where):
                rows[sheet.key(row)] = {
                    **row,
                    **{name: sheet.cell(name, value, where) for name, value in changes.items()},
                }
    except LookupError as error:
        raise DriftError(error.args[0]) from None
    for key, origin in origins.items():
        token = sheet.value(rows[key], "token") if place.name == MOE_TABLE else 1
        if token < 1 or token & token - 1:
            raise RecipeError(
                f"{origin}: aiter rounds the token count up to a power of two, so token = {token} never matches"
            )

    def values(row: Row | None) -> object:
        return row and [sheet.value(row, name) for name in sheet.columns]

    changed = [row for key, row in rows.items() if values(row) != values(stock.get(key))]
    return tuple(place._replace(rows=tuple(changed))) if changed else None


def record(path: str, before: bytes, after: bytes, witness: Witness) -> Table | None:
    """The rows that an edit of one of aiter's CSVs adds or changes."""
    stem = os.path.basename(path).removesuffix(".csv")
    names = [
        name
        for _, name in _DECLARATION.findall(
            witness.read(witness.find("aiter.jit.core") or "aiter/jit/core.py").decode()
        )
    ]
    name = stem if stem in names else max((name for name in names if name in stem), key=len, default=stem)
    sheet = overlay.sheet_of(locate(name, path, witness), witness.read)

    def rows_in(content: bytes) -> dict[object, Row]:
        given = (
            _file_rows(Table(name, file=path), sheet, "the source", lambda _: (path, content))
            if len(content.split()) > 1
            else ()
        )
        typed = [
            {
                sheet.column(column, origin): sheet.cell(sheet.column(column, origin), cell, origin)
                for column, cell in row.items()
            }
            for row, origin in given
        ]
        return {sheet.key(sheet.completed(row)): row for row in reversed(typed)}

    try:
        old, new = rows_in(before), rows_in(after)
    except LookupError as error:
        raise RecipeError(f"{error.args[0]}\n  a recipe cannot add a column") from None
    if gone := [row for key, row in old.items() if key not in new]:
        raise RecipeError(
            f"{path}: a recipe cannot delete rows, and {len(gone)} are gone, such as "
            f"{_describe(sheet, sheet.completed(gone[-1]))}"
        )
    rows = [
        {column: sheet.value(row, column) for column in row}
        for key, row in reversed(new.items())
        if row != old.get(key)
    ]
    common = (
        {column: value for column, value in rows[0].items() if all(row.get(column) == value for row in rows)}
        if len(rows) > 1
        else {}
    )
    return (
        Table(
            name, common or None, tuple({column: row[column] for column in row if column not in common} for row in rows)
        )
        if rows
        else None
    )


def check_together(tables: Sequence[tuple[Any, ...]], witness: Witness) -> None:
    for group in overlay.by_variable(tables).values():
        overlay.own_rows(overlay.sheet_of(group[0], witness.read), group)


def _file_rows(
    table: Table, sheet: Sheet, where: str, read_beside: Callable[[str], tuple[str, bytes]]
) -> Iterator[Given]:
    if table.file is None:
        return
    path, content = read_beside(table.file)
    columns, lines = read_csv(content, path, sheet.columns)
    named = [name.lower() for name in columns if name]
    if len(set(named)) < len(named):
        raise RecipeError(f"{where}, {table.file}: the header names {max(named, key=named.count)!r} twice")
    if not lines:
        raise RecipeError(f"{where}, {table.file}: it has no rows")
    width = max(index for index, name in enumerate(columns, 1) if name)
    for number, cells in lines:
        origin = f"{where}, {table.file} line {number}"
        if any(cells[width:]) or len(cells) < width - (columns[width - 1] == TAG):
            raise RecipeError(f"{origin}: it has {len(cells)} cells, and the header has {width}")
        # A nameless column is the index that pandas or a spreadsheet added.
        yield (
            {name: cell for name, cell in zip(columns, cells) if cell and name and not name.startswith("Unnamed: ")},
            origin,
        )


def _describe(sheet: Sheet, row: Row) -> str:
    return " ".join(f"{name}={row[name]}" for name in sheet.keys if row[name] and sheet.types[name] is not str)


def _whole_row(sheet: Sheet, stock: dict[Any, Row], cells: Row, origin: str) -> Row:
    """An update keeps the cells that it does not name. A new row must name all that aiter needs."""
    missing = [name for name in sheet.keys if name not in (*cells, "gfx", TAG)]
    known = stock.get(sheet.key(sheet.completed(cells)))
    if not missing and not known:
        needed = (
            name
            for name in sheet.columns
            if name == "block_m" or (sheet.types[name] is str and all(row[name] for row in sheet.rows))
        )
        missing = [
            name
            for name in (*needed, *(["kernelName1"] * ("kernelName1" in sheet.columns)))
            if name not in (*cells, "gfx") and not _MEASUREMENTS.fullmatch(name)
        ]
    if missing:
        raise RecipeError(f"{origin}: it lacks {', '.join(dict.fromkeys(missing))}")
    return sheet.completed({**(known or {}), **cells})


def _nearest(sheet: Sheet, rows: list[Row], cells: Row, origin: str) -> Row:
    """Sizes may differ, by as small a factor as possible. All other key cells that are given must be equal."""
    sizes = [name for name in sheet.keys if name in cells and sheet.types[name] is int and name not in _NOT_SIZES]
    fixed = {TAG: ""} if TAG in sheet.keys else {}
    fixed |= {name: sheet.value(cells, name) for name in sheet.keys if name in cells and name not in sizes}
    alike = [row for row in rows if all(sheet.value(row, name) == value for name, value in fixed.items())]
    if not alike:
        raise DriftError(
            f"{origin}: no row has {', '.join(f'{name} = {value}' for name, value in fixed.items() if name != TAG)}"
        )

    def distance(row: Row) -> float:
        return sum(abs(math.log(max(sheet.value(row, name), 1) / max(sheet.value(cells, name), 1))) for name in sizes)

    unmeasured = {name: "0" for name in sheet.columns if _MEASUREMENTS.fullmatch(name) and sheet.types[name] is not str}
    return {**min(alike, key=distance), **unmeasured, **cells}


def _selected(sheet: Sheet, rows: list[Row], predicate: Any, where: str) -> list[Row]:
    if isinstance(predicate, dict):
        predicate = {sheet.column(name, where): value for name, value in predicate.items()}
    code = compile(guards.checked(predicate, where, "the table", sheet.columns), "<where>", "eval")
    if not set(code.co_names) <= {*sheet.columns, *_FUNCTIONS, "startswith", "endswith"} or any(
        hasattr(each, "co_code") for each in code.co_consts
    ):
        raise RecipeError(f"{where}: `where` may use only columns, {', '.join(_FUNCTIONS)}, startswith and endswith")
    try:
        found = [
            row
            for row in rows
            if eval(code, {"__builtins__": _FUNCTIONS}, {name: sheet.value(row, name) for name in sheet.columns})
        ]
    except Exception as error:
        raise DriftError(f"{where}: `where` raised {type(error).__name__}: {error}") from None
    if not found:
        raise DriftError(f"{where}: `where` selects no row")
    return found


# `list` evaluates predicates, and must run nothing that has an effect.
_FUNCTIONS = {function.__name__: function for function in (str, int, float, abs, min, max, len)}
