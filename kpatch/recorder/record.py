"""Makes a whole recipe of a set of changed files."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass

from kpatch.errors import UsageError
from kpatch.plan.planner import make_plan
from kpatch.recipe import writer
from kpatch.recipe.check import Check
from kpatch.recipe.model import JsonFile, Patch, Recipe, Table
from kpatch.recorder import layout
from kpatch.recorder.changed_files import ChangedFiles
from kpatch.recorder.data_files import record_json, record_table, reorders_keys
from kpatch.recorder.modules import read_module, record_module, with_guard
from kpatch.rewrite.source import unix_lines
from kpatch.sources.tracked import TrackedSources


@dataclass(frozen=True)
class RecipeOptions:
    """What the user wants of the recipe."""

    output: str
    summary: str
    when: str | None = None
    check: Check | None = None
    only: Sequence[str] = ()
    """Files and folders of the source."""
    unchecked: Sequence[str] = ()


@dataclass(frozen=True)
class RecordedRecipe:
    text: str
    """Empty if there is nothing to record."""
    notes: list[str]


def record(changes: ChangedFiles, options: RecipeOptions) -> RecordedRecipe:
    """Nothing is written. The recipe has been replayed, and has passed all that `check` checks."""
    recorder = _Recorder(changes, options)
    names = sorted(name for name in changes.files if "__pycache__" not in name.split("/"))
    for path in options.only:
        if not any(layout.is_inside(name, path) for name in names):
            raise UsageError(f"--only {path}: nothing there has changed; give a path from the source's root")
    for name in names:
        recorder.add(name)
    if recorder.refusals:
        advice = "nothing was written; name the files to record with --only"
        raise UsageError("\n  ".join(["a recipe cannot hold these changes:", *recorder.refusals, advice]))
    recipe = recorder.recipe()
    if recipe is None:
        return RecordedRecipe("", recorder.notes)
    text = writer.dumps(recipe)
    plan = make_plan(os.path.abspath(options.output), text.encode(), TrackedSources(changes.base), run_code=False)
    if plan.state not in ("applies", "not-needed"):
        raise UsageError(f"{plan.reason}\n  nothing was written")
    return RecordedRecipe(text, recorder.notes)


class _Recorder:
    """Each changed file ends in the recipe, in a note or in a refusal."""

    def __init__(self, changes: ChangedFiles, options: RecipeOptions) -> None:
        self._changes = changes
        self._options = options
        self._patches: list[Patch] = []
        self._tables: list[Table] = []
        self._json_files: list[JsonFile] = []
        self.notes = list(changes.notes)
        self.refusals: list[str] = []

    def add(self, name: str) -> None:
        before, after = self._changes.before(name), self._changes.files[name]
        path = layout.package_path(name, self._changes.base)
        reason = layout.reason_to_leave_out(name, after or before or b"", self._options.only)
        if reason:
            self.notes.append(f"{name} is left out: {reason}")
        elif before is None and after is None:
            self.refusals.append(f"{name}: it is a submodule or a link, not a file")
        elif before == after:
            self.notes.append(f"{name}: its content is the same")
        elif after is None:
            self.refusals.append(f"{name}: a recipe cannot delete a file")
        elif module := layout.module_name(path):
            self._add_module(name, module, before, after)
        elif path.startswith("aiter/configs/") and path.endswith(".csv"):
            self._add_table(name, before, after)
        elif path.endswith(".json") and "/" in path and not path.startswith(os.pardir):
            self._add_json(name, path, before, after)
        else:
            self.refusals.append(f"{name}: it is no Python module, tuned table or JSON file of a package")

    def _add_module(self, name: str, module: str, before: bytes | None, after: bytes) -> None:
        if before is None:
            text = unix_lines(read_module(after, name).source.text)
            self._patches.append(Patch(module, create=text, package=name.endswith("/__init__.py")))
            return
        when = self._options.when
        patches = record_module(module, name, before, after, by_function=when is not None)
        if not patches:
            self.notes.append(f"{name}: only comments or layout changed")
        self._patches += patches if when is None else with_guard(patches, when)

    def _add_table(self, name: str, before: bytes | None, after: bytes) -> None:
        if "untuned" in name:
            self.notes.append(f"{name} is left out: only the tuner reads it")
        elif table := record_table(name, before or b"", after, TrackedSources(self._changes.base)):
            self._tables.append(table)
        else:
            self.notes.append(f"{name}: no row's values changed")

    def _add_json(self, name: str, path: str, before: bytes | None, after: bytes) -> None:
        section = record_json(path, before, after)
        if section:
            self._json_files.append(section)
        if before is not None and reorders_keys(path, before, after):
            self.notes.append(f"{name}: the new order of its old keys is left out; a recipe cannot move a key")
        elif not section:
            self.notes.append(f"{name}: only its layout changed")

    def recipe(self) -> Recipe | None:
        options = self._options
        if not (self._patches or self._tables or self._json_files):
            return None
        if options.when is not None and not any(patch.when for patch in self._patches):
            raise UsageError("--when needs an edit inside a function")
        if options.when is not None and (self._tables or self._json_files):
            self.notes.append("--when does not confine the changes to tables and JSON files")
        return Recipe(
            summary=options.summary,
            revision=self._changes.revision,
            patches=tuple(dataclasses.replace(patch, unchecked=tuple(options.unchecked)) for patch in self._patches),
            tables=tuple(self._tables),
            json_files=tuple(self._json_files),
            check=options.check,
        )
