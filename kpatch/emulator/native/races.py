"""The race checker. It sees each access before memory does, and changes nothing but its own shadow.

Two accesses to a byte race if one writes, they are not both atomic, and they come from two waves with no barrier
between, from two workgroups, or from two lanes in one store. A write of the value that is there races with nothing.
"""

from __future__ import annotations

from typing import Any

from kpatch.emulator.native.executor import lowest_lane
from kpatch.emulator.native.primitives import i64, u8, u32
from kpatch.emulator.native.state import (
    ATOMIC,
    BUFFER_BYTES,
    CLOCK_SHIFT,
    COARSEST_SHIFT,
    CONTINUE,
    DATA_OFFSET,
    HOST_OFFSET,
    LANES,
    LENGTH_OFFSET,
    MAX_IN_FLIGHT,
    MAX_WAVES,
    PLANES,
    RACE,
    READ,
    REGISTER_BYTES,
    SECOND_WITNESS,
    SITE_SHIFT,
    SLOT_OFFSET,
    TRANSFER_BYTES,
    UNWRITTEN_READ,
    WAVE_SHIFT,
    WORKGROUP_RACE,
    WRITE,
    access_at,
    buffer_at,
    field,
    report,
    shadow_at,
    transfer_at,
    wave_at,
    worker_at,
)


def _is_unordered(old: int, new: int, workgroup_shift: int, is_lds: int) -> bool:
    different = old ^ new
    is_other_wave = (different >> WAVE_SHIFT != 0) & (different >> WAVE_SHIFT < MAX_WAVES)
    return is_other_wave | ((is_lds == 0) & (old != 0) & (different >> workgroup_shift != 0))


def _add_witness(stamps: Any, index: int, to_second: int, stamp: int, workgroup_shift: int, is_lds: int) -> None:
    """Any later access is unordered with one of two unordered readers, or atomics, so two are all that is kept."""
    if not _is_unordered(stamps[index], stamp, workgroup_shift, is_lds):
        stamps[index] = stamp
    elif (stamps[index] ^ stamp) >> workgroup_shift == 0:  # A witness from an earlier workgroup is enough by itself.
        stamps[index + to_second] = stamp


def _refine(shadow_address: int, misalignment: int) -> None:
    """Stamps start out coarse, and are split until each access covers whole ones."""
    shadow = shadow_at(shadow_address)
    while misalignment & (1 << shadow.shift) - 1:
        for plane in range(PLANES):
            stamps = i64(shadow.stamps + plane * shadow.plane_bytes)
            for index in range(shadow.size >> shadow.shift if shadow.planes_used >> plane & 1 else -1, -1, -1):
                stamp = stamps[index]
                if stamp | stamps[2 * index] | stamps[2 * index + 1]:  # Pages that nothing touched stay unmapped.
                    stamps[2 * index] = stamps[2 * index + 1] = stamp
        shadow.shift -= 1


def _byte(access: int, lane: int, host: int) -> int:
    index = host - i64(access + HOST_OFFSET)[lane]
    return u8(access + DATA_OFFSET)[(index >> 2) * REGISTER_BYTES + 4 * lane + (index & 3)]


def _differs(access: int, lane: int, rival: int, host: int, count: int) -> bool:
    """Whether a lane stores other bytes than a rival lane does or, with -1, than memory holds."""
    differs = False
    for each in range(host, host + count):
        differs |= _byte(access, lane, each) != (u8(each)[0] if rival < 0 else _byte(access, rival, each))
    return differs


