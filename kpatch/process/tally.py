"""How a change that is in effect reports on itself."""

from typing import Protocol


class Tally(Protocol):
    """Tells `status` what has become of one change."""

    def go_live(self) -> None: ...

    def count(self, patched: bool) -> None:
        """A guard has chosen a side."""

    def declined(self, reason: str) -> None:
        """Why the original runs. The reason completes "because ..."."""
