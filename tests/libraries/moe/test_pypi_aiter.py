"""PyPI's amd-aiter without ROCm: its real Python, with stand-ins for what it compiles."""

import sys

import pytest
from support import ROOT, required

RULE = """
    [[moe]]
    when = { token = 32, inter_dim = 256 }
    backend = "ck"
    block_m = 64

    [check]
    workload = "fused-moe"
    tolerance = 0.03
    cases = [{ tokens = 20, model_dim = 1024, inter_dim = 256, experts = 12 }]
    outside = [{ tokens = 16, model_dim = 1024, inter_dim = 256, experts = 12 }]
"""
UPSTREAM_STYLE_TEST = """
    import aiter.fused_moe as moe
    import aiter.mla
    import kpatch
    import pytest
    import torch
    from aiter import ActivationType, QuantType, dtypes
    from aiter.ops.shuffle import shuffle_weight
    from aiter.test_common import run_perftest
    from kpatch.errors import UnsupportedError

    torch.set_default_device("cuda")

    def test_fused_moe_agrees_with_aiters_own_reference():
        x = torch.randn(300, 128, dtype=dtypes.bf16)
        w1, w2 = torch.randn(4, 128, 128, dtype=dtypes.bf16) / 8, torch.randn(4, 128, 64, dtype=dtypes.bf16) / 8
        weights, experts = moe.fused_topk(x, torch.randn(300, 4), 2, True)
        calls = []

        def layer(x):
            calls.append(x)
            return moe.fused_moe(x, shuffle_weight(w1), shuffle_weight(w2), weights, experts)

        out, microseconds = run_perftest(layer, x)
        expected = moe.torch_moe(x, w1, w2, weights, experts)
        assert (out - expected).norm() < 0.01 * expected.norm()
        assert microseconds > 0
        assert len(calls) == 3

    def test_attention_is_real_and_names_what_cannot_run():
        assert callable(aiter.mla.mla_decode_fwd) and callable(aiter.ops.attention.paged_attention_rocm)
        x = torch.ones(2, 4)
        with pytest.raises(UnsupportedError, match="gelu_and_mul .* no stand-in"):
            aiter.gelu_and_mul(x, x)

    def test_rules_and_rows_come_and_go():
        def block_m(token, model_dim, inter_dim):
            types = (dtypes.bf16, dtypes.fp4x2, dtypes.fp4x2, QuantType.per_1x32, True, ActivationType.Silu, False)
            return moe.get_2stage_cfgs(token, model_dim, inter_dim, 33, 9, *types, 0, 0, None, None).block_m

        shapes = [(512, 7168, 512), (32, 1024, 256)]
        stock = [block_m(*shape) for shape in shapes]
        with kpatch.apply("rows", "rule"):
            assert [block_m(*shape) for shape in shapes] == [32, 64]
        assert [block_m(*shape) for shape in shapes] == stock == [64, 32]
"""


@pytest.fixture
def source():
    return required("KPATCH_PYPI_AITER", "a `pip install --no-deps --target` of amd-aiter")


def test_a_rule_that_selects_ck_is_right_and_inconclusive(project, source):
    status, report = project.verify(project.recipe("rule", RULE), "--source", source, "--on", "cpu")
    assert (status, report["failures"]) == (3, [])
    assert report["missing"] == ["no stand-in hides the change"], report["doubts"]


def test_tests_in_upstreams_style_run_as_they_are(project, source):
    project.recipe("rule", RULE)
    rows = (ROOT / "patches/moe-block-m-32.toml").read_text()
    older_names = rows.replace("gemm1_64x32x32x128_1x1", "gemm1_256x32x128x128_1x4").replace("Shuffled", "")
    project.recipe("rows", older_names)
    pytest_command = [sys.executable, "-B", "-m", "pytest", "-q", project.write("test_it.py", UPSTREAM_STYLE_TEST)]
    done = project.kpatch("run", "--emulate", "--", *pytest_command, path=source)
    assert (done.returncode, "3 passed" in done.stdout) == (0, True), done.stdout
