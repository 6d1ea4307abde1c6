"""aiter's `flydsl_moe_stage2`: the down projection. The defaults are the shape and tile of iter115."""

from __future__ import annotations

import os
from typing import Any

import mxfp4
import torch
from aiter.ops.flydsl import moe_kernels

_PERSIST = {1: None, 4: False, -1: True, 0: True}  # The wrapper offers no other persist_m.


def TOLERANCE(out_dtype: str = "bf16", **_: Any) -> float:
    """bf16 atomics round after each of the topk additions, and fp8 has three bits of mantissa."""
    return 0.04 if out_dtype == "fp8" else 0.01


def inputs(
    tokens: int = 40,
    routing: str = "uniform",
    model_dim: int = 7168,
    inter_dim: int = 2048,
    experts: int = 12,
    topk: int = 9,
    tile_m: int = 64,
    tile_n: int = 128,
    tile_k: int = 256,
    doweight_stage2: bool = True,
    a_dtype: str = "fp4",
    b_dtype: str = "fp4",
    out_dtype: str = "bf16",
    accumulate: bool = True,
    enable_bias: bool = False,
    persist_m: int = 1,
    sort_block_m: int = 0,
    b_nt: int = 0,
    xcd_swizzle: int = 0,
    model_dim_pad: int = 0,
    inter_dim_pad: int = 0,
    blank: bool = False,
    **newer_options: Any,
) -> dict[str, Any]:
    """`newer_options` are those that only some versions of the wrapper have, such as use_async_copy."""
    if b_dtype != "fp4" or persist_m not in _PERSIST or inter_dim % 256 or model_dim % 32:
        raise ValueError("b_dtype must be fp4, persist_m 1, 4 or -1, inter_dim a multiple of 256 and model_dim of 32")
    if out_dtype == "fp8" and accumulate:
        raise ValueError("out_dtype = 'fp8' needs accumulate = false")
    rows = mxfp4.sort_rows(*mxfp4.choose_experts(tokens, experts, topk, routing), experts, sort_block_m or tile_m)
    w2, w2_scale = mxfp4.random_weights(experts, model_dim, inter_dim, blank)
    inter_states = mxfp4.random_values(a_dtype, tokens, topk, inter_dim, blank=blank)
    if inter_dim_pad and not blank:
        inter_states.view(torch.uint8)[..., -inter_dim_pad // (2 if a_dtype == "fp4" else 1) :] = 0
    return {
        "inter_states": inter_states,
        "w2": w2,
        "sorted_token_ids": rows.row_ids,
        "sorted_expert_ids": rows.block_experts,
        "num_valid_ids": rows.valid,
        "sorted_weights": rows.row_weights if doweight_stage2 else None,
        "a2_scale": mxfp4.random_scales(-(-len(rows.row_ids) // 32) * 32, inter_dim // 32, blank=blank),
        "w2_scale": w2_scale,
        "mode": "atomic" if accumulate else "reduce",
        "persist": _PERSIST[persist_m],
        **({"bias": torch.randn(experts, model_dim) / 8} if enable_bias else {}),
        **{"topk": topk, "tile_m": tile_m, "tile_n": tile_n, "tile_k": tile_k, "sort_block_m": sort_block_m},
        **{"a_dtype": a_dtype, "b_dtype": b_dtype, "out_dtype": out_dtype, "b_nt": b_nt, "xcd_swizzle": xcd_swizzle},
        **{"model_dim_pad": model_dim_pad, "inter_dim_pad": inter_dim_pad, **newer_options},
    }


def call(out_dtype: str, **arguments: Any) -> Any:
    """fp8 is the dtype of the rows that the reduce mode passes on, and aiter takes that from the environment."""
    os.environ["AITER_FLYDSL_STAGE2_FP8"] = str(int(out_dtype == "fp8"))
    out = moe_kernels.flydsl_moe_stage2(
        out_dtype="bf16" if out_dtype in ("fp8", "bfloat16") else out_dtype, **arguments
    )
    return out[:, : out.shape[1] - arguments["model_dim_pad"]]


def reference(inter_states: Any, w2: Any, a2_scale: Any, w2_scale: Any, sorted_weights: Any, **rest: Any) -> Any:
    out, scales = torch.zeros(len(inter_states), w2.shape[1]), mxfp4.unshuffle_scales(a2_scale)
    for expert, rows, tokens, slots in mxfp4.rows_by_expert(
        rest["sorted_token_ids"], rest["sorted_expert_ids"], len(out)
    ):
        values = mxfp4.dequantise(inter_states[tokens, slots], scales[rows])
        products = mxfp4.times_weight(values, w2[expert], w2_scale.chunk(len(w2))[expert])
        products += rest["bias"][expert] if "bias" in rest else 0
        out.index_add_(0, tokens, products if sorted_weights is None else products * sorted_weights[rows, None])
    return out[:, : out.shape[1] - rest["model_dim_pad"]]
