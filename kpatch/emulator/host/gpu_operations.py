"""Torch's operations that take more types on a GPU than on a CPU, or that a CPU computes far more slowly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_HALVES = (torch.float16, torch.bfloat16)
_NARROW_PREFIXES = ("torch.float8_", "torch.float4_", "torch.int4")
_NARROW = {
    each for each in vars(torch).values() if isinstance(each, torch.dtype) and str(each).startswith(_NARROW_PREFIXES)
}
"""Types of one byte, for which a CPU lacks even some operations that only move data."""


def run(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    replacement = _REPLACEMENTS.get(function)
    if replacement is None:
        return function(*args, **kwargs)
    return replacement(function, *args, **kwargs)


def _histc(function: Callable[..., Any], input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """A GPU also counts integers, and gives the counts in their type."""
    if input.is_floating_point():
        return function(input, *args, **kwargs)
    return function(input.double(), *args, **kwargs).to(input.dtype)


def _in_float32(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A GPU multiplies half-precision matrices with float32 sums. Most CPUs have only a slow loop for them."""
    dtypes = {each.dtype for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)}
    if len(dtypes) != 1 or dtypes.isdisjoint(_HALVES) or "out" in kwargs:
        return function(*args, **kwargs)
    dtype = kwargs.pop("out_dtype", dtypes.pop())
    args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs))
    return function(*args, **kwargs).to(dtype)


def _allocate(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Torch cannot fill fp4, as it does with new tensors in its deterministic mode."""
    dtype = kwargs.get("dtype")
    if dtype is None and args and isinstance(args[0], torch.Tensor):
        dtype = args[0].dtype
    if dtype not in _NARROW or str(dtype).startswith("torch.float8_"):
        return function(*args, **kwargs)
    return function(*args, **{**kwargs, "dtype": torch.uint8}).view(dtype)


def _move_bytes(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For an operation whose first argument is its data, or a list of its data."""
    data = args[0] if args else None
    tensors = data if isinstance(data, (list, tuple)) else [data]
    dtypes = {getattr(each, "dtype", None) for each in tensors}
    if len(dtypes) != 1 or dtypes.isdisjoint(_NARROW):
        return function(*args, **kwargs)
    dtype = dtypes.pop()

    def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view(torch.uint8) if tensor.dtype == dtype else tensor

    args, kwargs = tree_map_only(torch.Tensor, as_bytes, (args, kwargs))
    result = function(*args, **kwargs)
    return result.view(dtype) if isinstance(result, torch.Tensor) else result


def _assign(function: Callable[..., Any], target: torch.Tensor, index: Any, value: Any) -> None:
    if target.dtype in _NARROW:
        value = torch.as_tensor(value, device="cpu").to(target.dtype)
    _move_bytes(function, target, index, value)


def _both(*names: str) -> list[object]:
    """The function and the method of each name."""
    return [getattr(owner, name) for name in names for owner in (torch, torch.Tensor)]


_MATRIX_PRODUCTS = [
    *_both("matmul", "mm", "bmm", "addmm", "baddbmm"),
    torch.Tensor.__matmul__,
    torch.einsum,
    torch.nn.functional.linear,
]
_ALLOCATIONS = [torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty]
_MOVES = [*_both("gather", "index_copy"), torch.cat, torch.Tensor.index_copy_, torch.Tensor.__getitem__]
_REPLACEMENTS: dict[object, Callable[..., Any]] = {torch.Tensor.__setitem__: _assign}
_REPLACEMENTS.update(dict.fromkeys(_ALLOCATIONS, _allocate))
_REPLACEMENTS.update(dict.fromkeys(_MOVES, _move_bytes))
_REPLACEMENTS.update(dict.fromkeys(_both("histc"), _histc))
_REPLACEMENTS.update(dict.fromkeys(_MATRIX_PRODUCTS, _in_float32))
