"""kpatch's demo kernel."""

from __future__ import annotations

from typing import Any

import mxfp4
import torch

from kpatch.demo import routed_gemm

TOLERANCE = 0.01  # The kernel adds in bf16.


def inputs(
    tokens: int = 40,
    n: int = 512,
    k: int = 256,
    experts: int = 6,
    topk: int = 2,
    routing: str = "uniform",
    blank: bool = False,
) -> dict[str, Any]:
    rows = mxfp4.sort_rows(
        *mxfp4.choose_experts(1 if blank else tokens, experts, topk, routing), experts, routed_gemm.TILE_M
    )
    return {
        "x": mxfp4.random_values("fp4", tokens, topk, k, blank=blank),
        "x_scales": mxfp4.random_scales(tokens, topk, k // 32, blank=blank),
        "w": mxfp4.random_values("fp4", experts, n, k),
        "w_scales": mxfp4.random_scales(experts, n, k // 32),
        "row_ids": rows.row_ids,
        "row_weights": rows.row_weights,
        "block_experts": rows.block_experts,
    }


def call(**tensors: Any) -> Any:
    return routed_gemm.routed_gemm(**tensors)


def reference(x: Any, x_scales: Any, w: Any, w_scales: Any, row_ids: Any, row_weights: Any, block_experts: Any) -> Any:
    values, out = mxfp4.dequantise(x, x_scales), torch.zeros(len(x), w.shape[1])
    for expert, rows, tokens, slots in mxfp4.rows_by_expert(row_ids, block_experts, len(x)):
        products = values[tokens, slots] @ mxfp4.dequantise(w[expert], w_scales[expert]).T
        out.index_add_(0, tokens, products * row_weights[rows, None])
    return out
