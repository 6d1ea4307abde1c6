import re

from support import ROOT

from kpatch.recipe import reader
from kpatch.recipe.schema import json_schema


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text())


def test_the_references_examples_are_valid_recipes():
    pages = ("recipes.md", "recording.md", "tables.md", "moe.md")
    examples = [each for page in pages for each in blocks(page, "toml") if "module =" in each or "[[patch" not in each]
    assert len([reader.parse(each.encode(), "example.toml") for each in examples]) >= 5


def test_the_reference_names_every_key():
    keys = re.findall(r"'(\w+)': \{'description'", str(json_schema()))
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert len(keys) > 40
    assert [key for key in keys if not re.search(rf"[`.\[]{key}[`\]]|(?m:^){key} =", text)] == []
