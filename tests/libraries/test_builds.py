"""What aiter's builds leave behind while kpatch verifies on a GPU."""

import os
import signal
import sys
import time

import pytest
from support import required

BUILDER = """
    import os, sys, time
    from kpatch.libraries.aiter import builds

    os.setsid()
    builds.contain(None)
    from file_baton import FileBaton

    lock = FileBaton("lock")
    assert lock.try_acquire()
    if sys.argv[1] == "release":
        lock.release()
        open("lock", "w").close()  # Another builder's
        sys.exit()
    print("building", flush=True)
    time.sleep(60)
"""


@pytest.fixture
def utils():
    aiter = required("KPATCH_PYPI_AITER", "a `pip install --no-deps --target` of amd-aiter")
    return f"{aiter}/aiter/jit/utils"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_builder_leaves_no_lock(project, utils, number):
    lock = project.folder / "lock"
    with project.start(sys.executable, "-B", project.write("build.py", BUILDER), "hang", path=utils) as builder:
        assert builder.stdout.readline() == "building\n"
        assert lock.exists()
        os.killpg(builder.pid, number)
    deadline = time.monotonic() + 10
    while lock.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not lock.exists()


def test_a_lock_that_was_released_is_left_to_its_next_owner(project, utils):
    done = project.run(sys.executable, "-B", project.write("build.py", BUILDER), "release", path=utils)
    assert (done.returncode, (project.folder / "lock").exists()) == (0, True)


def test_a_checkout_builds_elsewhere_and_anew_after_its_cpp_changes(project):
    program = """
        import os
        from kpatch.libraries.aiter import builds

        builds.contain("checkout")
        print(os.environ["AITER_JIT_DIR"])
    """
    project.write("checkout/aiter/__init__.py", "")
    source = project.write("checkout/csrc/kernel.cu", "")
    first, second = project.python(program), project.python(program)
    os.utime(source, (0, 0))
    assert first == second != project.python(program)
    assert first.startswith(os.environ["KPATCH_CACHE_DIR"])
