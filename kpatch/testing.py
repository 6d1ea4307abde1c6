"""For a recipe author's own tests, with pytest."""

from __future__ import annotations

import os
from collections.abc import Sequence

import pytest

from kpatch.plan.model import State
from kpatch.plan.plan import plan_with_includes, worst
from kpatch.recipe import catalog
from kpatch.sources.folders import sources_for
from kpatch.verifier.job import Backend
from kpatch.verifier.options import Options
from kpatch.verifier.report import Report, Verdict

Path = str | os.PathLike[str]


def assert_state(recipe: Path, state: State = "applies", *, source: Path | None = None) -> None:
    """As `check`: nothing of the target is imported."""
    __tracebackhide__ = True
    found = worst(plan_with_includes([catalog.locate(recipe)], sources_for(_folder(source))))
    if found.state != state:
        pytest.fail(f"expected {state}, found {found.state}\n{found.reason}")


def assert_verdict(
    recipe: Path,
    verdict: Verdict = "pass",
    *,
    source: Path | None = None,
    on: Backend = "auto",
    full: bool = False,
    command: Sequence[str] = (),
) -> Report:
    """As `verify`. Anything but the expected verdict fails the test; one that is inconclusive is no pass."""
    __tracebackhide__ = True
    from kpatch.verifier.verify import verifier  # It needs numpy, which `assert_state` does not.

    with verifier(Options(_folder(source), on, full, command=tuple(command))) as each:
        report = each.verify(catalog.locate(recipe))
    if report.verdict != verdict:
        lines = [f"expected {verdict}, found {report.verdict}", *report.failures, *report.doubts, *report.notes]
        pytest.fail("\n".join(lines))
    return report


def _folder(source: Path | None) -> str | None:
    if source is None:
        return None
    return os.fspath(source)
