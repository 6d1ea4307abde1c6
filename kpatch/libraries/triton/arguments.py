"""A Triton launch's Python arguments, as the scalars that the compiled kernel takes."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kpatch.libraries.runner import LaunchRunner

if TYPE_CHECKING:
    from kpatch.emulator.memory import Argument

_FLOAT_LAYOUTS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}


class _Leaf(NamedTuple):
    name: str
    kind: str
    """Triton's name for its type, such as `*fp16` or `i32`."""
    value: Any


def flattened(runner: LaunchRunner, compiled: Any, values: Sequence[Any]) -> list[Argument]:
    scalars = []
    for (name, kind), value in zip(compiled.src.signature.items(), values, strict=True):
        scalars += [_scalar(runner, leaf, compiled.name) for leaf in _leaves(str(name), kind, value)]
    return scalars


def _scalar(runner: LaunchRunner, leaf: _Leaf, kernel: str) -> Argument:
    name, kind, value = leaf
    if kind.startswith("*"):
        if pointer := runner.tensors.start_of(value, name):
            return pointer
        address = value.data_ptr() if hasattr(value, "data_ptr") else value
        return runner.pointer(address or 0, name, kernel)
    if kind in _FLOAT_LAYOUTS or kind == "bf16":
        return _float_bits(value, kind)
    if kind in ("i64", "u64"):  # An address may come as an integer.
        return runner.tensors.resolve(int(value), name) or int(value)
    return int(value)


def _leaves(name: str, kind: Any, value: Any) -> Iterator[_Leaf]:
    if isinstance(kind, tuple):
        for index, member in enumerate(kind):
            yield from _leaves(f"{name}[{index}]", member, value[index])
    elif kind.startswith("tensordesc"):
        yield from _descriptor_leaves(name, value)
    elif kind != "constexpr":
        yield _Leaf(name, kind, value)


def _descriptor_leaves(name: str, descriptor: Any) -> Iterator[_Leaf]:
    """On cards without hardware for descriptors, Triton passes their fields, and the sizes twice."""
    sizes = [*descriptor.shape, *descriptor.strides]
    switches = [descriptor.padding == "nan"]
    if hasattr(descriptor, "round_f32_to_tf32"):
        switches.append(descriptor.round_f32_to_tf32)
    yield _Leaf(name, "*", descriptor.base)
    for number in (*sizes, *switches, *sizes):
        yield _Leaf(name, "int", number)


def _float_bits(number: float, kind: str) -> int:
    if kind == "bf16":  # Triton's launcher truncates.
        return _float_bits(number, "fp32") >> 16
    try:
        packed = struct.pack(_FLOAT_LAYOUTS[kind], number)
    except OverflowError:
        packed = struct.pack(_FLOAT_LAYOUTS[kind], math.copysign(math.inf, number))
    return int.from_bytes(packed, "little")
