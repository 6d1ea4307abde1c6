"""What is loaded, stored and updated through pointers and buffer resources."""

from __future__ import annotations

from kpatch.emulator.ir.model import Op
from kpatch.emulator.ir.types import IrType, bits_of, round_up
from kpatch.emulator.native import memory, rules
from kpatch.emulator.native.loader import routine
from kpatch.emulator.native.locating import LDS
from kpatch.emulator.native.state import IS_AWAITED, IS_TRANSFER, MAX_ACCESS_BYTES
from kpatch.emulator.translate.builder import Builder, RuleLike, formula
from kpatch.emulator.translate.elements import (
    Element,
    Elements,
    as_type,
    constant,
    immediate,
    joined,
    resized,
    split,
    width_of,
)
from kpatch.emulator.translate.operations import floats, integers
from kpatch.emulator.translate.operations.crosslane import transposed
from kpatch.emulator.translate.operations.integers import IntegerRule
from kpatch.emulator.translate.operations.ordering import ORDERINGS, keep_pace, watch_others
from kpatch.emulator.translate.operations.pointers import Address, address_of, in_resource
from kpatch.emulator.translate.table import FAST_MATH, amdgcn, handles
from kpatch.errors import UnsupportedError

_INTEGER_ATOMICS = {
    **{name: integers.INSTRUCTIONS[name] for name in ("add", "sub", "and", "or", "xor")},
    **integers.EXTREMES,
    "max": integers.EXTREMES["smax"],
    "min": integers.EXTREMES["smin"],
    "xchg": IntegerRule(rules.second),
    "swap": IntegerRule(rules.second),
    "nand": IntegerRule(rules.nand),
    "uinc_wrap": IntegerRule(rules.increment_wrapping),
    "udec_wrap": IntegerRule(rules.decrement_wrapping),
}
_FLOAT_ATOMICS = {
    "fadd": floats.RULES["fadd"],
    "fsub": floats.RULES["fsub"],
    "fmax": rules.max_number,
    "fmin": rules.min_number,
}
_BUFFER_ATOMICS = ("swap", "add", "sub", "and", "or", "xor", *integers.EXTREMES, "fadd", "fmax", "fmin")
# The bits of a buffer instruction's last operand
_CACHE_HINTS = 0b11
_SEES_OTHERS = (1 << 4) | (1 << 31)  # sc1, and volatile


def _buffer(*names: str) -> list[str]:
    return amdgcn(*(f"{form}.buffer.{name}" for form in ("raw", "raw.ptr") for name in names))


def _flags(op: Op) -> int:
    is_hidden_from_compiler = op.name == "asm" or ".async." in op.name
    return 0 if is_hidden_from_compiler else IS_AWAITED


def _located(b: Builder, op: Op, address: Address, action: str) -> tuple[Elements, list[int]]:
    """The address's registers, and the immediates that every memory instruction has."""
    inputs, bias = address.inputs(b)
    if address.space == LDS:
        keep_pace(b, is_write=action != "read")
    else:
        upper_halves = b.code.read_through if action == "read" else b.code.written_through
        upper_halves.update(b.registers(inputs[1]))
    return inputs, [bias, b.site(op, action, address.space), _flags(op)]


