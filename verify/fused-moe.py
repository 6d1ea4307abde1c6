"""aiter's whole `fused_moe`, for an MXFP4 layer like DeepSeek-R1's: routed experts, and one that all tokens share."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import aiter.fused_moe as moe
import mxfp4
import torch
from aiter import ActivationType, QuantType, dtypes
from torch import Tensor

from kpatch.libraries.aiter.moe import choice
from kpatch.libraries.aiter.moe.call import MoeCall
from kpatch.libraries.aiter.versions import rounds_scales_up
from kpatch.verifier.reference import OneOf

NEEDS_ROCM = True
TOLERANCE = 0.03
"""Sums in bf16 take a fifth of it. The rest is for an activation at a tie, which may round to the other fp4 value."""
VARIES = {
    "tokens": range(1, 2049),
    "routing": mxfp4.ROUTINGS,
    "model_dim": range(1024, 7169, 1024),
    "inter_dim": range(256, 2049, 256),
    "experts": range(10, 258),
    "topk": range(2, 10),
    "bias": (False, True),
    "swiglu_limit": (0.0, 7.0),
    "expert_parallel": (False, True),
}
GUARD_NAMES = {"token": "tokens", "expert": "experts"}

_ROUTED_SCALE = 2.5  # As in DeepSeek-R1. It also makes each routed expert count for far more than the tolerance.
_FLYDSL_SPLITS = (2, 4, 7, 14)
_MOST_TOKENS_FOR_SPLIT_K = 64  # It pays only with few tokens, and each answer for it costs another stage 2.


def inputs(
    tokens: int = 512,
    model_dim: int = 7168,
    inter_dim: int = 2048,
    experts: int = 33,
    topk: int = 9,
    routing: str = "uniform",
    bias: bool = False,
    swiglu_limit: float = 0.0,
    expert_parallel: bool = False,
    blank: bool = False,
) -> dict[str, Any]:
    """`experts` and `topk` count the shared expert, which is the last and has weight 1.

    With `expert_parallel`, this GPU has the second half of the routed experts, and each token has a masked slot more.
    """
    if model_dim % 256 or inter_dim % 256:
        raise ValueError("model_dim and inter_dim must be multiples of 256")
    elsewhere = experts - 1 if expert_parallel else 0
    shared = elsewhere + experts - 1
    routed = mxfp4.choose_experts(tokens, shared, topk - 1, routing)
    fixed = torch.tensor([shared, shared + 1] if expert_parallel else [shared], dtype=torch.int32).expand(tokens, -1)
    w1 = mxfp4.random_weights(experts, 2 * inter_dim, model_dim, blank)
    w2 = mxfp4.random_weights(experts, model_dim, inter_dim, blank)
    arguments: dict[str, Any] = {
        "hidden_states": torch.randn(tokens, model_dim, dtype=torch.bfloat16) / 4,
        "w1": w1.values,
        "w1_scale": w1.scales,
        "w2": w2.values,
        "w2_scale": w2.scales,
        "topk_ids": torch.cat([routed.experts, fixed], dim=1),
        "topk_weight": torch.cat([routed.weights * _ROUTED_SCALE, torch.ones(fixed.shape)], dim=1),
    }
    if bias:  # Each is a third or so of what it is added to.
        arguments["bias1"] = torch.randn(experts, 2 * inter_dim) * math.sqrt(model_dim) / 50
        arguments["bias2"] = torch.randn(experts, model_dim) * math.sqrt(inter_dim) * model_dim / 7000
    if swiglu_limit:
        arguments["swiglu_limit"] = float(swiglu_limit)
    if expert_parallel:
        arguments["expert_mask"] = torch.tensor([0] * elsewhere + [1] * experts + [0], dtype=torch.int32)
    return arguments


def call(w1: Tensor, w1_scale: Tensor, w2: Tensor, w2_scale: Tensor, **arguments: Any) -> Tensor:
    w1, w2 = w1.view(dtypes.fp4x2), w2.view(dtypes.fp4x2)
    w1.is_shuffled = w2.is_shuffled = True
    return moe.fused_moe(
        w1=w1,
        w1_scale=w1_scale.view(dtypes.fp8_e8m0),
        w2=w2,
        w2_scale=w2_scale.view(dtypes.fp8_e8m0),
        activation=ActivationType.Silu,
        quant_type=QuantType.per_1x32,
        **arguments,
    )


class _Rounding(NamedTuple):
    """One of the ways in which aiter's kernels round the activations."""

    name: str
    is_fp4: bool
    has_bf16_between_stages: bool
    split_k: int = 1
    """So many parts of stage 1's sums are added up in bf16."""


def _roundings(pieces: int) -> list[_Rounding]:
    roundings = [_Rounding("bf16 activations", False, True)]
    for split_k in (1, *_FLYDSL_SPLITS):
        if pieces % split_k == 0:
            name = "fp4 activations" if split_k == 1 else f"fp4 activations, split-K {split_k}"
            roundings.append(_Rounding(name, True, True, split_k))
            roundings.append(_Rounding(f"{name}, quantised inside stage 1", True, False, split_k))
    return roundings


