"""`check` on revisions of a git repository."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from kpatch.cli.printing import print_json, print_table, show
from kpatch.cli.standings import Reasons, Standing, standing_of
from kpatch.sources.git import Commit, Repository, Revision, is_range


@dataclass(frozen=True)
class _CheckedCommit:
    commit: Commit
    standings: Sequence[Standing]
    is_news: bool
    """False inside a range, for a commit at which no state changes."""


def check_revisions(paths: Sequence[str], folder: str, revisions: Sequence[str], as_json: bool) -> set[str]:
    """Prints the state of each recipe at each revision or range, and returns all states that occur."""
    history: list[_CheckedCommit] = []
    with Repository(folder) as repository:
        for given in revisions:
            history += _check(paths, repository, given)
    if as_json:
        _print_json(history)
    else:
        _print_text(history, has_range=any(map(is_range, revisions)))
    states: set[str] = set()
    for checked in history:
        states.update(_states(checked.standings))
    return states


def _check(paths: Sequence[str], repository: Repository, given: str) -> list[_CheckedCommit]:
    history: list[_CheckedCommit] = []
    for commit in repository.commits(given):
        sources = Revision(repository, commit.id)
        standings = [standing_of(path, sources) for path in paths]
        is_news = not history or _states(standings) != _states(history[-1].standings)
        history.append(_CheckedCommit(commit, standings, is_news))
    return history


def _states(standings: Sequence[Standing]) -> list[str]:
    return [standing.state for standing in standings]


def _print_json(history: Sequence[_CheckedCommit]) -> None:
    entries = []
    for checked in history:
        commit = checked.commit
        place = {"revision": commit.label, "commit": commit.id, "subject": commit.subject}
        for standing in checked.standings:
            entries.append(dataclasses.asdict(standing) | place)
    print_json(entries)


def _print_text(history: Sequence[_CheckedCommit], has_range: bool) -> None:
    news = [checked for checked in history if checked.is_news]
    names = [standing.name for standing in news[0].standings]
    rows = [["revision", *names]]
    reasons = Reasons(len(names))
    for checked in news:
        rows.append([checked.commit.label, *_states(checked.standings)])
        if has_range:
            rows[-1].append(checked.commit.subject)
        reasons.add(checked.commit.label, checked.standings)

    if has_range:
        rows[0].append("subject")
    elif len(names) > len(news):  # Many recipes read better as rows.
        rows[0][0] = "recipe"
        rows = [list(column) for column in zip(*rows)]
    print_table(rows)
    if len(news) < len(history):
        show(f"no state changes at the other {len(history) - len(news)} commits")
    reasons.show()
