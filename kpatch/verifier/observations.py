"""What a side saw during one call."""

from __future__ import annotations

import dis
import enum
import traceback
from dataclasses import dataclass, field
from typing import NamedTuple

from kpatch import cache
from kpatch.emulator.findings import Finding
from kpatch.emulator.machine_code import MachineCode
from kpatch.emulator.outcome import Line, Outcome
from kpatch.errors import KpatchError, UnsupportedError, UsageError
from kpatch.libraries.launches import Span, Tuning
from kpatch.libraries.stand_ins import StandInCall
from kpatch.verifier.job import Lookup
from kpatch.verifier.recording import Recording
from kpatch.verifier.snapshots import Snapshot


class Cause(enum.Enum):
    USAGE = "a bad workload or case"
    UNSUPPORTED = "something that cannot run here"
    RAISED = "an exception"
    DIED = "the process ended"
    HUNG = "the process made no progress"


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    exception: str = ""
    """The name of its class."""
    is_deliberate: bool = False
    """It comes from a `raise` or an `assert`, and not from a slip such as a misspelt name."""


def failure_of(error: BaseException) -> Failure:
    name = type(error).__name__
    if isinstance(error, UsageError):
        return Failure(Cause.USAGE, str(error), name)
    if unsupported := unsupported_cause(error):
        return Failure(Cause.UNSUPPORTED, str(unsupported), name)
    text = str(error)[:1000]
    if isinstance(error, KpatchError):
        return Failure(Cause.RAISED, text, name)
    return Failure(Cause.RAISED, f"{name}: {text}{_place_of(error)}", name, _is_deliberate(error))


def _is_deliberate(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None or isinstance(error, (AttributeError, NameError)):
        return False
    return dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"


def unsupported_cause(error: BaseException) -> BaseException | None:
    """Libraries wrap what the emulator raises in errors of their own."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        if isinstance(link, UnsupportedError):
            return link
        seen.append(link)
        link = link.__cause__ or link.__context__
    return None


def _place_of(error: BaseException) -> str:
    """The innermost line that is the user's or the target's, or failing that any."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    own = [frame for frame in frames if "site-packages" not in frame.filename and "/flydsl/expr" not in frame.filename]
    if not frames:
        return ""
    frame = (own or frames)[-1]
    return f"\n  at  {cache.unmirrored(frame.filename)}:{frame.lineno}  {frame.line}"


class LaunchShape(NamedTuple):
    """What makes two launches the same work, apart from their data."""

    digest: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_lds: int


@dataclass(frozen=True)
class KernelRun:
    name: str
    code: MachineCode
    shape: LaunchShape
    outcome: Outcome | None
    """None on a GPU."""
    tuning: Tuning | None = None

    @property
    def is_partial(self) -> bool:
        """Only a sample of its workgroups ran."""
        if self.outcome is None or self.has_trapped:
            return False
        return self.outcome.workgroups_run < self.outcome.workgroups

    @property
    def has_trapped(self) -> bool:
        return self.outcome is not None and any(finding.kind == "trap" for finding in self.outcome.findings)


@dataclass
class Activity:
    lines: set[Line] = field(default_factory=set)
    """The lines of the watched files that Python ran, or that Triton's front end read."""
    spans: set[Span] = field(default_factory=set)
    """The same for expressions, as far as an edit needs them."""
    kernels: list[KernelRun] = field(default_factory=list)
    stand_ins: set[StandInCall] = field(default_factory=set)
    chosen: set[str] = field(default_factory=set)
    """The labels of the changes whose guard chose them."""
    declined: set[str] = field(default_factory=set)
    arguments: dict[str, dict[str, set[str]]] = field(default_factory=dict)
    """By label and parameter, the plain values that guarded functions were given."""
    subjects: dict[str, int] = field(default_factory=dict)
    """The values of the expressions that guards hold to a bound."""
    lookups: set[Lookup] = field(default_factory=set)
    has_handled_arrays: bool = False
    """A function of the watched files was given one."""

    @property
    def shapes(self) -> set[LaunchShape]:
        return {kernel.shape for kernel in self.kernels}

    @property
    def findings(self) -> list[Finding]:
        return [finding for kernel in self.kernels if kernel.outcome for finding in kernel.outcome.findings]

    @property
    def is_partial(self) -> bool:
        return any(kernel.is_partial for kernel in self.kernels)


@dataclass(frozen=True)
class Reference:
    alternatives: dict[str, Snapshot]
    """Most workloads have one, with an empty name."""
    tolerance: float | None


@dataclass
class Observation:
    inputs: Snapshot | None = None
    """None if the side did not get as far."""
    runs: list[Snapshot] = field(default_factory=list)
    """What was returned, and each argument that changed. The call may have been made several times."""
    failure: Failure | None = None
    activity: Activity = field(default_factory=Activity)
    reference: Reference | None = None
    input_bytes: int = 0
    overwrote_earlier: bool = False
    """The call changed what an earlier one had returned."""
    state_names: frozenset[str] = frozenset()
    """Of the arrays that the target's modules held before the call."""
    unseen: list[str] = field(default_factory=list)
    """Memory that the call was given and that cannot be read."""

    def add_run(self, recording: Recording, result: object) -> None:
        self.runs.append(recording.outputs(result))
        self.state_names = recording.state_names
        self.unseen = recording.unseen
