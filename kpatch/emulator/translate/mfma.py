"""The matrix instructions."""

from __future__ import annotations

import re

from kpatch.emulator import ir
from kpatch.emulator.native import matrix, rules
from kpatch.emulator.native.kinds import bits_in
from kpatch.emulator.native.state import LANES, REGISTER_BYTES
from kpatch.emulator.translate.arithmetic import convert, integer
from kpatch.emulator.translate.builder import Builder, Element, constant, immediate, joined, resized, split, width_of
from kpatch.emulator.translate.conversions import small_float
from kpatch.emulator.translate.table import Elements, canonical_name, handles
from kpatch.errors import UnsupportedError

_ONE = constant(0x3F800000)
_SCALED_KINDS = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1")
_SCALE_BLOCK = 32


def _panel(b: Builder, operand: Element, kind: str, count: int, bias: int | None = None) -> int:
    """The offset of a panel that holds an operand. One that is still there from an earlier MFMA is used again.

    With a bias, the panel holds fp4 as bytes.
    """
    bits = resized(operand, count * bits_in(kind))
    panel = b.panels.pop((kind, bits, bias), None)
    if panel is None:
        panel = len(b.panels) if len(b.panels) < matrix.PANELS else b.panels.pop(next(iter(b.panels)))
        if bias is None:
            b.emit((matrix.unpack, kind), 0, [resized(bits, 256)], panel, count)
        else:
            b.emit((matrix.unpack_fp4,), 0, [bits], panel, bias)
    b.panels[kind, bits, bias] = panel
    return panel * matrix.PANEL_BYTES


def _option(op: ir.Op, name: str, operands: list[Elements], index: int) -> int:
    """An immediate, which is an attribute or an operand by the version of MLIR."""
    if name not in op.attributes:
        return immediate(operands.pop(index)[0]) if len(operands) > index else 0
    if found := re.search(r"e\dm\d", op.attributes[name].lower()):
        return _SCALED_KINDS.index(found[0])
    return op.integer(name)


@handles(r"rocdl\.mfma\.(f32|i32)\.(16x16|32x32)x\d+\.?(f32|f16|bf16|i8|[fb][pf]8\.[fb][pf]8)(\.1k)?")
def plain(b: Builder, op: ir.Op, *given: Elements) -> Element:
    """Lane l holds row or column l % size, for the (l // size)th run of k."""
    operands = list(given)
    if any([_option(op, name, operands, 3) for name in ("cbsz", "abid", "blgp")]):  # noqa: C419  (Each call pops.)
        raise UnsupportedError("its broadcast modes are not implemented")
    found = re.search(r"(\d+)x\d+x(\d+)\.?([a-z0-9]+)(?:\.([fb][pf]8))?", canonical_name(op))
    assert found
    size, depth = int(found[1]), int(found[2])
    kinds = ["s8" if name == "i8" else small_float(b, name) for name in (found[3], found[4] or found[3])]
    groups, (left, right, start) = LANES // size, operands
    if len(start) != size * size // LANES:
        raise UnsupportedError("MFMAs of several blocks are not implemented")
    panels = [_panel(b, joined(operand), kind, depth // groups) for operand, kind in zip((left, right), kinds)]
    places = [panel + group * size * 4 for group in range(groups) for panel in panels]
    is_integer = kinds[0] == "s8"  # Its sums stay below 2**24, where float32 is exact.
    inputs = [*([constant(0)] * len(start) if is_integer else start), _ONE, _ONE]
    result = b.emit((matrix.multiply, size, depth // groups, groups, 1, False), 32 * len(start), inputs, *places)
    if is_integer:
        return joined(
            integer(b, "add", convert(b, each, "f32", "i32"), old) for each, old in zip(split(result, 32), start)
        )
    return result


def scaled_product(
    b: Builder, operands: tuple[Element, Element], start: Element, formats: tuple[int, int], scales: list[Element]
) -> Element:
    """Each lane holds 32 elements, and the scale byte of the (l // size)th block of 32 k.

    Narrow formats fill a lane with that block. With 8 bits, 16 are in one half of k, and 16 in the other.
    """
    size = 16 if width_of(start) == 128 else 32
    groups, is_fp4 = LANES // size, formats == (4, 4)
    biases = (matrix.FP4_BIAS, 0) if is_fp4 else (None, None)
    panels = [
        _panel(b, operand, _SCALED_KINDS[each], _SCALE_BLOCK, bias)
        for operand, each, bias in zip(operands, formats, biases)
    ]
    places = []
    for run in range(0, 2 * groups, 2 if is_fp4 else 1):
        for panel, each in zip(panels, formats):
            half, group = divmod(run, groups) if each < 2 else divmod(run, 2)[::-1]
            places.append(panel + 16 * half * REGISTER_BYTES + group * size * 4)
    factors = [
        b.compute(rules.half_power_of_two if is_fp4 else rules.power_of_two, "f32 i32", scale) for scale in scales
    ]
    return b.emit((matrix.multiply, size, 16, 2, groups, is_fp4), width_of(start), [start, *factors], *places)


@handles(r"rocdl\.mfma\.scale\.f32\.(16x16x128|32x32x64)\.f8f6f4")
def scaled(b: Builder, op: ir.Op, *given: Elements) -> Element:
    operands = list(given)
    formats = _option(op, "cbsz", operands, 3), _option(op, "blgp", operands, 3)
    bytes_chosen = _option(op, "opselA", operands, 3), _option(op, "opselB", operands, 4)
    left, right, start, *packed = map(joined, operands)
    # With both scales a literal 0, LLVM selects the instruction that has none.
    is_unscaled = packed == [constant(0)] * 2
    scales = [constant(127, 8) if is_unscaled else split(each, 8)[byte] for each, byte in zip(packed, bytes_chosen)]
    return scaled_product(b, (left, right), start, formats, scales)
