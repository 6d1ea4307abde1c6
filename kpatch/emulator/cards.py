"""The GPUs that the emulator can be."""

from __future__ import annotations

from typing import NamedTuple


class Card(NamedTuple):
    name: str
    compute_units: int
    version: tuple[int, int]
    lds_bytes: int


CARDS = {
    "gfx950": Card("AMD Instinct MI355X", 256, (9, 5), 160 << 10),
    "gfx942": Card("AMD Instinct MI300X", 304, (9, 4), 64 << 10),
}
"""What the emulator poses as."""
