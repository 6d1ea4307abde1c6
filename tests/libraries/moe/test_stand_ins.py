"""The stand-ins, against plain loops, ml_dtypes and the workloads' own statement of the layouts."""

import inspect
import runpy
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch
from support import ROOT

from kpatch.errors import UnsupportedError
from kpatch.libraries import stand_ins
from kpatch.libraries.aiter.stand_ins import activation, gemm, quantising, routing, table

mxfp4 = SimpleNamespace(**runpy.run_path(str(ROOT / "verify/mxfp4.py")))
TOKENS, TOPK, EXPERTS, BLOCK, K, N = 11, 3, 5, 32, 512, 256


@pytest.fixture
def rows():
    torch.manual_seed(0)
    choices = mxfp4.choose_experts(TOKENS, EXPERTS, TOPK, "empty-expert")
    return choices, mxfp4.sort_rows(*choices, EXPERTS, BLOCK)


def test_topk_takes_the_first_of_equal_scores():
    weights, experts, sources = (
        torch.empty(4, 2),
        torch.empty(4, 2, dtype=torch.int32),
        torch.empty(2, 2, dtype=torch.int32),
    )
    routing.topk_softmax(weights, experts, sources, torch.tensor([[1.0, 6, 1, 2], [3, 3, 3, 1]]).log(), True)
    assert experts[:2].tolist() == [[1, 3], [0, 1]]
    assert torch.allclose(weights[:2], torch.tensor([[0.75, 0.25], [0.5, 0.5]]))
    assert sources.tolist() == [[0, 2], [1, 3]]


def test_sorting_keeps_only_local_experts_and_tokens():
    ids = torch.tensor([[3, 0], [1, 3], [2, 3], [1, 1]], dtype=torch.int32)
    weights = torch.arange(1.0, 9).view(4, 2)
    out = SimpleNamespace(
        ids=torch.full((8,), -1), weights=torch.full((8,), -1.0), experts=torch.full((4,), -1), valid=torch.empty(2)
    )
    buffer, local_ids = torch.ones(4, 2), torch.full((4, 2), 9)
    options = {"local_expert_mask": torch.tensor([0, 1, 0, 1]), "num_local_tokens": torch.tensor([3])}
    routing.sort(ids, weights, *vars(out).values(), buffer, 4, 2, local_topk_ids=local_ids, **options)
    padding, second_slot = 4 | (2 << 24), 1 << 24
    assert out.ids.tolist() == [1, padding, 0, 1 | second_slot, 2 | second_slot, padding, -1, -1]
    assert out.weights.tolist() == [3, 0, 1, 4, 6, 0, -1, -1]
    assert (out.experts.tolist(), out.valid.tolist()) == ([0, 1, 1, -1], [6, 3])
    assert local_ids[:3].tolist() == [[1, -1], [0, 1], [-1, 1]]
    assert not buffer[:3].any()


@pytest.mark.parametrize(("is_recent", "peak_6_scale"), [(False, 128), (True, 127)])
def test_quantising_rounds_as_the_format_says(monkeypatch, is_recent, peak_6_scale):
    if is_recent:
        monkeypatch.setitem(sys.modules, "aiter.utility.mx_types", SimpleNamespace())
    values = (torch.arange(-128, 128) / 16).clamp(-5.9, 5.9).view(8, 32)
    values[:, 0] = torch.tensor([5.9] * 7 + [6.0])
    packed, scales = torch.empty(8, 16, dtype=torch.uint8), torch.empty(8, 1, dtype=torch.uint8)
    quantising.quantise_groups(packed, values, scales, shuffle_scale=False)
    assert scales.flatten().tolist() == [127] * 7 + [peak_6_scale]
    expected = values[:7].numpy().astype(ml_dtypes.float4_e2m1fn).astype(np.float32)
    assert np.array_equal(mxfp4.dequantise(packed, scales)[:7], expected)


