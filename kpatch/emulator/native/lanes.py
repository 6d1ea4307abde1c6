"""Routines that apply a rule in every lane, and that move values between lanes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from kpatch.emulator.native.executor import lanes_where
from kpatch.emulator.native.kinds import bits_in, decoder, encoder
from kpatch.emulator.native.primitives import u32
from kpatch.emulator.native.state import CONTINUE, LANES, field, register, wave_at


@functools.cache
def _reader(kind: str) -> Callable[[Any, Any, int], Any]:
    decode = decoder(kind)
    if bits_in(kind) > 32:
        return lambda low, high, lane: decode((low[lane] + 0) | (high[lane] + 0) << 32)
    return lambda low, high, lane: decode(low[lane] + 0)


def lanewise(rule: Any, result: str, *operands: str) -> Callable[[int, int], int]:
    """The result, then up to three operands; one of 64 bits takes two registers.

    Inactive lanes compute too. Nothing reads what they get, and so the loop vectorises.
    """
    encode, is_wide, arity = encoder(result), bits_in(result) > 32, len(operands)
    kinds = (*operands, *operands[-1:] * (3 - arity))
    read_a, read_b, read_c = map(_reader, kinds)
    fields, position = [], 1 + is_wide
    for kind in operands:
        fields.append((position, position + (bits_in(kind) > 32)))
        position = fields[-1][1] + 1
    (a_low, a_high), (b_low, b_high), (c_low, c_high) = (*fields, *fields[-1:] * (3 - arity))

    def routine(op: int, wave: int) -> int:
        low, high = u32(register(op, wave, 0)), u32(register(op, wave, 1))
        a0, a1 = u32(register(op, wave, a_low)), u32(register(op, wave, a_high))
        b0, b1 = u32(register(op, wave, b_low)), u32(register(op, wave, b_high))
        c0, c1 = u32(register(op, wave, c_low)), u32(register(op, wave, c_high))
        for lane in range(wave_at(wave).lanes):
            if arity == 1:
                bits = encode(rule(read_a(a0, a1, lane)))
            elif arity == 2:
                bits = encode(rule(read_a(a0, a1, lane), read_b(b0, b1, lane)))
            else:
                bits = encode(rule(read_a(a0, a1, lane), read_b(b0, b1, lane), read_c(c0, c1, lane)))
            low[lane] = bits
            if is_wide:
                high[lane] = bits >> 32
        return CONTINUE

    return routine


def gather(op: int, wave: int) -> int:
    """output; values, the lane that each lane reads, a fallback; whether inactive lanes can be read.

    A lane that names none, by 64 or more, or an inactive one gets the fallback.
    """
    output, values = u32(register(op, wave, 0)), u32(register(op, wave, 1))
    sources, fallback = u32(register(op, wave, 2)), u32(register(op, wave, 3))
    readable = -1 if field(op, 4) else wave_at(wave).active
    for lane in range(LANES):
        source = sources[lane] & LANES - 1
        output[lane] = values[source] if (sources[lane] < LANES) & (readable >> source & 1) else fallback[lane]
    return CONTINUE


def scatter(op: int, wave: int) -> int:
    """output; values, the lane that each active lane writes. The highest writer wins, and other lanes get 0."""
    output, values, targets = u32(register(op, wave, 0)), u32(register(op, wave, 1)), u32(register(op, wave, 2))
    for lane in range(LANES):
        output[lane] = 0
    for lane in range(LANES):
        if wave_at(wave).active >> lane & 1:
            output[targets[lane] & LANES - 1] = values[lane]
    return CONTINUE


def ballot(op: int, wave: int) -> int:
    """low, high; condition"""
    mask = lanes_where(register(op, wave, 2), wave_at(wave).active)
    for lane in range(LANES):
        u32(register(op, wave, 0))[lane], u32(register(op, wave, 1))[lane] = mask, mask >> 32
    return CONTINUE
