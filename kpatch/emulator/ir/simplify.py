"""Rewrites calls and switches as plain branches, which are the only control flow that the emulator runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable

from kpatch.emulator.ir.model import BasicBlock, Function, IrValue, Op
from kpatch.emulator.ir.types import scalar_type


def expand_switches(function: Function) -> None:
    """A switch becomes a chain of blocks, each of which tests one case."""
    for block in list(function.blocks):
        switch = block.terminator
        if switch.name != "switch":
            continue
        block.ops.pop()
        value, *cases = switch.operands
        default, *targets = switch.blocks
        chain = [block]
        for case, target in zip(cases, targets):
            is_equal = IrValue(scalar_type("i1"))
            chain.append(BasicBlock())
            chain[-2].ops += [
                Op("icmp", [value, case], is_equal.type, is_equal, ["eq"], location=switch.location),
                Op("br", [is_equal], blocks=[target, chain[-1]], location=switch.location),
            ]
        chain[-1].ops.append(Op("br", blocks=[default], location=switch.location))
        for target in set(switch.blocks):
            _replace_predecessor(target, block, [link for link in chain if target in link.terminator.blocks])
        _insert_after(function, block, chain[1:])


def trap_at_once(function: Function) -> None:
    """A block from which every way leads to a trap becomes that trap.

    What this skips is the printing of a failed assertion, through the host, which the emulator cannot run.
    """
    traps = {block: op for block in function.blocks for op in block.ops if _is_trap(op)}
    if not traps:
        return
    predecessors = defaultdict(list)
    for block in function.blocks:
        for successor in block.terminator.blocks:
            predecessors[successor].append(block)

    def leading_to(ends: Iterable[BasicBlock]) -> set[BasicBlock]:
        """Without passing a trap."""
        found = set(ends)
        pending = list(found)
        while pending:
            earlier = set(predecessors[pending.pop()]) - found - traps.keys()
            found |= earlier
            pending += earlier
        return found

    returning = [block for block in function.blocks if block.terminator.name == "ret" and block not in traps]
    may_return = leading_to(returning)
    doomed = {trap: leading_to([block]) - may_return for block, trap in traps.items()}
    for trap, blocks in doomed.items():
        for block in blocks:
            block.ops = [Op("llvm.trap", location=trap.location), Op("unreachable", location=trap.location)]


def _is_trap(op: Op) -> bool:
    return op.name == "llvm.trap" or op.assembly == "s_trap 2"


def inline_calls(function: Function, defined: Container[str], copy_of: Callable[[str], Function]) -> None:
    pending = list(function.blocks)
    while pending:
        block = pending.pop()
        for index, op in enumerate(block.ops):
            if op.name in defined:
                pending.append(_inline(function, block, index, copy_of(op.name)))
                break


def _inline(function: Function, block: BasicBlock, index: int, callee: Function) -> BasicBlock:
    """Returns the block with the operations that followed the call."""
    call = block.ops[index]
    rest = BasicBlock(ops=block.ops[index + 1 :])
    for successor in set(rest.terminator.blocks):
        _replace_predecessor(successor, block, [rest])
    block.ops[index:] = [Op("br", blocks=[callee.blocks[0]], location=call.location)]
    for parameter, argument in zip(callee.parameters, call.operands):
        callee.blocks[0].phis.append(Op("phi", [argument], parameter.type, parameter, blocks=[block]))
    returned = Op("phi", [], call.type, call.result)
    for each in callee.blocks:
        if each.terminator.name == "ret":
            returned.operands += each.terminator.operands
            returned.blocks.append(each)
            each.ops[-1] = Op("br", blocks=[rest], location=each.terminator.location)
    if call.result:
        rest.phis.append(returned)
    _insert_after(function, block, [*callee.blocks, rest])
    return rest


def _replace_predecessor(block: BasicBlock, old: BasicBlock, new: list[BasicBlock]) -> None:
    for phi in block.phis:
        incoming = dict(zip(phi.blocks, phi.operands))
        incoming.update(dict.fromkeys(new, incoming.pop(old)))
        phi.blocks, phi.operands = list(incoming), list(incoming.values())


def _insert_after(function: Function, block: BasicBlock, new: list[BasicBlock]) -> None:
    position = function.blocks.index(block) + 1
    function.blocks[position:position] = new
