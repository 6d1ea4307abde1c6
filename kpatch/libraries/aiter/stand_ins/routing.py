"""Choosing each token's experts, and sorting the tokens by expert."""

from __future__ import annotations

import torch
from torch import Tensor

from kpatch.libraries.aiter.stand_ins.layouts import SLOT_SHIFT


def topk_softmax(
    topk_weights: Tensor,
    topk_indices: Tensor,
    token_expert_indices: Tensor,
    gating_output: Tensor,
    need_renorm: bool,
    softmax_workspace: Tensor | None = None,
) -> None:
    tokens, topk = len(gating_output), topk_weights.shape[-1]
    # Of equal scores the kernel takes the first.
    scores, experts = gating_output.float().softmax(dim=-1).sort(dim=-1, descending=True, stable=True)
    weights = scores[:, :topk]
    if need_renorm:
        weights = weights / weights.sum(dim=-1, keepdim=True)
    topk_weights[:tokens] = weights
    topk_indices[:tokens] = experts[:, :topk]
    token_expert_indices[:tokens] = torch.arange(topk) * tokens + torch.arange(tokens)[:, None]


def workspace_size(tokens: int, num_experts: int, topk: int, dispatch_policy: int = 0) -> int:
    """`sort` needs none."""
    return 0


def sort(
    topk_ids: Tensor,
    topk_weights: Tensor,
    sorted_token_ids: Tensor,
    sorted_weights: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    moe_buf: Tensor,
    num_experts: int,
    unit_size: int,
    local_expert_mask: Tensor | None = None,
    num_local_tokens: Tensor | None = None,
    workspace: Tensor | None = None,
    dispatch_policy: int = 0,
    local_topk_ids: Tensor | None = None,
) -> None:
    """Each local expert's rows fill whole blocks of `unit_size`. It also clears the output, to which stage 2 adds."""
    capacity, topk = topk_ids.shape
    token_count = capacity if num_local_tokens is None else int(num_local_tokens)
    is_local = torch.ones(num_experts, dtype=torch.bool) if local_expert_mask is None else local_expert_mask != 0
    local_numbers = torch.where(is_local, is_local.cumsum(0) - 1, -1)
    local_ids = local_numbers[topk_ids[:token_count].long()]
    if local_topk_ids is not None:
        local_topk_ids[:token_count] = local_ids

    start = 0
    for expert in local_ids[local_ids >= 0].unique().tolist():
        tokens, slots = (local_ids == expert).nonzero(as_tuple=True)
        end = start + (len(tokens) + unit_size - 1) // unit_size * unit_size
        sorted_token_ids[start:end] = capacity | (topk << SLOT_SHIFT)
        sorted_weights[start:end] = 0
        sorted_token_ids[start : start + len(tokens)] = tokens | (slots << SLOT_SHIFT)
        sorted_weights[start : start + len(tokens)] = topk_weights[tokens, slots]
        sorted_expert_ids[start // unit_size : end // unit_size] = expert
        start = end
    num_valid_ids[0], num_valid_ids[1] = start, token_count
    moe_buf[:token_count] = 0
