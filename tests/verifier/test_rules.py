"""The verdicts, on a plain Python target and a workload of one's own."""

import pytest
from support import edit

from kpatch.testing import assert_state, assert_verdict
from kpatch.verifier.bench import ROUNDS, summarise
from kpatch.verifier.waits import weakening

MODULE = """
    import numpy as np

    SEEN = {}

    def scale(x, factor):
        return x * factor

    def unused():
        return 1
"""
WORKLOAD = """
    import numpy as np
    from lib import m

    def inputs(size=8, factor=2):
        return np.random.rand(size), factor

    def call(x, factor):
        return m.scale(x, factor)

    def reference(x, factor):
        return x * factor
"""
HEADER = 'module = "lib.m"\nfunction = "scale"\nwhen = { factor = 2 }'


@pytest.fixture
def plant(project):
    project.module("m", MODULE)
    project.write("work.py", WORKLOAD)
    return lambda replace, check="", header=HEADER, find="x * factor": project.planted(
        header, [edit(find, replace)], f'workload = "work.py"\n{check}'
    )


def test_a_pass(project, plant):
    status, report = project.verify(plant("x + x", "outside = [{ factor = 3 }]"))
    assert (status, report["verdict"]) == (0, "pass")
    assert [each["patched vs original"] for each in report["cases"]] == ["bit-identical", "bit-identical", "same"]


@pytest.mark.parametrize(
    ("replace", "check", "message"),
    [
        ("np.nextafter(x + x, 9)", "", "the outputs differ"),
        ("(x + x).astype('float32')", "", "the outputs differ"),
        ("(x + x)[:-1]", "", "the outputs differ"),
        ("x * np.nan", "tolerance = 0.9", "the outputs differ"),
        ("SEEN.setdefault(id(x), x + x).copy()", "", "inputs changed: the outputs differ"),
        ("np.add(x, x, out=SEEN.setdefault(0, x * 0))", "", "overwrote the output of the first"),
        ("np.add(x, x, out=x).copy()", "", "changes its input"),
        ("x + x", "cases = [{ factor = 3 }]", "its guard chose the original"),
        ("x + x", "outside = [{ size = 4 }]", "the guard chose the patched side"),
        ("x + x", 'expect = "fixes"', "the original neither raises"),
        ("x.missing", "", "the patched side fails"),
        ("__import__('os').abort()", "", "the patched side fails"),
    ],
)
def test_a_failure(project, plant, replace, check, message):
    status, report = project.verify(plant(replace, check))
    assert status == 1
    assert message in "\n".join(report["failures"])


def test_a_patch_that_the_workload_does_not_reach_fails(project, plant):
    status, report = project.verify(plant("2", header='module = "lib.m"\nfunction = "unused"', find="1"))
    assert status == 1
    assert "does not reach it" in report["failures"][0]


@pytest.mark.parametrize(("check", "expected"), [('expect = "fixes"', 0), ("", 1)])
def test_a_fix(project, plant, check, expected):
    project.module("m", MODULE.replace("x * factor", "x * factor + 1"))
    assert project.verify(plant("x * factor", check, find="x * factor + 1"))[0] == expected


def test_a_tolerance(project, plant):
    assert project.verify(plant("np.nextafter(x + x, 9)", "tolerance = 1e-9"))[0] == 0


def test_a_recipe_without_a_check_is_inconclusive(project, plant):
    assert project.verify(project.simple("bare", "x * factor", "x + x", "scale"))[0] == 3


def test_a_misspelt_case(project, plant):
    done = project.kpatch("verify", plant("x + x", "cases = [{ sise = 4 }]"))
    assert done.returncode == 2
    assert "did you mean 'size'" in done.stderr


def test_the_pytest_helpers(project, plant):
    assert_state(plant("x + x"), source=project.folder)
    assert assert_verdict(plant("x + x"), source=project.folder).rows
    with pytest.raises(pytest.fail.Exception, match="expected pass, found fail"):
        assert_verdict(plant("x + 1"), source=project.folder)
    with pytest.raises(pytest.fail.Exception, match="expected applies, found drifted"):
        assert_state(plant("x", find="x / factor"), source=project.folder)


@pytest.mark.parametrize(
    ("patched", "is_weaker"),
    [
        (["transfer", "wait 0 0", "barrier"], False),
        (["transfer", "wait 0 0", "wait 0 0", "barrier"], False),
        (["transfer", "wait 2 0", "barrier"], True),
        (["wait 1 0", "transfer", "fence", "barrier"], True),
        (["transfer", "barrier"], True),
    ],
)
def test_waits(patched, is_weaker):
    assert bool(weakening([["transfer", "wait 1 0", "barrier"]], [patched])) == is_weaker


@pytest.mark.parametrize(("factor", "conclusion"), [(1, "no difference"), (0.5, "faster"), (1.1, "slower")])
def test_the_interval_of_a_timing(factor, conclusion):
    timing = summarise("case", [[1e-5, 1e-5 * factor * 1.02 ** (-1) ** index] for index in range(ROUNDS)])
    assert timing.low < 1 / factor < timing.high
    assert (timing.speedup, timing.conclusion) == (pytest.approx(1 / factor), conclusion)
