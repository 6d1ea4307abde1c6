"""Chooses the configurations of autotuned kernels under which a check is repeated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpatch.libraries.launches import Tuning
from kpatch.verifier.observations import Observation
from kpatch.verifier.report import Remark, Rule, Weight
from kpatch.verifier.trials import Trial

_MOST_NEW = 8
_MOST_OLD = 3


class Untried(NamedTuple):
    new: list[str]
    """Those that the patch adds."""
    old: list[str]
    """Those that a kernel which it changes had before."""

    @property
    def to_check(self) -> list[str]:
        """Of the old ones the last, and others spread evenly."""
        count = min(len(self.old), _MOST_OLD)
        spread = [self.old[len(self.old) * step // count - 1] for step in range(1, count + 1)]
        return self.new[:_MOST_NEW] + spread


def untried(trials: Sequence[Trial]) -> Untried:
    new: list[str] = []
    old: list[str] = []
    for trial in trials:
        known = {configuration for tuning in _tunings(trial.original) for configuration in tuning.offered}
        for kernel in trial.patched.activity.kernels:
            if kernel.tuning is None or trial.is_outside:
                continue
            others = [each for each in kernel.tuning.offered if each != kernel.tuning.chosen]
            new += [each for each in others if known and each not in known]
            if kernel.shape not in trial.original.activity.shapes:
                old += others
    return Untried(list(dict.fromkeys(new)), [each for each in dict.fromkeys(old) if each not in new])


def _tunings(side: Observation) -> list[Tuning]:
    return [kernel.tuning for kernel in side.activity.kernels if kernel.tuning]


def remarks_on_the_rest(configurations: Untried) -> Iterator[Remark]:
    new, old = len(configurations.new) - _MOST_NEW, len(configurations.old) - _MOST_OLD
    if new > 0:
        text = f"{new} of the autotuner's configurations that the patch adds were not run; add fewer at a time"
        yield Remark(Weight.DOUBT, Rule.ALL_COMPARED, text)
    if old > 0:
        yield Remark(Weight.NOTE, Rule.ALL_COMPARED, f"{old} more configurations of autotuned kernels were not checked")


def abridged(configuration: str) -> str:
    """Without the settings that nearly all configurations share."""
    return configuration.partition(", num_ctas")[0]
