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


def with_checked_outputs(trials: Sequence[Trial], calls: Sequence[Call], run: RunSpoiled) -> list[Trial]:
    """Only a case that a fix changes needs to know. `calls` has the patched side's call of each trial."""
    wanted: dict[str, list[Spoiling]] = {}
    for trial, call in zip(trials, calls):
        of_test = wanted.setdefault(call.test, [])
        of_test += [each for each in _spoilings(trial, call) if each not in of_test]
    noticed = _noticed(wanted, run)

    completed = []
    for trial, call in zip(trials, calls):
        checked: set[str] = set()
        for spoiling in _spoilings(trial, call):
            if spoiling in noticed[call.test]:
                checked |= spoiling.outputs
        if call.is_before_assertion:
            checked.update(name for name in _changed_outputs(trial) if not _can_be_spoiled(trial, name))
        completed.append(replace(trial, asserted=frozenset(checked)))
    return completed


def _noticed(wanted: Mapping[str, list[Spoiling]], run: RunSpoiled) -> dict[str, set[Spoiling]]:
    """Both go by test. Each run spoils one thing in every test that has any left."""
    noticed: dict[str, set[Spoiling]] = {test: set() for test in wanted}
    for turn in range(_MOST_RUNS):
        spoiled = {test: spoilings[turn] for test, spoilings in wanted.items() if turn < len(spoilings)}
        if not spoiled:
            break
        for test in run(spoiled) & spoiled.keys():
            noticed[test].add(spoiled[test])
    return noticed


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
