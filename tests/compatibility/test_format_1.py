"""The files in format-1 are as kpatch 0.1.0 shipped or recorded them. Never change them."""

import json
import sys
from pathlib import Path

import pytest

from kpatch.recipe import reader, writer
from kpatch.testing import assert_state, assert_verdict

STORED = Path(__file__).parent / "format-1"
STOCK = "def f(size):\n    rows = size // 4\n    total = rows * 10\n    return total\n"
FIXED = """
    def f(size):
        from lib.limits import MOST

        rows = size // 4
        rows = min(rows, MOST)
        total = rows * 11
        return total
"""
PROGRAM = """
    import kpatch
    from lib import m

    with kpatch.apply("recorded"):
        print(m.f(8), m.f(40))
        print([(each.recipe, each.state) for each in kpatch.status() if each.target == "lib.m.f"])
    print(m.f(40))
    try:
        kpatch.apply("no-such-recipe")
    except kpatch.RecipeError as error:
        print(isinstance(error, kpatch.KpatchError))
"""


@pytest.mark.parametrize("path", sorted(STORED.glob("*.toml")), ids=lambda path: path.stem)
def test_a_recipe_opens_whole(path):
    assert writer.as_table(reader.load(str(path))) == reader.tomllib.loads(path.read_text())


@pytest.fixture
def recipe(project):
    project.module("m", STOCK)
    return project.write("recorded.toml", (STORED / "recorded.toml").read_bytes())


def test_a_recorded_recipe_applies_as_the_first_manual_shows(project, recipe):
    assert project.python(PROGRAM).splitlines() == ["20 33", "[('recorded', 'live')]", "100", "True"]
    done = project.kpatch("run", "-p", recipe, "--", sys.executable, "-c", "from lib import m; print(m.f(40))")
    assert done.stdout == "33\n"
    (entry,) = json.loads(project.kpatch("check", recipe, "--json").stdout)["recipes"]
    assert (entry["name"], entry["state"]) == ("recorded", "applies")


def test_a_recorded_recipe_knows_when_it_is_not_needed(project, recipe):
    project.module("m", FIXED)
    project.module("limits", "MOST = 3\n")
    assert_state(recipe, "not-needed", source=project.folder)


def test_a_recorded_recipe_can_be_rebased(project, recipe):
    start = project.commit()
    project.module("m", STOCK.replace("rows", "count"))
    project.commit()
    done = project.kpatch("rebase", recipe, "--repo", ".", "--from", start, "--to", "HEAD")
    assert done.returncode == 0, done.stderr
    assert project.python("from lib import m\nprint(m.f(8), m.f(40))", KPATCH=recipe) == "20 33"


def test_a_workload_verifies(project):
    project.write("own-gemm.py", (STORED / "routed-gemm.py").read_bytes())
    text = (STORED / "demo.toml").read_text().replace('"routed-gemm"', '"own-gemm.py"')
    assert_verdict(project.recipe("own", text), "pass", on="cpu")
