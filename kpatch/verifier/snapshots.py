"""Values as they were at one moment, in a form that crosses between processes and needs no torch."""

from __future__ import annotations

import hashlib
import math
import os
import pickle
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kpatch.verifier import values, views

RETURNED = "output"
"""The name of what a call returns."""

_INLINE_BYTES = 4096
_CHUNK_BYTES = 64 << 10
_MOST_EXPORTED_BYTES = 64 << 20
_INT64 = range(-(2**63), 2**63)
_PACKED_FLOATS = ("float4", "float8_e8m0")  # Bit patterns and exponents, which are compared as integers.


@dataclass(frozen=True)
class Array:
    dtype: str
    shape: tuple[int, ...]
    digest: str
    stored_as: str
    """NumPy's name for the elements as they are kept: bfloat16 as its bits, and fp8 widened."""
    contents: bytes | None = None
    """Those of a small array. A larger one is in a file that is named by its digest, if it was kept."""
    layout: str = ""
    """Its class, its strides and the like. It is empty for plain numbers."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Text:
    """A value that must be equal, by its repr."""

    text: str

    def __str__(self) -> str:
        return self.text[:200]


@dataclass(frozen=True)
class Opaque:
    """A value that cannot be compared."""

    kind: str
    is_code: bool

    def __str__(self) -> str:
        return f"a {self.kind}"


@dataclass(frozen=True)
class BareAddress:
    """A bare pointer, whose number means nothing in another process."""


Value = Array | Text | Opaque | BareAddress
Snapshot = dict[str, Value]

NOTHING = Text(repr(None))


def is_returned(name: str) -> bool:
    return name == RETURNED or name.startswith((f"{RETURNED}.", f"{RETURNED}["))


class Store:
    """A folder of arrays, which both sides write and the verifier reads. Equal arrays share a file."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def describe(self, leaves: Iterable[tuple[str, object]]) -> Snapshot:
        """Enough to tell whether values are equal."""
        return {name: _described(value) for name, value in leaves}

    def keep(self, leaves: Iterable[tuple[str, object]]) -> Snapshot:
        """Enough to tell how they differ."""
        return {name: self.keep_changed(value, None) for name, value in leaves}

    def keep_changed(self, value: object, before: Value | None) -> Value:
        """Describe a value, and keep its contents unless it is as it was before."""
        described = _described(value)
        if isinstance(described, Array) and described != before and described.contents is None:
            self._write(described.digest, _elements(value).reshape(-1).view(np.uint8))
        return described

    def read(self, array: Array) -> np.ndarray:
        if array.contents is not None:
            return np.frombuffer(array.contents, array.stored_as)
        return np.memmap(os.path.join(self.folder, array.digest), array.stored_as, mode="r")

    def export(self, snapshots: Iterable[Snapshot]) -> dict[str, bytes] | None:
        """The files that these snapshots need, by name. None if they are too large to be worth keeping."""
        digests = set()
        for snapshot in snapshots:
            digests |= {value.digest for value in snapshot.values() if isinstance(value, Array) and not value.contents}
        paths = {digest: Path(self.folder, digest) for digest in digests if Path(self.folder, digest).exists()}
        if sum(path.stat().st_size for path in paths.values()) > _MOST_EXPORTED_BYTES:
            return None
        return {digest: path.read_bytes() for digest, path in paths.items()}

    def restore(self, files: dict[str, bytes]) -> None:
        for digest, contents in files.items():
            self._write(digest, np.frombuffer(contents, np.uint8))

    def _write(self, digest: str, raw: np.ndarray) -> None:
        path = os.path.join(self.folder, digest)
        if os.path.exists(path):
            return
        partial = f"{path}.{os.getpid()}"
        with open(partial, "wb") as file:
            for start in range(0, len(raw), _CHUNK_BYTES):
                chunk = raw[start : start + _CHUNK_BYTES]
                if chunk.any():  # Holes cost no disk, and a sampled launch leaves most of its output zero.
                    file.seek(start)
                    file.write(chunk.data)
            file.truncate(len(raw))
        os.replace(partial, path)


def _described(value: Any) -> Value:
    if _is_numeric(value):
        return _described_array(value)
    if values.is_code(value):
        return Opaque("function or kernel", is_code=True)
    if isinstance(value, (set, frozenset)):
        return Text(repr(sorted(map(repr, value))))
    if value is None or isinstance(value, (str, bytes, bytearray, int)) or values.is_list_of_numbers(value):
        return Text(repr(value))
    if isinstance(value, (list, tuple, dict)) and not value:
        return Text(repr(value))
    try:  # A repr may leave things out, and a pickle holds them all.
        digest = hashlib.sha256(pickle.dumps(value)).hexdigest()[:16]
        text = re.sub(r" at 0x[0-9a-f]+", "", repr(value))
    except Exception:
        is_empty = values.package_of(value) != "builtins" and getattr(value, "__dict__", None) == {}
        return Text(type(value).__name__) if is_empty else Opaque(type(value).__name__, is_code=False)
    return Text(f"{text[:100]} #{digest}")


def _is_numeric(value: Any) -> bool:
    if values.is_tensor(value):
        return not value.is_meta
    if values.is_ndarray(value) or isinstance(value, (float, complex, np.generic)):
        return True
    if type(value) is int:
        return value in _INT64
    return values.is_list_of_numbers(value) and all(_is_numeric(item) for item in value)


def _described_array(value: Any) -> Array:
    elements = _elements(value)
    dtype = elements.dtype.name
    if values.is_tensor(value):
        dtype = str(value.dtype).removeprefix("torch.")
    raw = elements.reshape(-1).view(np.uint8)
    stored_as = elements.dtype.str
    array = Array(dtype, elements.shape, hashlib.sha256(raw.data).hexdigest()[:32], stored_as)
    if values.is_array(value):
        array = replace(array, layout=views.layout_of(value))
    if len(raw) <= _INLINE_BYTES:
        return replace(array, contents=raw.tobytes())
    return array


def _elements(value: Any) -> np.ndarray:
    """The values in order, without a copy where there need be none."""
    if values.is_tensor(value):
        value = _tensor_elements(value)
    return np.asarray(value, order="C")


def _tensor_elements(tensor: Any) -> np.ndarray:
    import torch

    with torch._C.DisableTorchFunction():  # Under emulation, `cpu()` would copy.
        tensor = tensor.detach().cpu()
        if tensor.layout != torch.strided:
            tensor = tensor.to_dense()
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        dtype = str(tensor.dtype).removeprefix("torch.")
        if dtype.startswith(_PACKED_FLOATS):
            tensor = tensor.view(torch.uint8)
        elif dtype == "bfloat16":
            tensor = tensor.view(torch.int16)
        elif dtype.startswith("float8"):
            tensor = tensor.to(torch.float16)
        return tensor.resolve_conj().resolve_neg().numpy()


def as_numbers(array: Array, elements: np.ndarray) -> np.ndarray:
    """Some of the elements that `Store.read` gave, as the numbers that they stand for."""
    if array.dtype == "bfloat16":
        return (elements.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return np.asarray(elements)


def is_float(array: Array) -> bool:
    return array.dtype == "bfloat16" or np.dtype(array.stored_as).kind in "fc"
