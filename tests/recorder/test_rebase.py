"""`rebase`, and `record --diff` for a diff that does not apply exactly."""

import json

import pytest
from support import block

STOCK = block("""
    def f(size, tile=4):
        rows = size // tile
        total = rows * 10 + size
        return total
""")
FIXED = STOCK.replace(
    "    return total", "    # Never more than fits.\n    total = min(total, rows * 11)\n    return total"
)
RENAMED = STOCK.replace("total", "result").replace("rows", "count")
FACADE = "from lib.common import build\n\n\ndef f(size, tile=4):\n    return build(size, tile)\n"
SHOW = "from lib import m\nprint(m.f(8), m.f(12))"
PATCHED, GUARDED = "22 33", "22 42"


def release(project, tag, **modules):
    for name, text in modules.items():
        project.module(name, text)
    project.commit(tag)
    project.git("tag", tag)


@pytest.fixture
def repo(project):
    project.write(".gitignore", "*.toml\n*.diff\nscript.py\n__pycache__\n")
    release(project, "v1", m=STOCK)
    return project


def record(project, *options):
    project.module("m", FIXED)
    done = project.kpatch("record", "-o", "fix.toml", *options)
    assert done.returncode == 0, done.stderr
    project.git("checkout", ".")


def rebase(project, *options):
    return project.kpatch("rebase", "fix.toml", "--repo", ".", *options)


def recipe_text(project):
    return (project.folder / "fix.toml").read_bytes().decode()


def states(project, *revisions):
    done = project.kpatch("check", "fix.toml", "--json", "--repo", ".", "--rev", *revisions)
    return [each["state"] for each in json.loads(done.stdout)["recipes"]]


def output_at(project, tag):
    project.git("checkout", "-q", tag)
    return project.python(SHOW, KPATCH="fix")


def test_renamed_locals_and_a_second_rebase(repo):
    record(repo)
    release(repo, "v2", m=RENAMED)
    release(repo, "v3", m=FACADE, common=RENAMED.replace("def f", "def build"))
    assert states(repo, "v1", "v2", "v3") == ["applies", "drifted", "drifted"]
    assert "rows is now count" in rebase(repo, "--to", "v2").stdout
    assert "moved from lib.m.f to lib.common.build" in rebase(repo, "--to", "v3").stdout
    assert [output_at(repo, tag) for tag in ("v1", "v2", "v3")] == [PATCHED] * 3
    text = recipe_text(repo)
    assert text.count("[[patch.alternative]]") == text.count("# Never more than fits.") == 3
    assert "nothing needs to change" in rebase(repo, "--to", "v2").stdout
    assert recipe_text(repo) == text


def test_a_library_in_a_subfolder_of_its_repository(project):
    project.write("libs/lib/__init__.py", "import os\n\nTILE = os.environ.get('MY_TILE')\n")
    project.write("libs/lib/m.py", STOCK)
    project.commit("v1")
    project.write("libs/lib/m.py", FIXED)
    assert project.kpatch("record", "--source", "libs", "-o", "fix.toml").returncode == 0
    project.write("fix.toml", recipe_text(project) + '[[env]]\nname = "MY_TILE"\nvalue = 8\ntarget = "lib"\n')
    project.write("libs/lib/m.py", RENAMED)
    project.commit("v2")
    assert project.kpatch("rebase", "fix.toml", "--repo", "libs", "--to", "HEAD").returncode == 0
    done = project.kpatch("check", "fix.toml", "--json", "--repo", "libs", "--rev", "HEAD^", "HEAD")
    assert [each["state"] for each in json.loads(done.stdout)["recipes"]] == ["applies", "applies"]


def test_a_guard_follows_its_renamed_parameter(repo):
    record(repo, "--when", "size == 8")
    release(repo, "v2", m=STOCK.replace("size", "n"))
    assert rebase(repo, "--to", "v2").returncode == 0
    assert [output_at(repo, tag) for tag in ("v1", "v2")] == [GUARDED] * 2


def test_alternatives_that_differ_only_in_their_new_code(repo):
    repo.recipe("fix", '[[patch]]\nmodule = "lib.m"\nedit = [{ find = "return $V", replace = "return $V + rows" }]')
    release(repo, "v2", m=RENAMED)
    assert rebase(repo, "--from", "v1", "--to", "v2").returncode == 0
    assert [output_at(repo, tag) for tag in ("v1", "v2")] == ["30 45"] * 2


