"""Kernel launches as a watcher sees them: the same for FlyDSL and Triton, on a GPU or in the emulator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from kpatch.emulator.machine_code import MachineCode
from kpatch.emulator.outcome import Outcome, Portion


class Code(Protocol):
    """One compiled kernel."""

    @property
    def name(self) -> str: ...

    @property
    def library(self) -> str:
        """`flydsl` or `triton`."""

    def machine_code(self) -> MachineCode:
        """What the real code generator makes of it. Raises CompileError if that rejects the kernel."""


@dataclass(frozen=True)
class Memory:
    """The allocation behind a pointer that a kernel is given, whether as a tensor or as a bare address."""

    name: str
    address: int
    size: int
    may_write: bool
    tensor: Any = None
    """A flat torch tensor over it."""


@dataclass(frozen=True)
class Launch:
    code: Code
    grid: tuple[int, ...]
    """Empty where it is unknown: on a GPU, FlyDSL's launcher computes it in native code."""
    block: tuple[int, ...]
    dynamic_lds: int
    scalars: tuple[int, ...]
    """The bits of the arguments that are no pointers."""
    memory: tuple[Memory, ...]


class Watcher(Protocol):
    def before(self, launch: Launch) -> Portion:
        """Says how much of the launch to run. The smallest portion of all watchers counts, and a GPU runs all."""

    def after(self, launch: Launch, outcome: Outcome | None) -> None:
        """A GPU gives no outcome."""


_watchers: list[Watcher] = []


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def watchers() -> Sequence[Watcher]:
    return tuple(_watchers)
