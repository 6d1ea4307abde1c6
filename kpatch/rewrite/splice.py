"""What an edit comes to at one match. Splices are cached, so they are plain data."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from kpatch.rewrite.places import EnclosingBlock, Inside


class Splice(NamedTuple):
    start: int
    end: int
    """The range of the code that it claims."""
    text: str
    origin: str = ""
    """The edit that asked for it."""
    place: "Inside | EnclosingBlock | None" = None
