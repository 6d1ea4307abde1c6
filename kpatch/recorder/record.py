"""Makes a whole recipe of a set of changed files."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from kpatch.errors import UsageError
from kpatch.libraries.aiter import tables
from kpatch.plan.planner import make_plan
from kpatch.recipe import writer
from kpatch.recipe.check import Check
from kpatch.recipe.model import Patch, Recipe, Table
from kpatch.recorder.changes import Changes
from kpatch.recorder.modules import read_module, record_module, with_guard
from kpatch.rewrite.source import unix_lines
from kpatch.sources.witness import Witness

_NOT_THE_LIBRARY = re.compile(r"(\.\./)*(\.github|docs?|tests?|op_tests|examples?)/.*|.*\.(md|rst)|(.*/)?\.gitignore")


class Recording(NamedTuple):
    text: str
    """Empty if there is nothing to record."""
    notes: list[str]


def record(
    changes: Changes,
    output: str,
    summary: str,
    when: str | None = None,
    workload: str | None = None,
    unchecked: Sequence[str] = (),
) -> Recording:
    """Nothing is written. The recipe has been replayed, and has passed all that `check` checks."""
    patches: list[Patch] = []
    rows: list[Table] = []
    notes, refused = [], []
    for name, after in sorted(changes.files.items()):
        before, module = changes.before(name), _module_name(name)
        is_table = name.startswith("aiter/configs/") and name.endswith(".csv")
        is_code = name.endswith((".py", ".md", ".rst", ".txt", ".yml", ".yaml", ".sh", ".gitignore"))
        if before == after:
            continue
        if (_NOT_THE_LIBRARY.fullmatch(name) and is_code) or (is_table and "untuned" in name):
            notes.append(f"{name} is left out: the library does not use it when it runs")
        elif after is None or not (module or is_table):
            refused.append(
                f"{name}: " + ("a recipe cannot delete a file" if after is None else "neither Python nor a tuned table")
            )
        elif is_table:
            table = tables.record(name, before or b"", after, Witness(changes.base))
            rows += filter(None, [table])
            notes += [f"{name}: no row's values changed"] * (table is None)
        elif before is None:
            text = unix_lines(read_module(after, name).text)
            patches.append(Patch(module, create=text, package=name.endswith("/__init__.py")))
        else:
            own = record_module(module, name, before, after, by_function=bool(when))
            own = with_guard(own, when) if when else own
            patches += own
            notes += [f"{name}: only comments or layout changed"] * (not own)
    if refused:
        advice = "nothing was written; name the files to record with --only"
        raise UsageError("\n  ".join(["a recipe cannot hold these changes:", *refused, advice]))
    if not (patches or rows):
        return Recording("", notes)
    if when and not any(patch.when for patch in patches):
        raise UsageError("--when needs an edit inside a function")
    patches = [dataclasses.replace(patch, unchecked=tuple(unchecked)) for patch in patches]
    text = writer.dumps(
        Recipe(summary, patches=tuple(patches), tables=tuple(rows), check=Check(workload) if workload else None)
    )
    plan = make_plan(os.path.abspath(output), text.encode(), Witness(changes.base), run_code=False)
    if plan.state not in ("applies", "not-needed"):
        raise UsageError(f"{plan.reason}\n  nothing was written")
    return Recording(text, notes)


def _module_name(path: str) -> str:
    name = path.removesuffix(".py").removesuffix("/__init__")
    return name.replace("/", ".") if path.endswith(".py") and re.fullmatch(r"[\w/-]+", name) else ""
