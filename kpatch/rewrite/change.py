"""A patch once it has been matched against a source. Plain data, so that it can be cached and needs no parser."""

from types import CodeType
from typing import Any, Literal, NamedTuple

from kpatch.rewrite.splice import Splice

Place = tuple[str, str, str]
"""A module's name, its file, and a dotted name inside it."""

Reach = Literal["none", "own", "all"]
"""The FlyDSL kernels that a change can alter: none, those that the changed def builds, or any."""


class Change(NamedTuple):
    label: str
    module: str
    path: str
    function: str | None = None
    splices: tuple[Splice, ...] = ()
    when: str | None = None
    launch: tuple[Place, str] | None = None
    clears: tuple[Place, ...] = ()
    wrapper: tuple[str, str, Any] | None = None
    """A file and the name of a wrapper in it; or an adapter, the name of a wrapper factory, and its argument."""
    creates: bool = False
    reach: Reach = "none"
    edits_kernel: bool = False
    edited_functions: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()

    @property
    def is_guarded(self) -> bool:
        return self.when is not None or self.launch is not None

    @property
    def is_routed(self) -> bool:
        """Whether it takes effect call by call, and not by replacing code for good."""
        return self.is_guarded or self.wrapper is not None

    @property
    def target(self) -> str:
        return f"{self.module}.{self.function}" if self.function else self.module


class Build(NamedTuple):
    """A module compiled with its unguarded edits."""

    code: CodeType
    changed: dict[str, str]
    """A digest of each def that the edits change."""
    additions: CodeType | None
    """The new top-level statements that only bind new names."""
    obstacle: str | None
    """Any other change to the top level. It cannot be made or undone once the module has run."""
    top_level: str
    """A digest of the changes to the top level."""
    twins: tuple[dict[str, list[int]], ...]
    """For the original and the patched text, the first lines of defs that share a name."""
