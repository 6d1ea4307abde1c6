"""Records an edit to one of aiter's tuned tables, or to a JSON file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence

from kpatch.changes.json_values import Json, KeyPath, change_of_type, is_same, leaves, parse_json
from kpatch.errors import UsageError
from kpatch.libraries.aiter.tuned import stock
from kpatch.libraries.aiter.tuned.rows import rows_in_file, typed
from kpatch.libraries.aiter.tuned.sheet import Key, Row, Sheet, UnknownColumn
from kpatch.recipe import keys
from kpatch.recipe.model import JsonFile, Table
from kpatch.sources.tracked import TrackedSources

_MOST_INLINE_VALUES = 6


def record_table(name: str, before: bytes, after: bytes, sources: TrackedSources) -> Table | None:
    """The rows that an edit of a CSV adds or changes. The file may be one model's part of a table."""
    stem = os.path.basename(name).removesuffix(".csv")
    named_in_it = [known for known in stock.table_names(sources, name) if known in stem]
    table = max(named_in_it, key=len, default=stem)
    sheet = stock.locate(table, sources, name).sheet(sources.read)
    try:
        old, new = _rows_in(before, name, sheet), _rows_in(after, name, sheet)
    except UnknownColumn as error:
        raise UsageError(f"{error}\n  a recipe cannot add a column") from None
    gone = [row for key, row in old.items() if key not in new]
    if gone:
        example = sheet.shape_of(sheet.completed(gone[0]))
        raise UsageError(f"{name}: a recipe cannot delete rows, and {len(gone)} are gone, such as {example}")
    rows: list[keys.Row] = []
    for key, row in new.items():
        if row != old.get(key):
            rows.append(dict(sheet.values_of(row, row)))
    if not rows:
        return None
    common = _common_cells(rows)
    for own_cells in rows:
        for column in common:
            del own_cells[column]
    return Table(table, common or None, tuple(rows))


def _rows_in(content: bytes, name: str, sheet: Sheet) -> dict[Key, Row]:
    rows: dict[Key, Row] = {}
    if not content.strip():
        return rows
    for given in rows_in_file(content, sheet, name):
        row = typed(sheet, given)
        rows.setdefault(sheet.key(sheet.completed(row)), row)
    return rows


def _common_cells(rows: list[keys.Row]) -> keys.Row:
    if len(rows) == 1:
        return {}
    common = dict(rows[0])
    for row in rows:
        common = {column: value for column, value in common.items() if row.get(column) == value}
    return common


def record_json(path: str, before: bytes | None, after: bytes) -> JsonFile | None:
    new = _read_json(after, path)
    if before is None:
        return JsonFile(path, _for_toml(new), create=True)
    old = _read_json(before, path)
    if is_same(old, new):
        return None
    settings = _settings(old, new)
    removals = tuple(_removals(old, new, ()))
    changes = None if settings == {} else _for_toml(settings)
    return JsonFile(path, changes, removals=removals, remains=_keys_left(new, removals))


def reorders_keys(path: str, before: bytes, after: bytes) -> bool:
    """A recipe can place a new key, but not move one."""
    return _has_other_order(_read_json(before, path), _read_json(after, path))


def _has_other_order(old: Json, new: Json) -> bool:
    if not isinstance(old, dict) or not isinstance(new, dict):
        return False
    shared = [key for key in old if key in new]
    if shared != [key for key in new if key in old]:
        return True
    return any(_has_other_order(old[key], new[key]) for key in shared)


def _read_json(content: bytes, path: str) -> Json:
    try:
        return parse_json(content)
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None


def _settings(old: Json, new: Json) -> Json:
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    settings: dict[str, Json] = {}
    follows_new_key = False
    for key, value in new.items():
        if key not in old:
            settings[key] = value
        elif follows_new_key or not is_same(old[key], value):  # An unchanged key is named to place the new one.
            settings[key] = _settings(old[key], value)
        follows_new_key = key not in old
    return settings


def _removals(old: Json, new: Json, path: KeyPath) -> Iterator[KeyPath]:
    if not isinstance(old, dict) or not isinstance(new, dict):
        return
    for key, value in old.items():
        if key not in new or change_of_type(value, new[key]):
            yield (*path, key)
        else:
            yield from _removals(value, new[key], (*path, key))


def _keys_left(new: Json, removals: Sequence[KeyPath]) -> tuple[str, ...]:
    """Those of each object that has lost a key."""
    left: list[str] = []
    for *path, key in removals:
        holder = new
        for step in path:
            assert isinstance(holder, dict)
            holder = holder[step]
        if isinstance(holder, dict) and key not in holder:
            left += holder
    return tuple(dict.fromkeys(left))


def _for_toml(settings: Json) -> dict[str, Json] | str:
    """A few plain values read best as a table. TOML has no null, and a long table would be one long line."""
    values = [value for _, value in leaves(settings)]
    are_plain = all(isinstance(value, (str, int, float)) for value in values)
    if isinstance(settings, dict) and are_plain and len(values) <= _MOST_INLINE_VALUES:
        return settings
    return json.dumps(settings, indent=2) + "\n"
