"""`list`, `check` and `schema`."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from kpatch.cli.printing import print_json, print_labelled, print_table, show
from kpatch.errors import RecipeError, UsageError
from kpatch.plan.plan import STATES, plan_with_includes, worst
from kpatch.recipe import catalog
from kpatch.sources.folders import Sources, sources_for


def _entry(path: str, sources: Sources, run_code: bool) -> dict[str, Any]:
    plans = plan_with_includes([path], sources, run_code)
    return {
        "name": plans[-1].name,
        "state": worst(plans).state,
        "reason": worst(plans).reason,
        "summary": plans[-1].summary,
        "path": path,
    }


def list_command(options: Namespace) -> int:
    """One invalid recipe does not hide the others."""
    sources, entries = sources_for(options.source), []
    for name, path in sorted(catalog.recipes_in(catalog.search_path()).items()):
        try:
            entries.append(_entry(path, sources, run_code=False))
        except RecipeError as error:
            entries.append(
                {"name": name, "state": "invalid", "reason": str(error), "summary": str(error), "path": path}
            )
    if options.json:
        print_json(entries)
    else:
        print_table(
            [("recipe", "state", "summary"), *((each["name"], each["state"], each["summary"]) for each in entries)]
        )
    return 0


def check_command(options: Namespace) -> int:
    if options.repo and options.source:
        raise UsageError("give either --source or --repo")
    if options.rev and not (options.repo or options.source):
        raise UsageError("--rev needs --repo")
    paths = list(dict.fromkeys(map(catalog.locate, options.recipes))) or sorted(
        catalog.recipes_in(catalog.search_path()).values(), key=catalog.name_of
    )
    entries = [
        {**_entry(path, sources, run_code=True), **where} for sources, where in _trees(options) for path in paths
    ]
    if options.json:
        print_json(entries)
    else:
        _print_check(entries, len(paths))
    states = {each["state"] for each in entries}
    # A target that is missing from old revisions is an answer; one that is missing from what is installed is none.
    is_missing = "absent" in states and options.recipes and (states == {"absent"} or "revision" not in entries[0])
    return 1 if "drifted" in states else 3 if is_missing else 0


def _trees(options: Namespace) -> Iterator[tuple[Sources, dict[str, str]]]:
    if not (options.repo or options.rev):
        yield sources_for(options.source), {}
        return
    from kpatch.sources.git import Repository, Revision

    with Repository(options.repo or options.source) as repository:
        for label, commit in [each for given in options.rev or ["HEAD"] for each in repository.revisions(given)]:
            yield Revision(repository, commit), {"revision": label, "commit": commit}


def _print_check(entries: list[dict[str, Any]], recipes: int) -> None:
    rows = [entries[start : start + recipes] for start in range(0, len(entries), recipes)]
    if "revision" not in entries[0]:
        print_table([("recipe", "state"), *((each["name"], each["state"]) for each in entries)])
    elif recipes <= len(rows):
        print_table(
            [
                ("revision", *(each["name"] for each in rows[0])),
                *((row[0]["revision"], *(each["state"] for each in row)) for row in rows),
            ]
        )
    else:
        print_table(
            [
                ("recipe", *(row[0]["revision"] for row in rows)),
                *((column[0]["name"], *(each["state"] for each in column)) for column in zip(*rows)),
            ]
        )
    reasons: dict[str, list[str]] = {}
    for each in sorted(entries, key=lambda each: STATES.index(each["state"])):
        if each["state"] == "drifted" or (each["state"] == "absent" and recipes == 1):
            reasons.setdefault(each["reason"], []).append(each.get("revision", each["state"]))
    for reason, places in reasons.items():
        show()
        print_labelled(places[0] if len(set(places)) == 1 else f"{places[0]} and {len(places) - 1} more", reason)


def schema_command(options: Namespace) -> int:
    from kpatch.recipe.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
    return 0
