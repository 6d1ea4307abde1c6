"""Orders a function's blocks so that the earliest one with waiting lanes is always the right one to run."""

from __future__ import annotations

from dataclasses import dataclass, field

from kpatch.emulator.ir.model import BasicBlock, Function, Op
from kpatch.errors import UnsupportedError

Jump = tuple[BasicBlock, BasicBlock]


@dataclass
class Layout:
    blocks: list[BasicBlock] = field(default_factory=list)
    loops: list[Jump] = field(default_factory=list)
    """The first and last block of each loop, inner ones first. The last only jumps back to the first."""
    latches: dict[Jump, BasicBlock] = field(default_factory=dict)
    """Where each backward jump goes instead, so that all lanes finish a round before any starts the next."""


def lay_out(function: Function) -> Layout:
    """Each block comes after those that jump forward to it, and the blocks of a loop stay together."""
    backward, predecessors = _find_jumps(function.blocks[0])
    bodies = _loop_bodies(function, backward, predecessors)
    position = {block: index for index, block in enumerate(function.blocks)}
    missing = {}
    for block, before in predecessors.items():
        missing[block] = sum((each, block) not in backward for each in before)
    layout = Layout()
    ready = {function.blocks[0]}
    open_loops: list[BasicBlock] = []
    while ready or open_loops:
        candidates = ready & bodies[open_loops[-1]] if open_loops else ready
        if not candidates:
            _close_loop(layout, open_loops.pop(), backward)
            continue
        block = min(candidates, key=position.__getitem__)
        ready.remove(block)
        layout.blocks.append(block)
        if block in bodies:
            open_loops.append(block)
        for successor in block.terminator.blocks:
            if (block, successor) not in backward:
                missing[successor] -= 1
                if not missing[successor]:
                    ready.add(successor)
    return layout


def _close_loop(layout: Layout, header: BasicBlock, backward: set[Jump]) -> None:
    latch = BasicBlock(ops=[Op("br", blocks=[header], location=header.terminator.location)])
    layout.blocks.append(latch)
    layout.loops.append((header, latch))
    for tail, target in backward:
        if target is header:
            layout.latches[tail, header] = latch


def _loop_bodies(
    function: Function, backward: set[Jump], predecessors: dict[BasicBlock, list[BasicBlock]]
) -> dict[BasicBlock, set[BasicBlock]]:
    bodies: dict[BasicBlock, set[BasicBlock]] = {}
    for tail, header in backward:
        body, pending = bodies.setdefault(header, {header}), [tail]
        while pending:
            block = pending.pop()
            if block not in body:
                body.add(block)
                pending += predecessors[block]
        if function.blocks[0] in body:
            raise UnsupportedError(
                f"the emulator cannot run {function.name}: a loop with several entries is not implemented"
            )
    return bodies


def _find_jumps(entry: BasicBlock) -> tuple[set[Jump], dict[BasicBlock, list[BasicBlock]]]:
    """The jumps that close a loop, and each reachable block's predecessors."""
    backward = set()
    predecessors: dict[BasicBlock, list[BasicBlock]] = {entry: []}
    path = {entry: iter(entry.terminator.blocks)}
    while path:
        block = next(reversed(path))
        following = next(path[block], None)
        if following is None:
            del path[block]
            continue
        if following in path:
            backward.add((block, following))
        elif following not in predecessors:
            path[following] = iter(following.terminator.blocks)
        predecessors.setdefault(following, []).append(block)
    return backward, predecessors