def test_to_an_older_revision(repo):
    release(repo, "v2", m=RENAMED)
    repo.module("m", RENAMED.replace("count * 10", "count * 20"))
    assert repo.kpatch("record", "-o", "fix.toml").returncode == 0
    repo.git("checkout", ".")
    assert rebase(repo, "--to", "v1").returncode == 0
    assert [output_at(repo, tag) for tag in ("v1", "v2")] == ["48 72"] * 2


def test_an_absorbed_change(repo):
    record(repo)
    release(repo, "v2", m=FIXED.replace("total", "result"))
    assert "v2 has the change" in rebase(repo, "--to", "v2").stdout
    assert states(repo, "v1", "v2") == ["applies", "not-needed"]


def test_a_conflict_is_shown_and_nothing_is_written(repo):
    record(repo)
    before = recipe_text(repo)
    release(repo, "v2", m=FIXED.replace("11", "12"))
    done = rebase(repo, "--to", "v2")
    assert (done.returncode, recipe_text(repo)) == (1, before)
    assert "rows * 11" in done.stderr
    assert "rows * 12" in done.stderr


@pytest.mark.parametrize("newer", [RENAMED, STOCK])
def test_an_import_that_the_target_lacks_is_a_conflict(repo, newer):
    release(repo, "v2", m=newer, limits="MOST = 5\n")
    repo.module("m", "from lib.limits import MOST\n" + newer.replace("* 10", "* MOST"))
    assert repo.kpatch("record", "-o", "fix.toml").returncode == 0
    done = rebase(repo, "--to", "v1")
    assert (done.returncode, "from lib.limits import MOST" in done.stderr) == (1, True)


SECTIONS = """
    # At the top
    [[patch]]  # Behind a header
    module = "lib.m"

    # Above an edit
    [[patch.edit]]
    find = "rows * 10"  # Behind a key
    replace = '''
    rows * 20'''

    [check]  # [[patch.edit]]
    command = ["true"]
    # At the end
"""
INLINE = """
    # At the top
    patch = [
      # Inside a list
      { module = "lib.m", edit = [{ find = "rows * 10", replace = "rows * 20" }] },
    ]
"""
SHARED_EDIT = """
    [[patch]]
    module = "lib.m"
    edit = [{ find = "rows * 10", replace = "rows * 20" }]  # Shared
    alternative = [
      { name = "one", edit = [{ find = "return total", replace = "return +total" }] },  # Own
    ]
"""


@pytest.mark.parametrize("text", [SECTIONS, INLINE, SHARED_EDIT, SHARED_EDIT.replace("rows * ", "")])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_authors_comments_are_kept(repo, text, line_end):
    repo.write("fix.toml", block(text).replace("\n", line_end).encode("utf-8-sig"))
    release(repo, "v2", m=RENAMED)
    done = rebase(repo, "--from", "v1", "--to", "v2")
    assert done.returncode == 0, done.stderr
    result = recipe_text(repo)
    assert result.count("\n") == result.count(line_end)
    for line in text.splitlines():
        assert line.partition("#")[2] in result
    assert [output_at(repo, tag) for tag in ("v1", "v2")] == ["48 72"] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--to", "v2"], "--from"),
        (["--to", "nowhere"], "nowhere"),
        (["--from", "v2", "--to", "v2"], "does not apply to v2"),
    ],
)
def test_bad_usage(repo, options, message):
    repo.recipe("fix", SECTIONS)
    release(repo, "v2", m=RENAMED)
    done = rebase(repo, *options)
    assert (done.returncode, message in done.stderr) == (2, True)


def record_diff(project, target, keep_history):
    project.module("m", FIXED)
    project.write("fix.diff", project.run("git", "diff").stdout.encode())
    release(project, "v2", **target)
    if not keep_history:
        (project.folder / ".git").rename(project.folder / "no-git")
    return project.kpatch("record", "--diff", "fix.diff", "-o", "fix.toml")


@pytest.mark.parametrize("keep_history", [True, False])
@pytest.mark.parametrize(
    "target",
    [RENAMED, STOCK.replace("size // tile", "(\n        size // tile\n    )"), STOCK.replace("tile=4", "tile=4, k=0")],
)
def test_a_diff_for_another_version_is_merged(repo, target, keep_history):
    done = record_diff(repo, {"m": target}, keep_history)
    assert "it was merged" in done.stdout, done.stderr
    assert repo.python(SHOW, KPATCH="fix") == PATCHED


def test_a_diff_follows_its_code_to_another_file(repo):
    record_diff(repo, {"m": FACADE, "common": STOCK.replace("def f", "def build")}, keep_history=True)
    assert repo.python(SHOW, KPATCH="fix") == PATCHED


