"""What has become of each patch: for `status()`, and for the last word at exit."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from kpatch.errors import log
from kpatch.runtime import board
from kpatch.runtime.live import LivePatch, Roster, may_load_graphs

PatchState = Literal["live", "armed", "not-needed", "absent"]
"""`armed` waits for its module to be imported; `absent` for it to turn up at all."""

_NEVER_SELECTED = "it was never selected for a call"


class PatchStatus(NamedTuple):
    recipe: str
    target: str
    state: PatchState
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


class BoardRow(NamedTuple):
    """A patch as a board shows it, or a recipe that has none."""

    recipe: str
    state: PatchState
    paths: tuple[str, ...] = ()
    """Of its recipe, and then of those that include that. An export has only their file names."""
    key: str = ""
    target: str = ""
    note: str = ""
    failure: str = ""
    """Why it is still armed, although its module was imported."""
    slot: int | None = None
    """Where the board has its counts; None without a guard."""
    waits_for_import: bool = True

    @classmethod
    def of(cls, fields: dict[str, Any]) -> BoardRow:
        """Another process may run another version of kpatch, as an old export does."""
        return cls(**{name: value for name, value in fields.items() if name in cls._fields})

    def status(self, patched: int | None = None, original: int | None = None) -> PatchStatus:
        note = self.note if self.state == "live" else self.failure or self.note
        if self.state == "live" and patched == 0:
            note = _never_selected(note)
        return PatchStatus(self.recipe, self.target, self.state, patched, original, note)


def _never_selected(reason: str) -> str:
    return f"{_NEVER_SELECTED}; {reason}" if reason else _NEVER_SELECTED


def status_of(roster: Roster) -> Status:
    status = Status()
    for row in map(BoardRow.of, roster.rows()):
        if row.slot is None:
            status.append(row.status())
        else:
            patch = roster.patches[row.key]
            status.append(row.status(patch.patched, patch.original))
    return status


def events_in(log_content: bytes) -> Iterator[tuple[board.Event, list[Any]]]:
    """Each event of a board's log, with its details."""
    for line in log_content.split(b"\n")[:-1]:  # What follows the last line break is still being written.
        try:
            event, *details = ast.literal_eval(line.decode())
        except (ValueError, SyntaxError):  # The disk was full.
            continue
        yield event, details


def log_unused(roster: Roster, recipe_paths: Collection[str]) -> None:
    """Name the patches of some recipes that took effect neither in this process nor in any below it."""
    below: dict[str, set[board.Event]] = defaultdict(set)
    found_below = set()
    for event, details in events_in(roster.board.events()):
        if event in board.FROM_DESCENDANTS:
            key, recipe_path = details
            below[key].add(event)
            found_below.add(recipe_path)
    for row in map(BoardRow.of, roster.rows()):
        if row.paths[0] not in recipe_paths or row.state == "not-needed":
            continue
        if row.state == "absent":
            if row.paths[0] not in found_below:
                log(f"{row.recipe} never went live: its target was not found")
        elif row.state == "armed" and "live below" not in below[row.key]:
            reason = row.failure or f"{row.target} was not imported, in this process or its children"
            log(f"{row.recipe} never went live: {reason}")
        elif _was_never_selected(roster.patches[row.key], below[row.key]):
            log(f"{row.recipe}: {row.target}: {_never_selected(row.note)}")


def _was_never_selected(patch: LivePatch, below: set[board.Event]) -> bool:
    if not patch.is_guarded or patch.patched or "selected below" in below:
        return False
    if patch.original or "declined below" in below:
        return True
    may_have_run_in_a_graph = (patch.is_live and may_load_graphs()) or "graphs below" in below
    return not may_have_run_in_a_graph
