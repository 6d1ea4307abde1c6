"""Outputs in a form that needs no torch, and how two of them differ."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, NamedTuple

import numpy as np

from kpatch.verifier.workload import is_array, is_tensor, leaves

_DEFAULT_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-3, "bfloat16": 1e-2}
_PEAK_ALLOWANCE = 4
"""One element may be off by this many times the tolerance, relative to the largest."""


class Array(NamedTuple):
    dtype: str
    values: Any
    """Floats of fewer bits are widened, which keeps them apart bit for bit."""


def snapshot(result: Any) -> dict[str, Any]:
    """A copy, by name."""
    return {name: _copy(value) for name, value in leaves(result, "output")}


def _copy(value: Any) -> Any:
    if is_tensor(value):
        import torch

        dtype, tensor = str(value.dtype).removeprefix("torch."), value.detach().cpu()
        if dtype.startswith(("float4", "float8_e8m0")):
            tensor = tensor.view(torch.uint8)
        elif tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()
        return Array(dtype, tensor.numpy().copy())
    is_numbers = isinstance(value, (list, tuple)) and value and all(type(item) is float for item in value)
    if is_array(value) or isinstance(value, (float, np.generic)) or is_numbers:
        return Array(np.asarray(value).dtype.name, np.array(value))
    if dataclasses.is_dataclass(value) or repr(value) != object.__repr__(value):
        return re.sub(
            r" at 0x[0-9a-f]+", "", repr(sorted(value, key=repr) if isinstance(value, (set, frozenset)) else value)
        )
    return repr({name: _copy(item) for name, item in getattr(value, "__dict__", {}).items()})


class Difference(NamedTuple):
    error: float = 0.0
    """The RMS of the difference over the RMS of the expected values; the worst of all outputs."""
    peak: float = 0.0
    """The largest difference over the largest expected value."""
    where: str = ""
    """Empty if the outputs are identical."""

    def within(self, tolerance: float) -> bool:
        return not self.where or (
            tolerance > 0 and self.error <= tolerance and self.peak <= _PEAK_ALLOWANCE * tolerance
        )


def compare(
    expected: dict[str, Any], found: dict[str, Any], names: tuple[str, str], same_types: bool = True
) -> Difference:
    if expected.keys() != found.keys():
        return Difference(
            np.inf, np.inf, f"{names[0]} has {', '.join(expected)}, and {names[1]} has {', '.join(found)}"
        )
    each = [_compare_one(name, expected[name], found[name], names, same_types) for name in expected]
    worst = max(each, key=lambda difference: (difference.error, bool(difference.where)), default=Difference())
    return worst._replace(peak=max((difference.peak for difference in each), default=0.0))


def _compare_one(name: str, expected: Any, found: Any, names: tuple[str, str], same_types: bool) -> Difference:
    def form(value: Any) -> object:
        return f"{value.dtype if same_types else ''}{list(value.values.shape)}" if isinstance(value, Array) else value

    if form(expected) != form(found):
        return Difference(
            np.inf, np.inf, f"{name}: {names[0]} {str(form(expected))[:200]}, {names[1]} {str(form(found))[:200]}"
        )
    if not isinstance(expected, Array):
        return Difference()
    want, got = np.atleast_1d(expected.values), np.atleast_1d(found.values)
    differs = want != got
    is_float = got.dtype.kind in "fc"
    if is_float:
        differs &= ~(np.isnan(want) & np.isnan(got))
        differs |= same_types and got.dtype.kind == "f" and (np.signbit(want) != np.signbit(got)) & (want == 0)
    if not differs.any():
        return Difference()
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(
            np.where(differs, np.abs(want - got.astype(np.result_type(got, np.float32))), 0), nan=np.inf, posinf=np.inf
        )
        sizes = np.nan_to_num(np.abs(want), posinf=0)
        error = np.sqrt(np.square(gaps, dtype=np.float64).sum() / np.square(sizes, dtype=np.float64).sum())
        peak = gaps.max() / sizes.max()
    worst = np.unravel_index(np.argmax(np.where(differs, gaps, -1)), gaps.shape)
    extents = [
        np.flatnonzero(differs.any(axis=tuple(other for other in range(differs.ndim) if other != axis)))
        for axis in range(differs.ndim)
    ]
    box = ", ".join(f"{extent[0]}:{extent[-1] + 1}" for extent in extents)
    where = (
        f"{np.count_nonzero(differs)} of {differs.size} values differ, within {name}[{box}]; "
        f"the worst is at {[*map(int, worst)]}: {names[0]} {want[worst]:.7g}, {names[1]} {got[worst]:.7g}"
    )
    return Difference(float(np.nan_to_num(error, posinf=np.inf)), float(np.nan_to_num(peak, posinf=np.inf)), where)


def default_tolerance(outputs: dict[str, Any]) -> float:
    """Against a reference, by the least precise float among the outputs. Integers must be equal."""
    floats = [each.dtype for each in outputs.values() if isinstance(each, Array) and each.values.dtype.kind in "fc"]
    return max((_DEFAULT_TOLERANCES.get(dtype, 0.07 if "float8" in dtype else 1e-4) for dtype in floats), default=0.0)
