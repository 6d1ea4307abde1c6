"""The changes that are applied in this process, and what has become of each."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from kpatch.errors import log
from kpatch.plan.bundle import Bundle, Part
from kpatch.runtime import board

if TYPE_CHECKING:
    from kpatch.changes.interface import Change
    from kpatch.rewrite.patch import SourcePatch


def may_load_graphs() -> bool:
    """A graph that torch.compile has saved runs the patched side without asking the guard again."""
    return "torch._dynamo" in sys.modules


class LivePatch:
    """One patch or other change. It is the `Tally` of the latter."""

    def __init__(self, roster: Roster, part: Part, key: str, change: SourcePatch | Change) -> None:
        self._roster = roster
        self.key = key
        self.recipe, self.recipe_path = part.name, part.path
        self.label, self.target, self.is_guarded = change.label, change.target, change.is_guarded
        self.is_live = False
        self.note = ""
        """Why the original has run where the guard might have held."""
        self.failure = ""
        """Why it has not gone live, although its module was imported."""
        self.slot, self.counts = roster.board.new_counts()

    @property
    def patched(self) -> int:
        return self.counts[0]

    @property
    def original(self) -> int:
        return self.counts[1]

    def go_live(self) -> None:
        if self.is_live:
            return
        self.is_live = True
        log(f"{self.recipe} is live in {self.target}{', under its guard' if self.is_guarded else ''}")
        self._roster.board.post("live", self.key)
        self._roster.tell_ancestors("live below", self)
        if self.is_guarded and may_load_graphs():
            self._roster.tell_ancestors("graphs below", self)

    def fail(self, reason: str) -> None:
        if not self.is_live and not self.failure:
            self.failure = reason
            log(f"error: {self.recipe} is not live in {self.target}, because {reason}")
            self._roster.board.post("failure", self.key, reason)

    def count(self, patched: bool) -> None:
        side = 0 if patched else 1
        self.counts[side] += 1
        if self.counts[side] == 1:
            self.note_first_choice(patched)

    def note_first_choice(self, patched: bool) -> None:
        self._roster.tell_ancestors("selected below" if patched else "declined below", self)

    def declined(self, reason: str) -> None:
        if not self.note:
            self.note = reason
            log(f"{self.recipe}: the original of {self.target} runs, because {reason}")
            self._roster.board.post("note", self.key, reason)


class Roster:
    """The live patches of a bundle, kept on the board."""

    def __init__(self) -> None:
        self.board = board.Board()
        self.bundle = Bundle()
        self.patches: dict[str, LivePatch] = {}
        self.ancestors: Sequence[str] = ()
        """The addresses of the processes from which this one has its recipes."""

    def patches_for(self, bundle: Bundle) -> dict[str, LivePatch]:
        """By key. Those that stay as they are keep their counts."""
        old = {}
        for part in self.bundle.parts:
            old.update(part.by_key)
        new = {}
        for part in bundle.parts:
            for key, change in part.by_key.items():
                if old.get(key) == change:
                    new[key] = self.patches[key]
                else:
                    new[key] = LivePatch(self, part, key, change)
        return new

    def adopt(self, bundle: Bundle, patches: dict[str, LivePatch]) -> None:
        self.bundle, self.patches = bundle, patches
        self.board.post("applied", self.rows())

    def rows(self) -> list[dict[str, object]]:
        """What `status` shows, as the fields of its `BoardRow`."""
        rows: list[dict[str, object]] = []
        for part in self.bundle.parts:
            recipe: dict[str, object] = {"recipe": part.name, "paths": (part.path, *part.includers)}
            if part.state == "absent" or part.is_upstream:
                rows.append({**recipe, "state": part.state})
            for key in part.by_key:
                patch = self.patches[key]
                row = {**recipe, "key": key, "target": patch.target, "note": patch.note, "failure": patch.failure}
                row["state"] = "live" if patch.is_live else "armed"
                if patch.is_guarded:
                    row["slot"] = patch.slot
                if key in part.changes:
                    row["waits_for_import"] = part.changes[key].waits_for_import
                rows.append(row)
        return rows

    def tell_ancestors(self, event: board.Event, patch: LivePatch) -> None:
        for address in self.ancestors:
            board.post_to(address, event, patch.key, patch.recipe_path)

    def start_afresh(self, ancestors: Iterable[str]) -> None:
        """In a fork: it has its own counts, and reports to the process that it came from."""
        self.ancestors = list(ancestors)
        inherited, self.board = self.board, board.Board()
        for patch in self.patches.values():
            patch.slot, patch.counts = self.board.new_counts()
        inherited.close()
        self.board.post("applied", self.rows())
