"""Kernel launches as a watcher sees them: the same for FlyDSL and Triton, on a GPU or in the emulator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol
from unittest import mock

from kpatch.emulator.machine_code import MachineCode
from kpatch.emulator.outcome import Outcome, Portion


class Span(NamedTuple):
    """A stretch of source. Its ends are a line and a column each."""

    file: str
    start: tuple[int, int]
    end: tuple[int, int]


class KernelCode(Protocol):
    """One compiled kernel."""

    @property
    def name(self) -> str: ...

    def machine_code(self) -> MachineCode:
        """What the real code generator makes of it. Raises CompileError if that rejects the kernel."""

    def source_read(self) -> frozenset[Span]:
        """What the library read of the kernel's source without having Python run it."""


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
class Tuning:
    """What an autotuner could choose from. Each configuration is in words."""

    chosen: str
    offered: tuple[str, ...]


@dataclass(frozen=True)
class Launch:
    code: KernelCode
    grid: tuple[int, ...]
    """Empty where it is unknown: on a GPU, FlyDSL's launcher computes it in native code."""
    block: tuple[int, ...]
    dynamic_lds: int
    memory: tuple[Memory, ...] = ()
    tuning: Tuning | None = None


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


_tuner = SimpleNamespace(preferred="", is_measured=False)


def preferring(configuration: str) -> contextlib.AbstractContextManager[object]:
    """In this block an autotuner that offers this configuration takes it, and not its first."""
    return mock.patch.object(_tuner, "preferred", configuration)


def measured_tuning() -> contextlib.AbstractContextManager[object]:
    """In this block an autotuner times its configurations, as it does without kpatch."""
    return mock.patch.object(_tuner, "is_measured", True)


def preferred_configuration() -> str:
    return _tuner.preferred


def tuning_is_measured() -> bool:
    return _tuner.is_measured
