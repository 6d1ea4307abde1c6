"""A translated function with real registers, encoded for the executor."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from kpatch.emulator import ir
from kpatch.emulator.native import loader
from kpatch.emulator.native.state import FIRST_REGISTER, REGISTER_BYTES
from kpatch.emulator.translate.builder import Builder, Instruction, constant
from kpatch.emulator.translate.function import masked_move, translate

Blocks = list[list[Instruction]]
Loops = list[tuple[int, int]]


class Program:
    def __init__(self, module: ir.Module, function: ir.Function, checks_races: bool) -> None:
        builder, layout = translate(module, function, checks_races)
        self.function, self.facts = function, builder.facts
        self.written_arguments = _written_arguments(builder)
        """The arguments that a stored-to address may come from; None if it could be any."""
        blocks = _keep_loop_results(builder, _without_dead_code(builder.blocks), layout.loops)
        self.preset = list(builder.preset)
        """What the first registers hold."""
        slots = _allocate(blocks, layout.loops, list(builder.preset.values()))
        self.register_count = max(slots.values()) + 1
        rows = [[_encode(instruction, slots) for instruction in block] for block in blocks]
        self.code = np.array([word for block in rows for row in block for word in row], np.int64)
        sizes = (8 * sum(map(len, block)) for block in rows[:-1])
        self.block_addresses = np.array(list(itertools.accumulate(sizes, initial=self.code.ctypes.data)), np.int64)


def _encode(instruction: Instruction, slots: dict[int, int]) -> list[int]:
    fields = [FIRST_REGISTER + REGISTER_BYTES * slots[each] for each in (*instruction.outputs, *instruction.inputs)]
    fields += [loader.address_of(each) if isinstance(each, tuple) else each for each in instruction.immediates]
    return [loader.address_of(instruction.routine), 8 * (2 + len(fields)), *fields]


def _sources(blocks: Blocks, only_pure: bool) -> dict[int, list[int]]:
    sources: dict[Any, list[Any]] = defaultdict(list)
    for instruction in itertools.chain.from_iterable(blocks):
        for output in instruction.outputs if instruction.is_pure or not only_pure else ():
            sources[output] += instruction.inputs
    return sources


def _feeding(registers: list[int], sources: dict[int, list[int]]) -> set[int]:
    found, pending = set(registers), list(registers)
    while pending:
        new = set(sources.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _written_arguments(builder: Builder) -> set[int] | None:
    arguments = {
        register: int(key.split()[1]) for key, register in builder.preset.items() if str(key).startswith("argument")
    }
    sources = _sources(builder.blocks, only_pure=True)
    feeding = _feeding(builder.facts.written_through, sources)
    users = defaultdict(list)
    for output in feeding:
        for source in sources.get(output, ()):
            users[source].append(output)
    derived = _feeding(list(arguments), users)
    high_halves = builder.facts.written_through[1::2]
    return {arguments[each] for each in feeding & arguments.keys()} if derived.issuperset(high_halves) else None


def _without_dead_code(blocks: Blocks) -> Blocks:
    needed = [
        each for block in blocks for instruction in block if not instruction.is_pure for each in instruction.inputs
    ]
    live = _feeding(needed, _sources(blocks, only_pure=False))
    return [[each for each in block if not each.is_pure or live.intersection(each.outputs)] for block in blocks]


def _keep_loop_results(builder: Builder, blocks: Blocks, loops: Loops) -> Blocks:
    """Instructions write all lanes, also those that have left the loop. What those need later is copied aside."""
    last_use = {
        each: number for number, block in enumerate(blocks) for instruction in block for each in instruction.inputs
    }
    (always,) = builder.registers(constant(1))
    copies: dict[int, tuple[int, int]] = {}
    result: Blocks = []
    for number, block in enumerate(blocks):
        loop_end = min((last for first, last in loops if first <= number <= last), default=len(blocks))
        result.append([])
        for instruction in block:
            if copies:
                instruction.inputs = [
                    copies[each][0] if each in copies and number > copies[each][1] else each
                    for each in instruction.inputs
                ]
            result[-1].append(instruction)
            for output in () if instruction.is_masked else instruction.outputs:
                if last_use.get(output, 0) > loop_end:
                    copies[output] = builder.fresh()[0].register, loop_end
                    result[-1].append(masked_move(copies[output][0], output, always, 1))
    return result


def _allocate(blocks: Blocks, loops: Loops, preset: list[int]) -> dict[int, int]:
    """Linear scan. Reusing registers keeps a wave within the CPU's cache."""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for position, instruction in enumerate(itertools.chain.from_iterable(blocks)):
        for each in (*instruction.inputs, *instruction.outputs):
            first.setdefault(each, position)
            last[each] = position
    starts = list(itertools.accumulate(map(len, blocks), initial=0))
    for begin, end in ((starts[low], starts[high + 1] - 1) for low, high in loops):
        for each in first:
            if (begin <= first[each] <= end) != (begin <= last[each] <= end):  # It must outlast every round.
                first[each], last[each] = min(first[each], begin), max(last[each], end)
    slots = {register: slot for slot, register in enumerate(preset)}
    count = len(slots)
    free: list[int] = []
    in_use: list[tuple[int, int]] = []
    for each in sorted(first.keys() - slots.keys(), key=lambda each: (first[each], each)):
        while (
            in_use and in_use[0][0] < first[each]
        ):  # An output never shares with an input, or the loop would not vectorise.
            free.append(heapq.heappop(in_use)[1])
        slots[each], count = (free.pop(), count) if free else (count, count + 1)
        heapq.heappush(in_use, (last[each], slots[each]))
    return slots
