"""Where an array lies in its allocation, and what else that allocation holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kpatch.verifier import values


class View(NamedTuple):
    """All distances are in bytes."""

    allocation: int
    """Its address."""
    allocation_size: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """The last axis runs over the bytes of one element."""

    @property
    def addresses(self) -> range:
        """From its first byte to its last."""
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides)]
        start = self.allocation + self.offset
        first = start + sum(reach for reach in reaches if reach < 0)
        last = start + sum(reach for reach in reaches if reach > 0)
        return range(first, last + 1)

    @property
    def is_whole(self) -> bool:
        own_bytes = np.prod([extent for extent, stride in zip(self.shape, self.strides) if stride])
        return bool(own_bytes >= self.allocation_size)

    def overlaps(self, other: View) -> bool:
        return self.addresses.start < other.addresses.stop and other.addresses.start < self.addresses.stop


def view_of(array: Any) -> View | None:
    """None for anything but an array with plain strides and some elements."""
    if values.is_tensor(array) and values.is_strided(array) and not array.is_meta:
        storage, size = array.untyped_storage(), array.element_size()
        strides = tuple(stride * size for stride in array.stride())
        offset = array.storage_offset() * size
        return View(storage.data_ptr(), storage.nbytes(), offset, (*array.shape, size), (*strides, 1))
    if values.is_ndarray(array) and array.size:
        owner = _owner_of(array)
        offset = array.ctypes.data - owner.ctypes.data
        return View(owner.ctypes.data, owner.nbytes, offset, (*array.shape, array.itemsize), (*array.strides, 1))
    return None


def _owner_of(array: Any) -> Any:
    """The largest contiguous array that it is a view of, or else itself."""
    owner = base = array
    while base is not None:
        if isinstance(base, np.ndarray) and base.flags.forc:
            owner = base
        base = getattr(base, "base", None)
    return owner


def rest_of_allocation(array: Any, views: Sequence[View]) -> Any:
    """A flat copy of all that an array is a part of, in its dtype, with zeros in the place of these views."""
    if values.is_tensor(array):
        import torch

        with torch._C.DisableTorchFunction():
            copy = values.storage_bytes(array).clone()
            for view in views:
                copy.as_strided(view.shape, view.strides, view.offset).zero_()
            return copy[: len(copy) - len(copy) % array.element_size()].view(array.dtype)
    raw = np.asarray(_owner_of(array)).ravel(order="K").view(np.uint8).copy()
    for view in views:
        np.ndarray(view.shape, np.uint8, raw, view.offset, view.strides).fill(0)
    return raw[: len(raw) - len(raw) % array.itemsize].view(array.dtype)


def layout_of(array: Any) -> str:
    """What a caller can tell of an array apart from its dtype, shape and values."""
    words = [f"a {type(array).__name__}"]
    if view := view_of(array):
        *strides, _ = view.strides
        telling = [stride // view.shape[-1] for extent, stride in zip(view.shape, strides) if extent > 1]
        words.append(f"with strides {telling}")
    if getattr(array, "requires_grad", False):
        words.append("that requires grad")
    return " ".join(words)
