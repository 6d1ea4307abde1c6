"""The patches that are applied in this process, and what has become of each."""

from kpatch.errors import log
from kpatch.rewrite.change import Change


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
