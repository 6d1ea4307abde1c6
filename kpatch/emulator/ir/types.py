"""LLVM's types, and how they are laid out in the GPU's memory."""

from __future__ import annotations

import functools
from dataclasses import dataclass

POINTER_BITS = {"ptr0": 64, "ptr1": 64, "ptr3": 32, "ptr4": 64, "ptr5": 32, "ptr7": 160, "ptr8": 128}
"""By address space. A buffer resource (8) is a base, a size and flags; a fat pointer (7) adds an offset."""
FLOAT_BITS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64}


@dataclass(frozen=True)
class IrType:
    """A scalar has a `name`, such as i32, bf16 or ptr3. Anything else is a sequence of `members`."""

    name: str = ""
    members: tuple[IrType, ...] = ()
    repeats: int = 1
    """A vector or an array has one member, so many times."""
    is_vector: bool = False
    is_packed: bool = False

    @functools.cached_property
    def scalars(self) -> tuple[str, ...]:
        if self.name:
            return (self.name,)
        once: list[str] = []
        for member in self.members:
            once += member.scalars
        return tuple(once) * self.repeats

    @property
    def scalar(self) -> str:
        """The name of a scalar, or of a vector's elements."""
        return self.scalars[0]

    @property
    def is_aggregate(self) -> bool:
        return not self.name and not self.is_vector

    @functools.cached_property
    def bits(self) -> int:
        return sum(map(bits_of, self.scalars))

    @functools.cached_property
    def alignment(self) -> int:
        if not self.is_aggregate:
            byte_count = (self.bits + 7) // 8
            return 1 << (byte_count - 1).bit_length()
        if self.is_packed or not self.members:
            return 1
        return max(member.alignment for member in self.members)

    @functools.cached_property
    def size(self) -> int:
        if not self.is_aggregate:
            return self.alignment
        if not self.members:
            return 0
        end = self.offset_of(len(self.members) - 1) + self.members[-1].size
        return round_up(end, self.alignment) * self.repeats

    @property
    def member_count(self) -> int:
        return len(self.members) * self.repeats

    def member(self, index: int) -> IrType:
        return self.members[index % len(self.members)]

    def offset_of(self, index: int) -> int:
        """Where a member starts in memory."""
        if len(self.members) == 1:
            return index * self.members[0].size
        start = end = 0
        for member in self.members[: index + 1]:
            start = end if self.is_packed else round_up(end, member.alignment)
            end = start + member.size
        return start


VOID = IrType()


def round_up(value: int, step: int) -> int:
    return (value + step - 1) // step * step


@functools.cache
def bits_of(scalar: str) -> int:
    return POINTER_BITS.get(scalar) or FLOAT_BITS.get(scalar) or int(scalar[1:])


@functools.cache
def scalar_type(name: str) -> IrType:
    return IrType(name)


@functools.cache
def vector_type(name: str, count: int) -> IrType:
    return IrType(members=(scalar_type(name),), repeats=count, is_vector=True)
