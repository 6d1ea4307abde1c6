"""How two snapshots differ, and whether one says anything at all."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kpatch.verifier.snapshots import NOTHING, Array, Opaque, Snapshot, Store, Text, Value, as_numbers, is_float

_PEAK_IN_TOLERANCES = 16
"""One value may be off by this many times the tolerance."""
_LARGEST_IN_RMS = 4
"""The largest of a row's values is about this many times its RMS."""
_CHANCE_OF_CANCELLING = 1e-6
_CHUNK_ELEMENTS = 1 << 20
_SHORTEST_ROW = 8  # Fewer values give no scale: one that has cancelled to nearly zero would be held to its own size.
_LARGEST_SCALE_IN_MEDIANS = 32
_MASK_RATIO = 1000
_HOPELESS_ERROR = 1
"""No tolerance is as large, so from here on differences are only counted. Measuring gigabytes takes minutes."""


class Precision(NamedTuple):
    step: float
    """The largest relative distance between neighbouring values."""
    smallest: float
    default_tolerance: float


_FLOAT32 = Precision(2**-23, 2**-149, 1e-4)
_PRECISIONS = {
    "float64": Precision(2**-52, 0.0, 1e-9),
    "float16": Precision(2**-10, 2**-24, 2e-3),
    "bfloat16": Precision(2**-7, 2**-133, 1e-2),
    "float8_e4m3fn": Precision(2**-3, 2**-9, 0.07),
    "float8_e4m3fnuz": Precision(2**-3, 2**-10, 0.07),
    "float8_e5m2": Precision(2**-2, 2**-16, 0.14),
    "float8_e5m2fnuz": Precision(2**-2, 2**-17, 0.14),
}


class Names(NamedTuple):
    expected: str
    found: str


@dataclass(frozen=True)
class Mismatch:
    """Of one output. The errors are infinite for what no tolerance covers: integers, shapes, text, a NaN."""

    name: str
    where: str
    error: float = math.inf
    """The RMS error of the worst row, relative to that row's size."""
    peak: float = math.inf
    """The largest error of one value, relative to its row's size."""
    own_peak: float = math.inf
    """The same, but relative to the value itself where that is larger."""
    count: int = 1
    size: int = 1
    precision: Precision = _FLOAT32

    def is_within(self, tolerance: float) -> bool:
        return tolerance > 0 and self.error <= tolerance and self.peak <= _PEAK_IN_TOLERANCES * tolerance


def compare(
    store: Store, expected: Snapshot, found: Snapshot, names: Names, only_values: bool = False
) -> list[Mismatch]:
    """One entry for each output that differs. With `only_values`, dtypes, layouts and the signs of zeros may."""
    differences = []
    for name in {**expected, **found}:
        if name not in found:
            differences.append(Mismatch(name, f"{name} is set by the {names.expected}, and not by the {names.found}"))
        elif name not in expected:
            differences.append(Mismatch(name, f"{name} is set by the {names.found}, and not by the {names.expected}"))
        elif difference := _compare_values(store, name, expected[name], found[name], names, only_values):
            differences.append(difference)
    return differences


def _compare_values(
    store: Store, name: str, expected: Value, found: Value, names: Names, only_values: bool
) -> Mismatch | None:
    if expected == found:
        return None
    unlike = Mismatch(name, f"{name}: {names.expected} {expected}, {names.found} {found}")
    if not isinstance(expected, Array) or not isinstance(found, Array) or expected.shape != found.shape:
        return unlike
    if expected.dtype != found.dtype and not only_values:
        return unlike
    if expected.layout != found.layout and not only_values:
        before, after = expected.layout or "a number", found.layout or "a number"
        return Mismatch(name, f"{name}: {names.expected} {before}, {names.found} {after}")
    tally = _Tally(found)
    row_length = _row_length(found.shape)
    for (start, raw_want), (_, raw_got) in zip(_rows(store, expected, row_length), _rows(store, found, row_length)):
        rows = np.arange(len(raw_got))
        if expected.dtype == found.dtype:  # Most rows of a large array may be equal, and bits are quick to compare.
            rows = np.flatnonzero((raw_want.view(np.uint8) != raw_got.view(np.uint8)).any(axis=1))
        want, got = as_numbers(expected, raw_want[rows]), as_numbers(found, raw_got[rows])
        tally.add(start + rows * row_length, want, got, _differs(want, got, signed_zeros=not only_values))
    return tally.mismatch(name, names)


