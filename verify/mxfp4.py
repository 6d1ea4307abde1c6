"""What the MoE workloads share: routing, random MXFP4 data, aiter's layouts, and plain-torch dequantisation."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

ROUTINGS = ("uniform", "skewed", "empty-expert")
_FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
_PAIRS = torch.stack([_FP4.repeat(16), _FP4.repeat_interleave(16)], dim=1).view(torch.int64).flatten()


class Routing(NamedTuple):
    """Rows sorted by expert, as aiter's moe_sorting leaves them."""

    row_ids: Any
    """token | slot << 24; padding is tokens | topk << 24."""
    row_weights: Any
    block_experts: Any
    valid: Any
    """The rows in use, and the tokens."""


def choose_experts(tokens: int, experts: int, topk: int, routing: str) -> tuple[Any, Any]:
    """Each token's experts and their weights."""
    if routing not in ROUTINGS:
        raise ValueError(f"routing is one of {', '.join(ROUTINGS)}, not {routing!r}")
    if topk > experts - (routing == "empty-expert"):
        raise ValueError(f"{experts} experts are too few for topk = {topk} with {routing} routing")
    scores = torch.rand(tokens, experts)
    if routing == "skewed":
        scores *= 0.6 ** torch.arange(experts)
    if routing == "empty-expert":
        scores[:, experts // 2] = -1
    return scores.topk(topk).indices.int(), torch.rand(tokens, topk).softmax(dim=1)


def sort_rows(chosen: Any, weights: Any, experts: int, block: int) -> Routing:
    tokens, topk = chosen.shape
    rows = -(-(tokens * topk + experts * block - topk) // block) * block
    counts = chosen.flatten().bincount(minlength=experts)
    blocks = -(-counts // block)
    order = chosen.flatten().argsort(stable=True)
    gaps = (blocks * block - counts).cumsum(0) - (blocks * block - counts)
    places = torch.arange(len(order)) + gaps.repeat_interleave(counts)
    row_ids, row_weights = torch.full((rows,), tokens | topk << 24, dtype=torch.int32), torch.zeros(rows)
    row_ids[places], row_weights[places] = (order // topk | order % topk << 24).int(), weights.flatten()[order]
    block_experts = torch.zeros(rows // block, dtype=torch.int32)
    block_experts[: blocks.sum()] = torch.arange(experts, dtype=torch.int32).repeat_interleave(blocks)
    return Routing(row_ids, row_weights, block_experts, torch.tensor([blocks.sum() * block, tokens], dtype=torch.int32))


def rows_by_expert(row_ids: Any, block_experts: Any, tokens: int) -> Iterator[tuple[int, Any, Any, Any]]:
    """For each expert that has any: its sorted rows, and their tokens and slots."""
    experts = block_experts.repeat_interleave(len(row_ids) // len(block_experts))
    is_real = (row_ids & 0xFFFFFF) < tokens
    for expert in experts[is_real].unique().tolist():
        rows = (is_real & (experts == expert)).nonzero().flatten()
        yield expert, rows, (row_ids[rows] & 0xFFFFFF).long(), (row_ids[rows] >> 24).long()


def random_bytes(*shape: int, seed: int | None = None, blank: bool = False) -> Any:
    if blank:
        return torch.empty(shape, dtype=torch.uint8)
    source = np.random.SFC64(int(torch.randint(1 << 31, ())) if seed is None else seed)
    count = int(np.prod(shape))
    return torch.from_numpy(source.random_raw(-(-count // 8)).view(np.uint8)[:count].reshape(shape))


def random_values(dtype: str, *shape: int, blank: bool = False) -> Any:
    """Packed fp4, or fp8 of about the same size."""
    if dtype == "fp4":
        return random_bytes(*shape[:-1], shape[-1] // 2, blank=blank)
    if dtype != "fp8":
        raise ValueError(f"the activations' dtype is fp4 or fp8, not {dtype!r}")
    return torch.empty(shape, dtype=torch.float8_e4m3fn) if blank else (3 * torch.randn(shape)).to(torch.float8_e4m3fn)


def random_scales(*shape: int, seed: int | None = None, blank: bool = False) -> Any:
    """Four neighbouring powers of two, so that a wrong scale byte shows."""
    scales = random_bytes(*shape, seed=seed, blank=blank)
    return scales if blank else scales.bitwise_and_(3).add_(121)


@functools.lru_cache(maxsize=2)
def random_weights(experts: int, n: int, k: int, blank: bool = False) -> tuple[Any, Any]:
    """Random in any layout. The cases of one shape share them, since they are most of the data."""
    return random_bytes(experts, n, k // 2, seed=1, blank=blank), random_scales(
        experts * n, k // 32, seed=2, blank=blank
    )


def dequantise(values: Any, scales: Any) -> Any:
    """The low nibble comes first, and each scale byte is the exponent of 32 values."""
    if values.dtype == torch.uint8:
        numbers = _PAIRS.index_select(0, values.flatten().int()).view(torch.float32)
    else:
        numbers = values.float()
    return numbers.view(*scales.shape, 32).mul_(torch.exp2(scales.float() - 127)[..., None]).flatten(-2)


def unshuffle_weight(weight: Any) -> Any:
    """Undoes aiter's shuffle_weight(layout=(16, 16)): 16 rows take turns, 16 bytes at a time."""
    rows, row_bytes = weight.shape
    return weight.view(rows // 16, row_bytes // 16, 16, 16).transpose(1, 2).reshape(rows, row_bytes)


def unshuffle_scales(scales: Any) -> Any:
    """Undoes aiter's e8m0_shuffle. A dword holds rows r and r + 16 of columns c and c + 4."""
    rows, columns = scales.shape
    return scales.view(rows // 32, columns // 8, 4, 16, 2, 2).permute(0, 5, 3, 1, 4, 2).reshape(rows, columns)


def shuffle_scales(scales: Any) -> Any:
    rows, columns = scales.shape
    return scales.view(rows // 32, 2, 16, columns // 8, 2, 4).permute(0, 3, 5, 2, 4, 1).reshape(rows, columns)


def times_weight(values: Any, weight: Any, scales: Any) -> Any:
    """values @ weight.T for one expert's weight in aiter's layout, a slab at a time to stay in the CPU's cache."""
    slabs = zip(weight.split(512), scales.split(512))
    return torch.cat(
        [values @ dequantise(unshuffle_weight(slab), unshuffle_scales(own)).T for slab, own in slabs], dim=1
    )
