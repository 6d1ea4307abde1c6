"""A patched module is still an ordinary module."""

import ast
import os
import py_compile
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from sweep import sweep

import kpatch

SOURCE = '''
    """The docstring."""

    def f():
        return "old"

    def g():
        return "untouched"

    class Thing:
        pass

    AT_IMPORT = f()
    if __name__ == "__main__":
        print(AT_IMPORT)
'''


@pytest.fixture(params=[{}, {"when": '"True"'}], ids=["unguarded", "guarded"])
def patched(project, request):
    project.module("m", SOURCE)
    project.simple("r", '"old"', '"new"', **request.param)
    return project


def test_importlib_inspect_pickle_and_resources(patched):
    patched.write("lib/data.txt", "data")
    assert (
        patched.python("""
        import importlib, importlib.resources, inspect, pickle, kpatch
        kpatch.apply("r")
        from lib import m
        assert m.__doc__ == "The docstring." and m.__file__.endswith("lib/m.py") == (m.__spec__.origin == m.__file__)
        assert pickle.loads(pickle.dumps(m.f)) is m.f and isinstance(pickle.loads(pickle.dumps(m.Thing())), m.Thing)
        assert importlib.resources.files("lib").joinpath("data.txt").read_text() == "data"
        assert inspect.getmodule(m.f) is m and inspect.getsource(m.Thing) == "class Thing:\\n    pass\\n"
        assert inspect.getsourcefile(m.g) == m.__file__ and "untouched" in inspect.getsource(m.g)
        assert open(m.f.__code__.co_filename).read() == open(m.__file__).read()
        before = m.f
        importlib.reload(m)
        print(m.AT_IMPORT, m.f(), before())
        kpatch.revert("r")
        print(m.f(), before(), importlib.reload(m).AT_IMPORT)
    """).split()
        == ["new"] * 3 + ["old"] * 3
    )


def test_runpy(patched):
    assert patched.run(sys.executable, "-m", "lib.m", KPATCH="r").stdout == "new\n"
    assert patched.python("import runpy; runpy.run_path('lib/m.py', run_name='__main__')", KPATCH="r") == "new"


def test_a_patched_file_that_is_run_as_a_script(patched):
    done = patched.run(sys.executable, "-u", "lib/m.py", "argument", KPATCH="r")
    assert (done.stdout, done.stderr.count("is live"), "never" in done.stderr) == ("new\n", 1, False)


def test_other_names_and_loading_by_path(patched):
    assert patched.python("""
        import importlib.util, sys, kpatch
        kpatch.apply("r")
        sys.path.append("lib")
        import m
        spec = importlib.util.spec_from_file_location("anything", "lib/m.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        print(m.f(), module.f())
        kpatch.revert()
        print(m.f(), module.f())
    """).split() == ["new", "new", "old", "old"]


def test_an_alias_finder_in_front(patched):
    assert (
        patched.python("""
        import importlib.util, sys, kpatch
        kpatch.apply("r")

        class Aliases:
            def find_spec(self, name, path, target=None):
                if name == "lib.old_name":
                    spec = importlib.util.find_spec("lib.m")
                    return importlib.util.spec_from_file_location(name, spec.origin)

        sys.meta_path.insert(0, Aliases())
        import lib.old_name
        print(lib.old_name.f())
    """)
        == "new"
    )


def test_pytest_keeps_rewriting_asserts_and_cannot_hide_the_patch(patched):
    patched.write("conftest.py", "import pytest\npytest.register_assert_rewrite('lib.m')\n")
    patched.write("test_it.py", "from lib import m\ndef test_it():\n    assert m.f() == 'other'\n")
    assert "assert 'new' == 'other'" in patched.run(sys.executable, "-m", "pytest", "test_it.py", KPATCH="r").stdout


def test_tracebacks_and_debuggers_show_the_patched_line(project):
    project.module("m", SOURCE)
    project.simple("r", 'return "old"', "x = 0\nreturn 1 / x", when="\"__name__ != ''\"", function="f")
    project.module("m", SOURCE.replace("AT_IMPORT = f()", "AT_IMPORT = 0"))
    output = project.python("""
        import io, linecache, pdb, sys, traceback, kpatch
        kpatch.apply("r")
        from lib import m
        try:
            m.f()
        except ZeroDivisionError as error:
            linecache.clearcache()
            linecache.checkcache()
            traceback.print_exc(file=sys.stdout)
            debugger = pdb.Pdb(stdin=io.StringIO("quit\\n"), stdout=sys.stdout)
            debugger.reset()
            debugger.interaction(None, error.__traceback__)
    """)
    assert "    return 1 / x" in output
    assert "-> return 1 / x" in output


OLD = "def f():\n    return 'old'\n"


