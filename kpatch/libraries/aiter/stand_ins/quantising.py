"""Quantising activations to MXFP4 or MXFP8, and putting their scales in the order of the sorted rows."""

from __future__ import annotations

import torch
from torch import Tensor

from kpatch.errors import UnsupportedError
from kpatch.libraries.aiter.stand_ins.layouts import FP4_MAGNITUDES, GROUP, SortedRows, as_bytes, scale_offsets
from kpatch.libraries.aiter.versions import rounds_scales_up

_SMALLEST_PEAK = 1e-10
_MANTISSA_BITS = 23


def quantise_groups(
    out: Tensor,
    input: Tensor,
    scales: Tensor,
    group_size: int = GROUP,
    shuffle_scale: bool = True,
    num_rows: Tensor | None = None,
    num_rows_factor: int = 1,
) -> None:
    rows = input.reshape(-1, input.shape[-1])
    if num_rows is not None:
        rows = rows[: int(num_rows) * num_rows_factor]
    values, exponents = _quantise(rows, out, scales, group_size)
    as_bytes(out).view(-1, values.shape[1])[: len(rows)] = values
    if shuffle_scale:
        as_bytes(scales).view(-1)[scale_offsets(torch.arange(len(rows)), exponents.shape[1])] = exponents
    else:
        as_bytes(scales).view(-1, exponents.shape[1])[: len(rows)] = exponents


def quantise_and_sort(
    out: Tensor,
    scales: Tensor,
    input: Tensor,
    sorted_ids: Tensor,
    num_valid_ids: Tensor,
    token_num: int,
    block_m: int,
    group_size: int = GROUP,
    sorted_weights: Tensor | None = None,
) -> None:
    """The values stay in their rows, and only those that some sorted row refers to are written."""
    rows = input.reshape(-1, input.shape[-1])
    used = SortedRows.of(sorted_ids, num_valid_ids, token_num)
    sources = used.sources(len(rows) // token_num)
    values, exponents = _quantise(rows[sources], out, scales, group_size)
    has_weight = torch.ones(len(sources), dtype=torch.bool)
    if sorted_weights is not None:
        has_weight = sorted_weights[used.places] != 0
    exponents[~has_weight] = 0
    as_bytes(out)[sources[~has_weight]] = 0
    as_bytes(out)[sources[has_weight]] = values[has_weight]
    as_bytes(scales).view(-1)[scale_offsets(used.places, exponents.shape[1])] = exponents


def sort_scales(
    out_scale: Tensor, scale: Tensor, sorted_ids: Tensor, num_valid_ids: Tensor, token_num: int, cols: int
) -> None:
    groups = (cols + GROUP - 1) // GROUP
    exponents = as_bytes(scale).reshape(-1, groups)
    used = SortedRows.of(sorted_ids, num_valid_ids, token_num)
    sources = used.sources(len(exponents) // token_num)
    as_bytes(out_scale).view(-1)[scale_offsets(used.places, groups)] = exponents[sources]


def _quantise(rows: Tensor, out: Tensor, scales: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
    """The bytes of the values in the format of `out`, and the exponent byte of each group."""
    if group_size != GROUP or scales.element_size() != 1:
        raise UnsupportedError("the stand-in for aiter's group quantiser knows only E8M0 scales for 32 values each")
    groups = rows.float().unflatten(1, (-1, GROUP))
    peaks = groups.abs().amax(dim=2).clamp(min=_SMALLEST_PEAK)
    is_fp8 = out.dtype in (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
    exponents = _exponents(peaks, torch.finfo(out.dtype).max if is_fp8 else FP4_MAGNITUDES[-1])
    scaled = (groups / torch.exp2(exponents - 127.0)[..., None]).flatten(1)
    values = as_bytes(scaled.to(out.dtype)) if is_fp8 else _to_fp4(scaled)
    return values, exponents.to(torch.uint8)


def _exponents(peaks: Tensor, largest: float) -> Tensor:
    if rounds_scales_up():
        bits = (peaks * torch.tensor(1 / largest)).view(torch.int32)
        return (bits + (1 << _MANTISSA_BITS) - 1) >> _MANTISSA_BITS
    bits = peaks.view(torch.int32)  # The older rule is a quarter of the nearest power of two.
    return ((bits + (1 << (_MANTISSA_BITS - 1))) >> _MANTISSA_BITS) - 2


def _to_fp4(numbers: Tensor) -> Tensor:
    """Rounds to the nearest, and a tie to the even code."""
    magnitudes = torch.tensor(FP4_MAGNITUDES)
    midpoints = (magnitudes[:-1] + magnitudes[1:]) / 2
    lower = torch.bucketize(numbers.abs(), midpoints)
    upper = torch.bucketize(numbers.abs(), midpoints, right=True)
    codes = torch.where(lower % 2 == 0, lower, upper) + 8 * numbers.signbit()
    return (codes[:, 0::2] | (codes[:, 1::2] << 4)).to(torch.uint8)
