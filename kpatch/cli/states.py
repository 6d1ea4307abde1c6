"""`list`, `check` and `schema`."""

from __future__ import annotations

import dataclasses
import json
import os
from argparse import Namespace
from collections.abc import Sequence

from kpatch.cli.printing import print_json, print_table
from kpatch.cli.standings import Reasons, Standing, standing_of
from kpatch.errors import AbsentError, DriftError, RecipeError, UsageError
from kpatch.recipe import catalog
from kpatch.sources.folders import sources_for


def list_command(options: Namespace) -> int:
    """One invalid recipe does not hide the others."""
    sources = sources_for(options.source)
    standings = []
    for name, path in _known_recipes().items():
        try:
            standings.append(standing_of(path, sources, run_code=False))
        except RecipeError as error:
            standings.append(Standing(name, "invalid", reason=str(error), summary=str(error), path=path))
    if options.json:
        print_json([dataclasses.asdict(standing) for standing in standings])
        return 0
    rows = [("recipe", "state", "summary")]
    for standing in standings:
        rows.append((standing.name, standing.state, standing.summary))
    print_table(rows)
    return 0


def check_command(options: Namespace) -> int:
    if options.repo and options.source:
        raise UsageError("give either --source or --repo")
    if options.rev and not (options.repo or options.source):
        raise UsageError("--rev needs --repo")
    paths = _recipe_paths(options.recipes)
    if options.repo or options.rev:
        from kpatch.cli.revisions import check_revisions

        states = check_revisions(paths, options.repo or options.source, options.rev or ["HEAD"], options.json)
        lacks_the_library = states == {"absent"}  # That only old revisions lack it is an answer, and no failure.
    else:
        states = _check_sources(paths, options)
        lacks_the_library = "absent" in states
    if "drifted" in states:
        return DriftError.exit_code
    if lacks_the_library and options.recipes:
        return AbsentError.exit_code
    return 0


def _known_recipes() -> dict[str, str]:
    """Paths by name, in the order of the names."""
    return dict(sorted(catalog.recipes_in(catalog.search_path()).items()))


def _recipe_paths(given: Sequence[str]) -> list[str]:
    known = _known_recipes()
    if not given:
        return list(known.values())
    paths: list[str] = []
    for recipe in given:
        if recipe in known or not os.path.isdir(recipe):
            paths.append(catalog.locate(recipe))
        elif in_folder := catalog.recipes_in([recipe]):
            paths += in_folder.values()
        else:
            raise UsageError(f"the folder {recipe} holds no .toml file")
    return list(dict.fromkeys(paths))


def _check_sources(paths: Sequence[str], options: Namespace) -> set[str]:
    sources = sources_for(options.source)
    standings = [standing_of(path, sources) for path in paths]
    if options.json:
        print_json([dataclasses.asdict(standing) for standing in standings])
    else:
        rows = [("recipe", "state")]
        reasons = Reasons(len(paths))
        for standing in standings:
            rows.append((standing.name, standing.state))
            reasons.add(standing.state, [standing])
        print_table(rows)
        reasons.show()
    return {standing.state for standing in standings}


def schema_command(options: Namespace) -> int:
    from kpatch.recipe.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
    return 0
