"""`list`, `diff`, `check` and the command line itself."""

import json

import pytest


@pytest.fixture
def ready(project):
    project.module("m", "def f(size):\n    return size + 1\n")
    project.simple("fix", "size + 1", "size + 2", upstream='[{ find = "size + 2" }]')
    return project


def states(done):
    return [(each.get("revision", each["name"]), each["state"]) for each in json.loads(done.stdout)["recipes"]]


def test_list_imports_no_target_and_survives_an_invalid_recipe(ready):
    ready.write("lib/__init__.py", "raise SystemExit(9)")
    ready.recipe("broken", "[[patch")
    found = dict(states(ready.kpatch("list", "--json")))
    assert (found["fix"], found["broken"], found["demo"], found["iter115"]) == (
        "applies",
        "invalid",
        "applies",
        "absent",
    )


def test_git_applies_the_diff(ready):
    ready.commit()
    ready.write("fix.diff", ready.kpatch("diff", "fix").stdout.encode())
    ready.git("apply", "fix.diff")
    assert states(ready.kpatch("check", "fix", "--json")) == [("fix", "not-needed")]


def test_check_across_revisions(ready):
    for tag, body in (("v1", "size + 1"), ("v2", "size + 1  # same"), ("v3", "size - 1"), ("v4", "size + 2")):
        ready.module("m", f"def f(size):\n    return {body}\n")
        ready.commit()
        ready.git("tag", tag)
    (ready.folder / "lib/m.py").unlink()
    done = ready.kpatch("check", "fix", "--json", "--repo", ".", "--rev", "v1", "v1..v4")
    assert [state for _, state in states(done)] == ["applies", "applies", "drifted", "not-needed"]
    done = ready.kpatch("check", "fix", "--repo", ".", "--rev", "v3")
    assert done.returncode == 1
    assert "lib/m.py:2  size - 1" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "COMMAND"),
        (["check", "fxi"], 2, "did you mean 'fix'"),
        (["check", "iter115"], 3, "aiter"),
        (["check", "fix", "--source", "nowhere"], 2, "nowhere"),
        (["check", "fix", "--repo", "lib"], 2, "git"),
        (["check", "fix", "--rev", "v1"], 2, "--rev needs --repo"),
        (["run", "-p", "fix"], 2, "command"),
        (["run", "-p", "fix", "--", "no-such-program"], 2, "no-such-program"),
    ],
)
def test_bad_usage(ready, arguments, status, message):
    done = ready.kpatch(*arguments)
    assert done.returncode == status
    assert message in done.stdout + done.stderr


def test_an_error_is_json_too(ready):
    assert "nothing" in json.loads(ready.kpatch("diff", "nothing", "--json").stdout)["error"]


def test_a_summary_cannot_steer_the_terminal(ready):
    ready.recipe("loud", 'summary = "\\u001b[2J"\ninclude = ["fix"]')
    assert "\x1b" not in ready.kpatch("list").stdout + ready.kpatch("diff", "loud").stdout
