"""Makes a plan when the cache has none. This is where TOML is parsed and patterns are matched."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable
from typing import Any

from kpatch.errors import AbsentError, DriftError, RecipeError, suggestion
from kpatch.plan.plan import Plan
from kpatch.process.companions import load_companion
from kpatch.recipe import catalog, reader
from kpatch.recipe.model import Patch, Recipe, Setting
from kpatch.recipe.rules import numbered
from kpatch.rewrite import guards, resolver, soundness
from kpatch.rewrite.change import Change
from kpatch.rewrite.source import Source, parse
from kpatch.sources.witness import Witness

aiter_rules, aiter_tables, reach = (
    importlib.import_module(f"kpatch.libraries.{name}") for name in ("aiter.rules", "aiter.tables", "reach")
)


def make_plan(path: str, content: bytes, witness: Witness, run_code: bool) -> Plan:
    recipe = reader.parse(content, path)
    planner = _Planner(path, recipe, witness)
    planner.validate()
    plan = Plan(path, recipe.summary, recipe.include, "applies")
    if not run_code and any(patch.transformer and witness.find(patch.module) for patch in recipe.patches):
        witness.is_complete = False
        return plan._replace(state="unknown", reason="it has a transformer, which only `check` runs")
    try:
        changes, tables, settings = planner.resolve()
    except (DriftError, AbsentError) as error:
        return plan._replace(state="drifted" if isinstance(error, DriftError) else "absent", reason=str(error))
    except RecursionError:
        return plan._replace(state="drifted", reason=f"{planner.where}: the source nests too deeply to rewrite")
    state = "applies" if changes or tables or settings else "not-needed"
    return plan._replace(state=state, changes=changes, tables=tables, settings=settings)  # type: ignore[arg-type]


class _Planner:
    def __init__(self, path: str, recipe: Recipe, witness: Witness) -> None:
        self.path, self.recipe, self.witness = path, recipe, witness
        self.where = f"recipe {catalog.name_of(path)!r}"
        self.resolver = resolver.Resolver(
            witness, lambda reference: load_companion(*self._companion(reference, self.where))
        )
        self.patches = list(numbered(recipe.patches, self.where, "patch"))

    def validate(self) -> None:
        for patch, where in self.patches:
            resolver.validate(patch, where)
            for reference in filter(None, (patch.wrap, patch.transformer)):
                self._companion(reference, where)
        for rule, where in numbered(self.recipe.moe_rules, self.where, "moe"):
            guards.expression(rule.when, where)
        for setting, where in numbered(self.recipe.settings, self.where, "env"):
            resolver.validate_evidence(setting.upstream, where)

    def resolve(self) -> tuple[tuple[Change, ...], tuple[Any, ...], tuple[Any, ...]]:
        missing: list[AbsentError] = []

        def each(items: Any, noun: str, step: Callable[[Any, str], Any]) -> list[Any]:
            """Drift outranks absence, so the search goes on after a target that is missing."""
            results = []
            for item, where in numbered(items, self.where, noun):
                try:
                    results.append(step(item, where))
                except AbsentError as error:
                    missing.append(error)
            return [result for result in results if result is not None]

        def table(item: Any, where: str) -> Any:
            beside = self._read_beside
            return aiter_tables.resolve(item, where, self.witness, beside)

        def rule(item: Any, where: str) -> Any:
            return aiter_rules.resolve(item[1], where, self.recipe.moe_rules[: item[0]], self.resolver)

        changes = each(self.recipe.patches, "patch", self._patch)
        changes += each(enumerate(self.recipe.moe_rules), "moe", rule)
        tables, settings = each(self.recipe.tables, "table", table), each(self.recipe.settings, "env", self._setting)
        if missing:
            raise missing[0]
        if tables:
            aiter_tables.check_together(tables, self.witness)
            changes += filter(None, (aiter_rules.watch_rows(each, self.resolver) for each in tables))
        host_only = {where for patch, where in self.patches if patch.host_only}
        classified = []
        for path in dict.fromkeys(change.path for change in changes):
            own = [change for change in changes if change.path == path]
            source = Source("", path) if own[0].creates else self.resolver.root(own[0].module, self.where).source
            resolver.check_together(source, own)
            classified += reach.classify(source, own, host_only)
        return tuple(classified), tuple(tables), tuple(settings)

    def _read_beside(self, name: str) -> tuple[str, bytes]:
        path = os.path.abspath(os.path.join(os.path.dirname(self.path), name))
        content = catalog.read(path)
        self.witness.stamp(path)
        return path, content

    def _patch(self, patch: Patch, where: str) -> Change | None:
        change = self.resolver.resolve(patch, where)
        if change and patch.wrap:
            path, name, content = self._companion(patch.wrap, where)
            return change._replace(wrapper=(path, name, content))
        return change

    def _companion(self, reference: str, where: str) -> tuple[str, str, bytes]:
        """Check `file.py:name` without running the file."""
        file, _, name = reference.rpartition(":")
        try:
            path, content = self._read_beside(file)
            names = soundness.bound_names(parse(catalog.text_of(content, path)).body)
        except (SyntaxError, RecipeError) as error:
            raise RecipeError(f"{where}: {file}: {error}") from None
        if name not in names:
            raise RecipeError(f"{where}: {file} has no {name!r}{suggestion(name, names)}")
        return path, name, content

    def _setting(self, setting: Setting, where: str) -> tuple[str, str, str, str] | None:
        witness = self.witness
        if not (witness.folder(setting.target) or witness.find(setting.target)):
            raise AbsentError(
                f"{where}: there is no package {setting.target}; `target` names the one that reads the variable"
            )
        if self.resolver.upstream_has(setting.upstream, setting.target, None):
            return None
        quoted = re.compile(rf"""["']{setting.name}["']""".encode())
        for path in witness.sources.mentions(setting.target, setting.name):
            if quoted.search(witness.read(path)):
                return where, setting.name, str(setting.value), setting.target
        witness.is_complete &= witness.ask("version", setting.target) is not None
        raise DriftError(f"{where}: nothing in {setting.target} reads {setting.name}")
