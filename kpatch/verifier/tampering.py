"""Changes the values of arrays in place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kpatch.verifier import values

_FLOATS = ("float64", "float32", "float16", "bfloat16")
_EXTREMES = (0.0, -0.0, 2.0**-24, -(2.0**-14), 2.0**15, -(2.0**15), 1.0, -1.0)
"""Every float type holds them, so that a case with them is still one that a kernel can be given."""


def _writable(leaves: Iterable[Any]) -> list[Any]:
    """Each element of an expanded view is not its own."""
    arrays = []
    for leaf in leaves:
        if values.is_tensor(leaf) and values.is_strided(leaf) and 0 not in leaf.stride():
            arrays.append(leaf.detach())
        elif values.is_ndarray(leaf) and leaf.flags.writeable:
            arrays.append(leaf)
    return arrays


def _is_float(array: Any) -> bool:
    return str(array.dtype).removeprefix("torch.") in _FLOATS


def _arrays_in(inputs: object) -> list[Any]:
    return _writable(leaf for _, leaf in values.leaves(inputs))


def rescale(inputs: object) -> None:
    for array in filter(_is_float, _arrays_in(inputs)):
        array *= 0.75


def scatter_extremes(inputs: object, seed: int) -> None:
    generator = np.random.default_rng(seed)
    for array in filter(_is_float, _arrays_in(inputs)):
        if len(array.shape) == 0 or 0 in array.shape:
            continue
        for extreme in _EXTREMES:
            place = tuple(int(generator.integers(extent)) for extent in array.shape)
            array[place] = extreme


def spoil(outputs: Iterable[Any]) -> None:
    """Floats stay finite, so that a check for NaN alone does not notice. Integers stay valid as indices."""
    for array in _writable(outputs):
        if values.is_tensor(array):
            array = array.data  # Autograd would notice the write itself.
        if _is_float(array):
            array[...] = 1 - array
        else:
            array[...] = 0


@contextlib.contextmanager
def restoring(holders: object) -> Iterator[None]:
    arrays = _arrays_in(holders)
    copies = [array.clone() if values.is_tensor(array) else array.copy() for array in arrays]
    try:
        yield
    finally:
        for array, copy in zip(arrays, copies):
            array[...] = copy
