import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, block

from kpatch import RecipeError
from kpatch.recipe import catalog, reader, writer
from kpatch.recipe.model import Edit, Patch, Recipe
from kpatch.recipe.schema import json_schema

GOOD = block("""
    summary = "x"

    [[patch]]
    module = "lib.m"
    function = "f"

    [[patch.edit]]
    find = '''
    a = 1
    b = 2
    '''
    replace = "c = 3"
""")
SHIPPED = sorted([*ROOT.glob("patches/*.toml"), *ROOT.glob("examples/*.toml")])


@pytest.mark.parametrize(
    "content", [GOOD.replace("\n", "\r\n").encode(), GOOD.encode("utf-8-sig"), GOOD.replace(' = "', '\t=\t"').encode()]
)
def test_a_file_as_windows_saves_it_reads_the_same(content):
    assert reader.parse(content, "r.toml") == reader.parse(GOOD.encode(), "r.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replace =", "replce =", "recipe 'r', patch 1, edit 1: unknown key 'replce'; did you mean 'replace'?"),
        ("module =", "Module =", "did you mean 'module'"),
        ('module = "lib.m"', "", "the key 'module' is missing"),
        ('"lib.m"', '"lib/m.py"', "not a dotted name"),
        ("[[patch]]", "[patch]", r"written \[\[...\]\]"),
        ('replace = "c = 3"', "", "exactly one of"),
        ('replace = "c = 3"', "delete = true\ncount = 0", "at least 1"),
        ('replace = "c = 3"', "delete = 1", "must be true or false, not a whole number"),
        ('function = "f"', "when = { n = 1 }", "need a `function`"),
        ('function = "f"', 'upstream = [{ find = "a", count = 0 }]', "must find something"),
        ('summary = "x"', "summary = ", "not valid TOML"),
        ("summary =", "summary\xa0=", "no-break space"),
        ("\n", "\r", "end in CR alone"),
        ('summary = "x"', "summary = " + "[" * 5000, "TOML|deeply"),
        ('summary = "x"', 'check = { workload = "w", expect = "equal" }', "cannot be 'equal'"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_place(old, new, message):
    with pytest.raises(RecipeError, match=message):
        reader.parse(GOOD.replace(old, new).encode(), "r.toml")


def test_utf16_is_named_as_the_cause():
    with pytest.raises(RecipeError, match="not UTF-8"):
        reader.parse(GOOD.encode("utf-16"), "r.toml")


def test_size_limits(tmp_path):
    (tmp_path / "big.toml").write_text("#" * (catalog.MAX_FILE_BYTES + 1))
    with pytest.raises(RecipeError, match="limit of 4 MiB"):
        reader.load(str(tmp_path / "big.toml"))
    with pytest.raises(RecipeError, match="limit is 2000"):
        reader.parse((GOOD + '[[patch.edit]]\nfind = "a"\ndelete = true\n' * 2000).encode(), "r.toml")


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(RecipeError, match="did you mean 'iter115'"):
        catalog.locate("ITER-115")


@given(st.text(), st.text(min_size=1))
def test_any_text_survives_being_written(summary, code):
    recipe = Recipe(summary, patches=(Patch("m", edits=(Edit(find=code, replace=code),)),))
    assert reader.parse(writer.dumps(recipe).encode(), "r.toml") == recipe


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_recipes_fit_the_schema(path):
    jsonschema.validate(reader.tomllib.loads(path.read_text()), json_schema())
    assert reader.load(str(path)).summary


def test_the_schema_refuses_an_unknown_key():
    with pytest.raises(jsonschema.ValidationError, match="replce"):
        jsonschema.validate(reader.tomllib.loads(GOOD.replace("replace", "replce")), json_schema())
