"""What kpatch needs of each kernel library: that its caches stay true to the patches, and a way to its launches."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from kpatch.rewrite.rendered import RenderedFile

if TYPE_CHECKING:
    from kpatch.libraries.runner import LaunchRunner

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

    kernels: Sequence[object]
    """Every kernel and launcher in the process, of any library."""
    has_clears: bool
    """Whether the recipes that come or go list the caches that hold their results."""


class Caches(Protocol):
    def prepare(self, patched: Patched, late: Late | None) -> Commit:
        """Called once the library is imported, and for each change after that. Raises TooLateError."""


class Seam(Protocol):
    def installed(self, runner: "LaunchRunner") -> AbstractContextManager[None]:
        """In this block the library hands each launch to the runner."""
