"""What every kind of change provides, and what it is given.

A kind is a module with a `resolve` function, which is listed in `kinds`. It turns its section of a recipe into
changes. Those are cached, carried to child processes and written into exports, so each is frozen, plain data.

An export embeds a change's class with all the code of kpatch that it leads to, and runs without libcst.
"""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, TypeVar

from kpatch.process.tally import Tally

if TYPE_CHECKING:
    from kpatch.rewrite.resolver import Resolver
    from kpatch.sources.tracked import TrackedSources

Item = TypeVar("Item")
Result = TypeVar("Result")
Own = TypeVar("Own", bound="Change")

Read = Callable[[str], bytes]
"""Gives the content of a target's file."""


class Companion(NamedTuple):
    """A file that lies beside a recipe."""

    path: str
    content: bytes


class Context(Protocol):
    """What `resolve` works with."""

    path: str
    """The recipe's file."""
    where: str
    """The recipe, as messages name it."""
    sources: "TrackedSources"
    resolver: "Resolver"

    def read_beside(self, name: str) -> Companion: ...

    def resolve_each(
        self, items: Iterable[Item], noun: str, step: Callable[[Item, str], Result | None]
    ) -> list[Result]:
        """Calls `step(item, where)` for each item, and returns the results that are not None.

        None means that the item is not needed. A DriftError or an AbsentError is noted, and the next item is tried.
        """


class DataFile(NamedTuple):
    """A file of a package, other than a module, that the package is to see with this content. It may be new."""

    package: str
    """The top-level package."""
    path: str
    content: bytes


class Active(Generic[Own]):
    """A change that is applied. It stays the same object until it is reverted."""

    def __init__(self, change: Own, tally: Tally) -> None:
        self.change = change
        self.tally = tally


class Activation(NamedTuple):
    variables: Mapping[str, str] = {}
    """Every environment variable that the changes need. Those that are no longer named go back to the user."""
    commit: Callable[[], object] | None = None
    """Runs once the variables are set. It must not fail."""


class Change(abc.ABC):
    """A change other than to a module's source. Subclasses are frozen dataclasses."""

    label: str
    """Its place in the recipe, as messages give it."""

    is_guarded = False
    """Whether it counts its choices with `Tally.count`."""
    waits_for_import = False
    """Whether it calls `Tally.go_live` itself. Otherwise it is live as soon as it is applied."""
    fits_in_a_diff = False
    """Whether its `files` are all that there is to it."""

    @property
    @abc.abstractmethod
    def target(self) -> str:
        """What it changes, in a word or two, for `status` and the log."""

    @abc.abstractmethod
    def describe(self) -> list[str]:
        """What it does, in lines for a reader."""

    @classmethod
    def files(cls: type[Own], changes: Sequence[Own], read: Read) -> list[DataFile]:
        """The files that all applied changes of this class come to together. Raises ConflictError.

        It is called when recipes are checked or combined, and its result is cached.
        """
        return []

    @classmethod
    def activate(cls: type[Own], before: Sequence[Active[Own]], after: Sequence[Active[Own]]) -> Activation:
        """Prepare to go from one set of this class's changes to another, and change nothing yet.

        Both are in the order of the recipes, and they may be the same. Raises TooLateError or ConflictError.
        """
        return Activation()
