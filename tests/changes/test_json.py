"""`[[json]]`, from recording to a worker that reads the file."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpatch.changes.json_files import JsonKeys
from kpatch.changes.json_text import written_like
from kpatch.recipe import reader, writer
from kpatch.recipe.model import Recipe
from kpatch.recorder.data_files import record_json

CONFIG = {"M_LEQ_16": {"BLOCK": 16, "warps": 4, "cache": None}, "any": {"BLOCK": 64, "warps": 8, "cache": ".cg"}}
STOCK = json.dumps(CONFIG, indent=4) + "\n"
READER = """
    import json, os
    FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "configs")

    def load(name="gemm"):
        with open(f"{FOLDER}/{name}.json") as file:
            return json.load(file)
"""
SHOW = "import json\nfrom lib import m\nprint(json.dumps(m.load()))"
RETUNE = "set = { any = { BLOCK = 128 } }"
RETUNED = {**CONFIG, "any": {**CONFIG["any"], "BLOCK": 128}}


@pytest.fixture
def library(project):
    project.module("m", READER)
    project.write("lib/configs/gemm.json", STOCK)
    yield project
    assert (project.folder / "lib/configs/gemm.json").read_text() == STOCK


def section(project, body, name="tuning", path="lib/configs/gemm.json"):
    return project.recipe(name, f'[[json]]\npath = "{path}"\n{body}')


def loaded(project, recipes="tuning"):
    return json.loads(project.python(SHOW, KPATCH=recipes))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (RETUNE, RETUNED),
        ('file = "mine.json"', RETUNED),
        ("""set = '{"any": {"cache": null}}'""", {**CONFIG, "any": {**CONFIG["any"], "cache": None}}),
        ('remove = [["M_LEQ_16"]]', {"any": CONFIG["any"]}),
    ],
)
def test_the_package_reads_the_changed_file(library, body, expected):
    library.write("mine.json", '{\r\n"any": {"BLOCK": 128}}'.encode("utf-8-sig"))
    section(library, body)
    assert loaded(library) == expected


def test_a_worker_reads_a_new_file_in_a_new_folder(library):
    section(library, "create = true\nset = { any = { BLOCK = 1 } }", path="lib/configs/new/N=8.json")
    worker = "from lib import m; print(m.load('new/N=8'), m.load()['any']['BLOCK'])"
    parent = (
        f"import kpatch, subprocess, sys\nkpatch.apply('tuning')\nsubprocess.run([sys.executable, '-c', {worker!r}])"
    )
    assert library.python(parent) == "{'any': {'BLOCK': 1}} 64"
    assert not (library.folder / "lib/configs/new").exists()


@pytest.mark.parametrize(
    ("body", "path", "status", "message"),
    [
        ("set = { any = { BLOCK = 64 } }", "lib/configs/gemm.json", 0, "not-needed"),
        (RETUNE, "lib/configs/gem.json", 1, "did you mean 'gemm.json'"),
        ("set = { any = { block = 1 } }", "lib/configs/gemm.json", 1, "did you mean 'BLOCK'"),
        ("set = { M_LEQ_32 = { BLOCK = 1 } }", "lib/configs/gemm.json", 1, "lacks warps, cache"),
        ("set = { any = 1 }", "lib/configs/gemm.json", 1, "between an object and a value"),
        (f"create = true\n{RETUNE}", "lib/configs/gemm.json", 1, "already exists"),
        ('set = { any = { BLOCK = "128" } }', "lib/configs/gemm.json", 1, 'from a number to the text "128"'),
        ("set = { any = { BLOCK = 128.0 } }", "lib/configs/gemm.json", 1, "from a whole number to 128.0"),
        ("set = '[1]'", "lib/configs/gemm.json", 1, "between an object and a value"),
        ('remove = [["Any"]]', "lib/configs/gemm.json", 1, "did you mean 'any'"),
        ('remove = [["Typo"]]', "lib/configs/gemm.json", 1, "no key Typo to remove"),
        ('remove = [["M_LEQ_8"]]\nremains = ["any"]', "lib/configs/gemm.json", 1, "did you mean 'M_LEQ_16'"),
        ('remove = [["M_LEQ_8"]]\nremains = ["any", "M_LEQ_16"]', "lib/configs/gemm.json", 0, "not-needed"),
        ('remove = [["any", "BLOCK", "x"]]', "lib/configs/gemm.json", 1, "no key any.BLOCK.x"),
        (RETUNE, "other/gemm.json", 3, "no package other"),
        (RETUNE, "lib/../gemm.json", 2, "is not a path such as"),
        ("set = '{'", "lib/configs/gemm.json", 2, "not valid JSON"),
        ("set = { day = 2020-01-01 }", "lib/configs/gemm.json", 2, "no dates"),
    ],
)
def test_states(library, body, path, status, message):
    done = library.kpatch("check", section(library, body, path=path))
    assert done.returncode == status
    assert message in done.stdout + done.stderr


def test_two_recipes_share_a_file_unless_they_disagree(library):
    section(library, RETUNE, "a")
    section(library, "set = { any = { warps = 2 } }", "b")
    section(library, 'remove = [["any"]]', "c")
    assert loaded(library, "a,b")["any"] == {"BLOCK": 128, "warps": 2, "cache": ".cg"}
    with pytest.raises(AssertionError, match=r"two sections set any\.BLOCK"):
        loaded(library, "a,c")


def test_the_diff_is_one_line_that_git_applies(library):
    library.commit()
    diff = library.kpatch("diff", section(library, RETUNE)).stdout
    library.git("apply", library.write("tuning.diff", diff.encode()))
    assert library.git("diff", "--numstat").split() == ["1", "1", "lib/configs/gemm.json"]
    assert "not-needed" in library.kpatch("check", "tuning").stdout
    library.git("checkout", ".")


def test_an_edited_file_is_recorded_and_exported(library):
    library.commit()
    edited = {"M_LEQ_8": CONFIG["M_LEQ_16"], **RETUNED}
    library.write("lib/configs/gemm.json", json.dumps(edited))
    done = library.kpatch("record", "-o", "tuning.toml")
    assert done.returncode == 0, done.stderr
    library.git("checkout", ".")
    assert list(loaded(library).items()) == list(edited.items())
    assert library.kpatch("export", "tuning", "-o", "tuned.py").returncode == 0
    done = library.run(sys.executable, "-S", "-c", f"import tuned\n{SHOW}")
    assert json.loads(done.stdout) == edited, done.stderr


def test_a_recorded_removal_is_not_needed_once_it_is_made(library):
    library.commit()
    library.write("lib/configs/gemm.json", json.dumps({"any": CONFIG["any"]}))
    assert library.kpatch("record", "-o", "tuning.toml").returncode == 0
    assert "not-needed" in library.kpatch("check", "tuning").stdout
    library.git("checkout", ".")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{"a":{"x":1,"y":1e-5},"b":[1,2]}', '{"a":{"x":2,"y":1e-5},"b":[1,2],"c":{"z":[3,4]}}'),
        ('{"a": 1}\n', '{"new": {"x": 1}, "a": 1}\n'),
        ('{\n "a": {"x": 1},\n\n "b": [1, 2]\n}', '{\n "a": {"x": 1, "y": 2},\n\n "b": [1, 3]\n}'),
        ('\ufeff{\r\n\t"a": 1,\r\n\t"b": 2\r\n}\r\n', '\ufeff{\r\n\t"b": 2,\r\n\t"c": {\r\n\t\t"x": 1\r\n\t}\r\n}\r\n'),
    ],
)
def test_a_file_keeps_its_layout(before, after):
    assert written_like(json.loads(after.encode()), before.encode()).decode() == after


scalars = st.sampled_from([None, True, 1, 1.0, 2, "a", "'''\\"])
keys = st.sampled_from(["a", "b", "c.d", "é"])
documents = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=8
)


@given(st.dictionaries(keys, documents), st.dictionaries(keys, documents))
def test_a_recording_replays(before, after):
    def canonical(document):
        return json.dumps(document, sort_keys=True)

    recorded = record_json("lib/x.json", json.dumps(before).encode(), json.dumps(after).encode())
    assert (recorded is None) == (canonical(before) == canonical(after))
    if recorded:
        (read,) = reader.parse(writer.dumps(Recipe(json_files=(recorded,))).encode(), "x.toml").json_files
        settings = read.changes if isinstance(read.changes, str) else json.dumps(read.changes or {})
        change = JsonKeys("test", read.path, read.path, settings, read.removals, creates=False)
        assert canonical(change.applied_to(before)) == canonical(after)


@given(documents, documents, st.sampled_from([None, 0, 2, "\t"]))
def test_any_document_can_be_written_over_any_other(before, after, indent):
    written = written_like(after, json.dumps(before, indent=indent).encode())
    assert json.dumps(json.loads(written)) == json.dumps(after)
