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


def test_a_range_shows_only_the_commits_that_change_a_state(ready):
    start = ready.commit()
    for subject, body in (("Tidy", "(size + 1)"), ("Tidy again", "size+1"), ("Break it", "size"), ("Go on", "(size)")):
        ready.module("m", f"def f(size):\n    return {body}\n")
        ready.commit(subject)
    rows = ready.kpatch("check", "fix", "--repo", ".", "--rev", f"{start}..HEAD").stdout.splitlines()
    assert [row.split()[1:] for row in rows[1:3]] == [["applies", "Tidy"], ["drifted", "Break", "it"]]
    assert "the other 2 commits" in rows[3]


def test_check_sees_that_included_recipes_conflict(ready):
    ready.simple("other", "size + 1", "size + 3")
    ready.recipe("both", 'include = ["fix", "other"]')
    assert states(ready.kpatch("check", "both", "--json")) == [("both", "drifted")]


def test_check_takes_a_folder_and_shows_every_drifted_edit(ready):
    for name in "ab":
        edits = ", ".join(f'{{ find = "{name}{number}()", delete = true }}' for number in (1, 2))
        ready.recipe(f"set/{name}", f'[[patch]]\nmodule = "lib.m"\nedit = [{edits}]')
    ready.recipe("all", 'include = ["set/a.toml", "set/b.toml"]')
    for given in ("set", "all"):
        done = ready.kpatch("check", given)
        assert done.returncode == 1
        assert [call for call in ("a1()", "a2()", "b1()", "b2()") if call not in done.stdout] == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "COMMAND"),
        (["check", "fxi"], 2, "did you mean 'fix'"),
        (["check", "iter115"], 3, "aiter"),
        (["check", "fix", "--source", "nowhere"], 2, "nowhere"),
        (["check", "fix", "--repo", "lib"], 2, "git"),
        (["check", "lib"], 2, "holds no .toml file"),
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
