"""`list`, `check` and `schema`."""

from __future__ import annotations

import dataclasses
import json
import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass

from kpatch.cli.printing import print_json, print_labelled, print_table, show
from kpatch.errors import DriftError, RecipeError, UsageError
from kpatch.plan.bundle import bundle_of
from kpatch.plan.plan import plan_with_includes, worst
from kpatch.recipe import catalog
from kpatch.sources.folders import Sources, sources_for


@dataclass(frozen=True)
class Standing:
    """The state of a recipe, with all that it includes, against one tree of sources."""

    name: str
    state: str
    reason: str
    summary: str
    path: str


@dataclass(frozen=True)
class Checked:
    """The recipes at one revision."""

    revision: str
    commit: str
    subject: str
    standings: Sequence[Standing]
    is_news: bool = True
    """False inside a range, for a commit at which no state changes."""


def _standing(path: str, sources: Sources, run_code: bool) -> Standing:
    plans = plan_with_includes([path], sources, run_code)
    state = worst(plans).state
    reasons = [plan.reason for plan in plans if plan.state == state and plan.reason]
    if run_code and state == "applies" and len(plans) > 1:  # Each may fit, and yet conflict with another.
        try:
            bundle_of(plans, sources)
        except DriftError as error:
            state, reasons = "drifted", [str(error)]
    return Standing(plans[-1].name, state, "\n".join(reasons), plans[-1].summary, path)


def list_command(options: Namespace) -> int:
    """One invalid recipe does not hide the others."""
    sources = sources_for(options.source)
    standings = []
    for name, path in sorted(catalog.recipes_in(catalog.search_path()).items()):
        try:
            standings.append(_standing(path, sources, run_code=False))
        except RecipeError as error:
            standings.append(Standing(name, "invalid", reason=str(error), summary=str(error), path=path))
    if options.json:
        print_json([dataclasses.asdict(standing) for standing in standings])
    else:
        print_table([("recipe", "state", "summary"), *((each.name, each.state, each.summary) for each in standings)])
    return 0


def check_command(options: Namespace) -> int:
    if options.repo and options.source:
        raise UsageError("give either --source or --repo")
    if options.rev and not (options.repo or options.source):
        raise UsageError("--rev needs --repo")
    paths = _recipe_paths(options.recipes)
    if options.repo or options.rev:
        states = _check_history(paths, options)
        is_missing = states == {"absent"}  # A target that only old revisions lack is an answer.
    else:
        states = _check_sources(paths, options)
        is_missing = "absent" in states
    if "drifted" in states:
        return 1
    return 3 if is_missing and options.recipes else 0


def _recipe_paths(given: Sequence[str]) -> list[str]:
    if not given:
        return sorted(catalog.recipes_in(catalog.search_path()).values(), key=catalog.name_of)
    paths: list[str] = []
    for recipe in given:
        if not os.path.isdir(recipe) or recipe in catalog.recipes_in(catalog.search_path()):
            paths.append(catalog.locate(recipe))
        elif in_folder := catalog.recipes_in([recipe]):
            paths += in_folder.values()
        else:
            raise UsageError(f"the folder {recipe} holds no .toml file")
    return list(dict.fromkeys(paths))


def _check_sources(paths: Sequence[str], options: Namespace) -> set[str]:
    sources = sources_for(options.source)
    standings = [_standing(path, sources, run_code=True) for path in paths]
    if options.json:
        print_json([dataclasses.asdict(standing) for standing in standings])
    else:
        print_table([("recipe", "state"), *((each.name, each.state) for each in standings)])
        _print_reasons([(each.state, each) for each in standings], explain_absence=len(paths) == 1)
    return {standing.state for standing in standings}


def _check_history(paths: Sequence[str], options: Namespace) -> set[str]:
    history = _read_history(paths, options.repo or options.source, options.rev or ["HEAD"])
    if options.json:
        entries = []
        for checked in history:
            place = {"revision": checked.revision, "commit": checked.commit, "subject": checked.subject}
            entries += [{**dataclasses.asdict(standing), **place} for standing in checked.standings]
        print_json(entries)
    else:
        _print_history(history, has_range=any(".." in given for given in options.rev or ()))
    return {standing.state for checked in history for standing in checked.standings}


def _read_history(paths: Sequence[str], folder: str, revisions: Sequence[str]) -> list[Checked]:
    from kpatch.sources.git import Repository, Revision

    history = []
    with Repository(folder) as repository:
        for given in revisions:
            previous = None
            for label, commit in repository.revisions(given):
                standings = [_standing(path, Revision(repository, commit), run_code=True) for path in paths]
                states = [standing.state for standing in standings]
                message = repository.content(commit).decode(errors="replace").partition("\n\n")[2]
                history.append(Checked(label, commit, message.partition("\n")[0], standings, states != previous))
                previous = states
    return history


def _print_history(history: Sequence[Checked], has_range: bool) -> None:
    news = [checked for checked in history if checked.is_news]
    rows = [["revision", *(standing.name for standing in news[0].standings)]]
    rows += [[checked.revision, *(standing.state for standing in checked.standings)] for checked in news]
    if has_range:
        for row, subject in zip(rows, ["subject", *(checked.subject for checked in news)]):
            row.append(subject)
    elif len(rows[0]) > len(rows):  # More recipes than revisions read better as rows.
        rows = [list(column) for column in zip(*rows)]
        rows[0][0] = "recipe"
    print_table(rows)
    if len(news) < len(history):
        show(f"no state changes at the other {len(history) - len(news)} commits")
    labelled = [(checked.revision, standing) for checked in news for standing in checked.standings]
    _print_reasons(labelled, explain_absence=len(news[0].standings) == 1)


def _print_reasons(labelled: Sequence[tuple[str, Standing]], explain_absence: bool) -> None:
    """Each reason once, under the first of the labels that have it."""
    labels: dict[str, list[str]] = {}
    for label, standing in labelled:
        if standing.state == "drifted" or (standing.state == "absent" and explain_absence):
            labels.setdefault(standing.reason, []).append(label)
    for reason, own in labels.items():
        first, *others = dict.fromkeys(own)
        show()
        print_labelled(f"{first} and {len(others)} more" if others else first, reason)


def schema_command(options: Namespace) -> int:
    from kpatch.recipe.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
    return 0
