"""Collects a function's instructions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable

from kpatch.emulator.ir.model import IrValue, Op
from kpatch.emulator.ir.module import Module
from kpatch.emulator.modes import Modes
from kpatch.emulator.native import executor, lanes, rules
from kpatch.emulator.native.formats import bits_in
from kpatch.emulator.native.lanes import Formula, LaneRule
from kpatch.emulator.native.loader import Routine, routine
from kpatch.emulator.native.state import LANES, MAX_SITES, REFUSAL
from kpatch.emulator.translate.code import FunctionCode, Given, Instruction, Preset, Site
from kpatch.emulator.translate.elements import (
    CONSTANT,
    Bits,
    Element,
    constant,
    constant_of,
    joined,
    resized,
    split,
    width_of,
)
from kpatch.errors import UnsupportedError

RuleLike = LaneRule | Callable[..., object]


@functools.cache
def formula(rule: RuleLike, kinds: str) -> Formula:
    """`kinds` names the result's kind, then those of the operands."""
    result, *operands = kinds.split()
    return Formula(rule if isinstance(rule, LaneRule) else LaneRule(rule), result, tuple(operands))  # type: ignore[arg-type]


class Builder:
    def __init__(self, module: Module, modes: Modes) -> None:
        self.module, self.modes = module, modes
        self.code = FunctionCode()
        self.variable = functools.cache(module.variable)
        self.used_values: set[IrValue] = set()
        self.is_in_loop = False
        self.last_lds_was_write: bool | None = None
        """None after a barrier."""
        self.table_offsets: dict[str, int] = {}
        self.sums: dict[Element, tuple[Element, int]] = {}
        """Elements that are another one plus a constant."""
        self._fixed: set[int] = set()
        """The registers that are the same in every workgroup."""
        self._known: dict[Hashable, Element] = {}
        self._known_fixed: dict[Hashable, Element] = {}
        for axis in range(3):  # The executor expects these first.
            self.code.presets[Given("workgroup", axis)] = self.code.new_register()

    @property
    def is_in_entry_block(self) -> bool:
        return self.code.blocks[-1] is self.code.blocks[1]  # The one after the prologue

    def forget_block(self) -> None:
        self._known.clear()

    def fresh(self, width: int) -> Element:
        """New registers, whose bits above `width` will be zero."""
        parts = []
        for start in range(0, width, 32):
            part_width = min(32, width - start)
            parts.append(Bits(self.code.new_register(part_width), 0, part_width))
        return tuple(parts)

    def whole(self, register: int) -> Element:
        return (Bits(register, 0, 32),)

    def given(self, preset: Preset, width: int = 32) -> Element:
        if preset not in self.code.presets:
            self.code.presets[preset] = self.code.new_register(width)
            self._fixed.add(self.code.presets[preset])
        return (Bits(self.code.presets[preset], 0, width),)

    def by_lane(self, value_of: Callable[[int], int]) -> Element:
        """A constant that differs from lane to lane."""
        return self.given(tuple(value_of(lane) % (1 << 32) for lane in range(LANES)))

    def site(self, op: Op, action: str, space: str = "") -> int:
        if len(self.code.sites) == MAX_SITES:
            raise UnsupportedError(f"the kernel has more than {MAX_SITES} memory instructions")
        self.code.sites.append(Site(op, action, space))
        return len(self.code.sites) - 1

    def registers(self, *elements: Element) -> list[int]:
        """A register for each dword of each element, zero-extended."""
        found = []
        for element in elements:
            if len(element) == 1 and element[0].width <= 32:
                found.append(self._register(element))
            else:
                found += map(self._register, split(element, 32))
        return found

    def _register(self, dword: Element) -> int:
        if (value := constant_of(dword)) is not None:
            return self.given(value)[0].register
        result, shift = constant(0), 0
        for part in dword:
            if part.register == CONSTANT:
                if part.offset:
                    result = self._insert(result, constant(part.offset), 0, part.width, shift)
            elif shift == part.offset == 0 and part.width >= self.code.register_widths[part.register]:
                result = self.whole(part.register)
            else:
                result = self._insert(result, self.whole(part.register), part.offset, part.width, shift)
            shift += part.width
        return result[0].register

    def _insert(self, into: Element, source: Element, offset: int, width: int, shift: int) -> Element:
        control = constant(offset | (width << 8) | (shift << 16))
        return self.compute(rules.insert_bits, "i32 i32 i32 i32", into, source, control)

    def emit(self, what: Routine, width: int, inputs: Iterable[Element], *immediates: int | Routine) -> Element:
        """Adds an instruction that has an effect, and a result of `width` bits."""
        registers = self.registers(*inputs)
        result = self.fresh(width)
        outputs = [part.register for part in result]
        self.code.blocks[-1].instructions.append(Instruction(what, outputs, registers, immediates))
        return result

    def emit_pure(
        self, what: Routine, width: int, inputs: Iterable[Element], needs_mask: bool = False, of: Formula | None = None
    ) -> Element:
        """Adds an instruction with no effect but its result, unless that is known. `needs_mask` says that the
        result depends on which lanes are active."""
        registers = self.registers(*inputs)
        is_fixed = self._fixed.issuperset(registers) and (self.is_in_entry_block or not needs_mask)
        known = self._known_fixed if is_fixed else self._known
        key = (what, width, *registers)
        if key not in known:
            known[key] = self.fresh(width)
            outputs = [part.register for part in known[key]]
            if is_fixed:
                self._fixed.update(outputs)
            block = self.code.blocks[0 if is_fixed else -1]
            block.instructions.append(Instruction(what, outputs, registers, is_pure=True, formula=of))
        return known[key]

    def compute(self, rule: RuleLike, kinds: str, *operands: Element) -> Element:
        """Applies a rule in every lane."""
        wanted = formula(rule, kinds)
        sized = []
        for operand, kind in zip(operands, wanted.operands, strict=True):
            sized.append(resized(operand, 64) if bits_in(kind) > 32 else operand)
        return self.emit_pure(Routine(lanes.lanewise, (wanted,)), bits_in(wanted.result), sized, of=wanted)

    def select(self, condition: Element, if_true: Element, if_false: Element) -> Element:
        if (known := constant_of(condition)) is not None:
            return if_true if known else if_false
        dwords = []
        for first, second in zip(split(if_true, 32), split(if_false, 32)):
            if first == second:
                dwords.append(first)
            else:
                dwords.append(self.compute(rules.select, f"i{width_of(first)} i32 i32 i32", condition, first, second))
        return joined(dwords)

    def refuse_if(self, op: Op, value: Element, what: str) -> None:
        """Refuses, now if it can and else when the kernel runs, unless a value is 0."""
        known = constant_of(value)
        if known:
            raise UnsupportedError(f"{what} is not implemented")
        if known is None and (what, value) not in self._known:
            site = self.site(op, what)
            self._known[what, value] = self.emit(routine(executor.abort_if), 0, [value], REFUSAL, site)
