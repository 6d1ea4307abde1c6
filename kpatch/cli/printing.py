"""Tables and JSON."""

from __future__ import annotations

import itertools
import json
import shutil
import textwrap
from collections.abc import Mapping, Sequence

from kpatch.errors import printable

_GAP = "  "
_NARROWEST_WRAPPED = 14


def show(text: str = "") -> None:
    print(printable(text))


def print_json(recipes: Sequence[Mapping[str, object]], **more: object) -> None:
    print(json.dumps({"recipes": recipes, **more}, indent=2))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """The first row is the heading."""
    cells = [list(map(_on_one_line, row)) for row in rows]
    widths = _column_widths(cells, indent)
    for row in cells:
        wrapped = [textwrap.wrap(cell, max(width, 1), break_on_hyphens=False) for cell, width in zip(row, widths)]
        for parts in itertools.zip_longest(*wrapped, fillvalue=""):
            line = _GAP.join(part.ljust(width) for part, width in zip(parts, widths))
            print((indent + line).rstrip())


def _on_one_line(cell: str) -> str:
    return printable(" ".join(cell.split()))


def _column_widths(cells: Sequence[Sequence[str]], indent: str) -> list[int]:
    """The widest columns are narrowed until the table fits the terminal."""
    widths = [max(map(len, column)) for column in zip(*cells)]
    room = shutil.get_terminal_size((120, 24)).columns - len(indent) - len(_GAP) * (len(widths) - 1)
    while sum(widths) > room and max(widths) > _NARROWEST_WRAPPED:
        widest = widths.index(max(widths))
        excess = sum(widths) - room
        widths[widest] -= max(1, excess // (2 * len(widths)))
    return widths


def print_labelled(label: str, text: str, indent: str = "") -> None:
    show(f"{indent}{label}: " + text.replace("\n", f"\n{indent}  "))
