import os
import re
import sys

from support import ROOT

from kpatch.recipe import reader
from kpatch.recipe.schema import json_schema


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text())


def test_the_tutorial(project):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = project.run("bash", "-ec", "".join(blocks("tutorial.md", "sh")), PATH=path)
    assert done.returncode == 0, done.stdout + done.stderr
    for part in ("last-wave: pass", "racy: fail", "new finding: race", "exit code 1", "last-wave: live", "applies"):
        assert part in done.stdout


def test_the_references_examples_are_valid_recipes():
    examples = [each for each in blocks("recipes.md", "toml") if "module =" in each or "[[patch" not in each]
    assert len([reader.parse(each.encode(), "example.toml") for each in examples]) >= 5


def test_the_reference_names_every_key():
    keys = re.findall(r"'(\w+)': \{'description'", str(json_schema()))
    text = (ROOT / "docs/recipes.md").read_text() + (ROOT / "docs/verify.md").read_text()
    assert len(keys) > 40
    assert [key for key in keys if not re.search(rf"[`.\[]{key}[`\]]|(?m:^){key} =", text)] == []