@pytest.mark.parametrize("keep_history", [True, False])
@pytest.mark.parametrize(("target", "status"), [(FIXED.replace("11", "12"), 1), (FIXED, 0)])
def test_a_diff_is_never_made_twice(repo, target, status, keep_history):
    done = record_diff(repo, {"m": target}, keep_history)
    assert (done.returncode, (repo.folder / "fix.toml").exists()) == (status, False), done.stderr


def test_hunks_that_are_left_out_need_not_apply(repo):
    others = ("tests/test_m.py", "csrc/kernel.cu")
    for name in others:
        repo.write(name, "one\n")
    repo.commit()
    for name in others:
        repo.write(name, "two\n")
    repo.module("m", FIXED)
    repo.write("fix.diff", repo.run("git", "diff").stdout.encode())
    repo.module("m", STOCK)
    assert "csrc/kernel.cu" in repo.kpatch("record", "--diff", "fix.diff", "-o", "fix.toml").stderr
    assert repo.kpatch("record", "--diff", "fix.diff", "-o", "fix.toml", "--only", "lib", "tests").returncode == 0
    assert repo.python(SHOW, KPATCH="fix") == PATCHED


BUILD = STOCK.replace("def f", "def build")
BODY = STOCK.partition("\n")[2]


@pytest.mark.parametrize(
    "target",
    [
        BUILD + "def f(size, tile=4):\n    return build(size * 2, tile)\n",
        BUILD + "def f(size, tile=4):\n    return build(tile, size)\n",
        BUILD + "def f(size, tile=4):\n    return divmod(size, tile)\n",
        "def f(size, tile=4):\n    if size:\n" + BODY.replace("    ", "        ") + BODY,
        STOCK.replace("rows * 10 + size", "min(rows * 10 + size, rows * 11)"),
        STOCK.replace("    total =", "    for size in range(size):\n        total ="),
        FIXED.replace("    return", "    total = size\n    return"),
    ],
    ids=["another value", "swapped", "a leftover", "a copy", "worked in", "split by a loop", "undone"],
)
def test_a_merge_that_would_change_the_meaning_is_a_conflict(repo, target):
    record(repo, "--when", "size == 8")
    release(repo, "v2", m=target)
    done = rebase(repo, "--to", "v2")
    assert done.returncode == 1, done.stdout


def test_an_insertion_follows_its_neighbours_into_a_block(repo):
    record(repo)
    release(repo, "v2", m="def f(size, tile=4):\n    if size:\n" + BODY.replace("    ", "        "))
    assert states(repo, "v2") == ["drifted"]
    assert rebase(repo, "--to", "v2").returncode == 0
    assert [output_at(repo, tag) for tag in ("v1", "v2")] == [PATCHED] * 2


def test_a_guard_follows_code_that_gets_the_same_arguments(repo):
    record(repo, "--when", "size == 8")
    release(repo, "v2", m=FACADE, common=BUILD)
    assert rebase(repo, "--to", "v2").returncode == 0
    assert output_at(repo, "v2") == GUARDED


@pytest.mark.parametrize(("binding", "status"), [("MOST = 7", 1), ("MOST = 64", 0)])
def test_a_global_must_be_the_same_in_the_new_file(repo, binding, status):
    release(repo, "v2", m=f"MOST = 64\n{STOCK}")
    repo.recipe("fix", '[[patch]]\nmodule = "lib.m"\nedit = [{ find = "rows * 10", replace = "rows * MOST" }]')
    release(repo, "v3", m=f"MOST = 64\n{FACADE}", common=f"{binding}\n{BUILD}")
    assert rebase(repo, "--from", "v2", "--to", "v3").returncode == status


def test_an_absorbed_change_that_has_no_test_and_still_fits(repo):
    edit = '{ find = "return total", before = "total = min(total, rows * 11)" }'
    repo.recipe("fix", f'[[patch]]\nmodule = "lib.m"\nedit = [{edit}]')
    release(repo, "v2", m=FIXED)
    assert "v2 has the change" in rebase(repo, "--from", "v1", "--to", "v2").stdout
    assert states(repo, "v1", "v2") == ["applies", "not-needed"]


def test_a_diff_keeps_upstreams_indentation(repo):
    target = "def f(size, tile=4):\n    if size:\n" + BODY.replace("    ", "        ")
    record_diff(repo, {"m": target}, keep_history=True)
    assert repo.python(SHOW + "\nprint(m.f(0))", KPATCH="fix") == f"{PATCHED}\nNone"
