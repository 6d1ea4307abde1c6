"""aiter's `flydsl_moe_stage1`: the gate and up projections, and SiLU."""

from __future__ import annotations

from typing import Any

import mxfp4
import torch
from aiter.ops.flydsl import moe_kernels

TOLERANCE = 0.01


def inputs(
    tokens: int = 40,
    routing: str = "uniform",
    model_dim: int = 7168,
    inter_dim: int = 512,
    experts: int = 12,
    topk: int = 9,
    tile_m: int = 32,
    tile_n: int = 128,
    tile_k: int = 256,
    doweight_stage1: bool = False,
    a_dtype: str = "fp4",
    out_dtype: str = "bf16",
    blank: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """`options` go to the wrapper as they are, such as k_batch or use_async_copy."""
    if model_dim % 256 or inter_dim % 32 or out_dtype not in ("bf16", "f16"):
        raise ValueError("model_dim must be a multiple of 256, inter_dim of 32, and out_dtype bf16 or f16")
    rows = mxfp4.sort_rows(*mxfp4.choose_experts(tokens, experts, topk, routing), experts, tile_m)
    w1, w1_scale = mxfp4.random_weights(experts, 2 * inter_dim, model_dim, blank)
    return {
        "a": mxfp4.random_values(a_dtype, tokens, model_dim, blank=blank),
        "w1": w1,
        "sorted_token_ids": rows.row_ids,
        "sorted_expert_ids": rows.block_experts,
        "num_valid_ids": rows.valid,
        "sorted_weights": rows.row_weights if doweight_stage1 else None,
        "a1_scale": mxfp4.random_scales(-(-len(rows.row_ids) // 32) * 32, model_dim // 32, blank=blank),
        "w1_scale": w1_scale,
        **{"topk": topk, "tile_m": tile_m, "tile_n": tile_n, "tile_k": tile_k},
        **{"a_dtype": a_dtype, "b_dtype": "fp4", "out_dtype": out_dtype, **options},
    }


def call(**arguments: Any) -> Any:
    return moe_kernels.flydsl_moe_stage1(**arguments)


def reference(a: Any, w1: Any, a1_scale: Any, w1_scale: Any, sorted_weights: Any, topk: int, **rest: Any) -> Any:
    out, scales = torch.zeros(len(a), topk, w1.shape[1] // 2), mxfp4.unshuffle_scales(a1_scale)
    for expert, rows, tokens, slots in mxfp4.rows_by_expert(
        rest["sorted_token_ids"], rest["sorted_expert_ids"], len(a)
    ):
        values = mxfp4.dequantise(a[tokens], scales[rows])
        gate, up = mxfp4.times_weight(values, w1[expert], w1_scale.chunk(len(w1))[expert]).chunk(2, dim=1)
        out[tokens, slots] = (
            torch.nn.functional.silu(gate) * up * (1 if sorted_weights is None else sorted_weights[rows, None])
        )
    return out
