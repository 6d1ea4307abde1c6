"""Tells the verifier how each test ended, so that one which fails does not hide the others."""

from __future__ import annotations

import zlib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from kpatch.verifier.command import journal
from kpatch.verifier.observations import Cause, Failure, failure_of
from kpatch.verifier.seeding import seed_all


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    """The checkout stays as it is."""
    if hasattr(config, "cache"):
        config.cache._cachedir = Path(journal.of_this_process().folder, "pytest")


def pytest_sessionfinish(exitstatus: int) -> None:
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        journal.of_this_process().write(journal.Uncaught(Failure(Cause.RAISED, "pytest selected no test")))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    spoilings = journal.of_this_process().settings().spoilings
    if spoilings and item.nodeid not in spoilings:
        pytest.skip("this run has nothing to spoil in it")
    # A test that ends early on one side must not shift the random numbers of the next.
    seed_all(zlib.crc32(item.nodeid.encode()) >> 1)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed:
        failure = Failure(Cause.RAISED, "it was expected to fail")
        if call.excinfo:
            failure = failure_of(call.excinfo.value)
        journal.of_this_process().write(journal.TestEnded(item.nodeid, failure))
    elif report.passed and call.when == "call":
        journal.of_this_process().write(journal.TestEnded(item.nodeid, None))
