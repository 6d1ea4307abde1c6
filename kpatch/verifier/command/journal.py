"""The files through which a command's processes tell the verifier what they saw."""

from __future__ import annotations

import contextlib
import os
import pickle
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kpatch.verifier.job import SideJob

if TYPE_CHECKING:
    from kpatch.verifier.observations import Activity, Failure, Observation

VARIABLE = "KPATCH_PROBE"
"""Names the journal's folder."""

_SETTINGS = "settings"
_ENTRIES = ".entries"


@dataclass(frozen=True)
class Spoiling:
    """Outputs that the probe makes wrong, of all calls from one site."""

    site: str
    outputs: frozenset[str]


@dataclass(frozen=True)
class ProbeSettings:
    job: SideJob
    timed_repeats: int = 0
    """If not 0, each call is also repeated so often and timed."""
    spoilings: Mapping[str, Spoiling] = field(default_factory=dict)
    """By test."""


@dataclass(frozen=True)
class Call:
    test: str
    """Empty outside pytest."""
    function: str
    """The same on both sides."""
    label: str
    observation: Observation
    site: str = ""
    """Stands for the lines of the command that led to it."""
    is_before_assertion: bool = False
    seconds: float | None = None
    is_own: bool = False
    """The probe made it, and not the command."""
    moment: int = field(default_factory=time.monotonic_ns)

    @property
    def title(self) -> str:
        if not self.test:
            return self.label
        return f"{self.test.partition('::')[2]}: {self.label}"


@dataclass(frozen=True)
class BetweenCalls:
    activity: Activity


@dataclass(frozen=True)
class TestEnded:
    test: str
    failure: Failure | None


@dataclass(frozen=True)
class Uncaught:
    """The exception that ended a process."""

    failure: Failure


@dataclass(frozen=True)
class Gap:
    """Something that the probe could not record."""

    reason: str


@dataclass(frozen=True)
class Followed:
    """A process has imported the target."""


Entry = Followed | Call | BetweenCalls | TestEnded | Uncaught | Gap


class Journal:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def give(self, settings: ProbeSettings) -> None:
        with open(os.path.join(self.folder, _SETTINGS), "wb") as file:
            pickle.dump(settings, file)

    def settings(self) -> ProbeSettings:
        with open(os.path.join(self.folder, _SETTINGS), "rb") as file:
            return pickle.load(file)

    def write(self, entry: Entry) -> None:
        """At once and to a file of this process's own, since it may fork, crash or leave through os._exit."""
        with open(os.path.join(self.folder, f"{os.getpid()}{_ENTRIES}"), "ab") as file:
            pickle.dump((time.monotonic(), entry), file)
        self.show_life()

    def show_life(self) -> None:
        os.utime(self.folder)

    def last_sign_of_life(self) -> int:
        return os.stat(self.folder).st_mtime_ns

    def entries(self) -> list[Entry]:
        """Of all processes, in the order in which they were written."""
        timed: list[tuple[float, Entry]] = []
        for name in os.listdir(self.folder):
            if not name.endswith(_ENTRIES):
                continue
            with (
                open(os.path.join(self.folder, name), "rb") as file,
                contextlib.suppress(EOFError, pickle.UnpicklingError),
            ):
                while True:
                    timed.append(pickle.load(file))
        timed.sort(key=lambda each: each[0])
        return [entry for _, entry in timed]


def of_this_process() -> Journal:
    return Journal(os.environ[VARIABLE])
