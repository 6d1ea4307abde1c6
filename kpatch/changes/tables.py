"""`[[table]]`: points aiter at one private file that holds its table with the recipes' rows.

aiter never gets a list of files: on a duplicate key it would rewrite them.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kpatch import cache
from kpatch.changes.interface import Activation, Active, Change, Context, DataFile, Read
from kpatch.errors import ConflictError, KpatchError
from kpatch.libraries.aiter.tuned.reloading import reload, require_reloadable
from kpatch.libraries.aiter.tuned.stock import MOE_TABLE, StockTable, locate
from kpatch.sources.folders import Sources

if TYPE_CHECKING:
    from kpatch.libraries.aiter.tuned.sheet import Row
    from kpatch.recipe.model import Recipe, Table


@dataclass(frozen=True)
class TableRows(Change):
    label: str
    table: StockTable
    key_columns: tuple[str, ...]
    rows: tuple[Row, ...]
    """Each has all of the table's columns."""
    replaced: tuple[Row, ...]
    """The stock rows that they displace."""

    @property
    def target(self) -> str:
        return f"{self.table.name}.csv"

    def key(self, row: Row) -> tuple[str, ...]:
        return tuple(row[name] for name in self.key_columns)

    def describe(self) -> list[str]:
        lines = [f"in a copy of {self.target}: {','.join(self.rows[0])}"]
        lines += ["-" + ",".join(row.values()) for row in self.replaced]
        lines += ["+" + ",".join(row.values()) for row in self.rows]
        return lines

    @classmethod
    def files(cls, changes: Sequence[TableRows], read: Read) -> list[DataFile]:
        for group in _by_table(changes).values():
            _distinct_rows(group)
        return []  # The merged table lies outside the package.

    @classmethod
    def activate(cls, before: Sequence[Active[TableRows]], after: Sequence[Active[TableRows]]) -> Activation:
        old = _by_table(active.change for active in before)
        new = _by_table(active.change for active in after)
        affected = [group[0] for name, group in {**old, **new}.items() if old.get(name) != new.get(name)]
        for change in affected:
            require_reloadable(change.table, change.label)

        def commit() -> None:
            for change in affected:
                reload(change.table)

        return Activation({group[0].table.variable: _merged_file(group) for group in new.values()}, commit)


def resolve(recipe: Recipe, context: Context) -> list[Change]:
    changes: list[Change] = []
    for found in context.resolve_each(recipe.tables, "table", functools.partial(_resolve_section, context)):
        changes += found
    return changes


def _resolve_section(context: Context, section: Table, where: str) -> list[Change]:
    # Imported late: a process that finds its plan in the cache needs none of them.
    from kpatch.changes.moe import MoeChange
    from kpatch.libraries.aiter.moe.resolve import resolve_rows
    from kpatch.libraries.aiter.tuned.reachable import require_reachable
    from kpatch.libraries.aiter.tuned.rows import draft_of

    table = locate(section.name, context.sources, where)
    sheet = table.sheet(context.sources.read)
    file_content = b"" if section.file is None else context.read_beside(section.file).content
    draft = draft_of(section, file_content, sheet, where)
    for place, new_row in draft.new_rows().items():
        require_reachable(new_row, table.name, sheet, context.sources, place)

    rows, replaced = tuple(draft.changed_rows()), tuple(draft.replaced_rows())
    if not rows:
        return []
    changes: list[Change] = [TableRows(where, table, tuple(sheet.keys), rows, replaced)]
    if table.name == MOE_TABLE:  # aiter may pass over such a row without a word.
        changes.append(MoeChange(where, resolve_rows(where, rows, replaced, context.sources)))
    return changes


def _by_table(changes: Iterable[TableRows]) -> dict[str, list[TableRows]]:
    groups: dict[str, list[TableRows]] = {}
    for change in changes:
        groups.setdefault(change.table.name, []).append(change)
    return groups


def _distinct_rows(group: Sequence[TableRows]) -> list[Row]:
    rows: dict[tuple[str, ...], Row] = {}
    labels: dict[tuple[str, ...], str] = {}
    for change in group:
        for row in change.rows:
            key = change.key(row)
            if rows.setdefault(key, row) != row:
                shape = " ".join(f"{name}={row[name]}" for name in change.key_columns if row[name].isdigit())
                raise ConflictError(
                    f"two tables set the row {shape} of {change.table.name} differently:\n"
                    f"  {labels[key]}\n  {change.label}"
                )
            labels.setdefault(key, change.label)
    return list(rows.values())


def _merged_file(group: Sequence[TableRows]) -> str:
    table, rows = group[-1].table, _distinct_rows(group)

    def merge() -> bytes:
        sheet = table.sheet(Sources().read)
        return sheet.merged(map(sheet.completed, rows))

    content = cache.cached(("table", table, rows, cache.code_version("libraries/aiter/tuned")), merge)
    name = f"{table.name}.csv"

    def write_into(folder: str) -> None:
        cache.ensure_file(os.path.join(folder, name), content)

    try:
        return os.path.join(cache.filled_folder(f"table-{cache.digest(content)}", write_into), name)
    except OSError as error:
        advice = "set KPATCH_CACHE_DIR to a writable folder"
        raise KpatchError(f"{group[0].label}: cannot write the merged table: {error.strerror}; {advice}") from None
