"""`diff` and `export` do what `apply` does, where there is no kpatch."""

import sys

import pytest

MODULE = '''
    """The docstring."""
    import functools, os

    SETTING = os.environ.get("LIB_SETTING")

    @functools.cache
    def build():
        return "old"

    def launch(tokens):
        return build()

    def f(n, size=1):
        return "old", size

    def g(n):
        return "old"
'''
RECIPE = """
    summary = "A bit of everything, with ''' and \\\\ in it."

    [[patch]]
    module = "lib.m"
    function = "build"
    launch = { function = "lib.m.launch", when = "tokens < 5" }
    edit = [{ find = '"old"', replace = "extra.WORD" }]

    [[patch]]
    module = "lib.m"
    edit = [{ before = "from lib import extra" }]

    [[patch]]
    module = "lib.extra"
    create = "WORD = 'nëw'"

    [[patch]]
    module = "lib.m"
    function = "f"
    when = "n < 2 and arch() != 'none'"
    edit = [{ find = "size=1,", replace = "size=2" }]

    [[patch]]
    module = "lib.m"
    function = "g"
    when = { n = 1 }
    wrap = "around.py:loud"
"""
CALLS = "from lib import m; print(ascii([m.launch(1), m.launch(9), m.f(1), m.f(2), m.f(None), m.g(1), m.g(2)]))"
RESULTS = ascii(["nëw", "old", ("old", 2), ("old", 1), ("old", 1), "OLD", "old"])
SETTING = '[[env]]\nname = "LIB_SETTING"\nvalue = "1"\ntarget = "lib"'


@pytest.fixture
def lib(project):
    project.module("m", MODULE)
    project.recipe("r", RECIPE)
    project.recipe("setting", SETTING)
    project.write("around.py", "def loud(original, *args, **kwargs):\n    return original(*args, **kwargs).upper()\n")
    return project


def without_kpatch(project, code):
    return project.run(sys.executable, "-S", "-c", code, PYTHONPATH="")


def export(project, *recipes, name="patches"):
    done = project.kpatch("export", *recipes, "-o", f"{name}.py", "--source", ".")
    assert done.returncode == 0, done.stderr


def test_the_diff_is_the_text_that_runs(lib):
    results, rendered = lib.python(f"{CALLS}; print(open(m.__file__).read())", KPATCH="r").split("\n", 1)
    lib.write("r.diff", lib.kpatch("diff", "r", "--source", ".").stdout.encode())
    lib.git("init", "-q")
    lib.git("apply", "r.diff")
    assert (lib.folder / "lib/m.py").read_text().strip() == rendered
    assert results == without_kpatch(lib, CALLS).stdout.strip() == RESULTS


def test_diffs_that_were_made_apart_apply_together(lib):
    lib.module("other", "def g(n):\n    return 'other'\n")
    lib.recipe("more", '[[patch]]\nmodule = "lib.other"\nfunction = "g"\nwhen = { n = 1 }\nwrap = "around.py:loud"')
    for name in ("r", "more"):
        lib.write(f"{name}.diff", lib.kpatch("diff", name, "--source", ".").stdout.encode())
    lib.git("init", "-q")
    lib.git("apply", "r.diff")
    lib.git("apply", "more.diff")
    done = without_kpatch(lib, f"{CALLS}; from lib.other import g; print(g(1), g(2))")
    assert done.stdout.splitlines() == [RESULTS, "OTHER other"], done.stderr


def test_what_a_diff_cannot_hold_points_to_export(lib):
    done = lib.kpatch("diff", "setting")
    assert (done.returncode, done.stdout) == (1, "")
    assert "lib_SETTING=1" in done.stderr
    assert "kpatch export" in done.stderr


@pytest.mark.parametrize("before", ["pass", "import lib.m"])
def test_an_export_applies_early_and_late(lib, before):
    export(lib, "r")
    done = without_kpatch(lib, f"{before}; import patches; {CALLS}; print(patches.status()[0].patched)")
    assert done.stdout.split("\n") == [RESULTS, "1", ""], done.stderr


