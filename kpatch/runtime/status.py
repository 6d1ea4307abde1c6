"""What has become of each patch, for `status()`, for the command of that name, and for the last word at exit."""

from __future__ import annotations

import ast
import struct
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from kpatch.errors import log
from kpatch.runtime import board
from kpatch.runtime.live import LivePatch, Roster, may_load_graphs

State = Literal["live", "armed", "not-needed", "absent"]
"""`armed` waits for its module to be imported; `absent` for it to turn up at all."""

NEVER_SELECTED = "it was never selected for a call"


class PatchStatus(NamedTuple):
    recipe: str
    target: str
    state: State
    patched: int | None = None
    """How often the guard chose the patched side; None without a guard."""
    original: int | None = None
    note: str = ""

    def __str__(self) -> str:
        line = f"{self.recipe}: {self.state}"
        if self.target:
            line += f" in {self.target}"
        if self.patched is not None:
            line += f", patched {self.patched}, original {self.original}"
        if self.note:
            line += f"; {self.note}"
        return line


class Status(list[PatchStatus]):
    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "no recipe is applied"


class Row(NamedTuple):
    """A patch as a board shows it."""

    recipe: str
    state: State
    paths: tuple[str, ...] = ()
    """Of its recipe, and of those that include that. An export has only their file names."""
    key: str = ""
    target: str = ""
    note: str = ""
    slot: int | None = None
    waits_for_import: bool = True

    def status(self, counts: tuple[int, int] | None) -> PatchStatus:
        if counts is None:
            return PatchStatus(self.recipe, self.target, self.state, note=self.note)
        notes = [self.note] if self.note else []
        if self.state == "live" and not counts[0]:
            notes.insert(0, NEVER_SELECTED)
        return PatchStatus(self.recipe, self.target, self.state, *counts, "; ".join(notes))


def status_of(roster: Roster) -> Status:
    status = Status()
    for row in _rows_of(roster):
        patch = roster.patches.get(row.key)
        status.append(row.status((patch.patched, patch.original) if patch and patch.is_guarded else None))
    return status


def _rows_of(roster: Roster) -> list[Row]:
    return list(map(_row_of, roster.rows()))


def _row_of(fields: dict[str, Any]) -> Row:
    """Another process may run another version of kpatch, as an old export does."""
    return Row(**{name: value for name, value in fields.items() if name in Row._fields})


def read_board(events: bytes, counts: bytes) -> list[tuple[Row, PatchStatus]]:
    """What the two files of another process say."""
    rows: list[Row] = []
    live: set[str] = set()
    notes: dict[str, str] = {}
    for event, details in _parsed(events):
        if event == "applied":
            rows, live, notes = list(map(_row_of, details[0])), set(), {}
        elif event == "live":
            live.add(details[0])
        elif event == "note":
            notes[details[0]] = details[1]
    result = []
    for row in rows:
        row = row._replace(state="live" if row.key in live else row.state, note=notes.get(row.key, row.note))
        own = None
        if row.slot is not None and (row.slot + 1) * board.SLOT_BYTES <= len(counts):
            own = struct.unpack_from("QQ", counts, row.slot * board.SLOT_BYTES)
        result.append((row, row.status(own)))
    return result


def _parsed(events: bytes) -> Iterator[tuple[board.Event, list[Any]]]:
    for line in events.split(b"\n")[:-1]:  # What follows the last line break is still being written.
        try:
            event, *details = ast.literal_eval(line.decode())
        except (ValueError, SyntaxError):  # The disk was full.
            continue
        yield event, details


def log_unused(roster: Roster, recipes: Collection[str]) -> None:
    """Name the patches of some recipes that took effect neither in this process nor in any below it."""
    below: dict[str, set[board.Event]] = defaultdict(set)
    found_below = set()
    for event, details in _parsed(roster.board.events()):
        if event not in ("applied", "live", "note"):
            key, recipe = details
            below[key].add(event)
            found_below.add(recipe)
    for row in _rows_of(roster):
        if row.recipe not in recipes or row.state == "not-needed":
            continue
        patch = roster.patches.get(row.key)
        if patch is None:
            if row.recipe not in found_below:
                log(f"{row.recipe} never went live: its target was not found")
        elif not patch.is_live and "live below" not in below[row.key]:
            log(f"{row.recipe} never went live: {row.target} was not imported, in this process or its children")
        elif patch.is_guarded and _was_never_selected(patch, below[row.key]):
            log(f"{row.recipe}: {row.target}: {'; '.join(filter(None, [NEVER_SELECTED, row.note]))}")


def _was_never_selected(patch: LivePatch, below: set[board.Event]) -> bool:
    if patch.patched or "selected below" in below:
        return False
    if patch.original or "declined below" in below:
        return True
    return not (may_load_graphs() and patch.is_live) and "graphs below" not in below
