"""Loads, stores and atomics. `locate` fills the worker's ACCESS, and the next instruction carries it out.

Only addresses inside a buffer ever reach the ACCESS, so a kernel cannot touch other memory.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kpatch.emulator.native.executor import lowest_lane
from kpatch.emulator.native.kinds import bits_in, decoder, encoder
from kpatch.emulator.native.primitives import call, copy_bytes, fill_bytes, i64, u8, u16, u32
from kpatch.emulator.native.state import (
    BUFFER_BYTES,
    CONTINUE,
    DATA_OFFSET,
    GLOBAL_SLOT_SHIFT,
    HOST_OFFSET,
    LANES,
    LDS_SLOT_SHIFT,
    LENGTH_OFFSET,
    NEEDS_TURN,
    OUT_OF_BOUNDS,
    READ,
    REGISTER_BYTES,
    SLOT_OFFSET,
    SLOTS,
    access_at,
    buffer_at,
    field,
    register,
    report,
    stamp_of,
    wave_at,
    worker_at,
)


def _confine(worker: int, buffers: int, address: int, shift: int, kind: int, stamp: int) -> None:
    """Give one lane its own buffer, and cut its access down to the dwords that lie inside."""
    access, lane = worker_at(worker).access, stamp & LANES - 1
    slot = address + (1 << shift - 1) >> shift & SLOTS - 1
    buffer, offset, lengths = (
        buffer_at(buffers + slot * BUFFER_BYTES),
        address - (slot << shift),
        u32(access + LENGTH_OFFSET),
    )
    i64(access + HOST_OFFSET)[lane], u8(access + SLOT_OFFSET)[lane] = buffer.host + offset, slot
    room = max(buffer.size - offset, 0) if offset >= 0 and (kind == READ or buffer.is_written != 0) else 0
    if room < lengths[lane]:
        report(worker, OUT_OF_BOUNDS, stamp, slot, offset, 0)
        lengths[lane] = room & ~3


def locate(space: str) -> Callable[[int, int], int]:
    """address low, address high, offset, limit; size, kind, site, whether it needs its turn.

    Offset and limit are those of a buffer resource, which drops each dword past the limit without a finding.
    """
    is_lds, is_resource = space == "lds", space == "resource"
    shift = LDS_SLOT_SHIFT if is_lds else GLOBAL_SLOT_SHIFT

    def address_of(low: Any, high: Any, offsets: Any, lane: int) -> int:
        if is_lds:
            return np.int64(np.int32(low[lane]))  # type: ignore[return-value]
        return ((low[lane] + 0) | (high[lane] + 0) << 32) + (offsets[lane] if is_resource else 0)

    def routine(op: int, wave: int) -> int:
        worker = wave_at(wave).worker
        state, active = worker_at(worker), wave_at(wave).active
        low, high = u32(register(op, wave, 0)), u32(register(op, wave, 1))
        offsets, limits = u32(register(op, wave, 2)), u32(register(op, wave, 3))
        size, kind, stamp = field(op, 4), field(op, 5), stamp_of(wave, field(op, 6))
        buffers = state.allocations if is_lds else state.tensors
        hosts, lengths = i64(state.access + HOST_OFFSET), u32(state.access + LENGTH_OFFSET)
        # Nearly always all lanes stay inside the first one's buffer, and this loop, which vectorises, is all there is.
        slot = address_of(low, high, offsets, lowest_lane(active)) + (1 << shift - 1) >> shift & SLOTS - 1
        buffer = buffer_at(buffers + slot * BUFFER_BYTES)
        origin, host, room, strays = slot << shift, buffer.host, buffer.size, 0
        for lane in range(wave_at(wave).lanes):
            length = size & -(active >> lane & 1)
            if is_resource:
                left = limits[lane] + 0 - offsets[lane]
                length = length if left >= length else max(left, 0) & ~3
            offset = address_of(low, high, offsets, lane) - origin
            hosts[lane], lengths[lane] = host + offset, length
            strays |= (offset | room - length - offset) & -length
        is_plain = strays >= 0 and (kind == READ or buffer.is_written != 0)
        touches_written = buffer.is_written != 0 or not is_plain
        needs_order = field(op, 7) != 0 or (touches_written and kind == READ) or state.log_used > state.log_limit
        if needs_order and not is_lds and not state.has_turn:
            wave_at(wave).pc = op
            return NEEDS_TURN
        fill_bytes(state.access + SLOT_OFFSET, slot, LANES)
        for lane in range(0 if is_plain else LANES):
            if lengths[lane]:
                _confine(worker, buffers, hosts[lane] - host + origin, shift, kind, stamp | lane)
        access = access_at(state.access)
        access.kind, access.is_lds, access.size, access.stamp = kind, is_lds, size, stamp
        if not is_lds:
            wave_at(wave).issued += 1
        if kind == READ and state.check and touches_written:
            call(state.check, state.access, worker)
        return CONTINUE

    return routine


def _pointer_for(size: int) -> Any:
    return u8 if size == 1 else u16 if size == 2 else u32


def read(size: int) -> Callable[[int, int], int]:
    """An output for each dword. What is not located reads 0."""
    pointer, rows = _pointer_for(size), (size + 3) // 4

    def routine(op: int, wave: int) -> int:
        access = worker_at(wave_at(wave).worker).access
        hosts, lengths = i64(access + HOST_OFFSET), u32(access + LENGTH_OFFSET)
        last = rows - 1
        first, second = u32(register(op, wave, 0)), u32(register(op, wave, min(1, last)))
        third, fourth = u32(register(op, wave, min(2, last))), u32(register(op, wave, min(3, last)))
        for lane in range(LANES):
            source = pointer(hosts[lane])
            if lengths[lane] == size:
                first[lane], second[lane] = source[0], source[min(1, last)]
                third[lane], fourth[lane] = source[min(2, last)], source[min(3, last)]
            else:
                for row in range(rows):
                    u32(register(op, wave, row))[lane] = source[row] if lengths[lane] > 4 * row else 0
        return CONTINUE

    return routine


def _commit(access: int, worker: int) -> None:
    if worker_at(worker).check:
        call(worker_at(worker).check, access, worker)
    call(access_at(access).perform, access, worker)


def write(op: int, wave: int) -> int:
    """An input for each dword; the routine that performs the write."""
    worker = wave_at(wave).worker
    state = worker_at(worker)
    access = access_at(state.access)
    rows = (access.size + 3) // 4
    for row in range(rows):
        copy_bytes(state.access + DATA_OFFSET + row * REGISTER_BYTES, register(op, wave, row), REGISTER_BYTES)
    access.perform, access.bytes = field(op, rows), DATA_OFFSET + rows * REGISTER_BYTES
    if access.is_lds or state.has_turn:
        _commit(state.access, worker)
    else:
        copy_bytes(state.log + state.log_used, state.access, access.bytes)
        state.log_used += access.bytes
    return CONTINUE


def take_turn(worker: int, unused: int) -> int:
    """Carry out the logged writes. Workers do this in the order of their workgroups, so threads change no result."""
    state, position = worker_at(worker), 0
    while position < state.log_used:
        _commit(state.log + position, worker)
        position += access_at(state.log + position).bytes
    state.log_used, state.has_turn = 0, 1
    return CONTINUE


def old_values(op: int, wave: int) -> int:
    """Two outputs, for what the last atomic found in memory."""
    for row in range(2):
        data = worker_at(wave_at(wave).worker).access + DATA_OFFSET
        copy_bytes(register(op, wave, row), data + row * REGISTER_BYTES, REGISTER_BYTES)
    return CONTINUE


def store(size: int) -> Callable[[int, int], int]:
    pointer, rows = _pointer_for(size), (size + 3) // 4

    def perform(access: int, worker: int) -> int:
        hosts, lengths, data = i64(access + HOST_OFFSET), u32(access + LENGTH_OFFSET), u32(access + DATA_OFFSET)
        for lane in range(LANES):
            for row in range(rows):
                if lengths[lane] > 4 * row:
                    pointer(hosts[lane])[row] = data[row * LANES + lane]
        return CONTINUE

    return perform


def atomic(rule: Any, kind: str, size: int) -> Callable[[int, int], int]:
    """Applies a rule to each element of up to 8 bytes, lane by lane, and leaves the old bytes in the ACCESS."""
    bits, decode, encode = bits_in(kind), decoder(kind), encoder(kind)
    pointer, mask = i64 if size == 8 else _pointer_for(size), -1 if bits == 64 else (1 << bits) - 1

    def perform(access: int, worker: int) -> int:
        hosts, lengths, data = i64(access + HOST_OFFSET), u32(access + LENGTH_OFFSET), u32(access + DATA_OFFSET)
        for lane in range(LANES):
            if lengths[lane] == size:
                old, new = pointer(hosts[lane])[0] + 0, 0
                given = (data[lane] + 0) | ((data[LANES + lane] + 0) << 32 if size == 8 else 0)
                for shift in range(0, 8 * size, bits):
                    new |= encode(rule(decode(old >> shift & mask), decode(given >> shift & mask))) << shift
                pointer(hosts[lane])[0] = new
                data[lane] = old
                if size == 8:  # A narrower record in the log ends before this row.
                    data[LANES + lane] = old >> 32
        return CONTINUE

    return perform
