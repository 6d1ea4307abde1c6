"""Sides that hang or outlive `verify`, and the original side that is remembered."""

import signal
import sys
import time

import psutil
import pytest
from support import Project

MODULE = """
    import os

    def f(x):
        with open(os.path.join(os.path.dirname(__file__), "factor.txt")) as file:
            factor = int(file.read())
        with open("../calls", "a") as file:
            file.write(f"{os.getpid()}\\n")
        steps = 0
        while steps < 3:
            steps += 1
        return x * factor
"""
WORKLOAD = """
    from lib.m import f as call

    def inputs():
        return 2.5
"""


@pytest.fixture
def project(tmp_path):
    """In a subfolder, so that the target can leave its trace outside."""
    project = Project(tmp_path / "project")
    project.module("m", MODULE)
    project.write("lib/factor.txt", "2")
    project.write("work.py", WORKLOAD)
    project.write("script.py", "from lib import m\nm.f(2.5)")
    return project


def callers(project):
    """The processes that have called the target since the last time."""
    path = project.folder.parent / "calls"
    found = set(path.read_text().split()) if path.exists() else set()
    path.write_text("")
    return found


@pytest.mark.parametrize("command", [(), ("python", "script.py")])
def test_a_side_that_hangs_is_reported_with_its_line(verify, plant, command):
    report = verify(plant("steps += 1", "steps += 0"), *command, timeout=1.5)
    assert "it hangs" in report.failures[0]
    assert 'm.py", line' in report.failures[0]


@pytest.mark.parametrize(
    ("number", "command"), [(signal.SIGINT, ()), (signal.SIGKILL, ()), (signal.SIGTERM, ("--", "python", "script.py"))]
)
def test_the_sides_end_with_verify(project, plant, number, command):
    recipe = plant("steps += 1", "steps += 0")
    seen = set()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and so would `verify`.
    with project.start(sys.executable, "-m", "kpatch", "verify", recipe, *command) as process:
        while len(seen) < 2 and process.poll() is None:
            time.sleep(0.1)
            seen |= callers(project)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    _, alive = psutil.wait_procs(children, timeout=10)
    assert children
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_the_original_runs_again_only_when_something_that_it_read_has_changed(project, verify, plant):
    assert verify(plant("x * factor", "x + x")).verdict == "pass"
    assert len(callers(project)) == 2
    assert verify(plant("x * factor", "x * 2")).verdict == "pass"
    assert len(callers(project)) == 1
    project.write("lib/factor.txt", "3")
    assert verify(plant("x * factor", "x * 2")).verdict == "fail"


@pytest.mark.parametrize("question", ["os.path.exists('../flag')", "os.system('test -e ../flag') == 0"])
def test_the_original_is_not_remembered_past_another_answer(project, verify, plant, question):
    project.module("m", f"import os\ndef f(x):\n    factor = 2 + ({question})\n    return x * factor")
    assert verify(plant("x * factor", "x + x")).verdict == "pass"
    (project.folder.parent / "flag").touch()
    assert verify(plant("x * factor", "x + x")).verdict == "fail"
