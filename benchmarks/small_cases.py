"""Picks, by a rule, cases of upstream's tests that a CPU can run in seconds.

A case's size is the product of the whole numbers among its parameters. Test functions take turns, each from its
smallest case up, and a case is tried if it gives some parameter a value that its function has not yet had.
"""

import itertools
import time

import plain_run
import pytest
from upstream_tests import size_of


def function_of(case_id):
    return case_id.partition("[")[0]


class SmallCases:
    """A pytest plugin that runs such cases until its CPU seconds are spent."""

    def __init__(self, seconds, first_functions, finished_functions):
        self._seconds = seconds
        self._deadline = 0.0
        self._first = first_functions
        self._finished = finished_functions
        self._seen = set()
        self._was_skipped = False

    def pytest_runtest_logreport(self, report):
        self._was_skipped |= report.skipped

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        self._deadline = time.process_time() + self._seconds
        by_function = {}
        for item in sorted(session.items, key=lambda item: (item.originalname not in self._first, size_of(item))):
            if function_of(item.nodeid) not in self._finished:
                by_function.setdefault(function_of(item.nodeid), []).append(item)
        for _ in itertools.zip_longest(*map(self._running, by_function.values())):
            pass
        return True

    def _running(self, items):
        """Runs one more case for each step."""
        for item in items:
            options = _options_of(item)
            if options <= self._seen or time.process_time() > self._deadline:
                continue
            self._was_skipped = False
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            if not self._was_skipped:
                self._seen |= options
                yield


def _options_of(item):
    function = function_of(item.nodeid)
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return {function} | {f"{function} {name}={value!r}" for name, value in parameters.items()}


def try_cases(checkout, tests, watched_files, seconds, first_functions=()):
    """The cases that were not skipped, by their ids. One that is too slow is the last of its function."""
    cases = {}
    finished = set()
    while seconds > 0:
        tried = plain_run.run(checkout, tests, watched_files, [SmallCases(seconds, first_functions, finished)])
        cases.update({name: case for name, case in tried.items() if case.outcome != "skipped"})
        cut_short = [name for name, case in tried.items() if case.outcome == "cut short"]
        if not cut_short:
            break
        finished.update(map(function_of, cut_short))
        seconds -= sum(case.seconds for case in tried.values())
    return cases
