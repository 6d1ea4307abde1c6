"""The patches that are applied in this process, and what has become of each."""

from __future__ import annotations

from typing import Literal, NamedTuple

from kpatch.errors import log
from kpatch.rewrite.change import Change


class PatchStatus(NamedTuple):
    recipe: str
    target: str
    state: Literal["live", "armed", "not-needed", "absent"]
    """`armed` waits for its module to be imported; `absent` for it to turn up at all."""
    patched: int | None = None
    """How often the guard chose the patched side; None without a guard."""
    original: int | None = None
    note: str = ""

    def __str__(self) -> str:
        counts = "" if self.patched is None else f", patched {self.patched}, original {self.original}"
        return (
            f"{self.recipe}: {self.state}{self.target and ' in '}{self.target}{counts}{self.note and '; '}{self.note}"
        )


class Status(list[PatchStatus]):
    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "no recipe is applied"


class LivePatch:
    def __init__(self, recipe: str, change: Change) -> None:
        self.recipe, self.change = recipe, change
        self.is_live = False
        self.patched = self.original = 0
        self.doubt = ""

    def go_live(self) -> None:
        if not self.is_live:
            self.is_live = True
            log(f"{self.recipe} is live in {self.change.target}{', under its guard' * self.change.is_guarded}")

    def cannot_tell(self, reason: str) -> bool:
        """Note that the guard could not be decided, which selects the original."""
        if not self.doubt:
            self.doubt = reason
            log(f"{self.recipe}: the original of {self.change.target} runs, because {reason}")
        return False

    def status(self) -> PatchStatus:
        status = PatchStatus(self.recipe, self.change.target, "live" if self.is_live else "armed")
        if not self.change.is_guarded:
            return status
        never = "its guard never selected it" if self.is_live and not self.patched else ""
        return status._replace(
            patched=self.patched, original=self.original, note="; ".join(filter(None, [never, self.doubt]))
        )
