"""A function in the form that the executor runs."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from kpatch.emulator import fusing, registers
from kpatch.emulator.ir.module import Module
from kpatch.emulator.ir.types import bits_of
from kpatch.emulator.memory import Array
from kpatch.emulator.modes import Modes
from kpatch.emulator.native import loader
from kpatch.emulator.native.loader import Routine
from kpatch.emulator.native.state import LANES, REGISTER_BYTES
from kpatch.emulator.outcome import Arm, Line
from kpatch.emulator.translate.code import Given, Instruction
from kpatch.emulator.translate.function import translate

_RUNS_BEFORE_FUSING = 2000
"""Compiling a block takes as long as running it some ten thousand times, but is done once and then cached."""


class Coverage(NamedTuple):
    lines: frozenset[Line]
    arms: frozenset[Arm]


class Program:
    def __init__(self, module: Module, name: str, modes: Modes) -> None:
        function = module.function(name)
        self.name, self.lines_of = name, module.lines_of
        self.argument_widths = [bits_of(scalar) for each in function.parameters for scalar in each.type.scalars]
        self.code = translate(module, function, modes)
        self._sources = registers.sources_of(self.code)
        registers.remove_dead_code(self.code)
        registers.keep_loop_results(self.code)
        self._blocks = registers.with_branches(self.code)
        self._slots = registers.allocate(self.code, self._blocks)
        self.register_count = max(self._slots.values()) + 1
        self.block_runs = np.zeros(len(self._blocks) + len(self.code.sides), np.int64)
        """Over all launches so far. The sides of selects are counted after the blocks."""
        self.block_addresses = np.zeros(len(self._blocks), np.int64)
        self._rows: list[Array] = []
        self._fused: set[int] = set()
        self.coverage_of = functools.lru_cache(maxsize=16)(self._coverage_of)
        for number, block in enumerate(self._blocks):
            self._install(number, block)

    def _install(self, number: int, block: list[Instruction]) -> None:
        """Old rows stay, because a wave may be running them."""
        words = []
        for instruction in block:
            words.append(loader.address_of(instruction.routine))
            for register in (*instruction.outputs, *instruction.inputs):
                words.append(REGISTER_BYTES * (1 + self._slots[register]))
            for immediate in instruction.immediates:
                words.append(loader.address_of(immediate) if isinstance(immediate, Routine) else immediate)
        self._rows.append(np.array(words, np.int64))
        self.block_addresses[number] = self._rows[-1].ctypes.data

    def speed_up(self, expected_runs: Array) -> None:
        """Fuses the blocks that run often. That changes no result."""
        runs = (self.block_runs + expected_runs)[: len(self._blocks)]
        for number in np.flatnonzero(runs >= _RUNS_BEFORE_FUSING).tolist():
            if number not in self._fused:
                self._fused.add(number)
                self._install(number, fusing.fused(self._blocks[number], self._constants, self._uses))

    @functools.cached_property
    def _constants(self) -> dict[int, int]:
        return {register: preset for preset, register in self.code.presets.items() if isinstance(preset, int)}

    @functools.cached_property
    def _uses(self) -> Counter[int]:
        return Counter(register for block in self._blocks for each in block for register in each.inputs)

    @functools.cached_property
    def constant_presets(self) -> Array:
        """By slot and lane. What the launch gives is left 0."""
        values = np.zeros((len(self.code.presets), LANES), np.uint32)
        for slot, preset in enumerate(self.code.presets):
            if not isinstance(preset, Given):
                values[slot] = preset
        return values

    @functools.cached_property
    def given_slots(self) -> dict[Given, int]:
        return {preset: slot for slot, preset in enumerate(self.code.presets) if isinstance(preset, Given)}

    @functools.cached_property
    def read_through(self) -> set[frozenset[int]]:
        """For each read from a tensor, the dwords of the arguments from which its address is computed."""
        return self._arguments_behind(self.code.read_through)

    @functools.cached_property
    def written_through(self) -> set[frozenset[int]]:
        return self._arguments_behind(self.code.written_through)

    def _arguments_behind(self, addresses: Collection[int]) -> set[frozenset[int]]:
        users = defaultdict(list)
        for register in registers.reachable(addresses, self._sources):
            for source in self._sources.get(register, ()):
                users[source].append(register)
        found: dict[int, set[int]] = {register: set() for register in addresses}
        for preset, register in self.code.presets.items():
            if isinstance(preset, Given) and preset.what == "argument":
                for derived in registers.reachable([register], users) & found.keys():
                    found[derived].add(preset.index)
        return set(map(frozenset, found.values()))

    def _coverage_of(self, numbers: Iterable[int]) -> Coverage:
        """The numbers are places in `block_runs`."""
        lines: set[Line] = set()
        arms: set[Arm] = set()
        for number in numbers:
            if number < len(self._blocks):
                locations = self.code.blocks[number].locations
            else:
                side, reach = self.code.sides[number - len(self._blocks)]
                locations = reach.locations
                for location in reach.selects:
                    arms.update(Arm(line, bool(side.wanted), reach.has_work) for line in self.lines_of(location)[:1])
            for location in locations:
                lines.update(self.lines_of(location))
        return Coverage(frozenset(lines), frozenset(arms))
