"""The tables through which native code reaches tensors and LDS."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from kpatch.emulator.native import state
from kpatch.errors import UnsupportedError

Array = np.ndarray[Any, Any]
_MAPPED_FROM_BYTES = 1 << 20


class Tensor(NamedTuple):
    """Memory that a kernel may use: a tensor from its first byte to its last, or an LDS allocation."""

    name: str
    address: int
    size: int

    def view(self) -> Array:
        return (
            np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(self.address))
            if self.size
            else np.empty(0, np.uint8)
        )


def aligned_zeros(size: int) -> Array:
    """Bytes on a cache line's boundary. Of a large block, only the pages that are touched cost memory."""
    if size >= _MAPPED_FROM_BYTES:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
        return np.frombuffer(mmap.mmap(-1, size, flags), np.uint8)
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]


def virtual_address(slot: int) -> int:
    return slot << state.GLOBAL_SLOT_SHIFT


def slot_of(address: int) -> int:
    return address + (1 << state.GLOBAL_SLOT_SHIFT - 1) >> state.GLOBAL_SLOT_SHIFT


class Table:
    """BUFFER records by slot. Tensors that overlap share a shadow, and are all written if one is."""

    def __init__(self, tensors: Sequence[Tensor], written: Collection[int], with_shadows: bool) -> None:
        if len(tensors) > state.SLOTS:
            raise UnsupportedError(f"a launch has more than {state.SLOTS - 1} tensors")
        self.records = np.zeros(state.SLOTS, state.BUFFER)
        self.written: list[Tensor] = []
        """The stretches of memory that can change."""
        self._kept: list[Array] = []
        for slots, region in _regions(tensors):
            is_written = any(slot in written for slot in slots)
            shadow = self._shadow(region) if is_written and with_shadows else 0
            self.written += [region] * is_written
            for slot in slots:
                self.records[slot] = tensors[slot].address, tensors[slot].size, is_written, shadow

    def _shadow(self, region: Tensor) -> int:
        plane_bytes = 8 * (region.size + (4 << state.COARSEST_SHIFT)) + 64
        stamps = aligned_zeros(state.PLANES * plane_bytes)
        record = np.array(
            [(region.address, region.size, stamps.ctypes.data, plane_bytes, state.COARSEST_SHIFT, 0, 0)], state.SHADOW
        )
        self._kept += [stamps, record]
        return record.ctypes.data


def _regions(tensors: Sequence[Tensor]) -> list[tuple[list[int], Tensor]]:
    regions: list[tuple[list[int], Tensor]] = []
    for slot, tensor in sorted(enumerate(tensors), key=lambda each: each[1].address):
        if regions and tensor.address < (last := regions[-1][1]).address + last.size:
            size = max(last.size, tensor.address + tensor.size - last.address)
            regions[-1] = [*regions[-1][0], slot], last._replace(size=size)
        else:
            regions.append(([slot], tensor))
    return regions
