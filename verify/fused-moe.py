"""aiter's `fused_moe` on the inputs of GPU MODE's amd-moe-mxfp4 task. A CPU can show only which kernels it selects."""

from __future__ import annotations

from typing import Any

import mxfp4
import torch
from aiter import ActivationType, QuantType, dtypes
from aiter.fused_moe import fused_moe

from kpatch.libraries.aiter import dispatch

NEEDS_ROCM = True
TOLERANCE = 0.25  # The reference keeps the activations exact, where aiter may round them to fp4, twice.

_TESTS = [(8, 4096, 1024, 257, 9), (32, 7168, 2048, 33, 9), (128, 4096, 1536, 65, 7)]
_BENCHMARKS = [(tokens, 7168, *rest, 9) for rest in ((256, 257), (512, 33)) for tokens in (16, 128, 512)]
SHAPES = [
    dict(zip(("tokens", "model_dim", "inter_dim", "experts", "topk"), shape))
    for shape in (*_TESTS, *_BENCHMARKS, (512, 7168, 2048, 33, 9))
]
_RANKED = SHAPES[-1]


def _padded(size: int) -> int:
    return -(-size // 256) * 256


def inputs(
    tokens: int = 512, model_dim: int = 7168, inter_dim: int = 2048, experts: int = 33, topk: int = 9
) -> dict[str, Any]:
    """`experts` and `topk` count the shared expert, which is the last and has weight 1."""
    if model_dim % 256 or inter_dim % 256:
        raise ValueError("model_dim and inter_dim must be multiples of 256, as in all of the task's shapes")
    chosen, weights = mxfp4.choose_experts(tokens, experts - 1, topk - 1, "uniform")
    w1, w1_scale = mxfp4.random_weights(experts, 2 * inter_dim, model_dim)
    w2, w2_scale = mxfp4.random_weights(experts, model_dim, inter_dim)
    return {
        "hidden_states": torch.randn(tokens, model_dim, dtype=torch.bfloat16) / 4,
        "w1": w1,
        "w2": w2,
        "w1_scale": w1_scale,
        "w2_scale": w2_scale,
        "topk_weights": torch.cat([weights, torch.ones(tokens, 1)], dim=1),
        "topk_ids": torch.cat([chosen, torch.full((tokens, 1), experts - 1, dtype=torch.int32)], dim=1),
    }


def call(hidden_states: Any, w1: Any, w2: Any, w1_scale: Any, w2_scale: Any, topk_weights: Any, topk_ids: Any) -> Any:
    w1, w2 = w1.view(dtypes.fp4x2), w2.view(dtypes.fp4x2)
    w1.is_shuffled = w2.is_shuffled = True
    scales = {"w1_scale": w1_scale.view(dtypes.fp8_e8m0), "w2_scale": w2_scale.view(dtypes.fp8_e8m0)}
    return fused_moe(
        hidden_states,
        w1,
        w2,
        topk_weights,
        topk_ids,
        activation=ActivationType.Silu,
        quant_type=QuantType.per_1x32,
        **scales,
    )


def reference(
    hidden_states: Any, w1: Any, w2: Any, w1_scale: Any, w2_scale: Any, topk_weights: Any, topk_ids: Any
) -> Any:
    out = torch.zeros(hidden_states.shape)
    for expert in topk_ids.unique().tolist():
        tokens, slots = (topk_ids == expert).nonzero(as_tuple=True)
        gate, up = mxfp4.times_weight(hidden_states[tokens].float(), w1[expert], w1_scale.chunk(len(w1))[expert]).chunk(
            2, dim=1
        )
        products = mxfp4.times_weight(torch.nn.functional.silu(gate) * up, w2[expert], w2_scale.chunk(len(w2))[expert])
        out.index_add_(0, tokens, products * topk_weights[tokens, slots, None])
    return out


def shape_name(**case: int) -> str:
    return "{tokens} x {model_dim} x {inter_dim}, {experts} experts, top {topk}".format_map({**_RANKED, **case})


def selection(**case: int) -> dict[str, str]:
    shape = {**_RANKED, **case}
    chosen = dispatch.ask(
        token=shape["tokens"],
        model_dim=_padded(shape["model_dim"]),
        inter_dim=_padded(shape["inter_dim"]),
        hidden_pad=-shape["model_dim"] % 256,
        intermediate_pad=-shape["inter_dim"] % 256,
        expert=shape["experts"],
        topk=shape["topk"],
        dtype=dtypes.bf16,
        q_dtype_a=dtypes.fp4x2,
        q_dtype_w=dtypes.fp4x2,
        q_type=QuantType.per_1x32,
        use_g1u1=True,
        activation=ActivationType.Silu,
        doweight_stage1=False,
    )
    return dispatch.describe(chosen)
