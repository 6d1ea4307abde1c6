"""What the runtime needs of each kernel library: that its caches stay true to the patches."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from kpatch.rewrite.rendered import RenderedFile

Commit = Callable[[], object]


class Patched(NamedTuple):
    """The source that is patched in this process."""

    files: Mapping[str, RenderedFile]
    """By the real path of the installed file."""
    served: Mapping[str, RenderedFile]
    """Every rendering that has run, by its file name. Objects that an earlier one made may still be in use."""
    digest: str
    """Changes with `files`."""


class Late(NamedTuple):
    """A change to modules that have already run."""

    has_clears: bool
    """Whether the recipes that come or go list the caches that hold their results."""


class KernelLibrary(Protocol):
    def prepare(self, patched: Patched, late: Late | None) -> Commit:
        """Called once the library is imported, and for each change after that. Raises TooLateError."""
