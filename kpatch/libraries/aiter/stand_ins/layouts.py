"""How aiter lays out sorted rows, MXFP4 values, scales and weights."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

GROUP = 32
"""The values that share a scale."""
SLOT_SHIFT = 24
"""A sorted id has the token in its low bits, and above them the token's top-k slot."""
FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


@dataclass(frozen=True)
class SortedRows:
    """The sorted rows that are no padding."""

    places: Tensor
    tokens: Tensor
    slots: Tensor

    @classmethod
    def of(cls, sorted_ids: Tensor, num_valid_ids: Tensor, token_count: int) -> SortedRows:
        ids = sorted_ids[: int(num_valid_ids[0])].long()
        tokens = ids & ((1 << SLOT_SHIFT) - 1)
        places = (tokens < token_count).nonzero().flatten()
        return cls(places, tokens[places], ids[places] >> SLOT_SHIFT)

    def where(self, mask: Tensor) -> SortedRows:
        return SortedRows(self.places[mask], self.tokens[mask], self.slots[mask])

    def sources(self, rows_per_token: int) -> Tensor:
        """Their rows in a tensor that has one row for each token, or one for each token and slot."""
        if rows_per_token == 1:
            return self.tokens
        return self.tokens * rows_per_token + self.slots


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.view(torch.uint8)


def scale_offsets(rows: Tensor, groups: int) -> Tensor:
    """Where the shuffled layout has each scale of these rows. It holds tiles of 32 rows by 8 groups."""
    row = rows[:, None]
    group = torch.arange(groups)[None, :]
    tiles_per_row = (groups + 7) // 8
    tile = (row // 32) * tiles_per_row + group // 8
    return tile * 256 + (group % 4) * 64 + (row % 16) * 4 + (group % 8 // 4) * 2 + (row % 32 // 16)


def unshuffled(weight: Tensor) -> Tensor:
    """One expert's weight in plain rows. In the shuffled layout 16 rows take turns, 16 bytes at a time."""
    rows, row_bytes = as_bytes(weight).shape
    tiles = as_bytes(weight).view(rows // 16, row_bytes // 16, 16, 16)
    return tiles.transpose(1, 2).reshape(rows, row_bytes).view(weight.dtype)


def from_mxfp4(packed: Tensor, scales: Tensor) -> Tensor:
    """Rows of float32. The low nibble of a byte comes first."""
    magnitudes = torch.tensor(FP4_MAGNITUDES)
    values = torch.cat([magnitudes, -magnitudes])
    byte = torch.arange(256)
    pairs = torch.stack([values[byte & 15], values[byte >> 4]], dim=1).view(torch.int64).flatten()
    numbers = pairs.index_select(0, as_bytes(packed).flatten().int()).view(torch.float32)
    factors = torch.exp2(scales.float() - 127)
    return numbers.view(*scales.shape, GROUP).mul_(factors[..., None]).flatten(1)
