"""Collects a function's instructions, on as many virtual registers as it likes.

An element is a sequence of bit ranges of registers and constants. Bitcasts, shuffles, inserts and extracts only
rearrange those, and cost nothing when the kernel runs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kpatch.emulator import ir
from kpatch.emulator.native import lanes, rules
from kpatch.emulator.native.kinds import bits_in
from kpatch.emulator.native.loader import Routine
from kpatch.emulator.native.state import LANES, MAX_SITES
from kpatch.errors import UnsupportedError

CONSTANT = -1


class Bits(NamedTuple):
    register: int
    """CONSTANT if `offset` is the value."""
    offset: int
    width: int


Element = tuple[Bits, ...]
"""Low bits first."""


@dataclass(slots=True)
class Instruction:
    routine: Routine
    outputs: Sequence[int]
    inputs: Sequence[int]
    immediates: Sequence[int | Routine] = ()
    is_pure: bool = False
    is_masked: bool = False
    """Whether inactive lanes of its outputs keep their values."""


class Site(NamedTuple):
    """A place that a finding can name."""

    op: ir.Op
    action: str
    is_lds: bool = False
    size: int = 0


@dataclass
class Facts:
    """What translation learns about a function."""

    sites: list[Site] = field(default_factory=list)
    allocations: list[tuple[str, int, bool]] = field(default_factory=list)
    """By LDS slot: the name, the bytes, and whether each thread has so many of its own."""
    written_through: list[int] = field(default_factory=list)
    """Registers that hold addresses of tensors that are stored to."""
    launches: list[ir.Op] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)
    """The hand-placed waits, with the barriers and transfers around them, in order."""
    synchronises: bool = False
    """Whether workgroups may order themselves through memory."""
    polls: bool = False


def constant(value: int, width: int = 32) -> Element:
    return (Bits(CONSTANT, value & (1 << width) - 1, width),)


def constant_of(element: Element) -> int | None:
    if any(part.register != CONSTANT for part in element):
        return None
    return sum(
        part.offset << shift
        for part, shift in zip(element, itertools.accumulate((part.width for part in element), initial=0))
    )


def immediate(element: Element) -> int:
    if (value := constant_of(element)) is None:
        raise UnsupportedError("an operand that must be constant is not")
    return value


def width_of(element: Element) -> int:
    return sum(part.width for part in element)


def joined(elements: Iterable[Element]) -> Element:
    parts: list[Bits] = []
    for part in itertools.chain.from_iterable(elements):
        last = parts[-1] if parts else None
        if last and last.register == part.register == CONSTANT:
            parts[-1] = Bits(CONSTANT, last.offset | part.offset << last.width, last.width + part.width)
        elif last and last.register == part.register and last.offset + last.width == part.offset:
            parts[-1] = Bits(last.register, last.offset, last.width + part.width)
        else:
            parts.append(part)
    return tuple(parts)


def split(element: Element, width: int) -> list[Element]:
    """Pieces of one width; the last may be narrower."""
    pieces: list[Element] = []
    room = 0
    for register, offset, remaining in element:
        while remaining:
            if not room:
                pieces.append(())
                room = width
            taken = min(room, remaining)
            pieces[-1] += (Bits(register, offset & (1 << taken) - 1 if register == CONSTANT else offset, taken),)
            offset = offset >> taken if register == CONSTANT else offset + taken
            room, remaining = room - taken, remaining - taken
    return pieces


def resized(element: Element, width: int) -> Element:
    """Truncated, or extended with zeros."""
    missing = width - width_of(element)
    return joined([element, constant(0, missing)]) if missing > 0 else split(element, width)[0]


class Builder:
    def __init__(self, module: ir.Module, checks_races: bool) -> None:
        self.module, self.checks_races = module, checks_races
        self.facts = Facts()
        self.blocks: list[list[Instruction]] = []
        self.values: dict[ir.Value, list[Element]] = {}
        self.preset: dict[Any, int] = {}
        """Registers that are filled before the function starts: by value, by a value for each lane, or by name."""
        self.is_in_loop = False
        self.last_lds_was_write: bool | None = None
        """None after a barrier."""
        self.used_results: set[ir.Value] = set()
        self.panels: dict[Any, int] = {}
        """What the matrix panels hold, the oldest first."""
        self._widths: list[int] = []
        self._known: dict[Any, Any] = {}

    def start_block(self) -> None:
        self.blocks.append([])
        self._known.clear()
        self.panels.clear()

    def fresh(self, width: int = 32) -> Element:
        """New registers, whose bits above `width` will be zero."""
        widths = [min(32, width - start) for start in range(0, width, 32)]
        self._widths += widths
        return tuple(Bits(len(self._widths) - len(widths) + index, 0, each) for index, each in enumerate(widths))

    def given(self, key: Any, width: int = 32) -> Element:
        if key not in self.preset:
            self.preset[key] = self.fresh(width)[0].register
        return (Bits(self.preset[key], 0, width),)

    def by_lane(self, values: Iterable[int]) -> Element:
        """A constant that differs from lane to lane."""
        return self.given(tuple(value & 0xFFFFFFFF for value in values))

    @property
    def lane(self) -> Element:
        return self.by_lane(range(LANES))

    def site(self, site: Site) -> int:
        if len(self.facts.sites) == MAX_SITES:
            raise UnsupportedError(f"the kernel has more than {MAX_SITES} memory instructions")
        self.facts.sites.append(site)
        return len(self.facts.sites) - 1

    def registers(self, *elements: Element) -> list[int]:
        """A register for each dword of each element, zero-extended."""
        return [
            self._register(dword)
            for element in elements
            for dword in (split(element, 32) if len(element) > 1 or element[0].width > 32 else (element,))
        ]

    def _register(self, dword: Element) -> int:
        if (value := constant_of(dword)) is not None:
            return self.given(value)[0].register
        result, shift = constant(0), 0
        for part in dword:
            if part.register == CONSTANT:
                if part.offset:
                    result = self.compute(
                        rules.insert_bits,
                        "i32 i32 i32 i32",
                        result,
                        constant(part.offset),
                        constant(part.width << 8 | shift << 16),
                    )
            elif not shift and not part.offset and part.width >= self._widths[part.register]:
                result = (part._replace(width=32),)
            else:
                source, control = (Bits(part.register, 0, 32),), constant(part.offset | part.width << 8 | shift << 16)
                result = self.compute(rules.insert_bits, "i32 i32 i32 i32", result, source, control)
            shift += part.width
        return result[0].register

    def emit(
        self,
        routine: Routine,
        width: int = 0,
        inputs: Iterable[Element] = (),
        *immediates: int | Routine,
        is_pure: bool = False,
    ) -> Element:
        """Add an instruction with a result of `width` bits. A pure one that the block already has is not repeated."""
        registers = self.registers(*inputs)
        key = (routine, width, *registers, *immediates)
        if is_pure and key in self._known:
            return self._known[key]
        result = self._known[key] = self.fresh(width)
        self.blocks[-1].append(Instruction(routine, [part.register for part in result], registers, immediates, is_pure))
        return result

    def compute(self, rule: Any, kinds: str, *operands: Element) -> Element:
        """Apply a rule in every lane. `kinds` names the result's kind, then those of the operands."""
        result, *given = kinds.split()
        sized = [resized(operand, 64) if bits_in(kind) > 32 else operand for operand, kind in zip(operands, given)]
        return self.emit((lanes.lanewise, rule, result, *given), bits_in(result), sized, is_pure=True)

    def select(self, condition: Element, if_true: Element, if_false: Element) -> Element:
        pairs = zip(split(if_true, 32), split(if_false, 32))
        return joined(
            a if a == b else self.compute(rules.select, f"i{width_of(a)} i32 i32 i32", condition, a, b)
            for a, b in pairs
        )
