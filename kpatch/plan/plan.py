"""What a recipe comes to against given sources, cached on every fact that was consulted."""

import importlib.util
import os
import pickle
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from kpatch import cache
from kpatch.errors import AbsentError, DriftError, RecipeError
from kpatch.recipe import catalog
from kpatch.rewrite.change import Change
from kpatch.sources.folders import Sources
from kpatch.sources.witness import Witness

MAX_INCLUDE_DEPTH = 32
_REMEMBERED_PLANS = 256

State = Literal["drifted", "absent", "unknown", "applies", "not-needed"]
STATES: tuple[State, ...] = ("drifted", "absent", "unknown", "applies", "not-needed")
"""From worst to best. `unknown` is for a transformer that was not allowed to run."""


class Plan(NamedTuple):
    path: str
    summary: str
    includes: tuple[str, ...]
    state: State
    reason: str = ""
    changes: tuple[Change, ...] = ()
    tables: tuple[Any, ...] = ()
    settings: tuple[tuple[str, str, str, str], ...] = ()
    """The label, name, value and reading package of each environment variable."""
    modules: tuple[str, ...] = ()
    """Every module that was looked for."""
    stamps: tuple[tuple[str, str | None], ...] = ()
    """Every file that was read, with its stamp."""

    @property
    def name(self) -> str:
        return catalog.name_of(self.path)

    @property
    def other_targets(self) -> list[str]:
        """The variables and tables, which are live from the moment that they are applied."""
        variables = [f"${name}" for _, name, _, _ in self.settings]
        return [*variables, *dict.fromkeys(f"{table[1]}.csv" for table in self.tables)]

    def require(self) -> None:
        """Raise unless the recipe applies or is not needed."""
        if self.state == "drifted":
            advice = "nothing was changed; `python -m kpatch record` rebuilds a recipe from an edited checkout"
            raise DriftError(f"{self.reason}\n  {advice}")
        if self.state == "absent":
            raise AbsentError(f"{self.reason}\n  nothing was changed; check that this Python can import the package")


def engine_version() -> object:
    libcst = importlib.util.find_spec("libcst")
    installed = os.stat(libcst.origin).st_mtime_ns if libcst and libcst.origin else None
    return cache.code_version(
        "recipe", "rewrite", "runtime", "plan", "sources", "changes", "libraries", "libraries/aiter"
    ), installed


def plan_recipe(path: str, sources: Sources, run_code: bool = True) -> Plan:
    """Raises RecipeError for an invalid recipe. Without `run_code`, none of the recipe's Python is executed."""
    content = catalog.read(path)
    key = cache.digest(("plans", path, cache.digest(content), sources.kind, engine_version()))
    remembered = cache.load(key) or []
    asked = Witness(sources)
    for answers, stored in remembered:
        if all(asked.ask(*question) == answer for question, answer in answers.items()):
            return pickle.loads(stored)

    from kpatch.plan.planner import make_plan

    witness = Witness(sources)
    plan = make_plan(path, content, witness, run_code)._replace(
        modules=tuple(subject for question, subject in witness.answers if question in ("find", "folder")),
        stamps=tuple(
            (subject, answer) for (question, subject), answer in witness.answers.items() if question == "stamp"
        ),
    )
    if witness.is_complete:
        stored = pickle.dumps(plan)
        cache.store(key, [(witness.answers, stored), *remembered[: _REMEMBERED_PLANS - 1]])
    return plan


def plan_with_includes(
    paths: Iterable[str], sources: Sources, run_code: bool = True, known: dict[str, Plan] | None = None
) -> list[Plan]:
    """Each recipe once, after those that it includes."""
    plans: dict[str, Plan] = {}

    def visit(path: str, chain: tuple[str, ...]) -> None:
        names = " -> ".join(map(catalog.name_of, (*chain, path)))
        if path in chain:
            raise RecipeError(f"recipes include each other: {names}")
        if len(chain) > MAX_INCLUDE_DEPTH:
            raise RecipeError(f"includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}: {names}")
        if path not in plans:
            plan = (known or {}).get(path) or plan_recipe(path, sources, run_code)
            for included in _included(plan):
                visit(included, (*chain, path))
            plans[path] = plan

    for path in paths:
        visit(path, ())
    return list(plans.values())


def _included(plan: Plan) -> Iterator[str]:
    for name in plan.includes:
        try:
            yield catalog.locate(name, beside=os.path.dirname(plan.path))
        except RecipeError as error:
            raise RecipeError(f"recipe {plan.name!r}, include: {error}") from None


def worst(plans: Iterable[Plan]) -> Plan:
    """The plan whose state is that of them all."""
    return min(plans, key=lambda plan: STATES.index(plan.state))
