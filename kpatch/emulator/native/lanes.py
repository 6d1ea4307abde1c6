"""Routines that apply rules in every lane, and that move values between lanes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from kpatch.emulator.native.control import count_up, load, set_bits, store, when
from kpatch.emulator.native.formats import decode, encode, registers_for
from kpatch.emulator.native.staging import (
    U8,
    U16,
    U32,
    U64,
    WORD,
    Value,
    as_conditions,
    as_mask,
    choose,
    concatenated,
    like,
    lowest_bit,
    vector,
)
from kpatch.emulator.native.state import LANES, REGISTER, REGISTER_BYTES
from kpatch.emulator.native.step import Step

NO_LANE = LANES
_CHUNK = U32.times(16)


class LaneRule(NamedTuple):
    function: Callable[..., Value]
    settings: tuple[Hashable, ...] = ()
    """What the function takes before its operands."""


class Formula(NamedTuple):
    rule: LaneRule
    result: str
    operands: tuple[str, ...]
    """The kinds. One of 64 bits takes two registers."""

    def apply(self, dwords: Sequence[Value]) -> list[Value]:
        remaining = iter(dwords)
        numbers = []
        for kind in self.operands:
            code = next(remaining)
            if registers_for(kind) == 2:
                code = code.to(U64) | (next(remaining).to(U64) << 32)
            numbers.append(decode(code, kind))
        code = encode(self.rule.function(*self.rule.settings, *numbers), self.result)
        if registers_for(self.result) == 2:
            return [code.to(U32), (code >> 32).to(U32)]
        return [code]


def lanewise(row: Value, wave: Value, formula: Formula) -> None:
    """Inactive lanes compute too. Nothing reads what they get."""
    step = Step(row, wave)
    outputs = step.registers(registers_for(formula.result))
    inputs = step.registers(sum(map(registers_for, formula.operands)))
    for output, dwords in zip(outputs, formula.apply([each.get() for each in inputs])):
        output.set(dwords)
    step.proceed()


class Term(NamedTuple):
    """One formula of a fused routine."""

    formula: Formula
    sources: tuple[int, ...]
    """Indices into the routine's inputs, followed by its constants and by the results of earlier terms."""


def fused(
    row: Value,
    wave: Value,
    input_count: int,
    constants: tuple[int, ...],
    terms: tuple[Term, ...],
    kept: tuple[int, ...],
) -> None:
    """Many formulas at once, sixteen lanes at a time, so that the values between them stay in the CPU's registers."""
    step = Step(row, wave)
    outputs, inputs = step.skip(len(kept)), step.skip(input_count)
    output_numbers = {index: number for number, index in enumerate(kept)}
    for start in count_up(0, REGISTER_BYTES, 4 * _CHUNK.length):
        values = {input_count + index: like(each, _CHUNK) for index, each in enumerate(constants)}
        next_index = input_count + len(constants)
        for term in terms:
            for source in term.sources:
                if source not in values:
                    values[source] = load(step.register_at(inputs + 8 * source).address + start, _CHUNK)
            for dwords in term.formula.apply([values[source] for source in term.sources]):
                values[next_index] = dwords
                if next_index in output_numbers:
                    store(step.register_at(outputs + 8 * output_numbers[next_index]).address + start, dwords)
                next_index += 1
    step.proceed()


def gather(row: Value, wave: Value) -> None:
    """Each lane reads the lane that it names, and gets 0 from an inactive one."""
    step = Step(row, wave)
    output, values, sources = step.registers(3)
    readable = step.worker.scratch
    store(readable, choose(as_conditions(step.wave.active), values.get(), 0))
    for lane in range(LANES):
        source = load(sources.address + 4 * lane, U8).to(WORD) & (LANES - 1)
        store(output.address + 4 * lane, load(readable + 4 * source, U32))
    step.proceed()


def shuffle(row: Value, wave: Value, sources: tuple[int, ...]) -> None:
    """Each lane reads a fixed lane. Where that is NO_LANE or inactive, it gets a fallback."""
    step = Step(row, wave)
    output, values, fallback = step.registers(3)
    with when(step.wave.active == -1):
        own_or_source = [LANES + lane if source == NO_LANE else source for lane, source in enumerate(sources)]
        output.set(values.get().pick(own_or_source, fallback.get()))
        step.proceed()
    is_active = choose(as_conditions(step.wave.active), like(1, REGISTER), 0)
    is_readable = is_active.pick(sources, like(0, REGISTER)) != 0
    output.set(choose(is_readable, values.get().pick(sources, like(0, REGISTER)), fallback.get()))
    step.proceed()


def scatter(row: Value, wave: Value) -> None:
    """Each active lane writes to the lane that it names. The highest writer wins, and other lanes get 0."""
    step = Step(row, wave)
    output, values, targets = step.registers(3)
    output.set(like(0, REGISTER))
    for lane in set_bits(step.wave.active):
        target = load(targets.address + 4 * lane, U8).to(WORD) & (LANES - 1)
        store(output.address + 4 * target, load(values.address + 4 * lane, U32))
    step.proceed()


def read_lane(row: Value, wave: Value) -> None:
    """All lanes get the value of the lane that the first active one names."""
    step = Step(row, wave)
    output, values, sources = step.registers(3)
    source = load(sources.address + 4 * lowest_bit(step.wave.active), U8).to(WORD) & (LANES - 1)
    output.set(like(load(values.address + 4 * source, U32), REGISTER))
    step.proceed()


def ballot(row: Value, wave: Value) -> None:
    step = Step(row, wave)
    low, high, condition = step.registers(3)
    mask = as_mask(condition.get() != 0) & step.wave.active
    low.set(like(mask, REGISTER))
    high.set(like(mask >> 32, REGISTER))
    step.proceed()


def transpose(row: Value, wave: Value, bits: int) -> None:
    """ds_read_b64_tr: sixteen lanes have loaded the rows of a matrix with 16 columns, and each gets one column."""
    step = Step(row, wave)
    outputs, inputs = step.registers(2), step.registers(2)
    per_dword = 32 // bits
    per_lane = 2 * per_dword
    group_size = 16 * per_dword

    def position(lane: int, element: int) -> int:
        return element // per_dword * group_size + lane * per_dword + element % per_dword

    for start in range(0, REGISTER_BYTES, 64):
        loaded = concatenated([_elements(load(each.address + start, _CHUNK), bits) for each in inputs])
        for dword, output in enumerate(outputs):
            sources = []
            for column in range(16):
                for matrix_row in range(dword * per_dword, (dword + 1) * per_dword):
                    sources.append(position(*divmod(matrix_row * 16 + column, per_lane)))
            store(output.address + start, _packed(loaded.pick(sources), bits))
    step.proceed()


def _elements(dwords: Value, bits: int) -> Value:
    if bits == 16:
        return dwords.view(U16)
    if bits == 8:
        return dwords.view(U8)
    doubled = dwords.view(U8).pick(index // 2 for index in range(128))
    return (doubled >> vector([0, 4] * 64, U8)) & 15


def _packed(elements: Value, bits: int) -> Value:
    if bits > 4:
        return elements
    return elements.pick(range(0, 128, 2)) | (elements.pick(range(1, 128, 2)) << 4)
