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

    noticed = set()
    for turn in range(min(_MOST_RUNS, max(map(len, wanted.values()), default=0))):
        spoiled = {test: each[turn] for test, each in wanted.items() if turn < len(each)}
        noticed |= {(test, spoiled[test]) for test in run(spoiled) if test in spoiled}

    completed = []
    for trial, call in zip(trials, calls):
        checked = {name for each in _spoilings(trial, call) if (call.test, each) in noticed for name in each.outputs}
        if call.is_before_assertion:
            checked |= set(_changed_outputs(trial)) - set(_arrays_among(trial, _changed_outputs(trial)))
        completed.append(replace(trial, asserted=frozenset(checked)))
    return completed


def _changed_outputs(trial: Trial) -> list[str]:
    if not trial.is_repair or trial.patched.failure:
        return []
    if trial.has_counterpart:
        return list(dict.fromkeys(mismatch.name for mismatch in trial.disagreements))
    return list(trial.patched.runs[0])


def _arrays_among(trial: Trial, names: list[str]) -> list[str]:
    """A number or a text that a function returns cannot be changed on its way to the caller."""
    outputs = [(name, trial.patched.runs[0].get(name)) for name in names]
    return [name for name, value in outputs if isinstance(value, Array) and value.layout]


def _spoilings(trial: Trial, call: Call) -> list[Spoiling]:
    """Each output that differs from the original's must be checked. Where there is no original, one must be."""
    names = _arrays_among(trial, _changed_outputs(trial))
    if trial.has_counterpart or not names:
        return [Spoiling(call.site, frozenset([name])) for name in names]
    return [Spoiling(call.site, frozenset(names))]
