"""The matrix instructions."""

from __future__ import annotations

import itertools
import operator
from typing import NamedTuple

from kpatch.emulator.ir.model import Op
from kpatch.emulator.native import cpu, matrix, rules
from kpatch.emulator.native.formats import bits_in
from kpatch.emulator.native.lanes import LaneRule
from kpatch.emulator.native.loader import routine
from kpatch.emulator.native.matrix import BYTES, PAIRS, OperandForm, OperandPlace, Product
from kpatch.emulator.native.state import LANES
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.elements import Element, Elements, constant, immediate, joined, resized, split, width_of
from kpatch.emulator.translate.operations.conversions import small_float
from kpatch.emulator.translate.operations.crosslane import shuffled
from kpatch.emulator.translate.operations.floats import RULES
from kpatch.emulator.translate.operations.integers import integer
from kpatch.emulator.translate.table import FAST_MATH, amdgcn, handles

SCALED_KINDS = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1")
"""By the number that stands for each."""
UNIT_SCALE = constant(127, 8)
_SCALE_BLOCK = 32


class MatrixShape(NamedTuple):
    size: int
    depth: int
    left: str
    right: str


def _shapes() -> dict[str, MatrixShape]:
    """The names for 16 x 16 have twice the depth of those for 32 x 32."""
    patterns = [("f32.{}f32", 2, "f32", "f32"), ("f32.{}f16", 8, "f16", "f16"), ("f32.{}bf16.1k", 8, "bf16", "bf16")]
    patterns += [("f32.{}.f16", 16, "f16", "f16"), ("f32.{}.bf16", 16, "bf16", "bf16")]
    patterns += [("i32.{}.i8", 16, "s8", "s8"), ("i32.{}.i8", 32, "s8", "s8")]
    for left in ("fp8", "bf8"):
        patterns += [(f"f32.{{}}.{left}.{right}", 16, left, right) for right in ("fp8", "bf8")]
    shapes = {}
    for pattern, depth, left, right in patterns:
        for shape in (MatrixShape(16, 2 * depth, left, right), MatrixShape(32, depth, left, right)):
            shapes["llvm.amdgcn.mfma." + pattern.format(f"{shape.size}x{shape.size}x{shape.depth}")] = shape
    return shapes


SHAPES = _shapes()


def _in_form(b: Builder, operand: Element, kind: str, count: int, form: OperandForm, is_left: bool) -> Element:
    """An operand of `count` elements for each lane. One that an earlier MFMA has unpacked is used again."""
    bits, width = resized(operand, count * bits_in(kind)), 32 * count // form.per_dword
    if form == BYTES:
        return b.emit_pure(routine(matrix.unpack_fp4, is_left), width, [bits])
    if (kind, form.per_dword) in (("f32", 1), ("bf16", 2)):
        return bits
    if form == PAIRS and bits_in(kind) == 8 and cpu.has("avx512vbmi"):
        return b.emit_pure(routine(matrix.unpack_bytes, kind, count), width, [bits])
    return b.emit_pure(routine(matrix.unpack, kind, count, form.per_dword), width, [bits])


def product(b: Builder, shape: MatrixShape, left: Element, right: Element, start: Element) -> Element:
    """Lane l holds row or column l % size, for the (l // size)th run of k."""
    kinds, groups = (small_float(b, shape.left), small_float(b, shape.right)), LANES // shape.size
    form, count = matrix.form_for(*kinds), shape.depth // groups
    operands = [_in_form(b, left, kinds[0], count, form, True), _in_form(b, right, kinds[1], count, form, False)]
    register_count = count // form.per_dword
    places = [OperandPlace(register, group) for group in range(groups) for register in range(register_count)]
    multiply = routine(matrix.multiply, Product(shape.size, form, register_count, (tuple(zip(places, places)),)))
    if shape.left != "s8":
        return b.emit_pure(multiply, width_of(start), [start, *operands])
    # The sums stay below 2**24, where float32 is exact.
    sums = b.emit_pure(multiply, width_of(start), [constant(0, width_of(start)), *operands])
    to_integer = LaneRule(rules.to_integer, (True, 32))
    pairs = zip(split(sums, 32), split(start, 32))
    return joined(integer(b, "add", b.compute(to_integer, "i32 f32", total), old) for total, old in pairs)


def _require_no_broadcast(cbsz: Elements, abid: Elements, blgp: Elements) -> None:
    for mode, name in ((cbsz, "a cbsz"), (abid, "an abid"), (blgp, "a blgp")):
        immediate(mode, name, allowed=[0])


@handles(*SHAPES, flags=FAST_MATH)
def plain(
    b: Builder, op: Op, left: Elements, right: Elements, start: Elements, cbsz: Elements, abid: Elements, blgp: Elements
) -> Element:
    _require_no_broadcast(cbsz, abid, blgp)
    return product(b, SHAPES[op.name], joined(left), joined(right), joined(start))


@handles(*amdgcn("mfma.f32.16x16x8.xf32", "mfma.f32.32x32x4.xf32"), flags=FAST_MATH)
def reduced_precision(
    b: Builder, op: Op, left: Elements, right: Elements, start: Elements, cbsz: Elements, abid: Elements, blgp: Elements
) -> Element:
    """gfx942's tf32, which drops all but ten bits of each mantissa."""
    _require_no_broadcast(cbsz, abid, blgp)
    shape = MatrixShape(16, 8, "f32", "f32") if "16x16" in op.name else MatrixShape(32, 4, "f32", "f32")
    first, second = (joined(integer(b, "and", each, constant(0xFFFFE000)) for each in side) for side in (left, right))
    return product(b, shape, first, second, joined(start))