def test_quantising_to_fp8(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiter.utility.mx_types", SimpleNamespace())
    values = torch.linspace(-3, 900, 32).view(1, 32)
    out, scales = torch.empty(1, 32, dtype=torch.float8_e4m3fn), torch.empty(1, 1, dtype=torch.uint8)
    quantising.quantise_groups(out, values, scales, shuffle_scale=False)
    assert scales.item() == 129
    assert np.array_equal(out.float(), (values / 4).numpy().astype(ml_dtypes.float8_e4m3fn).astype(np.float32))


@pytest.mark.parametrize("rows_per_token", [1, TOPK])
def test_scales_follow_the_sorted_rows(rows, rows_per_token):
    _, order = rows
    values = torch.randn(TOKENS * rows_per_token, K).bfloat16() * torch.rand(TOKENS * rows_per_token, 1) * 50
    packed = torch.empty(len(values), K // 2, dtype=torch.uint8)
    fused, split = torch.zeros(2, len(order.row_ids), K // 32, dtype=torch.uint8)
    quantising.quantise_and_sort(packed, fused, values, order.row_ids, order.valid, TOKENS, BLOCK)
    plain = torch.empty(len(values), K // 32, dtype=torch.uint8)
    quantising.quantise_groups(torch.empty_like(packed), values, plain, shuffle_scale=False)
    quantising.sort_scales(split, plain, order.row_ids, order.valid, TOKENS, K)
    assert torch.equal(fused, split)
    for _, places, tokens, slots in mxfp4.rows_by_expert(order.row_ids, order.block_experts, TOKENS):
        sources = tokens if rows_per_token == 1 else tokens * TOPK + slots
        found = mxfp4.dequantise(packed[sources], mxfp4.unshuffle_scales(fused)[places])
        assert torch.equal(found, mxfp4.rounded(values[sources], 6.0))


def test_activations():
    values, out = torch.tensor([[9.0, -9.0], [1.0, 2.0]]), torch.empty(2, 1)

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    activation.silu_and_mul(out, values, limit=3.0)
    assert np.allclose(out.flatten(), [-9 * sigmoid(3), 2 * sigmoid(1)])
    activation.swiglu_and_mul(out, values)
    assert np.allclose(out.flatten(), [-42 * sigmoid(7 * 1.702), 3 * sigmoid(1.702)])
    activation.silu_and_mul_bias(out, values, torch.tensor([-1, 1]), torch.tensor([[5.0, 5.0], [1.0, 1.0]]))
    assert np.allclose(out.flatten(), [0, 6 * sigmoid(2)])


def assert_close(found, expected):
    assert (found.float() - expected).norm() < 0.01 * expected.norm()


def test_cks_two_stages(rows):
    _, order = rows
    sorting = (order.row_ids, order.block_experts, order.valid)
    w1, w2 = mxfp4.random_weights(EXPERTS, 2 * N, K), mxfp4.random_weights(EXPERTS, K, N)
    a1, a1_scales = mxfp4.random_values("fp4", TOKENS, K), mxfp4.random_scales(len(order.row_ids), K // 32)
    a2, a2_scales = mxfp4.random_values("fp4", TOKENS, TOPK, N), mxfp4.random_scales(len(order.row_ids), N // 32)
    first, second = torch.empty(TOKENS, TOPK, N).bfloat16(), torch.zeros(TOKENS, K).bfloat16()
    weights = (w1.values, w2.values)
    gemm.ck_stage1(a1, *weights, *sorting, first, TOPK, "", w1.scales, a1_scales, BLOCK, None, 3, 0, is_shuffled=True)
    gemm.ck_stage2(
        a2, *weights, *sorting, second, TOPK, "", w2.scales, a2_scales, BLOCK, order.row_weights, 3, 0, is_shuffled=True
    )
    expected = torch.zeros(TOKENS, K)
    for expert, places, tokens, slots in mxfp4.rows_by_expert(order.row_ids, order.block_experts, TOKENS):
        values = mxfp4.dequantise(a1[tokens], mxfp4.unshuffle_scales(a1_scales)[places])
        gate, up = mxfp4.times_expert(values, *w1, expert).chunk(2, dim=1)
        assert_close(first[tokens, slots], torch.nn.functional.silu(gate) * up)
        values = mxfp4.dequantise(a2[tokens, slots], mxfp4.unshuffle_scales(a2_scales)[places])
        expected[tokens] += mxfp4.times_expert(values, *w2, expert) * order.row_weights[places, None]
    assert_close(second, expected)


def test_ck_tiles_two_stages(rows):
    choices, order = rows
    sorting = (order.row_ids, order.block_experts, order.valid, TOPK, 0, 0)
    weight, bias = mxfp4.random_weights(EXPERTS, N, K), torch.randn(EXPERTS, N)
    values = torch.randn(TOKENS, K).bfloat16()
    first, second = torch.zeros(TOKENS * TOPK, N).bfloat16(), torch.zeros(TOKENS, N).bfloat16()
    gemm.ck_tile_stage1(values, weight.values, first, *sorting, weight.scales, BLOCK, split_k=2)
    for_each_slot = values[:, None].repeat(1, TOPK, 1)
    gemm.ck_tile_stage2(for_each_slot, weight.values, second, *sorting, order.row_weights, weight.scales, bias, BLOCK)
    for token, experts in enumerate(choices.experts.tolist()):
        products = torch.stack([mxfp4.times_expert(values[token].float(), *weight, expert) for expert in experts])
        assert_close(first.view(TOKENS, TOPK, N)[token], products)
        assert_close(second[token], choices.weights[token] @ (products + bias[experts]))


def call_silu(*args, **kwargs):
    def declaration(out, input, limit=0.0, later_option=None): ...

    return table.call("silu_and_mul", inspect.signature(declaration).bind(*args, **kwargs))


def test_calls_are_recorded_and_can_be_skipped():
    out = torch.zeros(1, 1)
    with stand_ins.recording(skip_maths=True) as calls:
        call_silu(out, torch.ones(1, 2).bfloat16())
    assert ([str(each) for each in calls], out.item()) == (["silu_and_mul(float32, bfloat16)"], 0)
    call_silu(out, torch.ones(1, 2))
    assert out.item() == pytest.approx(0.731, abs=1e-3)


def test_an_argument_that_the_stand_in_does_not_know_is_refused():
    with pytest.raises(UnsupportedError, match="does not take `later_option`"):
        call_silu(torch.zeros(1, 1), torch.ones(1, 2), later_option=3)
