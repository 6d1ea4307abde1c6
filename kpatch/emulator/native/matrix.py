"""MFMA, on operands in the form that this CPU multiplies best: float32, pairs of bf16, or for fp4 bytes.

In a register the values of one k lie side by side for all rows or columns, so no transpose is needed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from kpatch.emulator.native import cpu
from kpatch.emulator.native.control import count_up, load, store
from kpatch.emulator.native.formats import bits_in, decode
from kpatch.emulator.native.staging import F32, S32, U8, U32, Value, intrinsic, like, vector
from kpatch.emulator.native.state import LANES, REGISTER_BYTES
from kpatch.emulator.native.step import Step

_DWORDS, _FLOATS = U32.times(16), F32.times(16)
_FP4_DOUBLED = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_FP4_BIAS = 12
"""The CPU multiplies unsigned bytes by signed ones, so those of A carry this, and its share is taken off again."""


class OperandForm(NamedTuple):
    per_dword: int
    add_products: Callable[[Value, Value, Value], Value]


SINGLES = OperandForm(1, cpu.add_products)
PAIRS = OperandForm(2, cpu.add_bf16_products)
BYTES = OperandForm(4, cpu.add_byte_products)


def form_for(left: str, right: str) -> OperandForm:
    if left == right == "e2m1":
        return BYTES
    if left not in ("f16", "f32") and cpu.has("avx512bf16"):  # All other kinds fit bf16 exactly.
        return PAIRS
    return SINGLES


def unpack(row: Value, wave: Value, kind: str, count: int, per_dword: int) -> None:
    """Turns `count` elements in each lane into singles or pairs."""
    step, bits = Step(row, wave), bits_in(kind)
    outputs, inputs = step.registers(count // per_dword), step.registers(count * bits // 32)
    for start in count_up(0, REGISTER_BYTES, 64):
        dwords = [load(each.address + start, _DWORDS) for each in inputs]
        for index, output in enumerate(outputs):
            singles = [_element(dwords, kind, index * per_dword + each) for each in range(per_dword)]
            if per_dword == 2:
                singles = [(singles[0] >> 16) | (singles[1] & 0xFFFF0000)]
            store(output.address + start, singles[0])
    step.proceed()


def unpack_bytes(row: Value, wave: Value, kind: str, count: int) -> None:
    """The same for pairs from bytes, by looking up both bytes of each bf16."""
    step = Step(row, wave)
    outputs, inputs = step.registers(count // 2), step.registers(count // 4)
    singles = decode(vector(range(256), U32), kind).to(F32).view(U32)
    tables = [(singles >> shift).to(U8) for shift in (16, 24)]
    for start in count_up(0, REGISTER_BYTES, 64):
        for index, source in enumerate(inputs):
            codes = load(source.address + start, U8.times(64))
            low, high = (cpu.look_up_bytes(table, codes) for table in tables)
            for pair in range(2):
                firsts = range(2 * pair, 64, 4)
                order = [first + offset for first in firsts for offset in (0, 64, 1, 65)]
                store(outputs[2 * index + pair].address + start, low.pick(order, high))
    step.proceed()


def _element(dwords: list[Value], kind: str, index: int) -> Value:
    """The bits of its float32."""
    bits = bits_in(kind)
    dword, shift = divmod(index * bits, 32)
    code = dwords[dword] >> shift
    if shift + bits > 32:
        code |= dwords[dword + 1] << (32 - shift)
    return decode(code & ((1 << bits) - 1), kind).to(F32).view(U32)


def unpack_fp4(row: Value, wave: Value, is_left: bool) -> None:
    """Doubled, fp4 values are integers that fit a byte. The order of k within a lane changes, for A and B alike."""
    step = Step(row, wave)
    outputs, inputs = step.registers(8), step.registers(4)
    table = [value + _FP4_BIAS for value in _FP4_DOUBLED] if is_left else _FP4_DOUBLED
    for start in range(0, REGISTER_BYTES, 64):
        for index, source in enumerate(inputs):
            packed = load(source.address + start, U8.times(64))
            store(outputs[2 * index].address + start, cpu.look_up(table, packed & 15))
            store(outputs[2 * index + 1].address + start, cpu.look_up(table, packed >> 4))
    step.proceed()


class OperandPlace(NamedTuple):
    """Where a dword of k lies for all rows or columns."""

    register: int
    group: int
    """Of `size` lanes."""


class Product(NamedTuple):
    size: int
    """The result has so many rows and columns."""
    form: OperandForm
    register_count: int
    """Of each operand."""
    blocks: tuple[tuple[tuple[OperandPlace, OperandPlace], ...], ...]
    """The places in A and B that are multiplied. If there are several blocks, each has its own scales."""


def multiply(row: Value, wave: Value, product: Product) -> None:
    """D = A * B + C. The registers are those of D, C, A and B, and then the scales of A and B, if any.

    Row m of D is in register 4 * (m // 4 // groups) + m % 4, in lane group m // 4 % groups.
    """
    step, size = Step(row, wave), product.size
    groups, result_count = LANES // size, size * size // LANES
    results, starts = step.skip(result_count), step.skip(result_count)
    left, right = step.skip(product.register_count), step.skip(product.register_count)
    is_scaled = len(product.blocks) > 1
    scales = step.registers(2 if is_scaled else 0)
    rows_at_once = 16 if cpu.has("avx512f") else 4  # As many sums as the CPU has registers for

    def in_result(words: Value, matrix_row: Value, column: Value) -> Value:
        quad = matrix_row >> 2
        register = step.register_at(words + 8 * (4 * (quad // groups) + (matrix_row & 3)))
        return register.address + 4 * (size * (quad % groups) + column)

    def in_operand(words: Value, place: OperandPlace, lane: Value) -> Value:
        return step.register_at(words + 8 * place.register).address + 4 * (size * place.group + lane)

    for column in count_up(0, size, 16):
        for first_row in count_up(0, size, rows_at_once):
            first_row &= size - rows_at_once  # It changes nothing, and tells LLVM which bits are zero.
            rows = [first_row + each for each in range(rows_at_once)]
            for number, block in enumerate(product.blocks):
                operands = [(in_operand(left, a, first_row), in_operand(right, b, column)) for a, b in block]
                before = [in_result(results if number else starts, each, column) for each in rows]
                if is_scaled:
                    sums = _block_sums(product.form, operands, rows_at_once)
                    row_scales = scales[0].address + 4 * (size * number + first_row)
                    column_scales = load(scales[1].address + 4 * (size * number + column), _FLOATS)
                    for index in range(rows_at_once):
                        scale = column_scales * load(row_scales + 4 * index, F32)
                        sums[index] = intrinsic("fmuladd", sums[index], scale, load(before[index], _FLOATS))
                else:
                    sums = _add_products(product.form, operands, [load(each, _FLOATS) for each in before])
                for each, total in zip(rows, sums):
                    store(in_result(results, each, column), total)
    step.proceed()


def _block_sums(form: OperandForm, operands: list[tuple[Value, Value]], row_count: int) -> list[Value]:
    if form != BYTES:
        return _add_products(form, operands, [like(0, _FLOATS)] * row_count)
    share = like(0, S32.times(16))
    for _, right in operands:
        share = form.add_products(share, like(_FP4_BIAS * 0x01010101, _DWORDS), load(right, _DWORDS))
    return [each.to(F32) for each in _add_products(form, operands, [-share] * row_count)]


def _add_products(form: OperandForm, operands: list[tuple[Value, Value]], sums: list[Value]) -> list[Value]:
    for left, right in operands:
        columns = load(right, _DWORDS)
        for index, total in enumerate(sums):
            sums[index] = form.add_products(total, like(load(left + 4 * index, U32), _DWORDS), columns)
    return sums
