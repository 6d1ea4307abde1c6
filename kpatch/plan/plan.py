"""Plans recipes, and caches each plan on every fact that was consulted."""

from collections.abc import Iterable, Mapping

from kpatch import cache
from kpatch.errors import RecipeError
from kpatch.plan.model import STATES, Plan, Shelf, engine_version
from kpatch.recipe import catalog
from kpatch.sources.folders import Sources
from kpatch.sources.tracked import TrackedSources

MAX_INCLUDE_DEPTH = 32
_REMEMBERED_PLANS = 256


def plan_recipe(path: str, sources: Sources, run_code: bool = True, shelf: Shelf | None = None) -> Plan:
    """Raises RecipeError for an invalid recipe. Without `run_code`, none of the recipe's Python is executed."""
    shelf = shelf or Shelf()
    content = shelf.read(path)
    key = cache.digest(("plans", path, cache.digest(content), sources.kind, engine_version()))
    remembered: list[Plan] = cache.load(key) or []
    tracked = TrackedSources(sources)
    for plan in remembered:
        if tracked.confirms(plan.answers) and shelf.has(plan.files):
            return plan

    from kpatch.plan.planner import make_plan

    tracked = TrackedSources(sources)
    plan = make_plan(path, content, tracked, run_code, shelf)
    if tracked.is_complete:
        cache.store(key, [plan, *remembered[: _REMEMBERED_PLANS - 1]])
    return plan


def plan_with_includes(
    paths: Iterable[str],
    sources: Sources,
    run_code: bool = True,
    known: Mapping[str, Plan] | None = None,
    shelf: Shelf | None = None,
) -> list[Plan]:
    """Each recipe once, after those that it includes. A plan in `known` is taken as it is."""
    plans: dict[str, Plan] = {}
    recipes = shelf or Shelf()

    def visit(path: str, chain: tuple[str, ...]) -> None:
        names = " -> ".join(map(catalog.name_of, (*chain, path)))
        if path in chain:
            raise RecipeError(f"recipes include each other: {names}")
        if len(chain) > MAX_INCLUDE_DEPTH:
            raise RecipeError(f"includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}: {names}")
        if path in plans:
            return
        plan = (known or {}).get(path)
        if plan is None:
            plan = plan_recipe(path, sources, run_code, recipes)
            plan = plan._replace(included=recipes.includes_of(plan))
        for included in plan.included:
            visit(included, (*chain, path))
        plans[path] = plan

    for path in paths:
        visit(path, ())
    return list(plans.values())


def worst(plans: Iterable[Plan]) -> Plan:
    """The plan whose state is that of them all."""
    return min(plans, key=lambda plan: STATES.index(plan.state))
