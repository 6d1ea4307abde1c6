"""The table of operations. A handler takes an op's operands as lists of elements, and returns its result's."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TypeVar

from kpatch.emulator import ir
from kpatch.emulator.translate.builder import Element, constant, joined, split
from kpatch.errors import UnsupportedError

Elements = list[Element]
Handler = Callable[..., Elements | Element | None]
"""Called with the builder, the op and its operands. A lone element is the bits of the whole result."""

H = TypeVar("H", bound=Handler)
_HANDLERS: list[tuple[re.Pattern[str], Handler]] = []


def handles(*patterns: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        _HANDLERS.extend((re.compile(pattern), handler) for pattern in patterns)
        return handler

    return register


@functools.cache
def handler_for(name: str) -> Handler:
    for pattern, handler in _HANDLERS:
        if pattern.fullmatch(name):
            return handler
    raise UnsupportedError("it is not implemented")


def canonical_name(op: ir.Op) -> str:
    """One name for an operation, whether it comes as an op, an intrinsic by name, or a device library call."""
    name = op.name
    if name == "llvm.call_intrinsic":
        name = (
            re.sub(r"(\.(v\d+)?(i|f|bf|p)\d+)+$", "", op.string("intrin"))
            if "cvt" not in op.string("intrin")
            else op.string("intrin")
        )
        return name.replace("llvm.amdgcn.", "rocdl.") if "amdgcn" in name else name.replace("llvm.", "llvm.intr.")
    if name == "llvm.call" and (found := re.fullmatch(r"__ocml_(?:native_)?(\w+)_f\d+", op.string("callee"))):
        return f"llvm.intr.{found[1]}"
    return op.string("callee") if name == "llvm.call" else name


def as_type(bits: Element, wanted: ir.Type) -> Elements:
    """Bits as the elements of a type whose scalars are all alike."""
    return split(bits, ir.bits_of(wanted.scalars[0]))


def arguments(op: ir.Op, operands: tuple[Elements, ...], *attributes: str) -> list[Element]:
    """All operands' bits. Some versions of MLIR hold an intrinsic's last ones as these attributes."""
    return [*map(joined, operands), *(constant(op.integer(name)) for name in attributes if name in op.attributes)]