def _pieces(size: int) -> list[range]:
    """The bytes of each access that the hardware makes of a wider or odd one."""
    pieces: list[range] = []
    start = 0
    while start < size:
        rest = size - start
        length = min(rest // 4 * 4, MAX_ACCESS_BYTES) or min(rest, 2)
        pieces.append(range(start, start + length))
        start += length
    return pieces


def load(b: Builder, op: Op, address: Address, width: int) -> Element:
    parts = []
    for piece in _pieces(round_up(width, 8) // 8):
        inputs, immediates = _located(b, op, address.advanced(b, piece.start), "read")
        parts.append(b.emit(routine(memory.read, address.space, len(piece)), 8 * len(piece), inputs, *immediates))
    return resized(joined(parts), width)


def store(b: Builder, op: Op, address: Address, value: Element) -> None:
    data = split(resized(value, round_up(width_of(value), 8)), 8)
    for piece in _pieces(len(data)):
        inputs, immediates = _located(b, op, address.advanced(b, piece.start), "write")
        performers = [routine(memory.perform_store, size) for size in (len(piece), min(len(piece), 4))]
        part = joined(data[piece.start : piece.stop])
        b.emit(routine(memory.write, address.space, len(piece)), 0, [part, *inputs], *immediates, *performers)


def _load_type(b: Builder, op: Op, address: Address, wanted: IrType) -> Elements:
    if not wanted.is_aggregate:
        return as_type(load(b, op, address, wanted.bits), wanted)
    elements = []
    for index in range(wanted.member_count):
        elements += _load_type(b, op, address.advanced(b, wanted.offset_of(index)), wanted.member(index))
    return elements


def _store_type(b: Builder, op: Op, address: Address, kind: IrType, value: Elements) -> None:
    if not kind.is_aggregate:
        store(b, op, address, joined(value))
        return
    for index in range(kind.member_count):
        count = len(kind.member(index).scalars)
        _store_type(b, op, address.advanced(b, kind.offset_of(index)), kind.member(index), value[:count])
        value = value[count:]


@handles("load", flags=("volatile", "atomic", *ORDERINGS))
def plain_load(b: Builder, op: Op, pointer: Elements) -> Elements:
    address = address_of(b, op, pointer[0])
    if op.flags:
        watch_others(b, address.space == LDS)
    return _load_type(b, op, address, op.type)


@handles("store", flags=("volatile", "atomic", *ORDERINGS))
def plain_store(b: Builder, op: Op, value: Elements, pointer: Elements) -> None:
    address = address_of(b, op, pointer[0])
    if "atomic" in op.flags:
        _update(b, op, address, rules.second, f"i{op.operands[0].type.bits}", joined(value))
    else:
        _store_type(b, op, address, op.operands[0].type, value)


@handles("llvm.memcpy", "llvm.memmove")
def copy_memory(b: Builder, op: Op, target: Elements, source: Elements, size: Elements, volatile: Elements) -> None:
    immediate(volatile, "a volatile flag", allowed=[0])
    content = load(b, op, address_of(b, op, source[0]), 8 * immediate(size, "a size", range(1, 4097)))
    store(b, op, address_of(b, op, target[0]), content)


@handles("llvm.memset")
def fill_memory(b: Builder, op: Op, target: Elements, byte: Elements, size: Elements, volatile: Elements) -> None:
    immediate(volatile, "a volatile flag", allowed=[0])
    store(b, op, address_of(b, op, target[0]), joined(byte * immediate(size, "a size", range(1, 4097))))


def _update(b: Builder, op: Op, address: Address, rule: RuleLike, kind: str, *operands: Element) -> Element:
    width, is_used = width_of(operands[0]), op.result in b.used_values
    if width not in (8, 16, 32, 64):
        raise UnsupportedError(f"an atomic of {width} bits is not implemented")
    if is_used:
        watch_others(b, address.space == LDS)
    inputs, immediates = _located(b, op, address, "atomic update")
    perform = routine(memory.perform_update, width // 8, formula(rule, " ".join([kind] * (2 + len(operands)))))
    update = routine(memory.update, address.space, width // 8, len(operands))
    return b.emit(update, width, [*operands, *inputs], *immediates, perform, is_used)


def _atomic(b: Builder, op: Op, name: str, address: Address, value: Elements) -> Element:
    scalar = op.type.scalar
    if name in _FLOAT_ATOMICS:
        return _update(b, op, address, _FLOAT_ATOMICS[name], scalar, joined(value))
    rule, is_signed = _INTEGER_ATOMICS[name]
    return _update(b, op, address, rule, f"{'s' if is_signed else 'i'}{bits_of(scalar)}", joined(value))


@handles("atomicrmw", flags=(*_INTEGER_ATOMICS, *_FLOAT_ATOMICS, "volatile", *ORDERINGS))
def plain_atomic(b: Builder, op: Op, pointer: Elements, value: Elements) -> Element:
    (name,) = set(op.flags) - {"volatile", *ORDERINGS}
    return _atomic(b, op, name, address_of(b, op, pointer[0]), value)


@handles("cmpxchg", flags=("weak", "volatile", *ORDERINGS))
def compare_exchange(b: Builder, op: Op, pointer: Elements, expected: Elements, new: Elements) -> Elements:
    address = address_of(b, op, pointer[0])
    old = _update(b, op, address, rules.exchange_if_equal, f"i{width_of(new[0])}", expected[0], new[0])
    return [old, integers.compare(b, "eq", old, expected[0])]


def _checked_policy(policy: Elements) -> int:
    bits = immediate(policy, "a cache policy")
    if bits & ~(_CACHE_HINTS | _SEES_OTHERS):
        raise UnsupportedError(f"the cache policy {bits:#x} is not implemented")
    return bits


def _in_buffer(b: Builder, op: Op, resource: Elements, offset: Elements, more: Elements, policy: Elements) -> Address:
    _checked_policy(policy)
    return in_resource(b, op, joined(resource), offset[0], more[0])


@handles(*_buffer("load"), flags=FAST_MATH)
def buffer_load(b: Builder, op: Op, resource: Elements, offset: Elements, more: Elements, policy: Elements) -> Elements:
    if _checked_policy(policy) & _SEES_OTHERS:
        watch_others(b, is_lds=False)
    return _load_type(b, op, _in_buffer(b, op, resource, offset, more, policy), op.type)


@handles(*amdgcn("s.buffer.load"), flags=FAST_MATH)
def scalar_buffer_load(b: Builder, op: Op, resource: Elements, offset: Elements, policy: Elements) -> Elements:
    return buffer_load(b, op, resource, offset, [constant(0)], policy)


@handles(*_buffer("store"))
def buffer_store(
    b: Builder, op: Op, value: Elements, resource: Elements, offset: Elements, more: Elements, policy: Elements
) -> None:
    store(b, op, _in_buffer(b, op, resource, offset, more, policy), joined(value))


@handles(*_buffer(*(f"atomic.{name}" for name in _BUFFER_ATOMICS)), flags=FAST_MATH)
def buffer_atomic(
    b: Builder, op: Op, value: Elements, resource: Elements, offset: Elements, more: Elements, policy: Elements
) -> Element:
    return _atomic(b, op, op.name.rpartition(".")[2], _in_buffer(b, op, resource, offset, more, policy), value)


@handles(*_buffer("atomic.cmpswap"))
def buffer_compare_exchange(
    b: Builder,
    op: Op,
    new: Elements,
    expected: Elements,
    resource: Elements,
    offset: Elements,
    more: Elements,
    policy: Elements,
) -> Element:
    address = _in_buffer(b, op, resource, offset, more, policy)
    return _update(b, op, address, rules.exchange_if_equal, f"i{op.type.bits}", expected[0], new[0])


def transfer(b: Builder, op: Op, source: Address, target: Element, size: int, offset: int) -> None:
    """A load straight into LDS. The offset moves both ends."""
    if size not in (4, 16):
        raise UnsupportedError(f"a transfer of {size} bytes for each lane is not implemented")
    keep_pace(b, is_write=True)
    inputs, immediates = _located(b, op, source.advanced(b, offset), "read")
    what = routine(memory.transfer, source.space, size)
    b.emit(what, 0, [target, *inputs], *immediates, offset, b.site(op, "load into LDS", LDS), _flags(op) | IS_TRANSFER)


def _transfer_intrinsic(
    b: Builder, op: Op, source: Address, target: Elements, size: Elements, offset: Elements
) -> None:
    transfer(b, op, source, target[0], immediate(size, "a size"), immediate(offset, "an offset", range(4096)))


@handles(*_buffer("load.lds", "load.async.lds"))
def buffer_transfer(
    b: Builder,
    op: Op,
    resource: Elements,
    target: Elements,
    size: Elements,
    offset: Elements,
    more: Elements,
    both: Elements,
    policy: Elements,
) -> None:
    _transfer_intrinsic(b, op, _in_buffer(b, op, resource, offset, more, policy), target, size, both)


@handles(*amdgcn("global.load.lds", "global.load.async.lds", "load.to.lds", "load.async.to.lds"))
def global_transfer(
    b: Builder, op: Op, source: Elements, target: Elements, size: Elements, both: Elements, policy: Elements
) -> None:
    _checked_policy(policy)
    _transfer_intrinsic(b, op, address_of(b, op, source[0]), target, size, both)


@handles(*amdgcn("ds.read.tr4.b64", "ds.read.tr8.b64", "ds.read.tr16.b64"), flags=FAST_MATH)
def transposed_load(b: Builder, op: Op, pointer: Elements) -> Element:
    bits = int(op.name.split(".")[-2].removeprefix("tr"))
    return transposed(b, load(b, op, address_of(b, op, pointer[0]), 64), bits)