class _Tally:
    """Sums up the differences of an array, a chunk of rows at a time."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self._shape = array.shape or (1,)
        self._precision = _PRECISIONS.get(array.dtype, _FLOAT32)
        self._count = 0
        self._error = self._peak = self._own_peak = -1.0
        self._low = list(self._shape)
        self._high = [0] * len(self._shape)
        self._worst_offset = 0
        self._worst_wanted = self._worst_got = ""

    def add(self, row_offsets: np.ndarray, want: np.ndarray, got: np.ndarray, differs: np.ndarray) -> None:
        if not differs.any():
            return
        rows, columns = np.nonzero(differs)
        offsets = row_offsets[rows] + columns
        self._count += len(offsets)
        for axis, indices in enumerate(np.unravel_index(offsets, self._shape)):
            self._low[axis] = min(self._low[axis], int(indices.min()))
            self._high[axis] = max(self._high[axis], int(indices.max()))
        if self._error >= _HOPELESS_ERROR:
            return
        errors = own_errors = np.where(differs, math.inf, 0)
        if is_float(self._array):
            errors, own_errors = self._relative_errors(want, got, differs)
        with np.errstate(over="ignore"):
            self._error = max(self._error, float(np.sqrt(np.square(errors).mean(axis=1)).max()))
        self._own_peak = max(self._own_peak, float(own_errors.max()))
        worst = errors[differs].argmax()
        if errors[differs][worst] > self._peak:
            self._peak = float(errors[differs][worst])
            self._worst_offset = offsets[worst]
            self._worst_wanted, self._worst_got = str(want[differs][worst]), str(got[differs][worst])

    def _relative_errors(self, want: np.ndarray, got: np.ndarray, differs: np.ndarray) -> list[np.ndarray]:
        """Each value's error over the size of its row, and over its own size if that is larger.

        For the first, a value that stands far above its row still counts with a part of its own size.
        """
        wide = np.result_type(want, got, np.float64)
        with np.errstate(all="ignore"):
            gaps = np.where(differs, np.abs(want.astype(wide) - got), 0)
            gaps[gaps <= self._precision.smallest / 2] = 0  # The type cannot come closer.
            sizes = np.nan_to_num(np.abs(want.astype(wide)), posinf=0)
            scales = np.minimum(_row_scales(sizes, differs), _short_row_limits(sizes, self._shape[-1]))
            both = [gaps / np.maximum(scales, sizes / _LARGEST_IN_RMS), gaps / np.maximum(scales, sizes)]
        return [np.nan_to_num(np.where(gaps == 0, 0, each), nan=math.inf, posinf=math.inf) for each in both]

    def mismatch(self, name: str, names: Names) -> Mismatch | None:
        if not self._count:
            return None
        size = self._array.size
        worst = f"{names.expected} {self._worst_wanted}, {names.found} {self._worst_got}"
        where = f"{name}: {worst}"
        if self._array.shape:
            box = ", ".join(f"{low}:{high + 1}" for low, high in zip(self._low, self._high))
            place = [int(index) for index in np.unravel_index(self._worst_offset, self._shape)]
            where = f"{self._count} of {size} values differ, within {name}[{box}]; the worst is at {place}: {worst}"
        return Mismatch(name, where, self._error, self._peak, self._own_peak, self._count, size, self._precision)


def _row_length(shape: tuple[int, ...]) -> int:
    length = 1
    for extent in reversed(shape):
        if length >= _SHORTEST_ROW:
            break
        length *= extent
    return max(length, 1)


def _rows(store: Store, array: Array, row_length: int) -> Iterator[tuple[int, np.ndarray]]:
    """Chunks of whole rows, each with the offset of its first element. An array may be larger than memory allows."""
    step = max(1, _CHUNK_ELEMENTS // row_length) * row_length
    for start in range(0, array.size, step):
        elements = store.read(array)[start : start + step]  # Mapped anew, so that pages which were read are let go.
        yield start, np.asarray(elements).reshape(-1, row_length)


def _differs(want: np.ndarray, got: np.ndarray, signed_zeros: bool) -> np.ndarray:
    if signed_zeros and got.dtype.kind == "f" and got.itemsize <= 8:
        bits = f"u{got.itemsize}"
        differs = want.view(bits) != got.view(bits)
    else:
        differs = want != got
    if differs.any() and want.dtype.kind in "fc" and got.dtype.kind in "fc":
        differs &= ~(np.isnan(want) & np.isnan(got))
    return differs


def _short_row_limits(sizes: np.ndarray, length: int) -> np.ndarray:
    """Short rows share a scale, but one that is smaller than its values could have become by chance gets its own."""
    if length >= _SHORTEST_ROW:
        return np.array(math.inf)
    own_rms = np.sqrt(np.square(sizes.reshape(-1, length)).mean(axis=1))
    limits = np.where(own_rms == 0, math.inf, own_rms * _CHANCE_OF_CANCELLING ** (-1 / length))
    return limits.repeat(length).reshape(sizes.shape)


def _row_scales(sizes: np.ndarray, differs: np.ndarray) -> np.ndarray:
    """The RMS of each row, as far as large values do not inflate it.

    A few of them are held down by the row's median. A mask such as -1e9 may fill most of a row, and is known by being
    equal on both sides and far above both 1 and all that differs.
    """
    largest_differing = np.where(differs, sizes, 1).max(axis=1, keepdims=True, initial=1)
    sizes = np.where(sizes > _MASK_RATIO * largest_differing, 0, sizes)
    nonzero = np.count_nonzero(sizes, axis=1, keepdims=True)
    middle = sizes.shape[1] - 1 - nonzero // 2
    medians = np.take_along_axis(np.sort(sizes, axis=1), middle, axis=1)
    rms = np.sqrt(np.square(sizes).mean(axis=1, keepdims=True))
    return np.minimum(rms, _LARGEST_SCALE_IN_MEDIANS * medians)


def says_something(store: Store, snapshot: Snapshot) -> bool:
    """False if all is zero, NaN or as `torch.empty` left it. Beside arrays, a returned size or flag does not count."""
    arrays = [value for value in snapshot.values() if isinstance(value, Array)]
    large = [array for array in arrays if array.size > 1]
    if large:
        return any(_has_values(store, array) for array in large)
    if any(_has_values(store, array) for array in arrays):
        return True
    return any(isinstance(value, Text) and value != NOTHING for value in snapshot.values())


def _has_values(store: Store, array: Array) -> bool:
    for _, elements in _rows(store, array, 1):
        chunk = as_numbers(array, elements)
        if chunk.dtype.kind in "fc":
            telling = np.isfinite(chunk) & (chunk != 0)
        elif chunk.dtype.kind in "iu":
            telling = (chunk != 0) & (chunk != np.iinfo(chunk.dtype).max)
        else:
            telling = chunk.view(np.uint8) != 0
        if telling.any():
            return True
    return False


def is_all_nan(store: Store, value: Value) -> bool:
    if not isinstance(value, Array) or not is_float(value) or value.size < 2:
        return False
    return all(np.isnan(as_numbers(value, elements)).all() for _, elements in _rows(store, value, 1))


def uncomparable(snapshot: Snapshot) -> dict[str, Opaque]:
    return {name: value for name, value in snapshot.items() if isinstance(value, Opaque)}
