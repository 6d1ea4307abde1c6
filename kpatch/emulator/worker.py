"""The memory of one thread of the emulator: a workgroup's waves and LDS, a log of stores, and findings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kpatch.emulator.buffers import Array, Table, Tensor, aligned_zeros
from kpatch.emulator.native import executor, loader, matrix, memory, races, state
from kpatch.emulator.native.state import LANES
from kpatch.emulator.program import Program

_LOG_BYTES = 4 << 20


@dataclass(frozen=True)
class Launch:
    program: Program
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_lds: int
    arguments: Sequence[Sequence[int]]
    """The bits of each scalar of each argument."""
    checks_races: bool
    step_limit: int
    poison: int = 0xFF
    """What LDS holds when a workgroup starts. As a float of any width, this is a NaN."""

    @property
    def workgroups(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def epoch_bits(self) -> int:
        return state.CLOCK_BITS - (self.workgroups + 1).bit_length()

    def allocations(self) -> list[tuple[str, int]]:
        return [
            (name, size * self.threads if is_private else size or self.dynamic_lds)
            for name, size, is_private in self.program.facts.allocations
        ]

    def preset_registers(self) -> Array:
        """By wave, register and lane."""
        index = np.arange(-(-self.threads // LANES) * LANES).reshape(-1, LANES)
        x, y, _ = self.block
        named: dict[str, Any] = {
            "thread index": index,
            "thread 0": index % x,
            "thread 1": index // x % y,
            "thread 2": index // (x * y),
        }
        for axis in range(3):
            named |= {f"workgroup {axis}": 0, f"block {axis}": self.block[axis], f"grid {axis}": self.grid[axis]}
        registers = np.empty((len(index), len(self.program.preset), LANES), np.uint32)
        for slot, key in enumerate(self.program.preset):
            if isinstance(key, str) and key not in named:
                number, scalar, dword = map(int, key.split()[1:])
                registers[:, slot] = self.arguments[number][scalar] >> 32 * dword & 0xFFFFFFFF
            else:
                registers[:, slot] = named.get(key, key)
        return registers


class Worker:
    def __init__(self, launch: Launch, tensors: Table, preset: Array) -> None:
        program = launch.program
        self._run = loader.function_of((executor.run_workgroups,))
        self._kept: list[Any] = [tensors]
        self._record = np.zeros(1, state.WORKER)
        self._address = self._record.ctypes.data
        self.findings = np.zeros((len(program.facts.sites) + 1, state.FINDING_KINDS), state.FINDING)
        self.waves = self._make_waves(launch, preset)
        sizes = [-(-size // 64) * 64 + 64 for _, size in launch.allocations()]
        lds = self._allocate(sum(sizes))
        self.allocations = [
            Tensor(name, lds + sum(sizes[:slot]), size) for slot, (name, size) in enumerate(launch.allocations())
        ]
        table = Table(self.allocations, range(len(sizes)), launch.checks_races)
        self._kept.append(table)
        self._set(
            program=program.code.ctypes.data,
            blocks=program.block_addresses.ctypes.data,
            block_count=len(program.block_addresses),
            waves=self.waves.ctypes.data,
            wave_bytes=self.waves.strides[0],
            wave_count=len(self.waves),
            grid_x=launch.grid[0],
            grid_y=launch.grid[1],
            epoch_bits=launch.epoch_bits,
            step_limit=launch.step_limit,
            tensors=tensors.records.ctypes.data,
            allocations=table.records.ctypes.data,
            lds=lds,
            lds_bytes=sum(sizes),
            poison=launch.poison,
            access=self._allocate(state.ACCESS.itemsize),
            findings=self.findings.ctypes.data,
            panels=self._allocate(matrix.PANELS * matrix.PANEL_BYTES),
            check=loader.address_of((races.check,)) if launch.checks_races else 0,
            check_barrier=loader.address_of((races.pass_barrier,)) if launch.checks_races else 0,
            log=self._allocate(_LOG_BYTES + state.ACCESS.itemsize),
            log_limit=_LOG_BYTES,
        )

    def _allocate(self, size: int) -> int:
        self._kept.append(aligned_zeros(size))
        return self._kept[-1].ctypes.data

    def _set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._record[name] = value

    def _make_waves(self, launch: Launch, preset: Array) -> Array:
        """By wave, register and lane. The place of the first register holds the WAVE record."""
        count, rows = len(preset), 1 + launch.program.register_count
        waves = aligned_zeros(count * rows * state.REGISTER_BYTES).view(np.uint32).reshape(count, rows, LANES)
        waves[:, 1 : 1 + preset.shape[1]] = preset
        for index in range(count):
            record = waves[index, 0].view(np.uint8)[: state.WAVE.itemsize].view(state.WAVE)
            lanes = min(LANES, launch.threads - index * LANES)
            record["all_lanes"] = -1 if lanes == LANES else (1 << lanes) - 1
            record["index"], record["worker"], record["lanes"] = index, self._address, LANES
            record["waiting"] = self._allocate(8 * (len(launch.program.block_addresses) + 1))
            record["transfers"] = self._allocate(state.MAX_IN_FLIGHT * state.TRANSFER_BYTES)
        return waves

    def assign(self, first: int, end: int) -> None:
        self._set(workgroup=first, end=end, has_turn=0)

    def run(self) -> int:
        return self._run(self._address, 0)

    def take_turn(self) -> None:
        loader.function_of((memory.take_turn,))(self._address, 0)

    @property
    def workgroup(self) -> int:
        return int(self._record["workgroup"][0])

    @property
    def log_share(self) -> float:
        """How full the log is."""
        return int(self._record["log_used"][0]) / _LOG_BYTES

    def last_inputs(self, program: Program, count: int) -> tuple[list[int], int]:
        """Lane 0 of the registers of the `launch` instruction that just ran, and its immediate."""
        end = (int(self.waves[0, 0].view(np.int64)[0]) - program.code.ctypes.data) // 8
        rows = program.code[end - 1 - count : end - 1] // state.REGISTER_BYTES
        return self.waves[0, rows, 0].tolist(), int(program.code[end - 1])
