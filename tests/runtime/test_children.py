import signal
import subprocess
import sys

import pytest
from support import ROOT

PRINT = "from lib import m; print(m.f())"


@pytest.fixture
def lib(project):
    project.module("m", "def f(n=1):\n    return 'old'\n")
    project.simple("r", "'old'", "'new'")
    project.simple("drifted", "'gone'", "'new'")
    return project


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_follow_apply_and_revert(lib, method):
    assert lib.python(f"""
        import multiprocessing, kpatch

        def work():
            from lib import m
            return m.f()

        def in_worker():
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                return pool.apply(work)

        if __name__ == "__main__":
            print(in_worker())  # A fork server is now running, unpatched.
            with kpatch.apply("r"):
                print(in_worker())
            print(in_worker())
    """).split() == ["old", "new", "old"]


def test_a_subprocess_in_another_folder_inherits_a_recipe_by_path(lib):
    lib.write("odd, 100%/r2.toml", (lib.folder / "r.toml").read_text())
    assert lib.python(f"""
        import subprocess, sys, kpatch
        with kpatch.apply("odd, 100%/r2.toml"):
            subprocess.run([sys.executable, "-c", "{PRINT}"], cwd="/")
        subprocess.run([sys.executable, "-c", "{PRINT}"], cwd="/")
    """).split() == ["new", "old"]


def test_the_variable_patches_an_unchanged_program_and_logs_once(lib):
    done = lib.run(sys.executable, "-c", PRINT, KPATCH=" r ,")
    assert (done.stdout, done.stderr) == ("new\n", "kpatch: r is live in lib.m.f\n")


@pytest.mark.parametrize(
    ("recipe", "status", "reason"), [("drifted", 1, "expected 1 match"), ("typo", 2, "no recipe named")]
)
def test_a_bad_recipe_stops_the_program(lib, recipe, status, reason):
    done = lib.run(sys.executable, "-c", "print('ran')", KPATCH=recipe)
    assert (done.returncode, done.stdout, reason in done.stderr) == (status, "", True)


def test_the_start_up_hook_imports_no_target_and_no_libcst(lib):
    lib.python("pass", KPATCH="r")
    assert lib.python("import sys; print({'lib', 'libcst', 'tomllib'} & set(sys.modules))", KPATCH="r") == "set()"


def test_a_target_beside_the_script_is_patched_although_start_up_cannot_see_it(lib):
    assert lib.python(PRINT, KPATCH="r", PYTHONPATH="") == "new"
    assert "expected 1 match" in lib.run(sys.executable, "script.py", KPATCH="drifted", PYTHONPATH="").stderr


def test_a_helper_without_the_target_runs_in_silence(lib):
    lib.write(
        "parent.py",
        f"import os, subprocess, sys\n{PRINT}\nsubprocess.run([sys.executable, '-c', 'print(1)'], "
        f"cwd='/', env={{**os.environ, 'PYTHONPATH': ''}})",
    )
    done = lib.run(sys.executable, "-u", "parent.py", KPATCH="r")
    assert (done.stdout, done.stderr) == ("new\n1\n", "kpatch: r is live in lib.m.f\n")


def test_what_never_took_effect_is_said_at_exit(lib):
    lib.simple("guarded", "'old'", "'new'", when="{ n = 2 }")
    assert "never selected" in lib.run(sys.executable, "-c", PRINT, KPATCH="guarded").stderr
    assert "lib.m.f was not imported" in lib.run(sys.executable, "-c", "pass", KPATCH="r").stderr


def test_run_passes_on_the_exit_code(lib):
    done = lib.kpatch("run", "-p", "r", "--", sys.executable, "-c", f"{PRINT}; exit(7)")
    assert (done.returncode, done.stdout) == (7, "new\n")
    assert lib.kpatch("run", "-p", "drifted", "--", sys.executable, "-c", "print(1)").stdout == ""
    assert lib.kpatch("run", "-p", "r", "--", "no-such-program").returncode == 2


@pytest.mark.parametrize("options", [["-p", "r"], ["--emulate"]])
def test_run_passes_on_signals(lib, options):
    if "--emulate" in options:
        pytest.importorskip("llvmlite")
    program = (
        "import os, signal, time; signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b'got it\\n')); "
        "os.write(1, b'\\n'); time.sleep(60)"
    )
    with lib.start(sys.executable, "-m", "kpatch", "run", *options, "--", sys.executable, "-c", program) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "got it\n"
        process.terminate()
        assert process.wait() == -signal.SIGTERM


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a bare Python 3.10 cannot read TOML")
def test_run_reaches_a_python_in_which_kpatch_is_not_installed(lib):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lib.folder / "bare"], check=True)
    lib.write("sitecustomize.py", "print('own sitecustomize')")
    done = lib.kpatch("run", "-p", "r", "--", lib.folder / "bare/bin/python", "-c", PRINT)
    assert (done.stdout.splitlines()[-2:], str(ROOT) in done.stderr) == (["own sitecustomize", "new"], False)


@pytest.mark.parametrize("change", ["open('r.toml', 'w').write(text.replace('new', 'newer'))", "os.remove('r.toml')"])
def test_children_run_what_the_parent_applied(lib, change):
    program = f"""
        import multiprocessing, os, subprocess, sys, kpatch

        kpatch.apply("r.toml")  # A spawned worker runs this line too.

        def work():
            from lib import m
            return m.f()

        if __name__ == "__main__":
            text = open("r.toml").read()
            {change}
            subprocess.run([sys.executable, "-c", "{PRINT}"])
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(work))
    """
    assert lib.python(program).split() == ["new", "new"]


def test_a_python_without_libcst_runs_until_it_imports_a_target(lib):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lib.folder / "bare"], check=True)
    program = """
        import os, subprocess
        for code in ("print('helped')", "import lib.m; print('unpatched')"):
            subprocess.run(["bare/bin/python", "-c", code], env={**os.environ, "KPATCH_CACHE_DIR": "empty"})
    """
    done = lib.kpatch("run", "-p", "r", "--", sys.executable, lib.write("parent.py", program))
    assert (done.stdout, "install kpatch in it" in done.stderr) == ("helped\n", True)


def test_a_child_with_other_recipes_does_not_get_the_parents_variables(lib):
    lib.module("reader", "import os; FAST = os.environ.get('FAST')")
    lib.recipe("fast", '[[env]]\nname = "FAST"\nvalue = 1\ntarget = "lib"')
    program = """
        import os, subprocess, sys
        for changes in ({}, {"KPATCH": "r"}):
            code = "import lib.reader; print(lib.reader.FAST)"
            subprocess.run([sys.executable, "-c", code], env={**os.environ, **changes})
    """
    assert lib.python(program, KPATCH="fast").split() == ["1", "None"]
