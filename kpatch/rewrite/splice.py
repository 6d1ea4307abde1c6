"""What an edit comes to: a range of a file and its new text. Splices are cached, so they are plain data."""

from typing import Literal, NamedTuple

ListKind = Literal[
    "arguments", "parameters", "entries", "list", "set", "tuple", "bare tuple", "names", "modules", "and", "or",
    "block", "line", "suite",
]  # fmt: skip
"""A `block` has each statement on lines of its own. A `line` is `a; b`, and a `suite` the same right after a colon."""


class Siblings(NamedTuple):
    """A list in the source, and the items of it that a splice removes or goes between."""

    kind: ListKind
    start: int
    end: int
    """The range of the list's text, without its brackets."""
    size: int
    last_item_end: int
    indent: str
    """That of a statement in it, once each has a line to itself."""
    first: int
    stop: int
    follows: bool = False
    """Whether an insertion belongs to the item before it, and not to the one after."""


class Splice(NamedTuple):
    start: int
    end: int
    text: str
    origin: str = ""
    """The edit that asked for it."""
    siblings: Siblings | None = None
    """Set if it changes how many items a list has. All such splices of one list are made together."""


class Cut(NamedTuple):
    """A replacement of characters, with the splices that it carries out."""

    start: int
    end: int
    text: str
    splices: tuple[Splice, ...]
