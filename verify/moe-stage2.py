"""aiter's `flydsl_moe_stage2`: the down projection. The defaults are the shape and tile of iter115."""

from __future__ import annotations

import importlib
import os
from typing import Any

import mxfp4
import torch
from torch import Tensor

from kpatch.libraries.aiter import without_rocm

without_rocm.import_only_kernels()
moe_kernels = importlib.import_module("aiter.ops.flydsl.moe_kernels")

VARIES = {
    "tokens": range(1, 1 << 20),
    "routing": mxfp4.ROUTINGS,
    "experts": range(2, 258),
    "topk": range(1, 10),
    "model_dim": range(256, 7169, 256),
    "inter_dim": range(256, 2049, 256),
    "tile_m": (32, 64, 128),
    "tile_n": (128, 256),
    "a_dtype": ("fp4", "fp8"),
    "out_dtype": ("bf16", "f16"),
    "doweight_stage2": (True, False),
    "accumulate": (True, False),
    "enable_bias": (False, True),
    "persist_m": (1, 4, -1),
    "sort_block_m": (0, 128),
    "b_nt": (0, 2),
    "xcd_swizzle": (0, 4),
}

_PERSIST = {1: None, 4: False, -1: True, 0: True}  # The wrapper offers no other persist_m.


def TOLERANCE(out_dtype: str = "bf16", **other_parameters: Any) -> float:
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
    choices = mxfp4.choose_experts(tokens, experts, topk, routing)
    rows = mxfp4.sort_rows(choices.experts, choices.weights, experts, sort_block_m or tile_m)
    w2 = mxfp4.random_weights(experts, model_dim, inter_dim, blank)
    inter_states = mxfp4.random_values(a_dtype, tokens, topk, inter_dim, blank=blank)
    if inter_dim_pad and not blank:
        padding_bytes = inter_dim_pad // 2 if a_dtype == "fp4" else inter_dim_pad
        inter_states.view(torch.uint8)[..., -padding_bytes:] = 0
    scale_rows = mxfp4.round_up(len(rows.row_ids), 32)
    arguments = {
        "inter_states": inter_states,
        "a2_scale": mxfp4.random_scales(scale_rows, inter_dim // mxfp4.GROUP, blank=blank),
        "w2": w2.values,
        "w2_scale": w2.scales,
        "sorted_token_ids": rows.row_ids,
        "sorted_expert_ids": rows.block_experts,
        "num_valid_ids": rows.valid,
        "sorted_weights": rows.row_weights if doweight_stage2 else None,
        "mode": "atomic" if accumulate else "reduce",
        "persist": _PERSIST[persist_m],
        "topk": topk,
        "tile_m": tile_m,
        "tile_n": tile_n,
        "tile_k": tile_k,
        "sort_block_m": sort_block_m,
        "a_dtype": a_dtype,
        "b_dtype": b_dtype,
        "out_dtype": out_dtype,
        "b_nt": b_nt,
        "xcd_swizzle": xcd_swizzle,
        "model_dim_pad": model_dim_pad,
        "inter_dim_pad": inter_dim_pad,
        **newer_options,
    }
    if enable_bias:
        arguments["bias"] = torch.randn(experts, model_dim) / 8
    return arguments


def call(out_dtype: str, **arguments: Any) -> Tensor:
    """fp8 is the dtype of the rows that the reduce mode passes on, and aiter takes that from the environment."""
    os.environ["AITER_FLYDSL_STAGE2_FP8"] = "1" if out_dtype == "fp8" else "0"
    if out_dtype in ("fp8", "bfloat16"):
        out_dtype = "bf16"
    out = moe_kernels.flydsl_moe_stage2(out_dtype=out_dtype, **arguments)
    return _without_padding(out, arguments["model_dim_pad"])


def reference(
    inter_states: Tensor,
    a2_scale: Tensor,
    w2: Tensor,
    w2_scale: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    sorted_weights: Tensor | None,
    model_dim_pad: int,
    bias: Tensor | None = None,
    **tiling: Any,
) -> Tensor:
    out = torch.zeros(len(inter_states), w2.shape[1])
    scales = mxfp4.unshuffle_scales(a2_scale)
    for expert, rows, tokens, slots in mxfp4.rows_by_expert(sorted_token_ids, sorted_expert_ids, len(out)):
        values = mxfp4.dequantise(inter_states[tokens, slots], scales[rows])
        products = mxfp4.times_expert(values, w2, w2_scale, expert)
        if bias is not None:
            products += bias[expert]
        if sorted_weights is not None:
            products *= sorted_weights[rows, None]
        out.index_add_(0, tokens, products)
    return _without_padding(out, model_dim_pad)


def _without_padding(out: Tensor, padding: int) -> Tensor:
    return out[:, : out.shape[1] - padding]
