"""Orders a function's blocks so that the earliest one with waiting lanes is always the right one to run."""

from __future__ import annotations

from typing import NamedTuple

from kpatch.emulator import ir
from kpatch.errors import UnsupportedError


class Layout(NamedTuple):
    blocks: list[ir.Block]
    loops: list[tuple[int, int]]
    """The first and last block of each loop, inner ones first. The last only jumps back to the first."""
    latches: dict[tuple[ir.Block, ir.Block], ir.Block]
    """Where each backward edge goes instead, so that all lanes finish a round before any starts the next."""


def successors(block: ir.Block) -> list[ir.Block]:
    return block.ops[-1].successors


def lay_out(function: ir.Function) -> Layout:
    """Each block comes after those that jump forward to it, and the blocks of a loop stay together."""
    backward, predecessors = _edges(function.blocks[0])
    bodies: dict[ir.Block, set[ir.Block]] = {}
    for tail, header in backward:
        body, pending = bodies.setdefault(header, {header}), [tail]
        while pending:
            if (block := pending.pop()) not in body:
                body.add(block)
                pending += predecessors[block]
        if function.blocks[0] in body:
            raise UnsupportedError("a loop with several entries is not implemented")
    position = {block: index for index, block in enumerate(function.blocks)}
    missing = {block: sum((each, block) not in backward for each in before) for block, before in predecessors.items()}
    layout = Layout([], [], {})
    ready = [0]
    open_loops: list[ir.Block] = []
    while ready or open_loops:
        inside = [index for index in ready if not open_loops or function.blocks[index] in bodies[open_loops[-1]]]
        if not inside:
            header = open_loops.pop()
            jump = ir.Op("llvm.br", [], [], {}, [header], header.ops[-1].location)
            layout.loops.append((layout.blocks.index(header), len(layout.blocks)))
            layout.blocks.append(ir.Block([], [jump]))
            layout.latches.update({edge: layout.blocks[-1] for edge in backward if edge[1] is header})
            continue
        ready.remove(min(inside))
        layout.blocks.append(block := function.blocks[min(inside)])
        open_loops += [block] * (block in bodies)
        for each in successors(block):
            missing[each] -= (block, each) not in backward
            if not missing[each] and (block, each) not in backward:
                ready.append(position[each])
    return layout


def _edges(entry: ir.Block) -> tuple[set[tuple[ir.Block, ir.Block]], dict[ir.Block, list[ir.Block]]]:
    """The edges that close a loop, and each reachable block's predecessors."""
    backward = set()
    predecessors: dict[ir.Block, list[ir.Block]] = {entry: []}
    path = {entry: iter(successors(entry))}
    while path:
        block = next(reversed(path))
        if (following := next(path[block], None)) is None:
            del path[block]
            continue
        if following in path:
            backward.add((block, following))
        elif following not in predecessors:
            path[following] = iter(successors(following))
        predecessors.setdefault(following, []).append(block)
    return backward, predecessors