def _examine(access: int, worker: int, lane: int, host: int, shadow_address: int, buffer: int) -> None:
    """The full rule for one stamp's bytes."""
    header, shadow = access_at(access), shadow_at(shadow_address)
    stamp, kind, count = header.stamp | lane, header.kind, 1 << shadow.shift
    workgroup_shift, slot = CLOCK_SHIFT + worker_at(worker).epoch_bits, u8(access + SLOT_OFFSET)[lane] + 0
    cell, stride = i64(shadow.stamps + (host - shadow.start >> shadow.shift) * 8), shadow.plane_bytes // 8
    offset, is_written = host - buffer_at(buffer).host, False
    for number in range(PLANES):
        if not shadow.planes_used >> number & 1:
            continue
        plane, old = number % SECOND_WITNESS, cell[number * stride]
        is_same_workgroup = (old ^ stamp) >> workgroup_shift == 0
        is_written |= plane != READ and is_same_workgroup
        rival = old & LANES - 1
        if _is_unordered(old, stamp, workgroup_shift, header.is_lds):
            if kind == WRITE and not _differs(access, lane, -1, host, count):
                if plane == WRITE:  # The earlier writer stays on record, against a later and different value.
                    cell[READ * stride] = old
                    shadow.planes_used |= 1 << READ
            elif kind == WRITE or kind != plane:
                report(worker, RACE if is_same_workgroup else WORKGROUP_RACE, stamp, slot, offset, old)
        elif kind == WRITE and plane == WRITE and (old ^ stamp) >> SITE_SHIFT == 0 and rival < lane:
            into = host - i64(access + HOST_OFFSET)[rival]
            if 0 <= into < u32(access + LENGTH_OFFSET)[rival] and _differs(access, lane, rival, host, count):
                report(worker, RACE, stamp, slot, offset, old)
    if header.is_lds and kind != WRITE and not is_written:
        report(worker, UNWRITTEN_READ, stamp, slot, offset, 0)
    if kind == WRITE:
        cell[WRITE * stride] = stamp
    else:
        _add_witness(cell, kind * stride, SECOND_WITNESS * stride, stamp, workgroup_shift, header.is_lds)


def _check_buffer(access: int, worker: int, buffer: int, lanes: int) -> None:
    """Settles the usual cases from the stamps alone, and leaves the rest to `_examine`."""
    header, state, address = access_at(access), worker_at(worker), buffer_at(buffer).shadow
    kind, is_lds, own, workgroup_shift = header.kind, header.is_lds, header.stamp, CLOCK_SHIFT + state.epoch_bits
    hosts, lengths, shadow = i64(access + HOST_OFFSET), u32(access + LENGTH_OFFSET), shadow_at(address)
    if is_lds and shadow.workgroup != state.workgroup:  # An earlier workgroup's stamps mean nothing at any size.
        shadow.workgroup, shadow.shift = state.workgroup, COARSEST_SHIFT
    start, misalignment = shadow.start, 0
    for lane in range(LANES):
        misalignment |= (hosts[lane] - start | lengths[lane]) & -(lanes >> lane & 1)
    _refine(address, misalignment)
    shadow.planes_used |= 1 << kind | (kind != WRITE) << kind + SECOND_WITNESS
    shift, used = shadow.shift, shadow.planes_used
    reads, writes = i64(shadow.stamps + READ * shadow.plane_bytes), i64(shadow.stamps + WRITE * shadow.plane_bytes)
    stamps = i64(shadow.stamps + kind * shadow.plane_bytes)
    has_atomics, only_atomics = used >> ATOMIC & 1, used & (1 << READ | 1 << WRITE) == 0 and not is_lds
    to_second = SECOND_WITNESS * shadow.plane_bytes // 8
    for lane in range(LANES):
        first = hosts[lane] - start >> shift
        for cell in range(first, first + (lengths[lane] >> shift if lanes >> lane & 1 else 0)):
            if has_atomics:
                is_plain = only_atomics
            elif kind == READ:
                is_plain = ((writes[cell] ^ own) >> workgroup_shift == 0) & ~_is_unordered(
                    writes[cell], own, workgroup_shift, is_lds
                )
            else:
                is_plain = ((writes[cell] ^ own) >> SITE_SHIFT != 0) & ~_is_unordered(
                    writes[cell], own, workgroup_shift, is_lds
                )
                if shadow.planes_used >> READ & 1:
                    is_plain &= ~_is_unordered(reads[cell], own, workgroup_shift, is_lds)
                    is_plain &= ~_is_unordered(reads[cell + to_second], own, workgroup_shift, is_lds)
            if not is_plain:
                _examine(access, worker, lane, start + (cell << shift), address, buffer)
            else:
                _add_witness(stamps, cell, to_second, own | lane, workgroup_shift, is_lds)


