"""The files that aiter reads for a table when no recipe is applied."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from kpatch.errors import DriftError, suggestion

if TYPE_CHECKING:
    from kpatch.libraries.aiter.tuned.sheet import Sheet
    from kpatch.sources.tracked import TrackedSources

CORE = "aiter.jit.core"
MOE_TABLE = "tuned_fmoe"

_DECLARATION = r'"(AITER_CONFIG_\w+)",\s*f"[^"]*/configs/(\w+)\.csv"'


class StampedFile(NamedTuple):
    path: str
    stamp: str
    """Changes with its content."""


@dataclass(frozen=True)
class StockTable:
    name: str
    variable: str
    """The environment variable through which aiter can be pointed at another file."""
    default_path: str
    files: tuple[StampedFile, ...]
    shape_columns: tuple[str, ...]

    def sheet(self, read: Callable[[str], bytes]) -> Sheet:
        # Imported late: a process that finds the merged table in the cache needs no CSV reader.
        from kpatch.libraries.aiter.tuned.csv_files import read_stock_csv
        from kpatch.libraries.aiter.tuned.sheet import Sheet

        return Sheet([read_stock_csv(read(file.path), file.path) for file in self.files], self.shape_columns)


def table_names(sources: TrackedSources, where: str) -> list[str]:
    code = sources.read(sources.require(CORE, where)).decode(errors="replace")
    return [name for _, name in re.findall(_DECLARATION, code)]


def locate(name: str, sources: TrackedSources, where: str) -> StockTable:
    """A table's variable and files, as aiter's own `get_config_file` finds them."""
    core = sources.require(CORE, where)
    code = sources.read(core).decode(errors="replace")
    declarations = {found[2].lower(): found for found in re.finditer(_DECLARATION, code)}
    wanted = name.lower().removesuffix(".csv")
    if wanted not in declarations:
        raise DriftError(f"{where}: this aiter has no table {name!r}{suggestion(wanted, declarations)}")
    variable, name = declarations[wanted].groups()
    folder = os.path.join(os.path.dirname(os.path.dirname(core)), "configs")
    default_path = os.path.join(folder, f"{name}.csv")

    if users_paths := sources.variable(variable):
        paths = [os.path.abspath(path) for path in users_paths.split(os.pathsep)]
    else:
        lookup = re.search(rf'get_config_file\(\s*"{variable}",\s*\w+,\s*"(\w+)"', code)
        paths = [default_path, *_model_files(folder, lookup[1] if lookup else name, sources)]
    files = []
    for path in paths:
        if stamp := sources.stamp(path):
            files.append(StampedFile(path, stamp))
    if not files:
        origin = f", which ${variable} names" if users_paths else ""
        raise DriftError(f"{where}: there is no {paths[0]}{origin}")
    return StockTable(name, variable, default_path, tuple(files), _shape_columns(folder, name, sources))


def _model_files(configs: str, word: str, sources: TrackedSources) -> list[str]:
    """aiter adds the rows that were tuned for particular models."""
    folder = os.path.join(configs, "model_configs")
    paths = []
    for name in sources.listing(folder):
        if name.endswith(".csv") and word in name and "untuned" not in name:
            paths.append(os.path.join(folder, name))
    return paths


def _shape_columns(configs: str, name: str, sources: TrackedSources) -> tuple[str, ...]:
    """The header of the tuner's input, by which aiter tells rows apart."""
    before, _, after = name.rpartition("tuned")
    path = os.path.join(configs, f"{before}untuned{after}.csv")
    if not sources.stamp(path):
        return ()
    header = sources.read(path).decode("utf-8-sig", errors="replace").strip().partition("\n")[0]
    return tuple(filter(None, map(str.strip, header.split(","))))
