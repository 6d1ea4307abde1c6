"""A patch once it has been matched against a source. It is plain data, so that it can be cached."""

from typing import NamedTuple

from kpatch import cache
from kpatch.rewrite.splice import Splice


def key_of(recipe: str, label: str) -> str:
    """Tells a change from all others, as its label does not where two recipes share a name."""
    return f"{label} ({cache.digest(recipe)[:6]})"


class ModuleMember(NamedTuple):
    module: str
    path: str
    name: str
    """Dotted, inside the module."""


class LaunchGuard(NamedTuple):
    place: ModuleMember
    when: str


class Wrapper(NamedTuple):
    module: str
    path: str
    """The module that its file becomes, in the package that it wraps."""
    name: str
    content: bytes


class SourcePatch(NamedTuple):
    label: str
    module: str
    path: str
    function: str | None = None
    splices: tuple[Splice, ...] = ()
    when: str | None = None
    launch: LaunchGuard | None = None
    clears: tuple[ModuleMember, ...] = ()
    wrapper: Wrapper | None = None
    creates: bool = False
    unchecked: tuple[str, ...] = ()
    host_only: bool = False
    recipe: str = ""
    """The path of its recipe."""
    key: str = ""
    kernel_decorators: int = 0
    """How many of the function's decorators, from the innermost on, make it a kernel."""
    is_compiled: bool = False
    """Whether a compiler such as numba takes the function, so that it can call no plain Python."""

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


class FileToRender(NamedTuple):
    module: str
    path: str
    patches: tuple[SourcePatch, ...]
    """Those that edit it, or have their launch or a cache in it."""
    support: str
    """The package under which it imports `kpatch.support`."""

    @property
    def is_new(self) -> bool:
        return any(patch.creates and patch.path == self.path for patch in self.patches)
