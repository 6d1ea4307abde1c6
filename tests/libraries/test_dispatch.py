"""Tables and dispatch rules, on the real `get_2stage_cfgs` of PyPI's amd-aiter."""

import pytest
from support import required

RULE = """
    [[moe]]
    when = { token = 512, inter_dim = 2048 }
    backend = "ck"
    block_m = 32

    [check]
    workload = "fused-moe"
    cases = [{ tokens = 512 }]
    outside = [{ tokens = 16 }]
"""
RANKED = "512 x 7168 x 2048, 33 experts, top 9"


@pytest.fixture(autouse=True)
def source():
    return ["--source", required("KPATCH_PYPI_AITER", "a `pip install --no-deps --target` of amd-aiter"), "--on", "cpu"]


def changed(report):
    return {row["shape"]: row["after"] for row in report["cases"] if row["after"] != "the same"}


def test_a_rule_changes_its_shape_alone(project, source):
    status, report = project.verify(project.recipe("rule", RULE), *source)
    assert (status, report["failures"], list(changed(report))) == (3, [], [RANKED])
    assert "block_m 32" in changed(report)[RANKED]
    assert "the numbers need an AMD GPU" in report["doubts"][0]


def test_rows_reach_aiter(project, source):
    status, report = project.verify("moe-block-m-32", *source)
    assert (status, report["failures"]) == (3, [])
    assert [*changed(report)] == [f"{tokens} x 7168 x 512, 33 experts, top 9" for tokens in (128, 512)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("token = 512, ", "token = 500, ", "decides for none"), ("token = 512, ", "", "listed as outside")],
)
def test_a_rule_that_is_ignored_or_too_wide_fails(project, source, old, new, message):
    status, report = project.verify(project.recipe("rule", RULE.replace(old, new)), *source)
    assert status == 1
    assert message in report["failures"][0]


def test_late_apply_and_revert(project, source):
    program = """
        import runpy, sys
        import kpatch
        from kpatch.recipe import catalog

        with kpatch.emulate():
            sys.path.append(catalog.bundled("verify"))
            selection = runpy.run_path(catalog.bundled("verify") + "/fused-moe.py")["selection"]
            before = selection(inter_dim=512), selection()
            with kpatch.apply("moe-block-m-32", "rule"):
                print(selection(inter_dim=512)["block_m"], selection()["block_m"])
            print(all(each["block_m"] != "32" for each in before))
            print(before == (selection(inter_dim=512), selection()))
    """
    project.recipe("rule", RULE)
    assert project.python(program, path=source[1]).splitlines()[-3:] == ["32 32", "True", "True"]
