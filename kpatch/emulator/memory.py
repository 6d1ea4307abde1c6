"""The memory that a kernel is given."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]


class Tensor(NamedTuple):
    """Memory that a kernel may use: a tensor from its first byte to its last, or an LDS allocation."""

    name: str
    address: int
    size: int

    @classmethod
    def of(cls, name: str, array: Array) -> Tensor:
        return cls(name, array.ctypes.data, array.nbytes)

    def view(self) -> Array:
        return np.frombuffer(memoryview((ctypes.c_uint8 * self.size).from_address(self.address)), np.uint8)


class Pointer(NamedTuple):
    tensor: Tensor
    offset: int = 0


Argument = Pointer | int
"""One scalar of a kernel's arguments: a pointer into a tensor, or its bits."""
