"""What the checks found, in words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kpatch.emulator.buffers import Tensor
from kpatch.emulator.native import state
from kpatch.emulator.worker import Launch, Worker

_KINDS = {
    state.OUT_OF_BOUNDS: "out-of-bounds",
    state.RACE: "race",
    state.WORKGROUP_RACE: "race",
    state.UNWRITTEN_READ: "unwritten-lds",
    state.SKIPPED_BARRIER: "skipped-barrier",
    state.NEVER_ENDS: "never-ends",
}
_HEADLINES = {
    "out-of-bounds": "out-of-bounds access",
    "race": "race",
    "unwritten-lds": "the output depends on LDS that nothing wrote",
    "skipped-barrier": "part of a workgroup skips a barrier",
    "never-ends": "the kernel does not end",
    "unproven": "workgroups share memory under a protocol of their own, which is not checked",
}


@dataclass(frozen=True)
class Access:
    action: str
    workgroup: tuple[int, ...]
    wave: int
    lane: int
    line: str

    def __str__(self) -> str:
        return f"{self.action} by workgroup {self.workgroup}, wave {self.wave}, lane {self.lane} at {self.line}"


@dataclass(frozen=True)
class Finding:
    """The first of `count` occurrences. The kind `unproven` is no fault: the checks cannot tell."""

    kind: str
    kernel: str
    buffer: str
    offset: int
    size: int
    accesses: tuple[Access, ...]
    count: int

    @property
    def place(self) -> tuple[object, ...]:
        return self.kind, self.kernel, self.buffer, frozenset((access.action, access.line) for access in self.accesses)

    def __str__(self) -> str:
        where = f": {self.buffer} ({self.size} bytes), offset {self.offset}" if self.buffer else ""
        repeats = f", {self.count} times" if self.count > 1 else ""
        return "\n  ".join([f"{_HEADLINES[self.kind]} in {self.kernel}{where}{repeats}", *map(str, self.accesses)])


def collapse(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each kind, buffer and set of lines."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        known = merged.get(finding.place)
        merged[finding.place] = replace(known, count=known.count + finding.count) if known else finding
    return list(merged.values())


def collect(launch: Launch, workers: Sequence[Worker], tensors: Sequence[Tensor]) -> list[Finding]:
    sites = launch.program.facts.sites

    def access(stamp: int, action: str = "") -> Access:
        site = sites[stamp >> state.SITE_SHIFT & state.MAX_SITES - 1]
        workgroup = np.unravel_index((stamp >> state.CLOCK_SHIFT + launch.epoch_bits) - 1, launch.grid, order="F")
        wave, lane = stamp >> state.WAVE_SHIFT & state.MAX_WAVES - 1, stamp & state.LANES - 1
        return Access(action or site.action, tuple(map(int, workgroup)), wave, lane, site.op.location())

    # Of each site's occurrences the earliest is shown, whichever thread met it.
    earliest: dict[tuple[int, int], tuple[int, ...]] = {}
    for worker in workers:
        for site, kind in np.argwhere(worker.findings["count"]).tolist():
            count, *first = worker.findings[site, kind].tolist()
            known = earliest.get((site, kind), (0, *first))
            earliest[site, kind] = (known[0] + count, *min(known[1:], tuple(first)))
    found = []
    for (site, kind), (count, stamp, slot, offset, other) in sorted(
        earliest.items(), key=lambda item: (item[1][1], item[0])
    ):
        buffers = workers[0].allocations if sites[site].is_lds else tensors
        buffer = buffers[slot] if slot < len(buffers) else tensors[0]
        name = "" if not sites[site].size else f"LDS {buffer.name}" if sites[site].is_lds else buffer.name
        accesses = [
            access(stamp, "skipped" if kind == state.SKIPPED_BARRIER else ""),
            *([access(other)] if other else []),
        ]
        is_unproven = kind == state.WORKGROUP_RACE and launch.program.facts.synchronises
        found.append(
            Finding(
                "unproven" if is_unproven else _KINDS[kind],
                launch.program.function.name,
                name,
                offset,
                buffer.size,
                tuple(accesses),
                count,
            )
        )
    return collapse(found)
