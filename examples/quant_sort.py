"""aiter's Triton kernel that quantises activations to MXFP4 and puts their scales in sorted order."""

import mxfp4
import torch
import triton
from aiter.ops.triton.quant.fused_mxfp4_quant import fused_dynamic_mxfp4_quant_moe_sort

_BLOCK_M = 64
_HALFWAY = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0])  # Between neighbouring fp4 values
_PADDING_SCALE = 127 if triton.runtime.driver.active.get_current_target().backend == "cuda" else 0


def inputs(tokens=512, width=7168, experts=33, topk=9, per_slot=False):
    """Before stage 1 there is a row for each token, and before stage 2 one for each of its slots."""
    chosen = mxfp4.choose_experts(tokens, experts, topk, "uniform")
    rows = mxfp4.sort_rows(chosen.experts, chosen.weights, experts, _BLOCK_M)
    rows_per_token = topk if per_slot else 1
    # On NVIDIA stock aiter gives no scale below 1, so the values are large enough to need none.
    sizes = torch.exp2(torch.randint(4, 10, (1, width // 32, 1)))
    x = torch.randn(tokens * rows_per_token, width // 32, 32) * sizes
    return {
        "x": x.flatten(1).bfloat16(),
        "row_ids": rows.row_ids,
        "valid": rows.valid,
        "tokens": tokens,
        "topk": rows_per_token,
        # These many sorted rows are in use under any routing, and the scales past the last such row are never written.
        "rows": tokens * topk // 32 * 32,
    }


def call(x, row_ids, valid, tokens, topk, rows):
    packed, scales = fused_dynamic_mxfp4_quant_moe_sort(x, row_ids, valid, tokens, topk, _BLOCK_M)
    return packed.view(torch.uint8), scales.view(torch.uint8)[:rows]


def reference(x, row_ids, valid, tokens, topk, rows):
    blocks = x.float().view(len(x), -1, 32)
    mantissa, exponent = torch.frexp(blocks.abs().amax(dim=2))
    exponent = exponent - 3 + (mantissa >= 0.875)
    scaled = blocks.abs() / torch.exp2(exponent.float())[..., None]
    codes = torch.bucketize(scaled, _HALFWAY, right=True) + 8 * blocks.signbit()
    packed = codes[..., 0::2] + 16 * codes[..., 1::2]

    token = row_ids[:rows] & 0xFFFFFF
    source = token
    if topk > 1:
        source = token * topk + (row_ids[:rows] >> 24)
    sorted_scales = (exponent + 127)[source.clamp(max=len(x) - 1)]
    scales = torch.where((token < tokens)[:, None], sorted_scales, _PADDING_SCALE)
    return packed.flatten(1).to(torch.uint8), mxfp4.shuffle_scales(scales.to(torch.uint8))
