"""aiter's Triton kernel that quantises activations to MXFP4 and puts their scales in sorted order."""

import mxfp4
import torch
from aiter.ops.triton.quant.fused_mxfp4_quant import fused_dynamic_mxfp4_quant_moe_sort

_BOUNDS = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0])
_PADDING_SCALE = 127 if torch.version.cuda else 0


def inputs(tokens=512, width=7168, experts=33, topk=9, per_slot=False):
    """Before stage 1 there is a row for each token, and before stage 2 one for each of its slots."""
    rows = mxfp4.sort_rows(*mxfp4.choose_experts(tokens, experts, topk, "uniform"), experts, 64)
    # On NVIDIA stock aiter gives no scale below 1, so the values are large enough to need none.
    sizes = torch.exp2(torch.randint(4, 10, (1, width // 32, 1)))
    x = torch.randn(tokens * topk if per_slot else tokens, width // 32, 32) * sizes
    # These many sorted rows are in use under any routing, and the scales past the last such row are never written.
    return x.flatten(1).bfloat16(), rows.row_ids, rows.valid, tokens, topk if per_slot else 1, tokens * topk // 32 * 32


def call(x, row_ids, valid, tokens, topk, rows):
    packed, scales = fused_dynamic_mxfp4_quant_moe_sort(x, row_ids, valid, tokens, topk, 64)
    return packed.view(torch.uint8), scales.view(torch.uint8)[:rows]


def reference(x, row_ids, valid, tokens, topk, rows):
    blocks = x.float().view(len(x), -1, 32)
    mantissa, exponent = torch.frexp(blocks.abs().amax(dim=2))
    exponent = exponent - 3 + (mantissa >= 0.875)
    codes = (
        torch.bucketize(blocks.abs() / torch.exp2(exponent.float())[..., None], _BOUNDS, right=True)
        + 8 * blocks.signbit()
    )
    token, slot = row_ids[:rows] & 0xFFFFFF, row_ids[:rows] >> 24
    source = (token if topk == 1 else token * topk + slot).clamp(max=len(x) - 1)
    scales = torch.where((token < tokens)[:, None], (exponent + 127)[source], _PADDING_SCALE).to(torch.uint8)
    return (codes[..., 0::2] + 16 * codes[..., 1::2]).flatten(1).to(torch.uint8), mxfp4.shuffle_scales(scales)
