"""Tables and JSON."""

from __future__ import annotations

import itertools
import json
import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

from kpatch.errors import printable

_GAP = "  "


def show(text: str = "") -> None:
    print(printable(text))


def print_json(recipes: list[dict[str, Any]], **more: Any) -> None:
    print(json.dumps({"recipes": recipes, **more}, indent=2))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """The first row is the heading. The widest columns wrap until the table fits the terminal."""
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    room = shutil.get_terminal_size((120, 24)).columns - len(indent) - len(_GAP) * (len(widths) - 1)
    while sum(widths) > room and max(widths) > 14:
        widths[widths.index(max(widths))] -= max(1, (sum(widths) - room) // (2 * len(widths)))
    for row in cells:
        wrapped = [textwrap.wrap(cell, max(width, 1), break_on_hyphens=False) for cell, width in zip(row, widths)]
        for line in itertools.zip_longest(*wrapped, fillvalue=""):
            print((indent + _GAP.join(part.ljust(width) for part, width in zip(line, widths))).rstrip())


def print_labelled(label: str, text: str, indent: str = "") -> None:
    show(f"{indent}{label}: " + text.replace("\n", f"\n{indent}  "))
