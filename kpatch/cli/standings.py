"""The state of a recipe with all that it includes, and how the reasons for it are shown."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from kpatch.cli.printing import print_labelled, show
from kpatch.errors import DriftError
from kpatch.plan.bundle import bundle_of
from kpatch.plan.model import State
from kpatch.plan.plan import plan_with_includes, worst
from kpatch.sources.folders import Sources


@dataclass(frozen=True)
class Standing:
    """A recipe against one tree of sources. Its fields are those of `--json`."""

    name: str
    state: State | Literal["invalid"]
    reason: str
    summary: str
    path: str


def standing_of(path: str, sources: Sources, run_code: bool = True) -> Standing:
    plans = plan_with_includes([path], sources, run_code)
    own = plans[-1]
    state = worst(plans).state
    reasons = [plan.reason for plan in plans if plan.state == state and plan.reason]
    if run_code and state == "applies" and own.includes:  # Each may fit, and yet conflict with another.
        try:
            bundle_of(plans, sources)
        except DriftError as error:
            return Standing(own.name, "drifted", str(error), own.summary, path)
    return Standing(own.name, state, "\n".join(reasons), own.summary, path)


class Reasons:
    """Shows each reason once, however many recipes or revisions have it."""

    def __init__(self, recipe_count: int) -> None:
        # Among many recipes, some are usually for a library that is not there.
        self._explained_states = ("drifted", "absent") if recipe_count == 1 else ("drifted",)
        self._labels: dict[str, list[str]] = {}

    def add(self, label: str, standings: Iterable[Standing]) -> None:
        for standing in standings:
            if standing.state in self._explained_states:
                self._labels.setdefault(standing.reason, []).append(label)

    def show(self) -> None:
        for reason, labels in self._labels.items():
            label, *others = dict.fromkeys(labels)
            if others:
                label += f" and {len(others)} more"
            show()
            print_labelled(label, reason)
