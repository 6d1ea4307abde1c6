"""Translates one function: its arguments, its blocks, and the branches between them."""

from __future__ import annotations

from kpatch.emulator import ir
from kpatch.emulator.native import executor, rules
from kpatch.emulator.translate import (  # noqa: F401  (Importing them fills the table.)
    addressing,
    arithmetic,
    assembly,
    conversions,
    crosslane,
    flow,
    mfma,
    ordering,
    structure,
)
from kpatch.emulator.translate.builder import Builder, Element, Instruction, Site, constant, joined, split
from kpatch.emulator.translate.table import Elements, as_type, canonical_name, handler_for, handles
from kpatch.errors import UnsupportedError

_LAUNCH_SEGMENTS = ("dependencies", *["grid"] * 3, *["block"] * 3, *["cluster"] * 3, "lds", "arguments")


def translate(module: ir.Module, function: ir.Function, checks_races: bool) -> tuple[Builder, flow.Layout]:
    b, layout = Builder(module, checks_races), flow.lay_out(function)
    b.used_results = {operand for block in layout.blocks for op in block.ops for operand in op.operands}
    for axis in range(3):
        b.given(f"workgroup {axis}")
    for number, argument in enumerate(function.blocks[0].arguments):
        b.values[argument] = [
            joined(
                b.given(f"argument {number} {index} {dword}", min(32, width - 32 * dword))
                for dword in range(-(-width // 32))
            )
            for index, width in enumerate(map(ir.bits_of, argument.type.scalars))
        ]
    for argument in (argument for block in layout.blocks[1:] for argument in block.arguments):
        scalars = argument.type.scalars
        if argument.type.is_vector:  # Packed, so that a loop carries as few registers as it can
            b.values[argument] = as_type(b.fresh(sum(map(ir.bits_of, scalars))), argument.type)
        else:
            b.values[argument] = [b.fresh(ir.bits_of(scalar)) for scalar in scalars]
    numbers = {block: number for number, block in enumerate(layout.blocks)}
    for block, number in numbers.items():
        b.start_block()
        b.is_in_loop = any(first <= number <= last for first, last in layout.loops)
        for op in block.ops[:-1]:
            _translate_op(b, op, function)
        targets = [numbers[layout.latches.get((block, each), each)] for each in flow.successors(block)]
        _leave_block(b, block.ops[-1], number, targets or [len(numbers)])
    return b, layout


def _translate_op(b: Builder, op: ir.Op, function: ir.Function) -> None:
    name = canonical_name(op)
    try:
        result = handler_for(name)(b, op, *(b.values[operand] for operand in op.operands))
    except UnsupportedError as error:
        raise UnsupportedError(
            f"the emulator cannot run {name} in {function.name}: {error}\n  at  {op.location()}"
        ) from None
    for value in op.results if result else ():
        b.values[value] = result if isinstance(result, list) else as_type(result or (), value.type)


def _leave_block(b: Builder, op: ir.Op, number: int, targets: list[int]) -> None:
    """Lanes that return wait at a block past the last, which never runs."""
    if op.name not in ("llvm.br", "llvm.cond_br", "llvm.return", "llvm.unreachable"):
        raise UnsupportedError(f"the emulator cannot run {op.name}: it is not implemented\n  at  {op.location()}")
    operands = list(op.operands)
    condition = b.values[operands.pop(0)][0] if op.name == "llvm.cond_br" else constant(1, 1)
    moves = []
    for side, successor in enumerate(op.successors):
        for argument in successor.arguments if operands else ():
            pairs = zip(_dwords(b, argument), _dwords(b, operands.pop(0)))
            moves += [(b.registers(target)[0], source, 1 - side) for target, source in pairs]
    overwritten = {target for target, _, _ in moves}

    def kept(value: Element) -> int:
        """All arguments change at once, so one that feeds another is copied first."""
        (register,) = b.registers(value)
        return b.registers(b.compute(rules.same, "i32 i32", value))[0] if register in overwritten else register

    test, sources = kept(condition), [kept(source) for _, source, _ in moves]
    instructions = b.blocks[-1]
    instructions += [masked_move(target, source, test, wanted) for (target, _, wanted), source in zip(moves, sources)]
    site = b.site(Site(op, "loop")) if targets[0] <= number else 0
    instructions.append(
        Instruction((executor.branch,), (), [test], (targets[0], targets[-1], number, len(instructions) + 1, site))
    )


def masked_move(target: int, source: int, test: int, wanted: int) -> Instruction:
    return Instruction((executor.move_where,), [target], [source, test], [wanted], is_pure=True, is_masked=True)


def _dwords(b: Builder, value: ir.Value) -> Elements:
    elements = [joined(b.values[value])] if value.type.is_vector else b.values[value]
    return [dword for element in elements for dword in split(element, 32)]


@handles(r"gpu\.launch_func")
def launch_kernel(b: Builder, op: ir.Op, *operands: Elements) -> Elements:
    """Inputs: the grid, the block, the dynamic LDS bytes, then each dword of the kernel's arguments."""
    remaining = iter(operands)
    given: dict[str, Elements] = {name: [] for name in _LAUNCH_SEGMENTS}
    for name, count in zip(_LAUNCH_SEGMENTS, op.integers("operandSegmentSizes")):
        given[name] += [element for _ in range(count) for element in next(remaining)]
    if given["cluster"]:
        raise UnsupportedError("clusters are not implemented")
    sizes = [split(each, 32)[0] for each in [*given["grid"], *given["block"], *(given["lds"] or [constant(0)])]]
    b.facts.launches.append(op)
    b.emit((executor.launch,), 0, [*sizes, *given["arguments"]], len(b.facts.launches) - 1)
    return [constant(0, 64)]


@handles(r"mgpuStream\w+")
def stream_call(b: Builder, op: ir.Op, *_: Elements) -> Element:
    """Launches finish before they return, so streams have nothing to do."""
    return constant(0, 64)
