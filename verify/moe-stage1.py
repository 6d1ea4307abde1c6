"""aiter's `flydsl_moe_stage1`: the gate and up projections, and SiLU."""

from __future__ import annotations

import importlib
from typing import Any

import mxfp4
import torch
from torch import Tensor

from kpatch.libraries.aiter import without_rocm

without_rocm.import_only_kernels()
moe_kernels = importlib.import_module("aiter.ops.flydsl.moe_kernels")

TOLERANCE = 0.01
VARIES = {
    "tokens": range(1, 1 << 20),
    "routing": mxfp4.ROUTINGS,
    "experts": range(2, 258),
    "topk": range(1, 10),
    "model_dim": range(512, 7169, 256),
    "inter_dim": range(256, 2049, 256),
    "tile_m": (32, 64, 128),
    "tile_n": (64, 128),
    "doweight_stage1": (False, True),
    "out_dtype": ("bf16", "f16"),
}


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
    choices = mxfp4.choose_experts(tokens, experts, topk, routing)
    rows = mxfp4.sort_rows(choices.experts, choices.weights, experts, tile_m)
    w1 = mxfp4.random_weights(experts, 2 * inter_dim, model_dim, blank)
    scale_rows = mxfp4.round_up(len(rows.row_ids), 32)
    return {
        "a": mxfp4.random_values(a_dtype, tokens, model_dim, blank=blank),
        "a1_scale": mxfp4.random_scales(scale_rows, model_dim // mxfp4.GROUP, blank=blank),
        "w1": w1.values,
        "w1_scale": w1.scales,
        "sorted_token_ids": rows.row_ids,
        "sorted_expert_ids": rows.block_experts,
        "num_valid_ids": rows.valid,
        "sorted_weights": rows.row_weights if doweight_stage1 else None,
        "topk": topk,
        "tile_m": tile_m,
        "tile_n": tile_n,
        "tile_k": tile_k,
        "a_dtype": a_dtype,
        "b_dtype": "fp4",
        "out_dtype": out_dtype,
        **options,
    }


def call(**arguments: Any) -> Tensor:
    return moe_kernels.flydsl_moe_stage1(**arguments)


def reference(
    a: Tensor,
    a1_scale: Tensor,
    w1: Tensor,
    w1_scale: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    sorted_weights: Tensor | None,
    topk: int,
    gate_mode: str = "separated",
    **tiling: Any,
) -> Tensor:
    out = torch.zeros(len(a), topk, w1.shape[1] // 2)
    scales = mxfp4.unshuffle_scales(a1_scale)
    for expert, rows, tokens, slots in mxfp4.rows_by_expert(sorted_token_ids, sorted_expert_ids, len(a)):
        values = mxfp4.dequantise(a[tokens], scales[rows])
        products = mxfp4.times_expert(values, w1, w1_scale, expert)
        if gate_mode == "interleave":  # Gate and up take turns, 16 columns at a time.
            products = products.unflatten(1, (-1, 2, 16)).transpose(1, 2).flatten(1)
        gate, up = products.chunk(2, dim=1)
        activated = torch.nn.functional.silu(gate) * up
        if sorted_weights is not None:  # As this kernel does; aiter's own reference weighs before the activation.
            activated *= sorted_weights[rows, None]
        out[tokens, slots] = activated
    return out
