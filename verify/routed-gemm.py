"""kpatch's demo kernel."""

from __future__ import annotations

import mxfp4
import torch
from torch import Tensor

from kpatch.demo import routed_gemm

TOLERANCE = 0.01  # The kernel adds in bf16.
VARIES = {
    "tokens": range(1, 1 << 20),
    "n": range(64, 2049, 64),
    "k": range(128, 2049, 128),
    "experts": range(2, 65),
    "topk": range(1, 5),
    "routing": mxfp4.ROUTINGS,
}


def inputs(
    tokens: int = 40,
    n: int = 512,
    k: int = 256,
    experts: int = 6,
    topk: int = 2,
    routing: str = "uniform",
    blank: bool = False,
) -> dict[str, Tensor]:
    if n % routed_gemm.TILE_N or k % routed_gemm.TILE_K:
        raise ValueError(f"n must be a multiple of {routed_gemm.TILE_N}, and k of {routed_gemm.TILE_K}")
    routed_tokens = 1 if blank else tokens
    chosen = mxfp4.choose_experts(routed_tokens, experts, topk, routing)
    rows = mxfp4.sort_rows(chosen.experts, chosen.weights, experts, routed_gemm.TILE_M)
    return {
        "x": mxfp4.random_values("fp4", tokens, topk, k, blank=blank),
        "x_scales": mxfp4.random_scales(tokens, topk, k // 32, blank=blank),
        "w": mxfp4.random_values("fp4", experts, n, k),
        "w_scales": mxfp4.random_scales(experts, n, k // 32),
        "row_ids": rows.row_ids,
        "row_weights": rows.row_weights,
        "block_experts": rows.block_experts,
    }


def call(**tensors: Tensor) -> Tensor:
    return routed_gemm.routed_gemm(**tensors)


def reference(
    x: Tensor,
    x_scales: Tensor,
    w: Tensor,
    w_scales: Tensor,
    row_ids: Tensor,
    row_weights: Tensor,
    block_experts: Tensor,
) -> Tensor:
    values = mxfp4.dequantise(x, x_scales)
    out = torch.zeros(len(x), w.shape[1])
    for expert, rows, tokens, slots in mxfp4.rows_by_expert(row_ids, block_experts, len(x)):
        products = values[tokens, slots] @ mxfp4.dequantise(w[expert], w_scales[expert]).T
        out.index_add_(0, tokens, products * row_weights[rows, None])
    return out
