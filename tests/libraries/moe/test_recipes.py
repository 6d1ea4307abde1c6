"""A `[[moe]]` recipe from its file to `status()`, and through `export`."""

import pytest
import small_aiter

RULE = '[[moe]]\nwhen = { token = { max = 128 } }\nmxfp4 = true\nbackend = "cktile"\nblock_m = 16\nksplit = 2\n'
BLOCKS = "print(*(fused_moe(**call).block_m for call in ({}, {'swiglu_limit': 7.0}, {'hidden_states': 256})))"


@pytest.fixture(autouse=True)
def aiter(project):
    small_aiter.write(project)


def test_status_says_why_a_call_was_left_to_aiter(project):
    project.recipe("rule", RULE)
    program = f"""
        import kpatch

        kpatch.apply("rule")
        from aiter.fused_moe import fused_moe

        {BLOCKS}
        print(kpatch.status())
        kpatch.revert()
        {BLOCKS}
    """
    applied, status, reverted = project.python(program).splitlines()
    assert (applied, reverted) == ("16 32 32", "32 32 32")
    assert "patched 1, original 2" in status
    assert "the call sets swiglu_limit" in status


def test_an_exported_rule_needs_no_kpatch(project):
    done = project.kpatch("export", project.recipe("rule", RULE), "-o", "exported.py")
    assert done.returncode == 0, done.stderr
    program = f"""
        import sys

        sys.modules["kpatch"] = None
        import exported
        from aiter.fused_moe import fused_moe

        {BLOCKS}
    """
    assert project.python(program) == "16 32 32"


def test_check_refuses_a_name_that_aiter_does_not_have(project):
    done = project.kpatch("check", project.recipe("rule", '[[moe]]\nwhen = "True"\nkernel1 = "flydsl_moe1_t48"'))
    assert done.returncode == 1
    assert "this aiter has no kernel flydsl_moe1_t48" in done.stdout + done.stderr