def check(access: int, worker: int) -> int:
    lengths, slots, remaining = u32(access + LENGTH_OFFSET), u8(access + SLOT_OFFSET), 0
    for lane in range(LANES):
        remaining |= (lengths[lane] != 0) << lane
    while remaining:
        slot, lanes = slots[lowest_lane(remaining)], 0
        for lane in range(LANES):
            lanes |= (slots[lane] == slot) << lane
        buffer = (
            worker_at(worker).allocations if access_at(access).is_lds else worker_at(worker).tensors
        ) + slot * BUFFER_BYTES
        if buffer_at(buffer).shadow:
            _check_buffer(access, worker, buffer, lanes & remaining)
        remaining &= ~lanes
    return CONTINUE


def wait(op: int, address: int) -> int:
    """count: waits until at most so many global accesses are outstanding. They complete in order."""
    wave = wave_at(address)
    kept = 0
    for index in range(wave.transfer_count):
        source, target = (
            transfer_at(wave.transfers + index * TRANSFER_BYTES),
            transfer_at(wave.transfers + kept * TRANSFER_BYTES),
        )
        if source.sequence > wave.issued - field(op, 0):
            target.sequence, target.stamp, target.slot = source.sequence, source.stamp, source.slot
            target.first, target.last = source.first, source.last
            kept += 1
    wave.transfer_count = kept
    return CONTINUE


def note_transfer(op: int, address: int) -> int:
    """The last ACCESS was the LDS half of a load straight into LDS, which is in flight until a wait covers it."""
    wave = wave_at(address)
    access = worker_at(wave.worker).access
    if wave.transfer_count == MAX_IN_FLIGHT:
        return CONTINUE
    transfer = transfer_at(wave.transfers + wave.transfer_count * TRANSFER_BYTES)
    transfer.sequence, transfer.stamp, transfer.first, transfer.last = wave.issued, access_at(access).stamp, 0, 0
    for lane in range(LANES):
        host, length = i64(access + HOST_OFFSET)[lane], u32(access + LENGTH_OFFSET)[lane]
        if length:
            transfer.first, transfer.last = transfer.first if transfer.first else host, host + length
            transfer.slot = u8(access + SLOT_OFFSET)[lane]
    wave.transfer_count += 1
    return CONTINUE


def pass_barrier(unused: int, worker: int) -> int:
    """A barrier does not order a transfer that is still in flight: its write carries over into the next interval."""
    state = worker_at(worker)
    for index in range(state.wave_count):
        wave = wave_at(state.waves + index * state.wave_bytes)
        for number in range(wave.transfer_count):
            transfer = transfer_at(wave.transfers + number * TRANSFER_BYTES)
            if transfer.first and transfer.sequence > wave.issued - MAX_IN_FLIGHT:
                shadow = shadow_at(buffer_at(state.allocations + transfer.slot * BUFFER_BYTES).shadow)
                stamps, who = i64(shadow.stamps + WRITE * shadow.plane_bytes), transfer.stamp & (1 << CLOCK_SHIFT) - 1
                for cell in range(
                    transfer.first - shadow.start >> shadow.shift, transfer.last - shadow.start >> shadow.shift
                ):
                    if (stamps[cell] & (1 << CLOCK_SHIFT) - LANES) == who:
                        stamps[cell] = state.clock << CLOCK_SHIFT | stamps[cell] & (1 << CLOCK_SHIFT) - 1
    return CONTINUE
