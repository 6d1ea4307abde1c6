"""A Triton launch's Python arguments, as the scalars that the compiled kernel takes."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from kpatch.libraries.runner import Runner

if TYPE_CHECKING:
    from kpatch.emulator.memory import Argument

_FLOAT_LAYOUTS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}


def flattened(runner: Runner, compiled: Any, values: Sequence[Any]) -> list[Argument]:
    leaves: list[tuple[str, str, Any]] = []
    for (name, kind), value in zip(compiled.src.signature.items(), values, strict=True):
        leaves += _leaves(str(name), kind, value)
    # All addresses come first, so that of two views with one address the longer is known.
    numbers = [value.data_ptr() if hasattr(value, "data_ptr") else value for _, _, value in leaves]
    scalars: list[Argument] = []
    for (name, kind, _), number in zip(leaves, numbers):
        if kind.startswith("*"):
            scalars.append(runner.pointer(number or 0, name, compiled.name))
        elif kind in _FLOAT_LAYOUTS or kind == "bf16":
            scalars.append(_float_bits(number, kind))
        elif kind in ("i64", "u64") and (pointer := runner.tensors.resolve(int(number), name)):
            scalars.append(pointer)  # An address may come as an integer.
        else:
            scalars.append(int(number))
    return scalars


def _leaves(name: str, kind: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    if isinstance(kind, tuple):
        for index, member in enumerate(kind):
            yield from _leaves(f"{name}[{index}]", member, value[index])
    elif kind.startswith("tensordesc"):
        yield from _descriptor_leaves(name, value)
    elif kind != "constexpr":
        yield name, kind, value


def _descriptor_leaves(name: str, descriptor: Any) -> Iterator[tuple[str, str, Any]]:
    """On cards without hardware for descriptors, Triton passes their fields, and the sizes twice."""
    sizes = [*descriptor.shape, *descriptor.strides]
    switches = [descriptor.padding == "nan"]
    if hasattr(descriptor, "round_f32_to_tf32"):
        switches.append(descriptor.round_f32_to_tf32)
    yield name, "*", descriptor.base
    for number in (*sizes, *switches, *sizes):
        yield name, "int", number


def _float_bits(number: float, kind: str) -> int:
    if kind == "bf16":  # Triton's launcher truncates.
        return _float_bits(number, "fp32") >> 16
    try:
        packed = struct.pack(_FLOAT_LAYOUTS[kind], number)
    except OverflowError:
        packed = struct.pack(_FLOAT_LAYOUTS[kind], math.copysign(math.inf, number))
    return int.from_bytes(packed, "little")
