"""The gated activations. Each row of the input holds the gate values, and then the up values."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

_SWIGLU_LIMIT = 7.0
_SWIGLU_SLOPE = 1.702


def silu_and_mul(out: Tensor, input: Tensor, limit: float = 0.0) -> None:
    gate, up = input.float().chunk(2, dim=-1)
    if limit > 0:
        gate, up = gate.clamp(max=limit).to(input.dtype).float(), up.clamp(-limit, limit)
    out.copy_((torch.nn.functional.silu(gate) * up).view(out.shape))


def swiglu_and_mul(out: Tensor, input: Tensor) -> None:
    gate, up = input.float().chunk(2, dim=-1)
    gate, up = gate.clamp(max=_SWIGLU_LIMIT), up.clamp(-_SWIGLU_LIMIT, _SWIGLU_LIMIT)
    out.copy_((gate * torch.sigmoid(_SWIGLU_SLOPE * gate) * (up + 1)).view(out.shape))


def silu_and_mul_bias(out: Tensor, input: Tensor, expert_ids: Tensor, bias: Tensor) -> None:
    _with_bias(silu_and_mul, out, input, expert_ids, bias)


def swiglu_and_mul_bias(out: Tensor, input: Tensor, expert_ids: Tensor, bias: Tensor) -> None:
    _with_bias(swiglu_and_mul, out, input, expert_ids, bias)


def _with_bias(
    activate: Callable[[Tensor, Tensor], None], out: Tensor, input: Tensor, expert_ids: Tensor, bias: Tensor
) -> None:
    """A row whose expert has no bias here, as on another GPU, becomes zero."""
    experts = expert_ids.flatten().long()
    is_known = (experts >= 0) & (experts < len(bias))
    activate(out, input.reshape(len(experts), -1).float() + bias[experts * is_known])
    out.view(len(experts), -1)[~is_known] = 0
