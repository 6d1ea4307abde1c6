"""The table of operations. Each has exactly one handler, which says what flags it understands."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from kpatch.emulator.ir.model import Op
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.elements import Element, Elements, as_type
from kpatch.errors import UnsupportedError

FAST_MATH = ("fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc")
"""Each permits the compiler something, and the exact result is always among those permitted."""
_OVERLOAD = re.compile(r"(v\d+)?(i|f|bf|p)\d+")

Translate = Callable[..., Elements | Element | None]
"""Is called with the builder, the op and its operands. A lone element is the bits of the whole result."""
T = TypeVar("T", bound=Translate)


class Handler(NamedTuple):
    translate: Translate
    flags: frozenset[str]


HANDLERS: dict[str, Handler] = {}


def handles(*names: str, flags: Iterable[str] = ()) -> Callable[[T], T]:
    """An intrinsic is named without the suffixes that spell its types."""

    def register(translate: T) -> T:
        for name in names:
            if name in HANDLERS:
                raise ValueError(f"{HANDLERS[name].translate.__name__} and {translate.__name__} both handle {name}")
            HANDLERS[name] = Handler(translate, frozenset(flags))
        return translate

    return register


def amdgcn(*names: str) -> list[str]:
    return [f"llvm.amdgcn.{name}" for name in names]


@functools.cache
def base_name(name: str) -> str:
    """As LLVM does, takes the longest known name after which only types follow."""
    if name == "llvm.amdgcn.s.sendmsg":
        raise UnsupportedError("printing from a kernel, as with `tl.device_print`, is not implemented")
    while name not in HANDLERS:
        name, _, suffix = name.rpartition(".")
        if not _OVERLOAD.fullmatch(suffix):
            raise UnsupportedError("it is not implemented")
    return name


def run_handler(b: Builder, op: Op, operands: list[Elements]) -> Elements:
    op.name = base_name(op.name)
    handler = HANDLERS[op.name]
    for flag in op.flags:
        if flag not in handler.flags:
            raise UnsupportedError(f"its flag `{flag}` is not implemented")
    _check_operand_count(handler.translate, len(operands))
    result = handler.translate(b, op, *operands)
    if isinstance(result, tuple) and result:
        result = as_type(result, op.type)
    if len(result or ()) != len(op.type.scalars):
        raise UnsupportedError("its form with this type of result is not implemented")
    return list(result or ())  # type: ignore[arg-type]


@functools.cache
def _check_operand_count(translate: Translate, count: int) -> None:
    try:
        inspect.signature(translate).bind("builder", "op", *range(count))
    except TypeError:
        raise UnsupportedError(f"its form with {count} operands is not implemented") from None
