"""The memory of one thread of the emulator: a workgroup's waves and LDS, a log of stores, and findings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kpatch.emulator.buffers import BufferTable, Shadow, WrittenMemory, zeros
from kpatch.emulator.ir.types import round_up
from kpatch.emulator.memory import Array, Tensor
from kpatch.emulator.native import executor, intervals, loader, memory, races, state
from kpatch.emulator.native.loader import routine
from kpatch.emulator.native.state import LANES, REGISTER_BYTES
from kpatch.emulator.program import Program

_LOG_BYTES = 1 << 20
_TRACE_BYTES = 8 << 20
_NO_WAITS = np.zeros(1, state.WaitState.layout())


@dataclass(frozen=True)
class Dispatch:
    """A launch as the workers run it."""

    program: Program
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_lds: int
    argument_dwords: Sequence[int]
    step_limit: int
    wait_states: Array | None = None
    """None if races are not checked."""
    sample: Array | None = None
    """The workgroups to run, if not all."""
    wave_order: int = state.IN_STEP
    poison: int = 0xFF
    """What LDS holds when a workgroup starts. As a float of any width, this is a NaN."""

    @property
    def workgroups(self) -> int:
        return math.prod(self.grid)

    @property
    def workgroups_to_run(self) -> int:
        return self.workgroups if self.sample is None else len(self.sample)

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def epoch_bits(self) -> int:
        return state.CLOCK_BITS - (self.workgroups + 1).bit_length()


class Worker:
    def __init__(self, dispatch: Dispatch, tensors: BufferTable) -> None:
        program = dispatch.program
        self._run = loader.function_of(routine(executor.run_workgroups))
        self._kept: list[object] = [dispatch, tensors]
        self._record = np.zeros(1, state.WorkerState.layout())
        self._address = self._record.ctypes.data
        self.block_runs = np.zeros_like(program.block_runs)
        self.has_aborted = False
        self.findings = np.zeros((len(program.code.sites), state.FINDING_KINDS), state.FindingRecord.layout())
        self.waves = self._make_waves(dispatch)
        self.allocations = self._make_lds(dispatch)
        self._set(
            blocks=program.block_addresses.ctypes.data,
            block_count=len(program.block_addresses),
            block_runs=self.block_runs.ctypes.data,
            waves=self.waves.ctypes.data,
            wave_bytes=self.waves.strides[0],
            wave_count=len(self.waves),
            wave_order=dispatch.wave_order,
            wait_states=(_NO_WAITS if dispatch.wait_states is None else dispatch.wait_states).ctypes.data,
            sample=0 if dispatch.sample is None else dispatch.sample.ctypes.data,
            grid_x=dispatch.grid[0],
            grid_y=dispatch.grid[1],
            epoch_bits=dispatch.epoch_bits,
            step_limit=dispatch.step_limit,
            tensors=tensors.records.ctypes.data,
            foreign_count=tensors.foreign_count,
            allocations=self.allocations.records.ctypes.data,
            scratch=self._allocate(memory.SCRATCH_BYTES),
            findings=self.findings.ctypes.data,
            log=self._allocate(_LOG_BYTES + 2 * state.MAX_ACCESS_LENGTH),
            log_limit=_LOG_BYTES,
        )
        if dispatch.wait_states is not None:
            self._set(
                check_read=loader.address_of(routine(races.check_tensor, state.READ)),
                check_write=loader.address_of(routine(races.check_tensor, state.WRITE)),
                check_atomic=loader.address_of(routine(races.check_tensor, state.ATOMIC)),
            )
        loader.function_of(routine(executor.run_prologue))(self._address, 0)

    def _allocate(self, size: int) -> int:
        block = zeros(size)
        self._kept.append(block)
        return block.ctypes.data

    def _set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._record[name] = value

    def _make_waves(self, dispatch: Dispatch) -> Array:
        """By wave, register and lane. The place of the first register holds the Wave record."""
        program, count = dispatch.program, round_up(dispatch.threads, LANES) // LANES
        size = count * (1 + program.register_count) * REGISTER_BYTES
        waves = zeros(size).view(np.uint32).reshape(count, -1, LANES)
        waves[:, 1 : 1 + len(program.constant_presets)] = program.constant_presets
        index = np.arange(count * LANES).reshape(count, LANES)
        for given, slot in program.given_slots.items():
            if given.what == "argument":
                waves[:, 1 + slot] = dispatch.argument_dwords[given.index]
            elif given.what == "thread":
                waves[:, 1 + slot] = index // math.prod(dispatch.block[: given.index]) % dispatch.block[given.index]
            elif given.what != "workgroup":
                waves[:, 1 + slot] = (dispatch.grid if given.what == "grid" else dispatch.block)[given.index]
        records = waves[:, 0, : state.Wave.bytes() // 4].view(state.Wave.layout())[:, 0]
        records["all_lanes"] = -1
        if dispatch.threads % LANES:
            records["all_lanes"][-1] = (1 << (dispatch.threads % LANES)) - 1
        records["worker"] = self._address
        records["stamp"] = np.arange(count) << state.WAVE_SHIFT
        tables = {
            "waiting": len(program.block_addresses) + 1,
            "marks": state.MAX_IN_FLIGHT,
            "last_reads": len(program.code.sites),
        }
        for name, words in tables.items():
            records[name] = self._allocate(8 * words * count) + 8 * words * np.arange(count)
        return waves

    def _make_lds(self, dispatch: Dispatch) -> BufferTable:
        """Private arrays lie there too, but outside the region that is checked for races."""
        wanted = dispatch.program.code.allocations
        sizes = [
            each.size * dispatch.threads if each.is_private else each.size or dispatch.dynamic_lds for each in wanted
        ]
        total = sum(round_up(size, 64) for size in sizes)
        start = end = self._allocate(total)
        tensors = []
        for allocation, size in zip(wanted, sizes):
            if allocation.is_private:
                tensors.append(Tensor(allocation.name, end, allocation.size))
            else:
                tensors.append(Tensor(f"LDS {allocation.name}", end, size))
            end += round_up(size, 64)
        table = BufferTable(tensors, state.LDS_SLOT_SHIFT)
        table.records["thread_stride"][: len(wanted)] = [each.size if each.is_private else 0 for each in wanted]
        self._set(lds_start=start, lds_bytes=total, poison=dispatch.poison)
        if dispatch.program.code.uses_lds:
            self._set(
                trace=self._allocate(_TRACE_BYTES + 2 * state.MAX_ACCESS_LENGTH),
                trace_limit=_TRACE_BYTES,
                overlapping_sites=self._allocate(len(dispatch.program.code.sites)),
            )
        if dispatch.wait_states is not None and total:
            region = WrittenMemory(Tensor("LDS", start, total), Shadow(total, is_dense=False))
            table.attach(region, [slot for slot, each in enumerate(wanted) if not each.is_private])
            bitmap_bytes = total // 8 + 8
            self._set(
                lds=region.record.ctypes.data,
                settle=loader.address_of(routine(intervals.settle)),
                memo=self._allocate(intervals.MEMO_ENTRIES * intervals.Memo.bytes()),
                bitmaps=self._allocate(intervals.BITMAPS * bitmap_bytes),
                bitmaps_used=1,
                bitmap_bytes=bitmap_bytes,
            )
        return table

    def has_found(self, kind: int) -> bool:
        return bool(self.findings["count"][:, kind].any())

    def assign(self, first: int, end: int) -> None:
        self._set(position=first, end=end, has_turn=0)

    def run(self) -> int:
        status = self._run(self._address, 0)
        self.has_aborted = status == state.ABORTED
        return status

    @property
    def position(self) -> int:
        """Of the workgroup that it is running, among those that are to run."""
        return int(self._record["position"][0])

    def take_turn(self) -> None:
        loader.function_of(routine(memory.take_turn))(self._address, 0)

    @property
    def log_share(self) -> float:
        """How full the log is."""
        return int(self._record["log_used"][0]) / _LOG_BYTES

    def launch_operands(self) -> list[int]:
        """Lane 0 of the registers of the launch instruction that has just run."""
        wave = self.waves[0]
        row_end = int(wave[0].view(np.int64)[state.Wave.names.index("pc")])
        # The row ends with the offset of each register, and then their count.
        (count,) = _words_before(row_end, 1).tolist()
        offsets = _words_before(row_end - 8, count)
        return wave[offsets // REGISTER_BYTES, 0].tolist()


def _words_before(end: int, count: int) -> Array:
    return Tensor("", end - 8 * count, 8 * count).view().view(np.int64)
