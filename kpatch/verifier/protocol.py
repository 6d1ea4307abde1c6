"""What the verifier asks of a side's process, and what comes back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Case = dict[str, Any]
Backend = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class Job:
    recipe: str
    is_patched: bool
    workload: str
    source: str | None
    on: Backend
    needs_rocm: bool
    arch: str
    threads: int
    search_path: list[str]


@dataclass(frozen=True)
class Failure:
    """`usage` is a bad workload or case, `unsupported` something that cannot run here, `error` anything else."""

    kind: Literal["usage", "unsupported", "error"]
    message: str


@dataclass(frozen=True)
class Started:
    backend: str = ""
    """Empty if the side could not get as far as choosing one."""
    hardware: str = ""
    selects_only: bool = False
    """The workload shows which kernels would be chosen, and runs none."""
    failure: Failure | None = None


@dataclass
class Outcome:
    """One call of the workload, on one side."""

    failure: Failure | None = None
    runs: list[dict[str, Any]] = field(default_factory=list)
    """The outputs by name. A GPU gives several runs."""
    reference: dict[str, Any] | None = None
    tolerance: float | None = None
    input_bytes: int = 0
    changed_inputs: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    """A digest of each kernel that was launched."""
    findings: list[Any] = field(default_factory=list)
    ran: set[str] = field(default_factory=set)
    """The labels of the patches whose code ran."""
    traced: set[str] = field(default_factory=set)
    """Those of them that ran while FlyDSL traced a kernel."""
    selected: set[str] = field(default_factory=set)
    """The patches whose guard chose them in this very call."""
    declined: set[str] = field(default_factory=set)
    """The patches whose guard chose the original."""
    overwrote_earlier: bool = False
    """A later call changed the output of an earlier one."""


@dataclass(frozen=True)
class Summary:
    figures: dict[str, int] = field(default_factory=dict)
    waits: list[list[str]] = field(default_factory=list)
    used_flydsl: bool = False
    notes: list[str] = field(default_factory=list)