@handles(*amdgcn("mfma.f64.16x16x4f64"), flags=FAST_MATH)
def doubles(
    b: Builder, op: Op, left: Elements, right: Elements, start: Elements, cbsz: Elements, abid: Elements, blgp: Elements
) -> Elements:
    """Unlike in the others, a lane's results are four rows apart."""
    _require_no_broadcast(cbsz, abid, blgp)

    def term(k: int, index: int) -> tuple[Element, Element]:
        in_row = shuffled(b, left[0], lambda lane: 16 * k + 4 * index + lane // 16)
        return in_row, shuffled(b, right[0], lambda lane: 16 * k + lane % 16)

    sums = list(start)
    for k, index in itertools.product(range(4), range(4)):
        sums[index] = b.compute(RULES["llvm.fma"], "f64 f64 f64 f64", *term(k, index), sums[index])
    return sums


_BLOCKWISE = {"f32.4x4x1f32": "f32", "f32.4x4x4f16": "f16", "f32.4x4x4bf16.1k": "bf16", "i32.4x4x4i8": "s8"}


@handles(*amdgcn(*(f"mfma.{name}" for name in _BLOCKWISE)), flags=FAST_MATH)
def sixteen_blocks(
    b: Builder, op: Op, left: Elements, right: Elements, start: Elements, cbsz: Elements, abid: Elements, blgp: Elements
) -> Elements:
    """Every four lanes make a product of their own, with a row of A, a column of B and a column of the result each.

    With cbsz, each group of 2**cbsz blocks takes A from the block that abid names.
    """
    kind = _BLOCKWISE[op.name.partition("mfma.")[2]]
    group = 4 << immediate(cbsz, "a cbsz", range(5))
    first_lane = 4 * immediate(abid, "an abid", range(group // 4))
    immediate(blgp, "a blgp", allowed=[0])

    def row_of_a(row: int) -> Elements:
        return split(shuffled(b, joined(left), lambda lane: lane // group * group + first_lane + row), bits_in(kind))

    sums = list(start)
    for row in range(4):
        for first, second in zip(row_of_a(row), split(joined(right), bits_in(kind))):
            if kind == "s8":
                sums[row] = integer(b, "add", b.compute(operator.mul, "i32 s8 s8", first, second), sums[row])
            else:
                sums[row] = b.compute(RULES["llvm.fma"], f"f32 {kind} {kind} f32", first, second, sums[row])
    return sums


class Scaled(NamedTuple):
    """An operand of a scaled MFMA. Each lane holds 32 elements, and the scale of the (l // size)th 32 of k."""

    bits: Element
    kind: str
    scale: Element

    def places(self, block: int, groups: int, form: OperandForm) -> list[OperandPlace]:
        """Narrow formats fill a lane with one block. With 8 bits, 16 are in one half of k, and 16 in the other."""
        per_run = 16 // form.per_dword
        places = []
        for run in (2 * block, 2 * block + 1):
            if bits_in(self.kind) == 8:
                half, group = divmod(run, groups)
            else:
                group, half = divmod(run, 2)
            places += [OperandPlace(half * per_run + index, group) for index in range(per_run)]
        return places


def scaled_product(b: Builder, left: Scaled, right: Scaled, start: Element) -> Element:
    size = 16 if width_of(start) == 128 else 32
    groups, form = LANES // size, matrix.form_for(left.kind, right.kind)
    blocks = []
    for block in range(groups):
        blocks.append(tuple(zip(left.places(block, groups, form), right.places(block, groups, form))))
    inputs = [start]
    inputs += [_in_form(b, each.bits, each.kind, _SCALE_BLOCK, form, each is left) for each in (left, right)]
    factor = rules.half_power_of_two if form == BYTES else rules.power_of_two  # Bytes hold doubled values.
    inputs += [b.compute(factor, "f32 i32", each.scale) for each in (left, right)]
    multiply = routine(matrix.multiply, Product(size, form, _SCALE_BLOCK // form.per_dword, tuple(blocks)))
    return b.emit_pure(multiply, width_of(start), inputs)


@handles(*amdgcn("mfma.scale.f32.16x16x128.f8f6f4", "mfma.scale.f32.32x32x64.f8f6f4"), flags=FAST_MATH)
def scaled(
    b: Builder,
    op: Op,
    left: Elements,
    right: Elements,
    start: Elements,
    left_format: Elements,
    right_format: Elements,
    left_byte: Elements,
    left_scales: Elements,
    right_byte: Elements,
    right_scales: Elements,
) -> Element:
    # With both scales a literal 0, LLVM selects the instruction that has none.
    is_unscaled = left_scales == right_scales == [constant(0)]

    def operand(bits: Elements, number: Elements, byte: Elements, scales: Elements) -> Scaled:
        kind = SCALED_KINDS[immediate(number, "a format", range(len(SCALED_KINDS)))]
        scale = split(scales[0], 8)[immediate(byte, "an op_sel", range(4))]
        return Scaled(joined(bits), kind, UNIT_SCALE if is_unscaled else scale)

    first = operand(left, left_format, left_byte, left_scales)
    return scaled_product(b, first, operand(right, right_format, right_byte, right_scales), joined(start))
