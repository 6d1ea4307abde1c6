"""CK's and CK Tile's two GEMMs of the MoE, for MXFP4 weights and for weights that are not quantised.

They refuse what the real ones refuse or get wrong. The counts of padding only let CK Tile skip zeros.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kpatch.errors import UnsupportedError
from kpatch.libraries.aiter.moe.registry import parse_ck_name
from kpatch.libraries.aiter.stand_ins import layouts
from kpatch.libraries.aiter.stand_ins.layouts import GROUP, SortedRows, as_bytes

_UNQUANTISED, _MXFP4 = 0, 3  # aiter's QuantType
_SILU, _GELU = 0, 1  # aiter's ActivationType
_ACTIVATIONS = {_SILU: torch.nn.functional.silu, _GELU: torch.nn.functional.gelu}
_SLAB_ROWS = 512  # So many rows of a weight, as float32, stay in the CPU's cache.


@dataclass(frozen=True)
class _Operands:
    activations: Tensor
    """One row for each token, or one for each token and slot."""
    activation_scales: Tensor | None
    weights: Tensor
    weight_scales: Tensor | None
    is_shuffled: bool = True

    def product(self, expert: int, rows: SortedRows, parts: int = 1) -> Tensor:
        """For each of `parts` equal pieces of K: the rows times the expert's weight."""
        pieces = self._activations_of(rows).unflatten(1, (parts, -1))
        products = []
        for first in range(0, self.weights.shape[1], _SLAB_ROWS):
            slab = self._weight_slab(expert, first).unflatten(1, (parts, -1))
            products.append(torch.einsum("rpk,npk->prn", pieces, slab))
        return torch.cat(products, dim=2)

    def _activations_of(self, rows: SortedRows) -> Tensor:
        rows_per_token = self.activations.shape[1] if self.activations.dim() == 3 else 1
        sources = rows.sources(rows_per_token)
        if self.activation_scales is None:
            return self.activations.flatten(0, -2)[sources].float()
        return _dequantised(as_bytes(self.activations).flatten(0, -2)[sources], self.activation_scales, rows.places)

    def _weight_slab(self, expert: int, first: int) -> Tensor:
        slab = self.weights[expert, first : first + _SLAB_ROWS]
        if self.is_shuffled:
            slab = layouts.unshuffled(slab)
        if self.weight_scales is None:
            return slab.float()
        rows = expert * self.weights.shape[1] + first + torch.arange(len(slab))
        return _dequantised(slab, self.weight_scales, rows)


