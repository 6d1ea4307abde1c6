import pytest

from kpatch.recipe import reader

BEFORE = "def f(size):\n    total = size + 1\n    return total\n\n\ndef g():\n    return 1\n"
AFTER = BEFORE.replace("size + 1", "size + 100")
SHOW = "from lib import m\nprint(m.f(1), m.f(2), m.g())"


@pytest.fixture
def edited(project):
    project.module("m", BEFORE)
    project.write(".gitignore", "*.toml\n*.diff\nscript.py\n")
    project.commit()
    project.module("m", AFTER)
    return project


def record(project, *arguments):
    done = project.kpatch("record", "-o", "r.toml", *arguments)
    assert done.returncode == 0, done.stderr
    return (project.folder / "r.toml").read_text()


def test_uncommitted_changes_under_a_guard(edited):
    text = record(edited, "--when", "size == 1")
    assert "return" not in text
    assert "not-needed" in edited.kpatch("check", "r.toml", "--source", ".").stdout
    edited.git("checkout", ".")
    assert edited.python(SHOW, KPATCH="r") == "101 3 1"


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("m.py\n", "m.py  \n").removesuffix("\n").encode(),
    ],
)
def test_a_diff(edited, save):
    edited.write("change.diff", save(edited.run("git", "diff").stdout))
    edited.git("checkout", ".")
    record(edited, "--diff", "change.diff")
    assert edited.python(SHOW, KPATCH="r") == "101 102 1"


def test_a_commit_with_a_new_module(edited):
    edited.module("extra", "VALUE = 7\n")
    edited.module("m", "from lib.extra import VALUE\n" + BEFORE.replace("return 1", "return VALUE"))
    commit = edited.commit('Say "seven"')
    edited.git("reset", "--hard", "HEAD~")
    assert "seven" in record(edited, "--commit", commit)
    assert edited.python(SHOW, KPATCH="r") == "2 3 7"
    assert not (edited.folder / "lib/extra.py").exists()


def test_cpp_and_binaries_are_refused_by_name(edited):
    edited.write("csrc/kernel.cu", "int x;")
    edited.write("lib/kernel.co", b"\0\1")
    done = edited.kpatch("record", "-o", "r.toml")
    assert (done.returncode, (edited.folder / "r.toml").exists()) == (2, False)
    assert "csrc/kernel.cu" in done.stderr
    assert "lib/kernel.co" in done.stderr
    assert "100" in record(edited, "--only", "lib/m.py")


def test_no_file_is_overwritten_unasked(edited):
    edited.write("r.toml", "mine")
    assert edited.kpatch("record", "-o", "r.toml").returncode == 2
    assert (edited.folder / "r.toml").read_text() == "mine"
    assert "100" in record(edited, "--force")


def test_comments_alone(edited):
    edited.module("m", f"# A comment\n{BEFORE}")
    done = edited.kpatch("record", "-o", "r.toml")
    assert "only comments or layout changed" in done.stdout
    assert not (edited.folder / "r.toml").exists()


def test_the_revision_and_a_command_are_stored(edited):
    edited.write("check.py", "import lib.m")
    record(edited, "--only", "lib", "--", "python", "check.py", "--json")
    recipe = reader.load("r.toml")
    assert (recipe.revision, recipe.check.command) == (
        edited.git("rev-parse", "HEAD"),
        ("python", "check.py", "--json"),
    )


@pytest.mark.parametrize("layout", ["src", "python"])
def test_packages_below_the_root(project, layout):
    project.write(f"{layout}/pkg/__init__.py", "")
    project.write(f"{layout}/pkg/m.py", BEFORE)
    project.commit()
    project.write(f"{layout}/pkg/m.py", AFTER)
    assert 'module = "pkg.m"' in record(project)
    assert "applies" in project.kpatch("check", "r.toml", "--repo", ".").stdout


def test_moved_json_keys_get_a_note(edited):
    edited.write("lib/tiles.json", '{"a": 1, "b": 2}')
    edited.commit()
    edited.write("lib/tiles.json", '{"b": 3, "a": 1}')
    assert "cannot move a key" in edited.kpatch("record", "-o", "r.toml").stdout
    assert reader.load("r.toml").json_files[0].changes == {"b": 3}


def test_no_file_is_left_out_without_a_word(edited):
    left_out = {
        "lib/tests/helpers.py": "x = 1",
        "lib/tests/data.bin": "?",
        "lib/test_m.py": "def test_f(): ...",
        "lib/generated.py": "x = 1",
        "setup.py": "x = 1",
        "docs/figure.png": "?",
    }
    for name, text in left_out.items():
        edited.write(name, text)
    edited.write(".git/info/exclude", "generated.py")
    edited.module("test_common", "def perftest(): ...")
    (edited.folder / "lib/__init__.py").chmod(0o755)
    done = edited.kpatch("record", "-o", "r.toml")
    for name in left_out:
        assert f"{name} is left out" in done.stdout
    assert "lib/__init__.py: its content is the same" in done.stdout
    assert [patch.module for patch in reader.load("r.toml").patches] == ["lib.m", "lib.test_common"]
    assert "lib.test_m" in record(edited, "--force", "--only", "lib/test_m.py")


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (BEFORE, [], "no change to record"),
        ("def f(:\n", [], "lib/m.py"),
        (AFTER, ["--when", "sise == 1"], "did you mean 'size'"),
        (AFTER, ["--commit", "nowhere"], "nowhere"),
        (AFTER, ["--only", "lib/n.py"], "nothing there has changed"),
        (AFTER, ["--workload", "w.py", "--", "true"], "either"),
        (AFTER, ["--"], "command after --"),
        (AFTER, ["--diff", "missing.diff"], "missing.diff"),
        (BEFORE.replace("size + 1", "undefined"), [], "undefined"),
    ],
)
def test_bad_input(edited, text, arguments, message):
    edited.module("m", text)
    done = edited.kpatch("record", "-o", "r.toml", *arguments)
    assert (done.returncode, (edited.folder / "r.toml").exists()) == (2, False)
    assert message in done.stderr
