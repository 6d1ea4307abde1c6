"""`verify` of a `[[json]]` that retunes a Triton kernel."""

import pytest

from kpatch.testing import assert_verdict

MODULE = """
    import json
    import os

    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(x, out, size, BLOCK: tl.constexpr):
        index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + index, tl.load(x + index, mask=index < size) + 1, mask=index < size)

    def add_one(x):
        with open(os.path.join(os.path.dirname(__file__), "tuning.json")) as file:
            block = json.load(file)["small"]["BLOCK"]
        out = torch.zeros_like(x)
        kernel[(len(x) // block,)](x, out, len(x), BLOCK=block)
        return out
"""
WORKLOAD = """
    import torch
    from lib import m

    def inputs():
        return {"x": torch.randn(384)}

    def call(x):
        return m.add_one(x)
"""


@pytest.fixture
def retune(project):
    project.module("m", MODULE)
    project.write("lib/tuning.json", '{"small": {"BLOCK": 64}, "large": {"BLOCK": 64}}')
    project.write("work.py", WORKLOAD)

    def recipe(entry, block):
        section = f'[[json]]\npath = "lib/tuning.json"\nset = {{ {entry} = {{ BLOCK = {block} }} }}\n'
        return project.recipe("tuning", f'{section}[check]\nworkload = "work.py"')

    return recipe


def test_a_block_that_leaves_out_the_last_values_fails(project, retune):
    report = assert_verdict(retune("small", 256), "fail", source=project.folder, on="cpu")
    assert "128 of 384 values differ" in report.failures[0]


def test_an_entry_that_no_case_uses_is_inconclusive(project, retune):
    report = assert_verdict(retune("large", 128), "inconclusive", source=project.folder, on="cpu")
    assert "json 1" in report.doubts[0]


def test_a_right_block_passes_with_a_command(project, retune):
    script = project.write("script.py", 'import torch\nfrom lib import m\nm.add_one(torch.randn(384, device="cuda"))')
    assert_verdict(retune("small", 128), "pass", source=project.folder, on="cpu", command=["python", script])
