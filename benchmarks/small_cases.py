"""A pytest plugin that keeps, by a rule, the cases of upstream's tests that a CPU can run in seconds.

A case's size is the product of the whole numbers among its parameters. Of each test function it keeps the largest
case up to --size-limit, or else the smallest, and of all those the --case-limit smallest.
"""

import pytest
from upstream_tests import size_of


def pytest_addoption(parser):
    parser.addoption("--size-limit", type=int, default=1 << 16)
    parser.addoption("--case-limit", type=int, default=3)
    parser.addoption("--cases-of-each", type=int, default=1)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    by_function = {}
    for item in items:
        by_function.setdefault(item.nodeid.partition("[")[0], []).append(item)
    kept = []
    for cases in by_function.values():
        cases.sort(key=size_of)
        small = [case for case in cases if size_of(case) <= config.option.size_limit]
        count = config.option.cases_of_each
        kept += small[-count:] or cases[:count]
    items[:] = sorted(kept, key=size_of)[: config.option.case_limit]
