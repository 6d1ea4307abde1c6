"""Replaces each run of lanewise instructions by one routine, which is compiled for just that run."""

from __future__ import annotations

import itertools
from collections import Counter

from kpatch.emulator.native import lanes
from kpatch.emulator.native.lanes import Term
from kpatch.emulator.native.loader import routine
from kpatch.emulator.translate.code import Instruction

_SHORTEST_RUN, _LONGEST_RUN = 2, 96


def fused(block: list[Instruction], constants: dict[int, int], uses: Counter[int]) -> list[Instruction]:
    """`constants` has the value of each constant register, and `uses` how often the program reads each register."""
    result: list[Instruction] = []
    for is_lanewise, group in itertools.groupby(block, key=lambda each: each.formula is not None):
        run = list(group)
        while is_lanewise and len(run) >= _SHORTEST_RUN:
            result.append(_as_one(run[:_LONGEST_RUN], constants, uses))
            run = run[_LONGEST_RUN:]
        result += run
    return result


def _as_one(run: list[Instruction], constants: dict[int, int], uses: Counter[int]) -> Instruction:
    own_uses = Counter(register for each in run for register in each.inputs)
    results = [register for each in run for register in each.outputs]
    from_outside = [register for register in own_uses if register not in results]
    inputs = [register for register in from_outside if register not in constants]
    literals = [register for register in from_outside if register in constants]
    outputs = [register for register in results if uses[register] > own_uses[register]]
    indices = {register: index for index, register in enumerate(inputs + literals + results)}
    terms = tuple(
        Term(each.formula, tuple(indices[register] for register in each.inputs)) for each in run if each.formula
    )
    values, kept = tuple(constants[each] for each in literals), tuple(indices[each] for each in outputs)
    return Instruction(routine(lanes.fused, len(inputs), values, terms, kept), outputs, inputs)