def test_a_patch_is_not_live_in_a_module_whose_import_raised(local, capsys):
    local.module("m", OLD + "from . import late")
    kpatch.apply(local.simple("r", "'old'", "'new'"))
    with pytest.raises(ImportError):
        local.load()
    assert str(kpatch.status()) == f"r: armed in {local.package}.m.f; the import of {local.package}.m raised"
    assert "is live" not in capsys.readouterr().err
    local.module("late", "")
    assert (local.load().f(), str(kpatch.status())) == ("new", f"r: live in {local.package}.m.f")


@pytest.mark.parametrize(
    ("source", "state"),
    [
        (OLD + "try:\n    from .fast import f\nexcept ImportError:\n    pass", "armed"),
        (OLD + "try:\n    from .missing import f\nexcept ImportError:\n    pass", "live"),
        (OLD + "from .fast import *", "armed"),
        ("from .fast import *\n" + OLD, "live"),
        ("if not __name__:\n    def f(): return 'old'\nelse:\n    from .fast import f", "armed"),
        (OLD + "import functools\nf = functools.partial(f)", "live"),
    ],
)
def test_a_patch_is_live_only_if_its_module_keeps_the_def(local, source, state):
    local.module("fast", "def f():\n    return 'fast'")
    local.module("m", source)
    kpatch.apply(local.simple("r", "'old'", "'new'"))
    assert local.load().f() == {"live": "new", "armed": "fast"}[state]
    assert kpatch.status()[0].state == state


@pytest.mark.parametrize("later", ["def f(): pass", "from os import getcwd as f"])
def test_a_patch_to_a_def_that_is_always_replaced_has_drifted(local, later):
    local.module("m", OLD + later)
    with pytest.raises(kpatch.DriftError, match=r"never used, because .*m\.py:3 replaces it"):
        kpatch.apply(local.simple("r", "'old'", "'new'"))


def test_a_module_that_moves_after_apply_is_patched_where_it_is_found(patched):
    patched.write("elsewhere/lib/__init__.py", "")
    patched.write("elsewhere/lib/m.py", "def f():\n    return 'old' + '!'\n")
    assert (
        patched.python("""
        import sys, kpatch
        kpatch.apply("r")
        sys.path.insert(0, "elsewhere")
        from lib import m
        print(m.f())
    """)
        == "new!"
    )


def test_a_module_that_is_edited_after_apply_raises_if_it_has_drifted(patched):
    program = "import kpatch\nkpatch.apply('r')\nopen('lib/m.py', 'w').write('def f(): pass')\nimport lib.m\n"
    assert "DriftError" in patched.run(sys.executable, patched.write("late.py", program)).stderr


@pytest.mark.parametrize("form", ["moved", "zip", "pyc"])
def test_a_module_without_its_source_stops_the_program(patched, form):
    source = patched.folder / "lib/m.py"
    if form == "zip":
        shutil.make_archive(str(patched.folder / "packed"), "zip", patched.folder, "lib")
        shutil.rmtree(source.parent)
    else:
        py_compile.compile(str(source), str(source.with_name("m.pyc" if form == "pyc" else "other.pyc")))
        source.unlink()
    done = patched.run(sys.executable, "-c", "print('serving')", KPATCH="r", path=str(patched.folder / "packed.zip"))
    assert (done.returncode, done.stdout, "has no Python source" in done.stderr) == (1, "", True)


def test_it_is_patched_again_after_sys_modules_is_put_back(patched):
    program = """
        import sys
        from unittest import mock

        with mock.patch.dict(sys.modules):
            import kpatch
            kpatch.apply("r")
            import lib.m
        import lib.m
        print(lib.m.f())
    """
    assert patched.python(program) == "new"


@pytest.mark.parametrize(
    "content",
    [
        "# coding: latin-1\ndef f():\n    return 'é', 'old'\n".encode("latin-1"),
        "def f():\r\n\treturn 'é', 'old'\r\n".encode("utf-8-sig"),
        "\f\ndef f():\r  return 'é', \\\r 'old'".encode(),
    ],
    ids=["latin-1", "BOM, CRLF and tabs", "form feed and CR"],
)
def test_any_encoding_and_line_ends(local, content):
    import inspect

    import kpatch

    local.module("m", content)
    kpatch.apply(local.simple("r", "return $$$A, 'old'", "word = 'nëw'\nreturn $$$A, word"))
    assert local.load().f() == ("é", "nëw")
    assert ast.parse(inspect.getsource(local.load().f)).body[0].body[0].value.value == "nëw"


def test_an_edit_that_changes_nothing_across_the_standard_library():
    """Every 48th file; KPATCH_SWEEP_STEP=1 takes them all."""
    files = sorted(
        path for path in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in path.parts
    )
    checked, different = sweep(files[:: int(os.environ.get("KPATCH_SWEEP_STEP", "48"))])
    assert (checked > 10, different) == (True, [])
