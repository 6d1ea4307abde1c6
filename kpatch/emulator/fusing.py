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
    own_uses: Counter[int] = Counter()
    results: list[int] = []
    for instruction in run:
        own_uses.update(instruction.inputs)
        results += instruction.outputs

    inputs, literals = [], []
    for register in own_uses:
        if register in constants:
            literals.append(register)
        elif register not in results:
            inputs.append(register)
    outputs = [register for register in results if uses[register] > own_uses[register]]

    # The routine knows its values by position, so that it also serves the same run on other registers.
    position_of = {register: position for position, register in enumerate(inputs + literals + results)}.__getitem__
    terms = []
    for instruction in run:
        assert instruction.formula
        terms.append(Term(instruction.formula, tuple(map(position_of, instruction.inputs))))
    values = tuple(constants[register] for register in literals)
    kept = tuple(map(position_of, outputs))
    return Instruction(routine(lanes.fused, len(inputs), values, tuple(terms), kept), outputs, inputs)
