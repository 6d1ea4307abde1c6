"""MFMA. Each operand is unpacked to a panel of float32, one register for each element of a lane.

In that layout the values of one k lie side by side for all rows or columns, so no transpose is needed.
A product of two fp4 operands is exact in bytes and int16, and four times quicker there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kpatch.emulator.native.kinds import bits_in, decoder
from kpatch.emulator.native.primitives import (
    add_products,
    f32,
    load16,
    multiply_add16,
    splat16,
    store16,
    subtract_pairs,
    u8,
    u32,
    zero_pairs,
    zeros16,
)
from kpatch.emulator.native.state import CONTINUE, LANES, REGISTER_BYTES, field, register, wave_at, worker_at

PANEL_BYTES = 32 * REGISTER_BYTES + 64
"""The extra cache line keeps panels from falling into the same sets."""
PANELS = 12
FP4_BIAS = 12


def unpack(kind: str) -> Callable[[int, int], int]:
    """Eight inputs, of which the last may be padding; the panel and the number of elements."""
    decode, bits = decoder(kind), bits_in(kind)

    def routine(op: int, wave: int) -> int:
        panel = worker_at(wave_at(wave).worker).panels + field(op, 8) * PANEL_BYTES
        for element in range(field(op, 9)):
            dword, shift = element * bits >> 5, element * bits & 31
            low, high = u32(register(op, wave, dword)), u32(register(op, wave, min(dword + 1, 7)))
            output = f32(panel + element * REGISTER_BYTES)
            for lane in range(wave_at(wave).lanes):
                code = low[lane] >> np.uint32(shift)
                if bits == 6:  # The one width that straddles dwords
                    code |= high[lane] << np.uint32(31 - shift) << np.uint32(1)
                output[lane] = decode(int(np.int64(code) & (1 << bits) - 1))
        return CONTINUE

    return routine


def unpack_fp4(op: int, wave: int) -> int:
    """Four inputs; the panel, and a number to add. Doubled, fp4 values are integers from -12 to 12: a byte each.

    The order of k within a lane changes, for A and B alike.
    """
    panel, bias = worker_at(wave_at(wave).worker).panels + field(op, 4) * PANEL_BYTES, np.uint8(field(op, 5))
    for row in range(8):
        packed, output = u8(register(op, wave, row >> 1)), u8(panel + row * REGISTER_BYTES)
        mask, sign = np.uint8(0x70 if row & 1 else 0x07), np.uint8(0x80 if row & 1 else 0x08)
        for index in range(4 * wave_at(wave).lanes):
            bits = np.uint8(packed[index] & mask)
            code = np.uint8((bits | bits >> np.uint8(4)) & np.uint8(7))
            size = np.uint8(
                code
                + np.uint8(code > np.uint8(4))
                + np.uint8(code > np.uint8(5))
                + np.uint8(3) * np.uint8(code > np.uint8(6))
            )
            output[index] = np.uint8(bias - size) if np.uint8(packed[index] & sign) else np.uint8(bias + size)
    u32(panel + 8 * REGISTER_BYTES)[0] = bias * 0x01010101
    return CONTINUE


def _float_sums(run: int, runs: int, first_place: int) -> Callable[..., Any]:
    def sums(op: int, block: int, a_start: int, b_start: int, unused: Any) -> Any:
        sum0, sum1, sum2, sum3 = zeros16(), zeros16(), zeros16(), zeros16()
        for each in range(block * runs, (block + 1) * runs):
            a, b = a_start + field(op, first_place + 2 * each), b_start + field(op, first_place + 2 * each + 1)
            for step in range(0, run * REGISTER_BYTES, REGISTER_BYTES):
                values = load16(b + step)
                sum0 = multiply_add16(splat16(a + step), values, sum0)
                sum1 = multiply_add16(splat16(a + step + 4), values, sum1)
                sum2 = multiply_add16(splat16(a + step + 8), values, sum2)
                sum3 = multiply_add16(splat16(a + step + 12), values, sum3)
        return sum0, sum1, sum2, sum3

    return sums


def _byte_sums(first_place: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A's bytes must be unsigned, so they carry a bias, whose share is taken off again."""

    def share(op: int, block: int, panels: int, b_start: int) -> Any:
        bias, total = panels + field(op, first_place) + 8 * REGISTER_BYTES, zero_pairs()
        for step in range(0, 8 * REGISTER_BYTES, REGISTER_BYTES):
            total = add_products(total, bias, b_start + field(op, first_place + 2 * block + 1) + step)
        return total

    def sums(op: int, block: int, a_start: int, b_start: int, excess: Any) -> Any:
        sum0, sum1, sum2, sum3 = zero_pairs(), zero_pairs(), zero_pairs(), zero_pairs()
        a, b = a_start + field(op, first_place + 2 * block), b_start + field(op, first_place + 2 * block + 1)
        for step in range(0, 8 * REGISTER_BYTES, REGISTER_BYTES):
            sum0, sum1 = add_products(sum0, a + step, b + step), add_products(sum1, a + step + 4, b + step)
            sum2, sum3 = add_products(sum2, a + step + 8, b + step), add_products(sum3, a + step + 12, b + step)
        return (
            subtract_pairs(sum0, excess),
            subtract_pairs(sum1, excess),
            subtract_pairs(sum2, excess),
            subtract_pairs(sum3, excess),
        )

    return share, sums


def _no_share(op: int, block: int, panels: int, b_start: int) -> int:
    return 0


def multiply(size: int, run: int, runs_per_scale: int, scales: int, is_fp4: bool) -> Callable[[int, int], int]:
    """The outputs of D; the inputs of C, A's scales and B's; then for each run of k, its place in A's and B's panel.

    Row m of D is in register 4 * (m // 4 // groups) + m % 4, in lane group m // 4 % groups.
    """
    groups, count = LANES // size, size * size // LANES
    share, sums = _byte_sums(2 * count + 2) if is_fp4 else (_no_share, _float_sums(run, runs_per_scale, 2 * count + 2))

    def routine(op: int, wave: int) -> int:
        panels = worker_at(wave_at(wave).worker).panels
        for column in range(0, 4 * size, 64):
            for block in range(scales):
                excess = share(op, block, panels, panels + column)
                a_scales = register(op, wave, 2 * count) + block * size * 4
                b_scales = load16(register(op, wave, 2 * count + 1) + block * size * 4 + column)
                for quad in range(size // 4):
                    first, place = quad // groups * 4, quad % groups * size * 4 + column
                    start = first if block else count + first
                    rows = sums(op, block, panels + quad * 16, panels + column, excess)
                    _accumulate(op, wave + place, first, start, rows[0], a_scales + quad * 16, b_scales)
                    _accumulate(op, wave + place, first + 1, start + 1, rows[1], a_scales + quad * 16 + 4, b_scales)
                    _accumulate(op, wave + place, first + 2, start + 2, rows[2], a_scales + quad * 16 + 8, b_scales)
                    _accumulate(op, wave + place, first + 3, start + 3, rows[3], a_scales + quad * 16 + 12, b_scales)
        return CONTINUE

    return routine


def _accumulate(op: int, origin: int, output: int, start: int, sums: Any, a_scale: int, b_scales: Any) -> None:
    scales = multiply_add16(splat16(a_scale), b_scales, zeros16())
    store16(register(op, origin, output), multiply_add16(sums, scales, load16(register(op, origin, start))))