class _Answer(NamedTuple):
    rounding: _Rounding
    options: dict[str, Any]
    out: Tensor


def reference(
    hidden_states: Tensor,
    w1: Tensor,
    w1_scale: Tensor,
    w2: Tensor,
    w2_scale: Tensor,
    topk_ids: Tensor,
    topk_weight: Tensor,
    expert_mask: Tensor | None = None,
    **options: Any,
) -> OneOf:
    """One answer for each rounding. Where stock aiter itself drops an option, the answers without it count too."""
    meanings = {"": options}
    dropped = _dropped_by_aiter(topk_ids, w1, w2, MoeCall(tuple(options), expert_mask is not None))
    if dropped:
        kept = {name: value for name, value in options.items() if name not in dropped}
        meanings[f", without {' and '.join(dropped)} as in stock aiter"] = kept
    pieces = 1
    if len(hidden_states) <= _MOST_TOKENS_FOR_SPLIT_K:
        pieces = math.gcd(hidden_states.shape[1] // 256, math.lcm(*_FLYDSL_SPLITS))
    answers = {}
    for remark, meaning in meanings.items():
        for rounding in _roundings(pieces):
            answers[rounding.name + remark] = _Answer(rounding, meaning, torch.zeros(hidden_states.shape))

    if expert_mask is not None:
        topk_ids = torch.where(expert_mask != 0, expert_mask.cumsum(0) - 1, -1)[topk_ids.long()]
    both_inputs = torch.stack([hidden_states.float(), mxfp4.rounded(hidden_states, _scale_limit())])
    for expert in topk_ids[topk_ids >= 0].unique().tolist():
        tokens, slots = (topk_ids == expert).nonzero(as_tuple=True)
        projections = mxfp4.times_expert_in_pieces(both_inputs[:, tokens], w1, w1_scale, expert, pieces)
        from_bf16, from_fp4 = projections.unbind(1)
        activated = []
        for answer in answers.values():
            activated.append(_activate(from_fp4 if answer.rounding.is_fp4 else from_bf16, expert, answer))
        all_products = mxfp4.times_expert(torch.stack(activated), w2, w2_scale, expert)
        for answer, products in zip(answers.values(), all_products):
            if "bias2" in answer.options:
                products += answer.options["bias2"][expert]
            answer.out.index_add_(0, tokens, products * topk_weight[tokens, slots, None])
    return OneOf({name: answer.out for name, answer in answers.items()})


def _summed(pieces: Tensor, split_k: int) -> Tensor:
    if split_k == 1:
        return pieces.sum(dim=0)
    total = torch.zeros(pieces.shape[1:], dtype=torch.bfloat16)
    for part in pieces.chunk(split_k):
        total += part.sum(dim=0).bfloat16()
    return total.float()


def _activate(pieces: Tensor, expert: int, answer: _Answer) -> Tensor:
    projections = _summed(pieces, answer.rounding.split_k)
    if "bias1" in answer.options:
        projections = projections + answer.options["bias1"][expert]
    gate, up = projections.chunk(2, dim=1)
    limit = answer.options.get("swiglu_limit", math.inf)
    activated = torch.nn.functional.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit)
    if answer.rounding.has_bf16_between_stages:
        activated = activated.bfloat16().float()
    if answer.rounding.is_fp4:
        activated = mxfp4.rounded(activated, _scale_limit())
    return activated


def _scale_limit() -> float:
    """aiter has had three rules for a group's scale. They differ in how near to 6, or past it, a peak may come."""
    quantiser = getattr(moe, "fused_dynamic_mxfp4_quant_moe_sort", None)
    if quantiser and "triton" in quantiser.__module__:
        return 7.0
    if rounds_scales_up():
        return math.nextafter(6.0, 7.0)
    return 6.0


def _dropped_by_aiter(topk_ids: Tensor, w1: Tensor, w2: Tensor, moe_call: MoeCall) -> list[str]:
    """A reference runs only on the original side, so this is stock aiter's choice."""
    if not moe_call.options:
        return []
    arguments = {
        "token": moe.get_padded_M(len(topk_ids)),
        "model_dim": w2.shape[1],
        "inter_dim": w1.shape[1] // 2,
        "expert": len(w1),
        "topk": topk_ids.shape[1],
        "dtype": dtypes.bf16,
        "q_dtype_a": dtypes.fp4x2,
        "q_dtype_w": dtypes.fp4x2,
        "q_type": QuantType.per_1x32,
        "use_g1u1": True,
        "activation": ActivationType.Silu,
        "doweight_stage1": False,
        "hidden_pad": 0,
        "intermediate_pad": 0,
        "is_ep": moe_call.is_expert_parallel,
        "has_stage2_bias": "bias2" in moe_call.options,
        "bias1": None,
        "bias2": None,
    }
    taken = {name: value for name, value in arguments.items() if choice.takes(moe.get_2stage_cfgs, name)}
    return choice.dropped_options(moe, moe.get_2stage_cfgs(**taken), moe_call)
