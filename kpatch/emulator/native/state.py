"""The records that Python and native code share.

A register is 64 lanes of 32 bits. An instruction is a row of int64: its routine, its length in bytes, its output
and input registers as offsets from the wave, and its immediates.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kpatch.emulator.native.primitives import Primitive, i64

LANES = 64
REGISTER_BYTES = 4 * LANES
MAX_WAVES = 16
MAX_ACCESS_BYTES = 16
MAX_IN_FLIGHT = 64
"""The hardware's counter of outstanding memory instructions has six bits."""

# What a routine returns, and why a wave or a worker stopped
CONTINUE, AT_BARRIER, FINISHED, YIELDING, POLLING, NEEDS_TURN, ENDLESS, LAUNCHING = range(8)

READ, WRITE, ATOMIC = range(3)
SECOND_WITNESS, PLANES = 3, 6
"""A shadow has a plane of stamps for each kind of access, and another for a second wave that read or updated."""

# Kinds of findings
OUT_OF_BOUNDS, RACE, WORKGROUP_RACE, UNWRITTEN_READ, SKIPPED_BARRIER, NEVER_ENDS = range(6)
FINDING_KINDS = 6

# Kernels see made-up addresses: a buffer's slot in the high bits, with so much room around it that a stray
# offset is still measured from the right buffer.
GLOBAL_SLOT_SHIFT, LDS_SLOT_SHIFT = 38, 22
SLOTS = 256
COARSEST_SHIFT = 4

# A stamp says who made an access: the clock (workgroup and barrier count), the wave, the site and the lane.
SITE_SHIFT, WAVE_SHIFT, CLOCK_SHIFT = 6, 21, 25
MAX_SITES = 1 << (WAVE_SHIFT - SITE_SHIFT)
CLOCK_BITS = 38


def _record(fields: str, *arrays: tuple[Any, ...]) -> np.dtype[Any]:
    return np.dtype([*((name, np.int64) for name in fields.split()), *arrays], align=True)


BUFFER = _record(
    "host size "  # Where it really is
    "is_written "  # Whether the kernel may store to it, or to a buffer that overlaps it
    "shadow"  # Its SHADOW, or 0 if it needs none
)
SHADOW = _record(
    "start size "  # The bytes that it covers
    "stamps plane_bytes "
    "shift "  # A stamp covers 2**shift bytes
    "planes_used workgroup"
)
ACCESS = _record(
    "kind is_lds size "
    "stamp perform "  # The routine that changes memory
    "bytes",  # How much of this record is in use
    ("host", np.int64, LANES),
    ("length", np.uint32, LANES),  # 0 for a lane that takes no part
    ("slot", np.uint8, LANES),
    ("data", np.uint32, MAX_ACCESS_BYTES // 4 * LANES),  # As registers
)
FINDING = _record("count stamp slot offset other")
TRANSFER = _record("sequence stamp slot first last")
"""A load straight into LDS that no wait has covered yet."""
WAVE = _record(
    "pc active "  # A bit for each lane
    "all_lanes index status worker "
    "lanes "  # Always 64. LLVM vectorises a loop only if it cannot unroll it whole.
    "site "  # Of the last barrier or branch
    "waiting "  # For each block, the lanes that are to run it
    "issued transfers transfer_count"  # Global accesses so far, and the TRANSFERs among them
)
WORKER = _record(
    "program blocks block_count "
    "waves wave_bytes wave_count "
    "workgroup end is_started grid_x grid_y "
    "clock epoch_bits steps step_limit "
    "tensors allocations "  # BUFFERs by slot
    "lds lds_bytes poison "
    "access findings panels "
    "check check_barrier "  # Routines of the race checker, or 0
    "has_turn log log_used log_limit"  # Until it has its turn, a worker logs what it stores to tensors
)

buffer_at, shadow_at, access_at, finding_at, transfer_at, wave_at, worker_at = (
    Primitive("record", layout) for layout in (BUFFER, SHADOW, ACCESS, FINDING, TRANSFER, WAVE, WORKER)
)
BUFFER_BYTES, FINDING_BYTES, TRANSFER_BYTES = BUFFER.itemsize, FINDING.itemsize, TRANSFER.itemsize
HOST_OFFSET, LENGTH_OFFSET, SLOT_OFFSET, DATA_OFFSET = (
    ACCESS.fields[name][1]  # type: ignore[index]
    for name in ("host", "length", "slot", "data")
)
FIRST_REGISTER = REGISTER_BYTES
"""The registers follow the WAVE record. The first three hold the workgroup's coordinates."""


def field(op: int, index: int) -> int:
    return i64(op)[2 + index]


def register(op: int, wave: int, index: int) -> int:
    return wave + i64(op)[2 + index]


def stamp_of(wave: int, site: int) -> int:
    return worker_at(wave_at(wave).worker).clock << CLOCK_SHIFT | wave_at(wave).index << WAVE_SHIFT | site << SITE_SHIFT


def report(worker: int, kind: int, stamp: int, slot: int, offset: int, other: int) -> None:
    """Each site keeps its first finding of a kind, and counts the rest."""
    site = stamp >> SITE_SHIFT & MAX_SITES - 1
    finding = finding_at(worker_at(worker).findings + (site * FINDING_KINDS + kind) * FINDING_BYTES)
    if finding.count == 0:
        finding.stamp, finding.slot, finding.offset, finding.other = stamp, slot, offset, other
    finding.count += 1
