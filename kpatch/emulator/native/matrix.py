"""MFMA. Each operand is unpacked to a panel of float32, one register for each element of a lane.

In that layout the values of one k lie side by side for all rows or columns, so no transpose is needed.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kpatch.emulator.native.kinds import bits_in, decoder
from kpatch.emulator.native.primitives import copy_bytes, f32, load16, multiply_add16, splat16, store16, u32, zeros16
from kpatch.emulator.native.state import CONTINUE, LANES, REGISTER_BYTES, field, register, wave_at, worker_at

PANEL_BYTES = 32 * REGISTER_BYTES + 64
"""The extra cache line keeps panels from falling into the same sets."""
PANELS = 12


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
                output[lane] = decode(np.int64(code) & (1 << bits) - 1)
        return CONTINUE

    return routine


def multiply(size: int, run: int, runs_per_scale: int, scales: int) -> Callable[[int, int], int]:
    """The outputs of D; the inputs of C, A's scales and B's; then for each run of k, its place in A's and B's panel.

    Row m of D is in register 4 * (m // 4 // groups) + m % 4, in lane group m // 4 % groups.
    """
    groups, count = LANES // size, size * size // LANES

    def routine(op: int, wave: int) -> int:
        panels = worker_at(wave_at(wave).worker).panels
        for index in range(count):
            copy_bytes(register(op, wave, index), register(op, wave, count + index), REGISTER_BYTES)
        for tile in range(size // 4 * (size // 16)):
            quad, column = tile % (size // 4), tile // (size // 4) * 64
            first, place = quad // groups * 4, quad % groups * size * 4 + column
            for block in range(scales):
                sum0, sum1, sum2, sum3 = zeros16(), zeros16(), zeros16(), zeros16()
                for each in range(block * runs_per_scale, (block + 1) * runs_per_scale):
                    a = panels + field(op, 2 * count + 2 + 2 * each) + quad * 16
                    b = panels + field(op, 2 * count + 3 + 2 * each) + column
                    for step in range(0, run * REGISTER_BYTES, REGISTER_BYTES):
                        values = load16(b + step)
                        sum0 = multiply_add16(splat16(a + step), values, sum0)
                        sum1 = multiply_add16(splat16(a + step + 4), values, sum1)
                        sum2 = multiply_add16(splat16(a + step + 8), values, sum2)
                        sum3 = multiply_add16(splat16(a + step + 12), values, sum3)
                a_scale = register(op, wave, 2 * count) + block * size * 4 + quad * 16
                b_scale = load16(register(op, wave, 2 * count + 1) + block * size * 4 + column)
                _accumulate(register(op, wave, first) + place, sum0, a_scale, b_scale)
                _accumulate(register(op, wave, first + 1) + place, sum1, a_scale + 4, b_scale)
                _accumulate(register(op, wave, first + 2) + place, sum2, a_scale + 8, b_scale)
                _accumulate(register(op, wave, first + 3) + place, sum3, a_scale + 12, b_scale)
        return CONTINUE

    return routine


def _accumulate(output: int, sums: object, a_scale: int, b_scale: object) -> None:
    store16(output, multiply_add16(sums, multiply_add16(splat16(a_scale), b_scale, zeros16()), load16(output)))
