"""Memory, variables, branches, loops and calls inside a routine. Addresses are plain words."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from kpatch.emulator.native.staging import (
    U8,
    WORD,
    Operand,
    Type,
    Value,
    common_type,
    current,
    define,
    emit,
    like,
    lowest_bit,
)


def _pointer(address: Value) -> str:
    return f"ptr {define(WORD, f'inttoptr {address} to ptr').name}"


def load(address: Value, kind: Type = WORD, is_kept: bool = False) -> Value:
    """With `is_kept`, LLVM really loads, where it would pick the value out of a vector that was just stored."""
    keyword = "load volatile" if is_kept else "load"
    return define(kind, f"{keyword} {kind}, {_pointer(address)}, align 1")


def store(address: Value, value: Operand) -> None:
    emit(f"store {like(value, common_type(value))}, {_pointer(address)}, align 1")


def prefetch(address: Value) -> None:
    """Into the second level of the cache. Any address is harmless."""
    current.get().declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    emit(f"call void @llvm.prefetch.p0({_pointer(address)}, i32 0, i32 2, i32 1)")


def copy_bytes(target: Value, source: Value, count: Value | int) -> None:
    """The two may overlap."""
    current.get().declarations.add("declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)")
    emit(f"call void @llvm.memmove.p0.p0.i64({_pointer(target)}, {_pointer(source)}, {like(count, WORD)}, i1 0)")


def fill_bytes(target: Value, byte: Value | int, count: Value | int) -> None:
    current.get().declarations.add("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
    emit(f"call void @llvm.memset.p0.i64({_pointer(target)}, {like(byte, WORD).to(U8)}, {like(count, WORD)}, i1 0)")


class Variable:
    """A value that a branch or a loop changes."""

    def __init__(self, initial: Operand) -> None:
        self._type = common_type(initial)
        self._name = f"%{current.get().new_name()}"
        current.get().variables.append(f"{self._name} = alloca {self._type}")
        self.set(initial)

    def get(self) -> Value:
        return define(self._type, f"load {self._type}, ptr {self._name}")

    def set(self, value: Operand) -> None:
        emit(f"store {like(value, self._type)}, ptr {self._name}")


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    inside, after = current.get().new_name(), current.get().new_name()
    emit(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
    yield
    emit(f"br label %{after}\n{after}:")


def either(condition: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
    """Like `choose`, but only one side runs."""
    body = current.get()
    starts, after = (body.new_name(), body.new_name()), body.new_name()
    emit(f"br {condition}, label %{starts[0]}, label %{starts[1]}")
    incoming = []
    for start, compute in zip(starts, (if_true, if_false)):
        emit(f"{start}:")
        result, end = compute(), body.new_name()
        emit(f"br label %{end}\n{end}:\nbr label %{after}")
        incoming.append(f"[{result.name}, %{end}]")
    emit(f"{after}:")
    return define(result.type, f"phi {result.type} {', '.join(incoming)}")


@contextlib.contextmanager
def as_long_as(condition: Callable[[], Value]) -> Iterator[None]:
    start = current.get().new_name()
    emit(f"br label %{start}\n{start}:")
    with when(condition()):
        yield
        _end_block(f"br label %{start}")


def count_up(start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
    """A loop in the routine, written `for index in count_up(...)`. Python runs its body once."""
    index = Variable(start)
    with as_long_as(lambda: index.get() < stop):
        yield index.get()
        index.set(index.get() + step)


def set_bits(mask: Value) -> Iterator[Value]:
    """A loop over the positions of a mask's bits, lowest first."""
    remaining = Variable(mask)
    with as_long_as(lambda: remaining.get() != 0):
        yield lowest_bit(remaining.get())
        remaining.set(remaining.get() & (remaining.get() - 1))


def leave(result: Value | int) -> None:
    _end_block(f"ret {like(result, WORD)}")


def call(routine: Value, first: Value | int, second: Value | int) -> Value:
    return define(WORD, f"call i64 {_pointer(routine)[4:]}({like(first, WORD)}, {like(second, WORD)})")


def jump(routine: Value, first: Value, second: Value) -> None:
    """Goes on in another routine, which returns to this one's caller."""
    leave(define(WORD, f"musttail call i64 {_pointer(routine)[4:]}({first}, {second})"))


def _end_block(terminator: str) -> None:
    """What follows is unreachable, but LLVM wants it in a block."""
    emit(f"{terminator}\n{current.get().new_name()}:")
