"""Turns what the workers have recorded into findings."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from kpatch.emulator.buffers import DISPATCH_SLOT, IMPLICIT_SLOT, NO_TENSOR, BufferTable
from kpatch.emulator.findings import UNPROVEN, Access, Finding, collapse
from kpatch.emulator.memory import Tensor
from kpatch.emulator.native import state
from kpatch.emulator.native.locating import LDS
from kpatch.emulator.worker import Dispatch, Worker
from kpatch.errors import UnsupportedError

_WORDS = {
    state.OUT_OF_BOUNDS: ("out-of-bounds", "out-of-bounds access"),
    state.RACE: ("race", "race"),
    state.RACING_READ: ("race", "race"),
    state.WORKGROUP_RACE: ("race", "race"),
    state.DOUBTFUL_WAIT: (UNPROVEN, "on some paths through the assembly no wait covers a write to LDS"),
    state.UNWRITTEN_READ: ("unwritten-lds", "the output depends on LDS that nothing wrote"),
    state.SKIPPED_BARRIER: ("skipped-barrier", "part of a wave skips a barrier"),
    state.NEVER_ENDS: ("never-ends", "the kernel does not end"),
    state.TRAP: ("trap", "the kernel aborts"),
}
_OWN_PROTOCOL = UNPROVEN, "workgroups share memory under a protocol of their own, which is not checked"


class _Record(NamedTuple):
    stamp: int
    kind: int
    slot: int
    offset: int
    other: int


def collect(
    dispatch: Dispatch, workers: Sequence[Worker], tensors: BufferTable, harmless_kinds: Collection[int]
) -> list[Finding]:
    """Of each site's occurrences the earliest is shown, whichever thread met it."""
    earliest: dict[tuple[int, int], _Record] = {}
    counts: dict[tuple[int, int], int] = {}
    for worker in workers:
        for site, kind in np.argwhere(worker.findings["count"]).tolist():
            if kind in harmless_kinds:
                continue
            count, stamp, slot, offset, other = worker.findings[site, kind].tolist()
            record = _Record(stamp, kind, slot, offset, other)
            earliest[site, kind] = min(record, earliest.get((site, kind), record))
            counts[site, kind] = counts.get((site, kind), 0) + count
    found = []
    for key, record in sorted(earliest.items(), key=lambda item: item[1]):
        # Unwritten reads are seen only in the traces that a worker meets for the first time.
        count = 1 if record.kind == state.UNWRITTEN_READ else counts[key]
        found.append(_finding(dispatch, record, count, workers[0].allocations, tensors))
    return collapse(found)


def _site_number(stamp: int) -> int:
    return (stamp >> state.SITE_SHIFT) % state.MAX_SITES


def _access(dispatch: Dispatch, stamp: int) -> Access:
    site = dispatch.program.code.sites[_site_number(stamp)]
    number = (stamp >> (state.CLOCK_SHIFT + dispatch.epoch_bits)) - 1
    workgroup = tuple(map(int, np.unravel_index(number % dispatch.workgroups, dispatch.grid, order="F")))
    wave, lane = (stamp >> state.WAVE_SHIFT) % state.MAX_WAVES, stamp % state.LANES
    return Access(site.action, workgroup, wave, lane, dispatch.program.lines_of(site.op.location))


def _finding(
    dispatch: Dispatch, record: _Record, count: int, allocations: BufferTable, tensors: BufferTable
) -> Finding:
    program = dispatch.program
    site = program.code.sites[_site_number(record.stamp)]
    accesses = tuple(_access(dispatch, stamp) for stamp in (record.stamp, record.other) if stamp)
    buffer = Tensor("", 0, 0)
    if site.space:
        buffer = (allocations if site.space == LDS else tensors).tensors.get(record.slot, NO_TENSOR)
    refusal = site.action if record.kind == state.REFUSAL else ""
    if site.space not in ("", LDS) and record.slot in (DISPATCH_SLOT, IMPLICIT_SLOT):
        refusal = f"byte {record.offset} of {buffer.name}"
    if refusal:
        raise UnsupportedError(
            f"the emulator cannot run {site.op.name} in {program.name}: {refusal} is not implemented\n"
            f"  at  {accesses[0].line}"
        )
    kind, headline = _WORDS[record.kind]
    if record.kind == state.WORKGROUP_RACE and program.code.synchronises:
        kind, headline = _OWN_PROTOCOL
    return Finding(kind, headline, program.name, buffer.name, record.offset, buffer.size, accesses, count)
