"""The tables through which native code reaches tensors and LDS."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from kpatch.emulator.ir.types import round_up
from kpatch.emulator.memory import Array, Tensor
from kpatch.emulator.native import races, state

NOWHERE_SLOT, DISPATCH_SLOT, IMPLICIT_SLOT, CONSTANTS_SLOT, FIRST_TENSOR_SLOT = range(5)
NO_TENSOR = Tensor("an address in no tensor", 0, 0)
_MAPPED_FROM_BYTES = 1 << 16
_MAP_NORESERVE = 0x4000
_MADV_POPULATE_WRITE = 23


def zeros(size: int, is_dense: bool = False) -> Array:
    """Bytes on a cache line's boundary. Of a large block, only the pages that are touched cost memory."""
    if size < _MAPPED_FROM_BYTES:
        raw = np.zeros(size + 64, np.uint8)
        return raw[-raw.ctypes.data % 64 :][:size]
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    if is_dense:
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, np.uint8)


def prefer_huge_pages(memory: Tensor) -> None:
    """An output is often fresh memory, and then most of the time to write it goes into page faults.

    The pages are made at once, since one that is first read, for its backup, would fault twice and be split up.
    """
    start = round_up(memory.address, mmap.PAGESIZE)
    length = (memory.address + memory.size - start) // mmap.PAGESIZE * mmap.PAGESIZE
    for advice in (mmap.MADV_HUGEPAGE, _MADV_POPULATE_WRITE):
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), advice)


def virtual_address(slot: int) -> int:
    return slot << state.GLOBAL_SLOT_SHIFT


def slot_of(address: int) -> int:
    return (address + (1 << (state.GLOBAL_SLOT_SHIFT - 1))) >> state.GLOBAL_SLOT_SHIFT


class Shadow:
    """What the checks keep about a stretch of memory. Fresh pages are dear, so it can serve many launches."""

    def __init__(self, size: int, is_dense: bool) -> None:
        # The spare room keeps planes from falling into the same sets of the CPU's cache.
        plane_bytes = 8 * round_up(size, 64) + 576
        self._planes = zeros(races.PLANES * plane_bytes, is_dense).reshape(races.PLANES, plane_bytes)
        self.pages = zeros((size >> state.PAGE_SHIFT) + 1)
        self.backup = zeros(size, is_dense)
        self.record = np.zeros(1, state.Region.layout())
        self.record["size"], self.record["plane_bytes"] = size, plane_bytes
        self.record["stamps"], self.record["pages"] = self._planes.ctypes.data, self.pages.ctypes.data

    def reset(self, start: int, keeps_backup: bool) -> None:
        (record,) = self.record
        for number, plane in enumerate(self._planes):
            if (record["planes_used"] >> number) & 1:
                plane[: 8 * ((record["size"] >> record["shift"]) + races.SPARE_STAMPS)] = 0
        self.pages[:] = 0
        record["start"], record["planes_used"], record["shift"] = start, 0, races.COARSEST_SHIFT
        record["backup"] = self.backup.ctypes.data if keeps_backup else 0


class WrittenMemory:
    """A stretch of memory that can change."""

    def __init__(self, memory: Tensor, shadow: Shadow, keeps_backup: bool = False) -> None:
        shadow.reset(memory.address, keeps_backup)
        self.memory, self.record = memory, shadow.record
        self._shadow = shadow

    def written(self) -> list[range]:
        """The offsets of the pages that were written."""
        edges = np.flatnonzero(np.diff(self._shadow.pages, prepend=0, append=0)).tolist()
        offsets = [min(page << state.PAGE_SHIFT, self.memory.size) for page in edges]
        return [range(start, stop) for start, stop in zip(offsets[::2], offsets[1::2])]

    def swap_with_backup(self) -> None:
        view = self.memory.view()
        for offsets in self.written():
            part = slice(offsets.start, offsets.stop)
            view[part], self._shadow.backup[part] = self._shadow.backup[part], view[part].copy()


class Stretch(NamedTuple):
    """Tensors that overlap, taken together."""

    memory: Tensor
    slots: set[int]


class BufferTable:
    """Buffer records by slot, followed by those of the tensors that a kernel knows by their real address."""

    def __init__(self, tensors: Sequence[Tensor], slot_shift: int, foreign: Sequence[Tensor] = ()) -> None:
        self.tensors = dict(enumerate(tensors)) | dict(enumerate(foreign, start=state.SLOTS))
        self.foreign_count = len(foreign)
        self.records = np.zeros(state.SLOTS + len(foreign), state.Buffer.layout())
        self.regions: list[WrittenMemory] = []
        for slot, tensor in self.tensors.items():
            start = slot << slot_shift if slot < state.SLOTS else tensor.address
            self.records[slot] = start, tensor.address, tensor.size, 0, slot, 0

    def attach(self, region: WrittenMemory, slots: Collection[int]) -> None:
        self.regions.append(region)
        self.records["region"][list(slots)] = region.record.ctypes.data

    def undo_or_redo(self) -> None:
        """Undoes what a launch has written; a second call redoes it."""
        for region in self.regions:
            region.swap_with_backup()

    def stretches(self) -> list[Stretch]:
        found: list[Stretch] = []
        for slot, tensor in sorted(self.tensors.items(), key=lambda item: item[1].address):
            if found and tensor.address < found[-1].memory.address + found[-1].memory.size:
                last, slots = found.pop()
                size = max(last.size, tensor.address + tensor.size - last.address)
                found.append(Stretch(last._replace(size=size), slots | {slot}))
            elif tensor.size:
                found.append(Stretch(tensor, {slot}))
        return found