def test_an_export_reaches_children_and_works_where_the_package_has_moved(lib):
    export(lib, "r", "setting")
    assert str(lib.folder) not in (lib.folder / "patches.py").read_text()
    (lib.folder / "elsewhere").mkdir()
    (lib.folder / "lib").rename(lib.folder / "elsewhere/lib")
    child = f"import sys; sys.path.append('elsewhere'); {CALLS}; print(m.SETTING)"
    parent = "import subprocess, sys; sys.path.append('elsewhere'); import patches"
    done = without_kpatch(lib, f"{parent}; subprocess.run([sys.executable, '-c', {child!r}])")
    assert done.stdout.split("\n") == [RESULTS, "1", ""], done.stderr
    assert "never" not in done.stderr


def test_an_export_reaches_the_workers_of_a_fork_server_that_was_already_running(lib):
    export(lib, "r")
    program = """
        import multiprocessing

        def work():
            from lib import m
            return m.g(1)

        def in_worker():
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                return pool.apply(work)

        if __name__ == "__main__":
            print(in_worker())
            import patches
            print(in_worker())
    """
    done = lib.run(sys.executable, "-S", "-E", lib.write("serve.py", program))
    assert done.stdout.split() == ["old", "OLD"], done.stderr


def test_an_export_shows_its_edits_first_and_holds_only_the_runtime_that_it_needs(lib):
    lib.simple("small", '"old"', '"new"', "g")
    export(lib, "small", "--early")
    text = (lib.folder / "patches.py").read_text()
    assert '#     +    return "new"' in text.splitlines()[:12]
    assert [word for word in ("emulator/", "late/", "counting.py", "import libcst") if word in text] == []
    assert without_kpatch(lib, "import patches, lib.m; print(lib.m.g(1))").stdout == "new\n"
    assert "made with --early" in without_kpatch(lib, "import lib.m, patches").stderr


def test_an_export_refuses_other_source(lib):
    export(lib, "r")
    lib.module("m", MODULE + "    # Upgraded\n")
    done = without_kpatch(lib, "import patches; print('ran')")
    assert (done.stdout, "made for another version of" in done.stderr) == ("", True)
    (lib.folder / "lib/m.py").unlink()
    assert "m.py, which is not there" in without_kpatch(lib, "import patches").stderr


def test_an_export_that_was_edited_by_hand_runs_as_it_reads(lib):
    export(lib, "r")
    program = "import patches; from lib import m; print(m.launch(1))"
    assert without_kpatch(lib, program).stdout == "nëw\n"
    path = lib.folder / "patches.py"
    path.write_text(path.read_text().replace("return extra.WORD", "return 'by hand'"))
    assert without_kpatch(lib, program).stdout == "by hand\n"


def test_two_exports_for_one_file_conflict(lib):
    lib.simple("other", '"old"', '"other"', "g")
    export(lib, "r")
    export(lib, "other", name="more")
    assert "is changed twice" in without_kpatch(lib, "import patches, more, lib.m").stderr
    assert "is changed twice" in without_kpatch(lib, "import patches, lib.m, more").stderr


@pytest.mark.parametrize(
    "content", ["def f():\r\n\treturn 'é\\n', 'old'", "# coding: latin-1\ndef f(): return 'é\\n', 'old'\n"]
)
def test_an_export_keeps_every_byte(project, content):
    project.module("m", content.encode("latin-1" if "latin" in content else "utf-8-sig"))
    project.simple("r", "'old'", "'''nëw'''", when='"True"')
    export(project, "r")
    assert (
        without_kpatch(project, "import patches, lib.m; print(ascii(lib.m.f()))").stdout == "('\\xe9\\n', 'n\\xebw')\n"
    )


def test_export_overwrites_only_an_export(lib):
    export(lib, "r")
    export(lib, "setting")
    assert lib.kpatch("export", "r", "-o", "around.py").returncode == 2
    assert lib.kpatch("export", "r", "-o", "missing/patches.py").returncode == 2
    assert "def loud" in (lib.folder / "around.py").read_text()
