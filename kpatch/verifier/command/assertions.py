"""Finds out which outputs a command's assertions check: run again with one of them spoiled, it must fail."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from kpatch.verifier.command.journal import Call, Spoiling
from kpatch.verifier.snapshots import Array
from kpatch.verifier.trials import Trial

_MOST_RUNS = 6

RunSpoiled = Callable[[Mapping[str, Spoiling]], set[str]]
"""Given what to spoil in each test, it tells which of those tests then fail."""


class Assertions:
    """Those of one command. What they check does not depend on a kernel's configuration, so it is found out once."""

    def __init__(self) -> None:
        self._is_noticed: dict[tuple[str, Spoiling], bool] = {}
        """By test and spoiling."""

    def with_checked_outputs(self, trials: Sequence[Trial], calls: Sequence[Call], run: RunSpoiled) -> list[Trial]:
        """Only a case that a fix changes needs to know. `calls` has the patched side's call of each trial."""
        for _ in range(_MOST_RUNS):
            untried = self._next_for_each_test(trials, calls)
            if not untried:
                break
            failed = run(untried)
            for test, spoiling in untried.items():
                self._is_noticed[test, spoiling] = test in failed
        return [replace(trial, asserted=self._checked(trial, call)) for trial, call in zip(trials, calls)]

    def _next_for_each_test(self, trials: Sequence[Trial], calls: Sequence[Call]) -> dict[str, Spoiling]:
        untried: dict[str, Spoiling] = {}
        for trial, call in zip(trials, calls):
            for spoiling in _spoilings(trial, call):
                if (call.test, spoiling) not in self._is_noticed:
                    untried.setdefault(call.test, spoiling)
        return untried

    def _checked(self, trial: Trial, call: Call) -> frozenset[str]:
        checked: set[str] = set()
        for spoiling in _spoilings(trial, call):
            if self._is_noticed.get((call.test, spoiling)):
                checked |= spoiling.outputs
        if call.is_before_assertion:
            checked.update(name for name in _changed_outputs(trial) if not _can_be_spoiled(trial, name))
        return frozenset(checked)


def _changed_outputs(trial: Trial) -> list[str]:
    if not trial.is_repair or trial.patched.failure:
        return []
    if trial.has_counterpart:
        return list(dict.fromkeys(mismatch.name for mismatch in trial.disagreements))
    return list(trial.patched.runs[0])


def _can_be_spoiled(trial: Trial, name: str) -> bool:
    """A number or a text that a function returns cannot be changed on its way to the caller."""
    value = trial.patched.runs[0].get(name)
    return isinstance(value, Array) and bool(value.layout)


def _spoilings(trial: Trial, call: Call) -> list[Spoiling]:
    """Each output that differs from the original's must be checked. Where there is no original, one must be."""
    names = [name for name in _changed_outputs(trial) if _can_be_spoiled(trial, name)]
    if trial.has_counterpart or not names:
        return [Spoiling(call.site, frozenset([name])) for name in names]
    return [Spoiling(call.site, frozenset(names))]
