"""Pointers and buffer resources, and the addresses that they stand for."""

from __future__ import annotations

from typing import NamedTuple

from kpatch.emulator.buffers import CONSTANTS_SLOT, virtual_address
from kpatch.emulator.ir.model import Op
from kpatch.emulator.ir.types import round_up
from kpatch.emulator.native.locating import GLOBAL, LDS, RESOURCE
from kpatch.emulator.native.state import LDS_SLOT_SHIFT, SLOTS
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.code import Allocation
from kpatch.emulator.translate.elements import (
    Element,
    Elements,
    constant,
    constant_of,
    immediate,
    joined,
    resized,
    shifted_right,
    signed,
    split,
    width_of,
)
from kpatch.emulator.translate.operations.integers import add, compare, integer, saturated, sign_extended
from kpatch.emulator.translate.table import amdgcn, handles
from kpatch.errors import UnsupportedError

_RESOURCE_BITS = 128
_FORMAT_BITS = 19
"""The low bits of a resource's flags say how typed accesses convert. Raw ones need only some format to be set."""
_MAX_PRIVATE_BYTES = 128 << 10


class Address(NamedTuple):
    space: str
    moving: Element
    """The pointer, or in a resource the offset."""
    resource: Element = ()
    scalar_offset: Element = constant(0)

    def advanced(self, b: Builder, count: int) -> Address:
        return self._replace(moving=add(b, self.moving, constant(count, width_of(self.moving))))

    def inputs(self, b: Builder) -> tuple[Elements, int]:
        """The registers and the bias that a memory routine takes."""
        moving = self.moving
        if constant_of(self.scalar_offset) != 0:
            # The range check sees the scalar offset too, and that sum does not wrap back into range. LLVM's comments
            # say otherwise, but AMD found it so on gfx950: see pull request 10928 of ROCm/rocm-systems.
            moving = saturated(b, "uadd", moving, self.scalar_offset)
        base, bias = b.sums.get(moving, (moving, 0))
        bias = signed(bias, width_of(moving))
        if self.space == RESOURCE:
            low, high, limit, _ = split(self.resource, 32)
            return [base, resized(high, 16), low, limit], bias
        return split(base, 32), bias


def in_resource(b: Builder, op: Op, resource: Element, offset: Element, scalar_offset: Element) -> Address:
    _, high, _, flags = split(resource, 32)
    b.refuse_if(op, shifted_right(high, 16), "a buffer resource with a stride or a swizzle")
    b.refuse_if(op, shifted_right(flags, _FORMAT_BITS), "a buffer resource with flags beyond its format")
    data_format = resized(shifted_right(flags, 15), 4)
    if not constant_of(data_format):
        b.refuse_if(op, compare(b, "eq", data_format, constant(0, 4)), "a buffer resource whose flags give no format")
    return Address(RESOURCE, offset, resource, scalar_offset)


def address_of(b: Builder, op: Op, pointer: Element) -> Address:
    """A pointer's width tells its space."""
    width = width_of(pointer)
    if width > _RESOURCE_BITS:
        resource, offset = split(pointer, _RESOURCE_BITS)
        return in_resource(b, op, resource, offset, constant(0))
    return Address(LDS if width == 32 else GLOBAL, pointer)


@handles("getelementptr", flags=("inbounds", "nuw", "nusw"))
def element_pointer(b: Builder, op: Op, pointers: Elements, *indices: Elements) -> Elements:
    results = []
    for position in range(len(op.type.scalars)):  # In a vector of pointers, a scalar operand stands for all.
        pointer, *steps = (operand[position % len(operand)] for operand in (pointers, *indices))
        if width_of(pointer) > _RESOURCE_BITS:
            resource, offset = split(pointer, _RESOURCE_BITS)
            results.append(resource + _stepped(b, op, offset, steps))
        else:
            results.append(_stepped(b, op, pointer, steps))
    return results


def _stepped(b: Builder, op: Op, pointer: Element, steps: Elements) -> Element:
    width, pointee = width_of(pointer), op.element_type
    for number, step in enumerate(steps):
        if number and len(pointee.members) > 1:
            member = immediate([step], "a member of a struct")
            distance, pointee = constant(pointee.offset_of(member), width), pointee.member(member)
        else:
            if number:
                pointee = pointee.member(0)
            distance = _scaled(b, sign_extended(b, step, width), pointee.size)
        pointer = add(b, pointer, distance)
    return pointer


def _scaled(b: Builder, index: Element, size: int) -> Element:
    width = width_of(index)
    if (known := constant_of(index)) is not None:
        return constant(known * size, width)
    if size == 1:
        return index
    base, amount = b.sums.get(index, (index, 0))
    return add(b, integer(b, "mul", base, constant(size, width)), constant(amount * size, width))


@handles("addrspacecast")
def change_space(b: Builder, op: Op, values: Elements) -> Elements:
    source, target = op.operands[0].type.scalar, op.type.scalar
    if {source, target} <= {"ptr0", "ptr1", "ptr4"}:
        return values
    if (source, target) == ("ptr8", "ptr7"):
        return [value + constant(0) for value in values]
    raise UnsupportedError(f"a cast from address space {source[3:]} to {target[3:]} is not implemented")


@handles(*amdgcn("make.buffer.rsrc"))
def make_resource(b: Builder, op: Op, base: Elements, stride: Elements, size: Elements, flags: Elements) -> Element:
    resource = joined([resized(base[0], 48), stride[0], resized(size[0], 32), flags[0]])
    return resized(resource, op.type.bits)


def _allocate(b: Builder, allocation: Allocation) -> Element:
    allocations = b.code.allocations
    if allocation not in allocations:
        allocations.append(allocation)
    if len(allocations) > SLOTS:
        raise UnsupportedError(f"the kernel has more than {SLOTS} allocations")
    return constant(allocations.index(allocation) << LDS_SLOT_SHIFT)


def address_of_variable(b: Builder, name: str) -> Element:
    variable = b.variable(name)
    if variable.is_lds:  # All dynamic ones are the same bytes.
        return _allocate(b, Allocation(name if variable.size else "dynamic", variable.size, is_private=False))
    if name not in b.table_offsets:
        b.table_offsets[name] = len(b.code.constants)
        b.code.constants += variable.content.ljust(round_up(variable.size, 16), b"\0")
    return constant(virtual_address(CONSTANTS_SLOT) + b.table_offsets[name], 64)


@handles("alloca")
def private_pointer(b: Builder, op: Op, count: Elements | None = None) -> Element:
    """Private memory is kept like LDS, with a stretch for each thread."""
    if op.type.name != "ptr5":
        raise UnsupportedError("an allocation outside private memory is not implemented")
    size = op.element_type.size * (immediate(count, "a size") if count else 1)
    if not 0 < size <= _MAX_PRIVATE_BYTES:
        raise UnsupportedError(f"a private array of {size} bytes is not implemented")
    return _allocate(b, Allocation(f"private array {len(b.code.allocations)}", size, is_private=True))
