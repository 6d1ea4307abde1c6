"""What a side's process is told when it starts. It imports little, since the recipe must be applied first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Backend = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class Machine:
    is_gpu: bool
    arch: str
    """Of the GPU, or the one that is emulated."""
    description: str


@dataclass(frozen=True)
class WatchedFunction:
    """One whose arguments matter: it has a guard, or an edit changes a default."""

    label: str | None
    """None for the function of a launch guard, whose other arguments the patch never sees."""
    file: str
    name: str
    subjects: tuple[str, ...]
    """The expressions that its guard holds to a bound, such as `x.shape[0]`."""


@dataclass(frozen=True)
class VariableLookup:
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class EntryLookup:
    """Of a key at the top level of a JSON file, or without one of the file as a whole."""

    file: str
    key: str = ""

    def __str__(self) -> str:
        if self.key:
            return f"{self.key!r} in {self.file}"
        return self.file


@dataclass(frozen=True)
class RowLookup:
    variable: str
    """The environment variable that names the table's file."""
    key: tuple[tuple[str, str], ...]
    """Each key column, with the row's cell."""

    def __str__(self) -> str:
        return "the row " + " ".join(f"{name}={cell}" for name, cell in self.key if cell.isdigit())


Lookup = VariableLookup | EntryLookup | RowLookup
"""Something that a recipe sets, which has no effect unless the target asks for it."""


@dataclass(frozen=True)
class Watch:
    """What to look out for. Files go by the real paths of the installed ones."""

    modules: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    branching_files: frozenset[str] = frozenset()
    """Those in which an edit lies in a branch of an expression, so that its line does not show whether it ran."""
    functions: tuple[WatchedFunction, ...] = ()
    lookups: frozenset[Lookup] = frozenset()
    wrappers: frozenset[str] = frozenset()
    """The names of the functions that the recipe wraps around the target's."""


@dataclass(frozen=True)
class SideJob:
    recipe: str | None
    """None on the original side."""
    source: str | None
    machine: Machine
    emulated_arch: str
    watch: Watch
    packages: frozenset[str]
    """The target: the top-level packages that the recipe changes."""
    folder: str
    """Where arrays and records go."""
    threads: int
    configuration: str = ""
    """The one that an autotuned kernel takes if it has it, in the place of its first."""
