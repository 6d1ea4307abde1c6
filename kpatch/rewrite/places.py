"""Where in a file a splice belongs, beyond its range. It is plain data, as splices are."""

from typing import Literal, NamedTuple

StatementKind = Literal["line", "suite", "header", "elif", "except", "match", "case", "decorator"]
"""A `line` is `a` or `a; b`, and a `suite` is the same right after a colon. The others have no body."""


class Excerpt(NamedTuple):
    """The part of a file that libcst is given: a line of simple statements, or the header of a compound one."""

    kind: StatementKind
    start: int
    end: int
    indent: str = ""
    """That of a simple statement in it, once each has a line to itself."""


class Inside(NamedTuple):
    """The place of an edit that keeps some of its statement."""

    excerpt: Excerpt
    part: Literal["expression", "index", "items", "operands", "statements"]
    """What changes: an expression, all that is in a subscript's brackets, or some members of a list."""
    start: int = 0
    end: int = 0
    """The range of the expression, or of what holds the list."""
    first: int = 0
    stop: int = 0
    """The members that are removed. For an insertion, both are its index."""
    follows: bool = False
    """Whether an insertion belongs to the member before it, and not to the one after."""
    is_bare: bool = True
    """Whether the new code is sure to need no parentheses."""


class EnclosingBlock(NamedTuple):
    """The block in which an edit adds or removes whole statements."""

    start: int
    size: int
    indent: str
    growth: int
    """By how many statements; any new code counts as one."""
