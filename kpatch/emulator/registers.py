"""From translated code to rows of instructions on real registers."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable

from kpatch.emulator.native import executor
from kpatch.emulator.native.loader import routine
from kpatch.emulator.native.state import FINISHED
from kpatch.emulator.translate.code import BlockCode, FlowEdge, FunctionCode, Given, Instruction

Blocks = list[list[Instruction]]
_MOVES_AT_ONCE = (32, 8, 2, 1)


def sources_of(code: FunctionCode) -> dict[int, list[int]]:
    """The registers from which each is computed. A load is computed from none."""
    sources: dict[int, list[int]] = defaultdict(list)
    for block in code.blocks:
        for instruction in block.instructions:
            if instruction.is_pure:
                for output in instruction.outputs:
                    sources[output] += instruction.inputs
        for edge in block.edges:
            for target, source in edge.moves.items():
                sources[target].append(source)
    return sources


def reachable(registers: Iterable[int], links: dict[int, list[int]]) -> set[int]:
    found = set(registers)
    pending = list(found)
    while pending:
        for linked in links.get(pending.pop(), ()):
            if linked not in found:
                found.add(linked)
                pending.append(linked)
    return found


def remove_dead_code(code: FunctionCode) -> None:
    needed = [block.condition for block in code.blocks]
    for block in code.blocks:
        for instruction in block.instructions:
            if not instruction.is_pure:
                needed += instruction.inputs
    live = reachable(needed, sources_of(code))
    for block in code.blocks:
        block.instructions = [
            each for each in block.instructions if not each.is_pure or not live.isdisjoint(each.outputs)
        ]
        for edge in block.edges:
            edge.moves = {target: source for target, source in edge.moves.items() if target in live}
    live.update(code.presets[Given("workgroup", axis)] for axis in range(3))  # The executor writes them regardless.
    code.presets = {preset: register for preset, register in code.presets.items() if register in live}


def keep_loop_results(code: FunctionCode) -> None:
    """Instructions write all lanes, also those that have left a loop. So lanes copy what they need as they leave."""
    last_use: dict[int, int] = {}
    for number, block in enumerate(code.blocks):
        last_use.update(dict.fromkeys(_used_in(block), number))
    handled: set[int] = set()
    for loop in code.loops:
        body = code.blocks[loop.first : loop.last + 1]
        defined = {output for block in body for each in block.instructions for output in each.outputs} - handled
        handled |= defined
        copies = {each: code.new_register() for each in sorted(defined) if last_use.get(each, 0) > loop.last}
        if not copies:
            continue
        for block in code.blocks[loop.last + 1 :]:
            _rename_uses(block, copies)
        for block in body:
            for edge in block.edges:
                if not loop.holds(edge.target):
                    edge.moves.update({copy: original for original, copy in copies.items()})


def _used_in(block: BlockCode) -> list[int]:
    used = [block.condition]
    for instruction in block.instructions:
        used += instruction.inputs
    for edge in block.edges:
        used += edge.moves.values()
    return used


def _rename_uses(block: BlockCode, names: dict[int, int]) -> None:
    block.condition = names.get(block.condition, block.condition)
    for instruction in block.instructions:
        instruction.inputs = [names.get(each, each) for each in instruction.inputs]
    for edge in block.edges:
        edge.moves = {target: names.get(source, source) for target, source in edge.moves.items()}


def with_branches(code: FunctionCode) -> Blocks:
    prologue = [*code.blocks[0].instructions, Instruction(routine(executor.pause, FINISHED, 0), (), ())]
    blocks = [prologue]
    for number, block in enumerate(code.blocks[1:], start=1):
        instructions = list(block.instructions)
        for edge in block.edges:
            instructions += _moves(edge, block.condition)
        immediates = (block.edges[0].target, block.edges[-1].target, number, len(instructions) + 1, block.site)
        blocks.append([*instructions, Instruction(routine(executor.branch), (), [block.condition], immediates)])
    return blocks


def _moves(edge: FlowEdge, condition: int) -> list[Instruction]:
    instructions = []
    targets = list(edge.moves)
    for count in _MOVES_AT_ONCE:
        while len(targets) >= count:
            chosen, targets = targets[:count], targets[count:]
            inputs = [*(edge.moves[each] for each in chosen), condition]
            instructions.append(Instruction(routine(executor.move_where, count), chosen, inputs, [edge.wanted]))
    return instructions


def allocate(code: FunctionCode, blocks: Blocks) -> dict[int, int]:
    """A slot for each register, by linear scan. Reusing slots keeps a wave within the CPU's cache."""
    first, last = _lifetimes(code, blocks)
    slots = {register: slot for slot, register in enumerate(code.presets.values())}
    count = len(slots)
    free: list[int] = []
    in_use: list[tuple[int, int]] = []
    for register in sorted(first.keys() - slots.keys(), key=lambda each: (first[each], each)):
        # An output never shares a slot with an input, because a routine may write one before it reads the other.
        while in_use and in_use[0][0] < first[register]:
            free.append(heapq.heappop(in_use)[1])
        if not free:
            free.append(count)
            count += 1
        slots[register] = free.pop()
        heapq.heappush(in_use, (last[register], slots[register]))
    return slots


def _lifetimes(code: FunctionCode, blocks: Blocks) -> tuple[dict[int, int], dict[int, int]]:
    """The first and the last position at which each register matters."""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    starts = [0]
    for block in blocks:
        for position, instruction in enumerate(block, start=starts[-1]):
            for register in (*instruction.inputs, *instruction.outputs):
                first.setdefault(register, position)
                last[register] = position
        starts.append(starts[-1] + len(block))
    repeated = [range(starts[loop.first], starts[loop.last + 1]) for loop in code.loops]
    repeated.append(range(starts[1], starts[-1]))  # All but the prologue runs again for each workgroup.
    for positions in repeated:
        for register in first:
            if (first[register] in positions) != (last[register] in positions):  # It must outlast every round.
                first[register] = min(first[register], positions.start)
                last[register] = max(last[register], positions[-1])
    return first, last
