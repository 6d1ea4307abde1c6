"""What kpatch raises, and how it speaks to a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterable

_LISTED_CHOICES = 20


class KpatchError(Exception):
    """Base class of every failure that kpatch reports."""

    exit_code = 1


class UsageError(KpatchError):
    """A request that makes no sense, whatever is installed."""

    exit_code = 2


class RecipeError(UsageError):
    """A recipe is missing or invalid."""


class DriftError(KpatchError):
    """The source no longer fits a recipe."""


class UnworkableError(DriftError):
    """A patch has found its place, and cannot work there. Another revision would be no better."""


class ConflictError(DriftError):
    """Two edits or settings claim the same place."""


class AbsentError(KpatchError):
    """A recipe's target is not installed."""

    exit_code = 3


class TooLateError(KpatchError):
    """The target has already run code that the change would have to precede."""


class UnsupportedError(KpatchError):
    """This machine or the emulator cannot run what was asked."""

    exit_code = 3


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that a misspelt word is likeliest to mean."""
    import difflib

    by_folded = {choice.lower(): choice for choice in choices}
    for close in difflib.get_close_matches(word[:200].lower(), by_folded, n=1):
        return by_folded[close]
    return None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A clause that names the choice closest to a misspelt word, or some of the choices if none is close."""
    names = list(dict.fromkeys(choices))
    close = closest(word, names)
    if close is not None:
        return f"; did you mean {close!r}?"
    if len(names) > _LISTED_CHOICES:
        names[_LISTED_CHOICES:] = ["..."]
    return f"; there is {', '.join(names)}" if names else ""


def printable(text: str) -> str:
    """Escape control characters, so that text from a recipe cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def log(message: str) -> None:
    # Not `logging`: servers reconfigure it, and these lines are the evidence that a patch is live.
    if sys.stderr is not None:
        sys.stderr.write(f"kpatch: {printable(message)}\n")
        sys.stderr.flush()
