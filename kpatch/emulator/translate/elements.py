"""An element of a value, as a sequence of bit ranges of registers and constants.

Bitcasts, shuffles, inserts and extracts only rearrange those, and so cost nothing when the kernel runs.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from kpatch.emulator.ir.types import IrType, bits_of
from kpatch.errors import UnsupportedError

CONSTANT = -1


class Bits(NamedTuple):
    register: int
    """CONSTANT if `offset` is the value."""
    offset: int
    width: int


Element = tuple[Bits, ...]
"""Low bits first."""
Elements = list[Element]
"""A value: an element for each scalar of its type."""


def constant(value: int, width: int = 32) -> Element:
    return (Bits(CONSTANT, value % (1 << width), width),)


def constant_of(element: Element) -> int | None:
    value = shift = 0
    for part in element:
        if part.register != CONSTANT:
            return None
        value |= part.offset << shift
        shift += part.width
    return value


def immediate(value: Elements, meaning: str, allowed: Iterable[int] | None = None) -> int:
    """An operand that must be a constant, and one of those that the emulator implements."""
    number = constant_of(joined(value))
    if number is None:
        raise UnsupportedError(f"{meaning} that is not a constant is not implemented")
    if allowed is not None and number not in allowed:
        raise UnsupportedError(f"{meaning} of {number} is not implemented")
    return number


def signed(number: int, width: int) -> int:
    half = 1 << (width - 1)
    return (number + half) % (2 * half) - half


def width_of(element: Element) -> int:
    if len(element) == 1:
        return element[0].width
    return sum(part.width for part in element)


def joined(elements: Iterable[Element]) -> Element:
    parts: list[Bits] = []
    for element in elements:
        for part in element:
            last = parts[-1] if parts else None
            if last is None or last.register != part.register:
                parts.append(part)
            elif part.register == CONSTANT:
                parts[-1] = Bits(CONSTANT, last.offset | (part.offset << last.width), last.width + part.width)
            elif last.offset + last.width == part.offset:
                parts[-1] = Bits(last.register, last.offset, last.width + part.width)
            else:
                parts.append(part)
    return tuple(parts)


def split(element: Element, width: int) -> Elements:
    """Pieces of one width; the last may be narrower."""
    pieces: Elements = []
    room = 0
    for register, offset, remaining in element:
        while remaining:
            if not room:
                pieces.append(())
                room = width
            taken = min(room, remaining)
            if register == CONSTANT:
                pieces[-1] += (Bits(CONSTANT, offset % (1 << taken), taken),)
                offset >>= taken
            else:
                pieces[-1] += (Bits(register, offset, taken),)
                offset += taken
            room -= taken
            remaining -= taken
    return pieces


def resized(element: Element, width: int) -> Element:
    """Truncated, or extended with zeros."""
    missing = width - width_of(element)
    if missing == 0:
        return element
    if missing > 0:
        return joined([element, constant(0, missing)])
    return split(element, width)[0]


def shifted_right(element: Element, count: int) -> Element:
    """Without its lowest bits."""
    return joined(split(element, count)[1:]) if count else element


def as_type(bits: Element, wanted: IrType) -> Elements:
    """Bits as the elements of a type whose scalars are all alike."""
    return split(bits, bits_of(wanted.scalar))
