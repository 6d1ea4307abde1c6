"""What the verifier asks of a side that runs a workload, and what it gets back."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from kpatch.recipe.check import Case
from kpatch.verifier.observations import Activity, Failure, Observation
from kpatch.verifier.workload import Outline


@dataclass(frozen=True)
class Started:
    outline: Outline
    activity: Activity
    """Of importing the workload."""


class Task(enum.Enum):
    RUN = "make the inputs, call the workload and compute its reference"
    RUN_AGAIN = "the same, after an earlier call that was given the same tensors with other values"
    COMPILE = "call it with every launch skipped"
    REFERENCE = "compute the reference alone"
    MEASURE = "only make the inputs, for their size"
    SHARE = "make the inputs and save them, for a workload that does not make the same ones twice"


@dataclass(frozen=True)
class Work:
    task: Task
    case: Case
    label: str
    runs: int = 1
    wants_reference: bool = False
    uses_shared_inputs: bool = False
    is_traced: bool = False
    """For a case that is only compiled. One that runs always is."""
    must_be_fresh: bool = False
    """An answer that is remembered from an earlier `verify` will not do."""


@dataclass(frozen=True)
class Time:
    case: Case
    label: str
    repeats: int


@dataclass(frozen=True)
class ListSources:
    """Asks for the paths of all files and folders that the side has read."""

    label: str = "listing what it read"


@dataclass(frozen=True)
class Progress:
    """A sign of life during a long request."""

    text: str


Request = Work | Time | ListSources
Answer = Started | Observation | float | frozenset[str] | Failure | None
