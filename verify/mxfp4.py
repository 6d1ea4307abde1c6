"""What the MoE workloads share: routing, random MXFP4 data, aiter's layouts, and the format in plain torch."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

ROUTINGS = ("uniform", "skewed", "empty-expert")
GROUP = 32
"""The values that share a scale."""

_SLOT_SHIFT = 24
_SLAB_ROWS = 512  # So many rows of a weight, as float32, stay in the CPU's cache.
_FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
_PAIRS = torch.stack([_FP4.repeat(16), _FP4.repeat_interleave(16)], dim=1).view(torch.int64).flatten()
"""The two float32 values of each byte, as one word."""


class Choices(NamedTuple):
    """One row for each token."""

    experts: Tensor
    weights: Tensor


class Routing(NamedTuple):
    """Rows sorted by expert, as aiter's moe_sorting leaves them."""

    row_ids: Tensor
    """token | slot << 24; padding is tokens | topk << 24."""
    row_weights: Tensor
    block_experts: Tensor
    valid: Tensor
    """The rows in use, and the tokens."""


class ExpertRows(NamedTuple):
    expert: int
    rows: Tensor
    tokens: Tensor
    slots: Tensor


class Weights(NamedTuple):
    values: Tensor
    scales: Tensor


def round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def choose_experts(tokens: int, experts: int, topk: int, routing: str) -> Choices:
    if routing not in ROUTINGS:
        raise ValueError(f"routing is one of {', '.join(ROUTINGS)}, not {routing!r}")
    available = experts - 1 if routing == "empty-expert" else experts
    if topk > available:
        raise ValueError(f"{experts} experts are too few for topk = {topk} with {routing} routing")
    scores = torch.rand(tokens, experts)
    if routing == "skewed":
        scores *= 0.6 ** torch.arange(experts)
    if routing == "empty-expert":
        scores[:, experts // 2] = -1
    return Choices(scores.topk(topk).indices.int(), torch.rand(tokens, topk).softmax(dim=1))


def sort_rows(chosen: Tensor, weights: Tensor, experts: int, block: int) -> Routing:
    tokens, topk = chosen.shape
    capacity = round_up(tokens * topk + experts * block - topk, block)
    counts = chosen.flatten().bincount(minlength=experts)
    blocks = (counts + block - 1) // block
    padding = blocks * block - counts
    padding_before = padding.cumsum(0) - padding

    order = chosen.flatten().argsort(stable=True)
    places = torch.arange(len(order)) + padding_before.repeat_interleave(counts)
    row_ids = torch.full((capacity,), tokens | (topk << _SLOT_SHIFT), dtype=torch.int32)
    row_ids[places] = ((order // topk) | ((order % topk) << _SLOT_SHIFT)).int()
    row_weights = torch.zeros(capacity)
    row_weights[places] = weights.flatten()[order]

    used_blocks = int(blocks.sum())
    block_experts = torch.zeros(capacity // block, dtype=torch.int32)
    block_experts[:used_blocks] = torch.arange(experts, dtype=torch.int32).repeat_interleave(blocks)
    return Routing(row_ids, row_weights, block_experts, torch.tensor([used_blocks * block, tokens], dtype=torch.int32))


def rows_by_expert(row_ids: Tensor, block_experts: Tensor, token_count: int) -> Iterator[ExpertRows]:
    """For each expert that has any rows."""
    experts = block_experts.repeat_interleave(len(row_ids) // len(block_experts))
    tokens = (row_ids & ((1 << _SLOT_SHIFT) - 1)).long()
    slots = (row_ids >> _SLOT_SHIFT).long()
    is_real = tokens < token_count
    for expert in experts[is_real].unique().tolist():
        rows = (is_real & (experts == expert)).nonzero().flatten()
        yield ExpertRows(expert, rows, tokens[rows], slots[rows])


def random_bytes(*shape: int, seed: int | None = None, blank: bool = False) -> Tensor:
    """By NumPy's fastest generator, which fills a gigabyte in half a second."""
    if blank:
        return torch.empty(shape, dtype=torch.uint8)
    if seed is None:
        seed = int(torch.randint(1 << 31, ()))
    count = math.prod(shape)
    words = np.random.SFC64(seed).random_raw(math.ceil(count / 8))
    return torch.from_numpy(words.view(np.uint8)[:count].reshape(shape))


def random_values(dtype: str, *shape: int, blank: bool = False) -> Tensor:
    """Packed fp4, or fp8 of about the same size."""
    if dtype == "fp4":
        return random_bytes(*shape[:-1], shape[-1] // 2, blank=blank)
    if dtype != "fp8":
        raise ValueError(f"the activations' dtype is fp4 or fp8, not {dtype!r}")
    values = random_bytes(*shape, blank=blank)
    if not blank:
        values.bitwise_and_(0b1001_1111).add_(0b0010_1000)  # Either sign, and magnitudes from 0.25 to 3.75
    return values.view(torch.float8_e4m3fn)


def random_scales(*shape: int, seed: int | None = None, blank: bool = False) -> Tensor:
    """Four neighbouring powers of two, so that a wrong scale byte shows."""
    scales = random_bytes(*shape, seed=seed, blank=blank)
    if not blank:
        scales.bitwise_and_(3).add_(121)
    return scales


@functools.lru_cache(maxsize=2)
def random_weights(experts: int, n: int, k: int, blank: bool = False) -> Weights:
    """Random in any layout. The cases of one shape share them, since they are most of the data."""
    values = random_bytes(experts, n, k // 2, seed=1, blank=blank)
    return Weights(values, random_scales(experts * n, k // GROUP, seed=2, blank=blank))


def dequantise(values: Tensor, scales: Tensor) -> Tensor:
    """The low nibble comes first, and each scale byte is the exponent of a group."""
    if values.dtype == torch.uint8:
        numbers = _PAIRS.index_select(0, values.flatten().int()).view(torch.float32)
    else:
        numbers = values.float()
    factors = torch.exp2(scales.float() - 127)
    return numbers.view(*scales.shape, GROUP).mul_(factors[..., None]).flatten(-2)


def rounded(values: Tensor, scale_limit: float) -> Tensor:
    """The values as MXFP4 holds them. Each group gets the least scale that brings its peak below `scale_limit`."""
    groups = values.float().unflatten(-1, (-1, GROUP))
    peaks = groups.abs().amax(dim=-1, keepdim=True).clamp(min=1e-10)
    scales = torch.exp2(torch.frexp(peaks.double() / scale_limit).exponent.float())
    scaled = groups / scales
    steps = torch.where(scaled.abs() < 2, 0.5, torch.where(scaled.abs() < 4, 1.0, 2.0))
    nearest = ((scaled / steps).round() * steps).clamp(-6, 6)
    return (nearest * scales).flatten(-2)


def unshuffle_weight(weight: Tensor) -> Tensor:
    """Undoes aiter's shuffle_weight(layout=(16, 16)): 16 rows take turns, 16 bytes at a time."""
    rows, row_bytes = weight.shape
    return weight.view(rows // 16, row_bytes // 16, 16, 16).transpose(1, 2).reshape(rows, row_bytes)


def unshuffle_scales(scales: Tensor) -> Tensor:
    """Undoes aiter's e8m0_shuffle. A dword holds rows r and r + 16 of columns c and c + 4."""
    rows, columns = scales.shape
    return scales.view(rows // 32, columns // 8, 4, 16, 2, 2).permute(0, 5, 3, 1, 4, 2).reshape(rows, columns)


def shuffle_scales(scales: Tensor) -> Tensor:
    rows, columns = scales.shape
    return scales.view(rows // 32, 2, 16, columns // 8, 2, 4).permute(0, 3, 5, 2, 4, 1).reshape(rows, columns)


def times_weight(values: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    """values @ weight.T, for one expert's weight in aiter's layout."""
    return torch.cat([values @ slab.T for slab in _slabs(weight, scales)], dim=-1)


def times_expert(values: Tensor, weights: Tensor, scales: Tensor, expert: int) -> Tensor:
    """The same, given the weights and scales of all experts."""
    return times_weight(values, weights[expert], scales.chunk(len(weights))[expert])


def times_expert_in_pieces(values: Tensor, weights: Tensor, scales: Tensor, expert: int, pieces: int) -> Tensor:
    """The same before the last sum: a new first axis has the product over each of so many equal pieces of K."""
    products = []
    for slab in _slabs(weights[expert], scales.chunk(len(weights))[expert]):
        operands = [each.unflatten(-1, (pieces, -1)) for each in (values, slab)]
        products.append(torch.einsum("...pk,npk->p...n", *operands))
    return torch.cat(products, dim=-1)


def _slabs(weight: Tensor, scales: Tensor) -> Iterator[Tensor]:
    for slab, slab_scales in zip(weight.split(_SLAB_ROWS), scales.split(_SLAB_ROWS)):
        yield dequantise(unshuffle_weight(slab), unshuffle_scales(slab_scales))
