"""Cases at a guard's edges, and `--explore`."""

import sys

import pytest

from kpatch.verifier.guards import ParsedGuard

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MODULE = """
    def f(x, size, negate=False):
        if size % 4:
            raise ValueError("size must be a multiple of 4")
        y = x * 2
        return -y if negate else y
"""
WORKLOAD = """
    import numpy as np
    from lib import m

    def inputs(rows=5, size=8, negate=False):
        return np.random.rand(rows, size), size, negate

    def call(x, size, negate):
        return m.f(x, size, negate)
"""


@pytest.fixture(autouse=True)
def target(project):
    project.module("m", MODULE)
    project.write("work.py", WORKLOAD)


def labels(report):
    return [row.case for row in report.rows[2:]]


@pytest.mark.parametrize(
    ("expression", "bounds"),
    [
        ("n >= 2 and n <= 9", [("n", 2, -1), ("n", 9, 1)]),
        ("x.shape[0] < 2**20", [("x.shape[0]", 2**20 - 1, 1)]),
        ("0 < n <= 8 and m == 3", [("n", 1, -1), ("n", 8, 1)]),
        ("n < 4 or not m > 4", [("n", 3, 1), ("m", 4, 1)]),
        ("mode in ('a', 'b')", [("mode", "a", 0), ("mode", "b", 0)]),
        ("n < m", []),
    ],
)
def test_the_bounds_of_an_expression(expression, bounds):
    found = ParsedGuard("label", expression, None, None, True).edges
    assert [(each.subject, each.value, each.outwards) for each in found] == bounds


def test_each_edge_is_tried_from_both_sides_at_the_nearest_value_that_runs(verify, plant):
    report = verify(plant("x * 2", "x + x", guard="when = { size = { min = 8, max = 66 } }"))
    assert report.verdict == "pass"
    assert labels(report) == ["beyond the edge: size=4", "edge: size=64", "beyond the edge: size=68"]
    assert report.notes[-1].endswith("no case varied them: negate=False")


@pytest.mark.parametrize(
    ("guard", "case"),
    [
        ('"x.shape[0] < 101"', "rows=100"),
        ('"size < 9 or size >= 100"', "size=100"),
        ("{ size = [8, 104] }", "size=104"),
    ],
)
def test_a_patch_that_is_wrong_at_an_edge_fails(project, verify, plant, guard, case):
    project.write("work.py", WORKLOAD.replace("rows=5, size=8", "size=8, rows=8"))  # Either could be x.shape[0].
    report = verify(plant("x * 2", "x * (2 + max(x.shape) // 100)", guard=f"when = {guard}"))
    assert report.failures[0].startswith(f"edge: {case}: the outputs differ")


def test_an_edge_that_would_not_fit_in_memory_is_named(verify, plant):
    report = verify(plant("x * 2", "x + x", guard="when = { size = { max = 2147483648 } }"))
    assert report.verdict == "pass"
    assert "size = 2147483648 was not checked" in report.notes[0]


@pytest.mark.parametrize(
    ("find", "replace", "case"),
    [
        ("return $_", "return y + 0", {"negate": True, "rows": 1, "size": 4}),
        ("x * 2", "x * (2 + (len(x) > 6))", {"rows": 7, "size": 4}),
        ("x * 2", "x.clip(max=100) * 2", {"extreme": True, "size": 4}),
    ],
)
def test_exploring_finds_and_shrinks_a_failure(verify, plant, find, replace, case):
    recipe = plant(find, replace, guard="when = { size = { max = 12 } }")
    report = verify(recipe, explore=20)
    (note,) = [each for each in report.notes if each.startswith("exploring found")]
    pasted = f"cases = [{note.splitlines()[-1]}]"
    found = tomllib.loads(pasted)["cases"][0]
    assert found.items() >= case.items()
    assert verify(plant(find, replace, f'workload = "work.py"\n{pasted}')).verdict == "fail"


def test_exploring_stays_inside_the_guard_and_within_what_varies(project, verify, plant):
    project.write("work.py", WORKLOAD + '\n    VARIES = {"rows": range(1, 7), "negate": [False, True]}')
    report = verify(plant("return $_", "return y * (1 + (len(x) > 6))", guard="when = { negate = false }"), explore=0.5)
    assert report.verdict == "pass"
    assert "more cases inside the guard, varying rows, negate, extreme" in report.notes[0]


def test_exploring_goes_on_from_a_listed_size_that_is_rounded_up_to_the_guards(project, verify, plant):
    rounding = WORKLOAD.replace("size=8, ", "").replace("rand(rows, size), size", "rand(rows), -(-rows // 800) * 800")
    project.write("work.py", rounding + '\n    GUARD_NAMES = {"size": "rows"}')
    report = verify(plant("return $_", "return y + 0", guard="when = { size = 800 }"), explore=20)
    assert "negate=true" in report.failures[0]
