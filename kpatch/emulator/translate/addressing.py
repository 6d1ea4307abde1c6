"""Pointers, buffer resources, and what is loaded and stored through them."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from kpatch.emulator import ir
from kpatch.emulator.native import executor, memory, races, rules
from kpatch.emulator.native.state import ATOMIC, LANES, LDS_SLOT_SHIFT, MAX_ACCESS_BYTES, READ, SLOTS, WRITE
from kpatch.emulator.translate.arithmetic import FLOAT_RULES, INTEGER_RULES, convert, integer
from kpatch.emulator.translate.builder import (
    Builder,
    Element,
    Site,
    constant,
    constant_of,
    immediate,
    joined,
    resized,
    split,
    width_of,
)
from kpatch.emulator.translate.crosslane import first_lane, transposed
from kpatch.emulator.translate.table import Elements, arguments, as_type, canonical_name, handles
from kpatch.errors import UnsupportedError

_ACTIONS = {READ: "read", WRITE: "write", ATOMIC: "atomic update"}
_DYNAMIC_INDEX = -(2**31)
# In the order of MLIR's AtomicBinOp
_ATOMICS = (
    "xchg", "add", "sub", "and", "nand", "or", "xor", "smax", "smin", "umax", "umin", "fadd", "fsub", "fmax", "fmin",
)  # fmt: skip


class Address(NamedTuple):
    space: str
    base: Element
    offset: Element = constant(0)
    limit: Element = constant(0)

    def advanced(self, b: Builder, count: int) -> Address:
        if not count:
            return self
        if self.space == "resource":
            return self._replace(offset=_offset_sum(b, self.offset, constant(count)))
        return self._replace(base=integer(b, "add", self.base, constant(count, width_of(self.base))))


def _offset_sum(b: Builder, first: Element, second: Element) -> Element:
    """The range check sees the scalar offset too, and a sum does not wrap back into range."""
    return first if constant_of(second) == 0 else b.compute(rules.add_saturated32, "i32 i32 i32", first, second)


def in_resource(b: Builder, resource: Element, offset: Element, scalar_offset: Element) -> Address:
    low, high, limit, _ = split(resource, 32)
    address_bits, stride = split(high, 16)
    if constant_of(stride):
        raise UnsupportedError("buffer resources with a stride are not implemented")
    return Address("resource", resized(low + address_bits, 64), _offset_sum(b, offset, scalar_offset), limit)


def address_of(b: Builder, pointer: Element) -> Address:
    """A pointer's width tells its space."""
    if width_of(pointer) > 128:
        resource, offset = split(pointer, 128)
        return in_resource(b, resource, offset, constant(0))
    return Address("lds" if width_of(pointer) == 32 else "global", pointer)


def _keep_pace(b: Builder, is_write: bool) -> None:
    """Where a wave turns from reading LDS to writing it, or back, the others catch up.

    On the hardware waves keep roughly in step, and kernels with a race often give the right result by that.
    The checker reports the race either way.
    """
    if b.last_lds_was_write not in (None, is_write):
        b.panels.clear()
        b.emit((executor.let_others_catch_up,))
    b.last_lds_was_write = is_write


def _locate(b: Builder, op: ir.Op, address: Address, size: int, kind: int, needs_turn: bool = False) -> None:
    site = b.site(Site(op, _ACTIONS[kind], address.space == "lds", size))
    base = resized(address.base, 64)
    if address.space == "lds":
        _keep_pace(b, kind != READ)
    elif kind != READ:
        b.facts.written_through += b.registers(base)
    b.emit((memory.locate, address.space), 0, [base, address.offset, address.limit], size, kind, site, needs_turn)


def _chunks(size: int) -> list[tuple[int, int]]:
    """The start and size of each access that the hardware makes of a wider or odd one."""
    chunks, start = [], 0
    while start < size:
        rest = size - start
        chunks.append((start, min(rest & ~3, MAX_ACCESS_BYTES) if rest >= 4 else min(rest, 2)))
        start += chunks[-1][1]
    return chunks


