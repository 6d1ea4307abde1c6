"""Points aiter at one private file that holds its table with the recipes' rows.

aiter never gets a list of files: on a duplicate key it would rewrite them.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kpatch import cache
from kpatch.errors import ConflictError, KpatchError, TooLateError
from kpatch.plan.plan import engine_version
from kpatch.process import environment
from kpatch.process.modules import loaded_modules
from kpatch.sources.folders import Sources

if TYPE_CHECKING:
    from kpatch.libraries.aiter.sheets import Row, Sheet

MOE_TABLE = "tuned_fmoe"

_seen_read: set[str] = set()


class Overlay(NamedTuple):
    label: str
    name: str
    variable: str
    stock_file: str
    files: tuple[tuple[str, str], ...]
    """What aiter would read without it, with stamps."""
    shape_columns: tuple[str, ...]
    rows: tuple[dict[str, str], ...]


def by_variable(tables: Iterable[tuple[Any, ...]]) -> dict[str, list[Overlay]]:
    groups: dict[str, list[Overlay]] = {}
    for table in map(Overlay._make, tables):
        groups.setdefault(table.variable, []).append(table)
    return groups


def sheet_of(table: Overlay, read: Callable[[str], bytes]) -> Sheet:
    from kpatch.libraries.aiter.sheets import Sheet, read_csv

    return Sheet([read_csv(read(path), path) for path, _ in table.files], table.shape_columns)


def own_rows(sheet: Sheet, group: Sequence[Overlay]) -> list[Row]:
    rows: dict[object, tuple[Row, str]] = {}
    for table in group:
        for row in map(sheet.completed, table.rows):
            known, label = rows.setdefault(sheet.key(row), (row, table.label))
            if known != row:
                shape = " ".join(f"{name}={row[name]}" for name in sheet.keys if row[name].isdigit())
                raise ConflictError(
                    f"two tables set the row {shape} of {table.name} differently:\n  {label}\n  {table.label}"
                )
    return [row for row, _ in rows.values()]


def describe(fields: tuple[Any, ...], read: Callable[[str], bytes]) -> Iterator[str]:
    """The rows before and after, for `diff`."""
    table = Overlay._make(fields)
    sheet = sheet_of(table, read)
    stock = {sheet.key(row): row for row in reversed(sheet.rows)}
    yield f"at run time, in a copy of {table.name}.csv: {','.join(sheet.columns)}"
    for row in map(sheet.completed, table.rows):
        for sign, each in (("-", stock.get(sheet.key(row))), ("+", row)):
            if each:
                yield sign + ",".join(each.values())


def variables(tables: Iterable[tuple[Any, ...]]) -> dict[str, str]:
    return {variable: _merged_file(group) for variable, group in by_variable(tables).items()}


def _merged_file(group: list[Overlay]) -> str:
    def merge() -> bytes:
        sheet = sheet_of(group[-1], Sources().read)
        return sheet.merged(own_rows(sheet, group))

    content, name = cache.cached(("table", [*map(tuple, group)], engine_version()), merge), group[0].name
    for make_folder in (cache.private_folder, cache.temporary_folder):
        try:
            path = os.path.join(make_folder(f"table-{cache.digest(content)}"), f"{name}.csv")
            if Sources().stamp(path) != cache.digest(content):
                cache.write_atomically(path, content)
            return path
        except OSError as error:
            reason = error.strerror
    raise KpatchError(
        f"{group[0].label}: cannot write the merged table: {reason}; set KPATCH_CACHE_DIR to a writable folder"
    )


def prepare(before: Iterable[tuple[Any, ...]], after: Iterable[tuple[Any, ...]]) -> Callable[[], None]:
    """If aiter is imported, it must read the changed tables again. Only the MoE's caches are known."""
    old, new = by_variable(before), by_variable(after)
    core: Any = sys.modules.get("aiter.jit.core")
    moved = (
        [(new.get(each) or old[each])[0] for each in {**old, **new} if old.get(each) != new.get(each)] if core else []
    )
    for table in moved:
        if table.name != MOE_TABLE and _has_read(core, table.variable):
            raise TooLateError(
                f"{table.label}: aiter has already read {table.name}\n  nothing was changed; apply the recipe earlier"
            )

    def commit() -> None:
        for table in moved:
            setattr(
                core, table.variable, environment.own_value(table.variable) or table.stock_file
            )  # It is read on import.
            if table.name == MOE_TABLE:
                _reload_moe(core, table)

    return commit


def _has_read(core: Any, variable: str) -> bool:
    if not hasattr(core, "AITER_CONFIG"):
        return True  # Older versions choose their files on import.
    keys = gc.get_referents(core.AITER_CONFIG.get_config_file)  # A functools cache does not list its keys otherwise.
    _seen_read.update(part for key in keys if isinstance(key, tuple) for part in key if isinstance(part, str))
    return variable in _seen_read


def _reload_moe(core: Any, table: Overlay) -> None:
    if hasattr(core, "AITER_CONFIG"):
        _has_read(core, table.variable)  # Notes what the cache knows, before it is emptied.
        core.AITER_CONFIG.get_config_file.cache_clear()
    for name, namespace in loaded_modules():
        if name.startswith("aiter.") and f"{table.variable}_FILE" in namespace:
            namespace[f"{table.variable}_FILE"] = core.get_config_file(
                table.variable, getattr(core, table.variable), table.name
            )
    if moe := sys.modules.get("aiter.fused_moe"):
        vars(moe)["cfg_2stages"] = None
        moe.get_2stage_cfgs.cache_clear()
