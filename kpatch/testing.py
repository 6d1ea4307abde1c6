"""For a recipe author's own tests, with pytest."""

from __future__ import annotations

import os

import pytest

from kpatch.plan.plan import State, plan_with_includes, worst
from kpatch.recipe import catalog
from kpatch.sources.folders import sources_for
from kpatch.verifier.protocol import Backend
from kpatch.verifier.report import Report, Verdict
from kpatch.verifier.verify import verify

Path = str | os.PathLike[str]


def assert_state(recipe: Path, state: State = "applies", *, source: Path | None = None) -> None:
    """As `check`: nothing of the target is imported."""
    __tracebackhide__ = True
    found = worst(plan_with_includes([catalog.locate(recipe)], sources_for(os.fspath(source) if source else None)))
    if found.state != state:
        pytest.fail(f"expected {state}, found {found.state}\n{found.reason}")


def assert_verdict(
    recipe: Path, verdict: Verdict = "pass", *, source: Path | None = None, on: Backend = "auto", full: bool = False
) -> Report:
    """As `verify`. Anything but the expected verdict fails the test; one that is inconclusive is no pass."""
    __tracebackhide__ = True
    report = verify(catalog.locate(recipe), os.fspath(source) if source else None, on, full)
    if report.verdict != verdict:
        pytest.fail(
            "\n".join([f"expected {verdict}, found {report.verdict}", *report.failures, *report.doubts, *report.notes])
        )
    return report