def load(b: Builder, op: ir.Op, address: Address, width: int) -> Element:
    parts = []
    for start, size in _chunks((width + 7) // 8):
        _locate(b, op, address.advanced(b, start), size, READ)
        parts.append(b.emit((memory.read, size), 8 * size))
    return resized(joined(parts), width)


def store(b: Builder, op: ir.Op, address: Address, value: Element) -> None:
    data = split(resized(value, -(-width_of(value) // 8) * 8), 8)
    for start, size in _chunks(len(data)):
        part = joined(data[start : start + size])
        _locate(b, op, address.advanced(b, start), size, WRITE)
        b.emit((memory.write,), 0, [part], (memory.store, size))


def watch_others(b: Builder, address: Address) -> None:
    """For a load that is meant to see what others store while the kernel runs."""
    b.facts.synchronises |= address.space != "lds"
    if b.is_in_loop:
        b.facts.polls |= address.space != "lds"
        b.panels.clear()
        b.emit((executor.poll,))


def _update(b: Builder, op: ir.Op, address: Address, rule: Any, kind: str, value: Element) -> Element:
    width, is_used = width_of(value), any(result in b.used_results for result in op.results)
    if width > 64:
        raise UnsupportedError(f"atomics of {width} bits are not implemented")
    if is_used:
        watch_others(b, address)
    _locate(b, op, address, width // 8, ATOMIC, needs_turn=is_used)
    b.emit((memory.write,), 0, [value], (memory.atomic, rule, kind, width // 8))
    return resized(b.emit((memory.old_values,), 64), width) if is_used else constant(0, width)


def _atomic(b: Builder, op: ir.Op, name: str, address: Address, value: Elements, scalar: str) -> Element:
    if name in FLOAT_RULES:
        return _update(b, op, address, FLOAT_RULES[name], scalar, joined(value))
    if name not in (*INTEGER_RULES, "xchg", "swap"):
        raise UnsupportedError(f"the atomic {name} is not implemented")
    rule, sign = INTEGER_RULES.get(name, (rules.second, "i"))
    return _update(b, op, address, rule, f"{sign}{ir.bits_of(scalar)}", joined(value))


def _load_type(b: Builder, op: ir.Op, address: Address, wanted: ir.Type) -> Elements:
    if wanted.name or wanted.is_vector:
        return as_type(load(b, op, address, sum(map(ir.bits_of, wanted.scalars))), wanted)
    members = zip(wanted.members, wanted.offsets)
    return [each for member, offset in members for each in _load_type(b, op, address.advanced(b, offset), member)]


@handles(r"llvm\.load")
def plain_load(b: Builder, op: ir.Op, pointer: Elements) -> Elements:
    address = address_of(b, pointer[0])
    if "volatile_" in op.attributes or op.integer("ordering"):
        watch_others(b, address)
    return _load_type(b, op, address, op.results[0].type)


@handles(r"llvm\.store")
def plain_store(b: Builder, op: ir.Op, value: Elements, pointer: Elements) -> None:
    stored = op.operands[0].type
    if not (stored.name or stored.is_vector):
        raise UnsupportedError("stores of structs and arrays are not implemented")
    store(b, op, address_of(b, pointer[0]), joined(value))


@handles(r"llvm\.atomicrmw")
def plain_atomic(b: Builder, op: ir.Op, pointer: Elements, value: Elements) -> Element:
    name = dict(enumerate(_ATOMICS)).get(op.integer("bin_op"), op.attributes["bin_op"])
    return _atomic(b, op, name, address_of(b, pointer[0]), value, op.operands[1].type.scalars[0])


@handles(r"llvm\.getelementptr")
def element_pointer(b: Builder, op: ir.Op, pointer: Elements, *dynamic: Elements) -> Element:
    resource, moving = split(pointer[0], 128) if width_of(pointer[0]) > 128 else ((), pointer[0])
    width, remaining = width_of(moving), list(dynamic)
    pointee = None
    for raw in op.integers("rawConstantIndices"):
        if pointee and raw != _DYNAMIC_INDEX:
            step, pointee = constant(pointee.offsets[raw], width), pointee.members[raw]
        else:
            pointee = pointee.members[0] if pointee else ir.parse_type(op.attributes["elem_type"])
            step = constant(raw * pointee.size, width)
            if raw == _DYNAMIC_INDEX:
                index = remaining.pop(0)[0]
                index = (
                    convert(b, index, f"s{width_of(index)}", f"i{width}")
                    if width_of(index) < width
                    else resized(index, width)
                )
                step = index if pointee.size == 1 else integer(b, "mul", index, constant(pointee.size, width))
        moving = integer(b, "add", moving, step)
    return resource + moving


def _allocation(b: Builder, name: str, size: int, is_private: bool) -> Element:
    allocations = b.facts.allocations
    if (name, size, is_private) not in allocations:
        allocations.append((name, size, is_private))
    if len(allocations) > SLOTS:
        raise UnsupportedError(f"the kernel has more than {SLOTS} allocations")
    return constant(allocations.index((name, size, is_private)) << LDS_SLOT_SHIFT)


@handles(r"llvm\.mlir\.addressof")
def lds_pointer(b: Builder, op: ir.Op) -> Element:
    name = op.string("global_name")
    if name not in b.module.lds:
        raise UnsupportedError(f"globals outside LDS, such as {name}, are not implemented")
    size = b.module.lds[name]
    return _allocation(b, name if size else "dynamic", size, is_private=False)  # All dynamic ones are the same bytes.


@handles(r"llvm\.alloca")
def private_pointer(b: Builder, op: ir.Op, count: Elements) -> Element:
    """Private memory is kept like LDS, with a stretch for each thread."""
    if op.results[0].type.name != "ptr5":
        raise UnsupportedError("allocations outside private memory are not implemented")
    size = immediate(count[0]) * ir.parse_type(op.attributes["elem_type"]).size
    base = _allocation(b, f"private array {len(b.facts.allocations)}", size, is_private=True)
    return integer(b, "add", base, integer(b, "mul", b.given("thread index"), constant(size)))


@handles(r"rocdl\.make\.buffer\.rsrc")
def make_resource(b: Builder, op: ir.Op, base: Elements, stride: Elements, size: Elements, flags: Elements) -> Element:
    resource = joined([resized(base[0], 48), stride[0], resized(size[0], 32), flags[0]])
    return resized(resource, ir.bits_of(op.results[0].type.name))


@handles(r"rocdl\.raw\.(ptr\.)?buffer\.load")
def buffer_load(
    b: Builder, op: ir.Op, resource: Elements, offset: Elements, scalar_offset: Elements, *_: Elements
) -> Elements:
    return _load_type(b, op, in_resource(b, joined(resource), offset[0], scalar_offset[0]), op.results[0].type)


@handles(r"rocdl\.s\.buffer\.load")
def scalar_buffer_load(b: Builder, op: ir.Op, resource: Elements, offset: Elements, *_: Elements) -> Elements:
    return buffer_load(b, op, resource, offset, [constant(0)])


@handles(r"rocdl\.raw\.(ptr\.)?buffer\.store")
def buffer_store(b: Builder, op: ir.Op, value: Elements, *where: Elements) -> None:
    store(b, op, in_resource(b, *map(joined, where[:3])), joined(value))


@handles(r"rocdl\.raw\.(ptr\.)?buffer\.atomic\.\w+")
def buffer_atomic(b: Builder, op: ir.Op, value: Elements, *where: Elements) -> Element:
    name, address = canonical_name(op).rpartition(".")[2], in_resource(b, *map(joined, where[:3]))
    return _atomic(b, op, name, address, value, op.operands[0].type.scalars[0])


def transfer(b: Builder, op: ir.Op, source: Address, target: Element, size: int, offset: int) -> None:
    """A load straight into LDS: lane l lands at the wave's LDS pointer plus l * size. The offset moves both ends."""
    if size not in (4, 16):
        raise UnsupportedError(f"transfers of {size} bytes are not implemented")
    _keep_pace(b, is_write=True)
    value = load(b, op, source.advanced(b, offset), 8 * size)
    places = integer(b, "add", first_lane(b, target), b.by_lane(offset + lane * size for lane in range(LANES)))
    store(b, op, Address("lds", places), value)
    b.facts.waits.append("transfer")
    if b.checks_races:
        b.emit((races.note_transfer,))


@handles(r"rocdl\.raw\.ptr\.buffer\.load(\.async)?\.lds")
def buffer_transfer(b: Builder, op: ir.Op, *operands: Elements) -> None:
    resource, target, size, offset, scalar_offset, both, *_ = map(joined, operands)
    transfer(b, op, in_resource(b, resource, offset, scalar_offset), target, immediate(size), immediate(both))


@handles(r"rocdl\.(global\.load\.lds|load\.to\.lds)")
def global_transfer(b: Builder, op: ir.Op, *operands: Elements) -> None:
    source, target, size, offset, *_ = arguments(op, operands, "size", "offset")
    transfer(b, op, address_of(b, source), target, immediate(size), immediate(offset))


@handles(r"rocdl\.ds\.read\.tr(4|8|16)\.b64")
def transposed_load(b: Builder, op: ir.Op, pointer: Elements) -> Element:
    return transposed(b, load(b, op, address_of(b, pointer[0]), 64), int(re.findall(r"\d+", canonical_name(op))[0]))