def _dequantised(packed: Tensor, shuffled_scales: Tensor, rows: Tensor) -> Tensor:
    offsets = layouts.scale_offsets(rows, packed.shape[1] * 2 // GROUP)
    return layouts.from_mxfp4(packed, as_bytes(shuffled_scales).view(-1)[offsets])


def _by_expert(
    sorted_ids: Tensor, block_experts: Tensor, num_valid_ids: Tensor, tokens: int, block_m: int
) -> Iterator[tuple[int, SortedRows]]:
    rows = SortedRows.of(sorted_ids, num_valid_ids, tokens)
    experts = block_experts[rows.places // block_m]
    for expert in experts.unique().tolist():
        yield expert, rows.where(experts == expert)


def _add_to_tokens(out: Tensor, rows: SortedRows, products: Tensor, weights: Tensor | None) -> None:
    if weights is not None:
        products = products * weights[rows.places, None]
    out.index_add_(0, rows.tokens, products.to(out.dtype))  # As the kernels' atomics do, each addition rounds.


def _check_ck(name: str | None, block_m: int, quant_type: int, activations: Tensor, weights: Tensor) -> None:
    if quant_type not in (_UNQUANTISED, _MXFP4):
        raise UnsupportedError("the stand-ins for CK's MoE kernels know only MXFP4 and unquantised weights")
    if activations.dtype != weights.dtype:
        raise RuntimeError(f"CK has no MoE kernel for {activations.dtype} activations and {weights.dtype} weights")
    parts = parse_ck_name(name or "")
    if parts and parts.rows != block_m:
        raise RuntimeError(
            f"{name} takes blocks of {parts.rows} rows, and the tokens are sorted in blocks of {block_m}"
        )
    if quant_type == _MXFP4 and block_m not in (32, 64, 128):
        raise RuntimeError(f"CK has no MXFP4 kernel for block_m {block_m}")


def ck_stage1(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    out: Tensor,
    topk: int,
    kernelName: str | None,
    w1_scale: Tensor | None,
    a1_scale: Tensor | None,
    block_m: int,
    sorted_weights: Tensor | None,
    quant_type: int,
    activation: int,
    splitk: int | None = 1,
    use_non_temporal_load: bool = False,
    dst_type: str | None = None,
    is_shuffled: bool | None = None,
) -> None:
    _check_ck(kernelName, block_m, quant_type, hidden_states, w1)
    if activation not in _ACTIVATIONS or (splitk or 1) > 1:
        raise UnsupportedError("the stand-in for CK's MoE stage 1 knows only SiLU and GELU, without split-K")
    operands = _Operands(hidden_states, a1_scale, w1, w1_scale, _reads_shuffled(w1, quant_type, is_shuffled))
    for expert, rows in _by_expert(sorted_token_ids, sorted_expert_ids, num_valid_ids, len(hidden_states), block_m):
        (products,) = operands.product(expert, rows)
        if sorted_weights is not None:
            products *= sorted_weights[rows.places, None]
        gate, up = products.chunk(2, dim=1)
        out[rows.tokens, rows.slots] = (_ACTIVATIONS[activation](gate) * up).to(out.dtype)


def ck_stage2(
    inter_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    out: Tensor,
    topk: int,
    kernelName: str | None,
    w2_scale: Tensor | None,
    a2_scale: Tensor | None,
    block_m: int,
    sorted_weights: Tensor | None,
    quant_type: int,
    activation: int,
    use_non_temporal_load: bool = False,
    is_shuffled: bool | None = None,
) -> None:
    _check_ck(kernelName, block_m, quant_type, inter_states, w2)
    operands = _Operands(inter_states, a2_scale, w2, w2_scale, _reads_shuffled(w2, quant_type, is_shuffled))
    for expert, rows in _by_expert(sorted_token_ids, sorted_expert_ids, num_valid_ids, len(inter_states), block_m):
        (products,) = operands.product(expert, rows)
        _add_to_tokens(out, rows, products, sorted_weights)


def _reads_shuffled(weights: Tensor, quant_type: int, is_shuffled: bool | None) -> bool:
    """Only for MXFP4 has CK kernels for plain weights. An older aiter tells by an attribute of the tensor."""
    if quant_type != _MXFP4:
        return True
    if is_shuffled is None:
        return bool(getattr(weights, "is_shuffled", False))
    return is_shuffled


def _check_ck_tile(activations: Tensor, weights: Tensor, out: Tensor, block_m: int) -> None:
    if activations.element_size() != 2 or weights.element_size() != 1:
        raise UnsupportedError("the stand-ins for CK Tile's MoE kernels know only bf16 activations with MXFP4 weights")
    if out.dtype != torch.bfloat16:
        raise RuntimeError(f"CK Tile launches nothing for an output of {out.dtype}")
    if block_m not in (16, 32, 64):
        raise RuntimeError(f"CK Tile has no MoE kernel for block_m {block_m}")


def ck_tile_stage1(
    XQ: Tensor,
    WQ: Tensor,
    Y: Tensor,
    sorted_ids: Tensor,
    sorted_expert_ids: Tensor,
    max_token_ids: Tensor,
    topk: int,
    n_padded_zeros: int,
    k_padded_zeros: int,
    w_scale: Tensor,
    block_m: int,
    activation: int = _SILU,
    split_k: int = 1,
) -> None:
    """With split-K it is a plain GEMM that adds to Y. The activation is left to another kernel."""
    _check_ck_tile(XQ, WQ, Y, block_m)
    if split_k <= 1:
        raise UnsupportedError("the stand-in for CK Tile's MoE stage 1 knows only split-K")
    operands = _Operands(XQ, None, WQ, w_scale)
    for expert, rows in _by_expert(sorted_ids, sorted_expert_ids, max_token_ids, len(XQ), block_m):
        for part in operands.product(expert, rows, split_k):
            Y[rows.sources(topk)] += part.to(Y.dtype)


def ck_tile_stage2(
    XQ: Tensor,
    WQ: Tensor,
    Y: Tensor,
    sorted_ids: Tensor,
    sorted_expert_ids: Tensor,
    max_token_ids: Tensor,
    topk: int,
    n_padded_zeros: int,
    k_padded_zeros: int,
    topk_weight: Tensor | None,
    w_scale: Tensor,
    exp_bias: Tensor | None,
    block_m: int,
    activation: int = _SILU,
) -> None:
    _check_ck_tile(XQ, WQ, Y, block_m)
    operands = _Operands(XQ, None, WQ, w_scale)
    for expert, rows in _by_expert(sorted_ids, sorted_expert_ids, max_token_ids, len(XQ), block_m):
        (products,) = operands.product(expert, rows)
        if exp_bias is not None:
            products += exp_bias[expert]
        _add_to_tokens(Y, rows, products, topk_weight)
