"""Translates one function: its parameters, its blocks, and the branches between them."""

from __future__ import annotations

from kpatch.emulator.ir.model import BasicBlock, Constant, Expression, Function, IrValue, Op, Symbol
from kpatch.emulator.ir.module import Module
from kpatch.emulator.ir.types import IrType, bits_of
from kpatch.emulator.modes import Modes
from kpatch.emulator.native import executor, rules
from kpatch.emulator.native.loader import routine
from kpatch.emulator.native.state import TRAP
from kpatch.emulator.outcome import describe
from kpatch.emulator.translate import flow, operations, speculation
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.code import BlockCode, FlowEdge, FunctionCode, Given, Loop
from kpatch.emulator.translate.elements import Element, Elements, as_type, constant, joined, split
from kpatch.emulator.translate.table import run_handler
from kpatch.errors import UnsupportedError


def translate(module: Module, function: Function, modes: Modes) -> FunctionCode:
    return _Translation(module, function, modes).run()


class _Translation:
    def __init__(self, module: Module, function: Function, modes: Modes) -> None:
        self._b, self._function = Builder(module, modes), function
        self._layout = flow.lay_out(function)
        self._numbers = {block: number for number, block in enumerate(self._layout.blocks, start=1)}
        self._exit = len(self._numbers) + 1
        """Lanes that have returned wait at this block, which never runs."""
        self._values: dict[IrValue, Elements] = {}

    def run(self) -> FunctionCode:
        b, code = self._b, self._b.code
        code.loops = [Loop(self._numbers[first], self._numbers[last]) for first, last in self._layout.loops]
        self._define_parameters()
        crossing: set[IrValue] = set()  # The values that are used outside the block that computes them
        for block in self._layout.blocks:
            own = {op.result for op in block.ops}
            for op in block.ops:
                b.used_values.update(op.operands)
                crossing.update(operand for operand in op.operands if operand not in own)
            for phi in block.phis:
                b.used_values.update(phi.operands)
                crossing.update(phi.operands)
                assert phi.result
                self._values[phi.result] = self._fresh(phi.type)
        for block, number in self._numbers.items():
            code.blocks.append(BlockCode(locations={op.location for op in block.ops if op.name != "ret"}))
            b.forget_block()
            b.is_in_loop = any(loop.holds(number) for loop in code.loops)
            for op in block.ops[:-1]:
                self._translate(block, op)
            self._count_sides(block, crossing)
            self._translate(block, block.terminator)
        return code

    def _count_sides(self, block: BasicBlock, crossing: set[IrValue]) -> None:
        code = self._b.code
        for side, reach in speculation.sides_in(block, crossing).items():
            counter = self._exit + len(code.sides)
            code.sides.append((side, reach))
            code.blocks[-1].locations -= reach.locations
            self._b.emit(routine(executor.count_where), 0, self._elements(side.condition), side.wanted, counter)

    def _define_parameters(self) -> None:
        dword_count = 0
        for parameter in self._function.parameters:
            self._values[parameter] = []
            for width in map(bits_of, parameter.type.scalars):
                dwords = []
                for start in range(0, width, 32):
                    dwords.append(self._b.given(Given("argument", dword_count), min(32, width - start)))
                    dword_count += 1
                self._values[parameter].append(joined(dwords))

    def _fresh(self, kind: IrType) -> Elements:
        if kind.is_vector:  # Packed, so that a loop carries as few registers as it can
            return as_type(self._b.fresh(kind.bits), kind)
        return [self._b.fresh(bits_of(scalar)) for scalar in kind.scalars]

    def _translate(self, block: BasicBlock, op: Op) -> None:
        name = op.name
        try:
            if op is block.terminator:
                self._leave(block)
            elif op.result:
                self._values[op.result] = self._result_of(op)
            else:
                self._result_of(op)
        except UnsupportedError as error:
            where = describe(self._b.module.lines_of(op.location))
            raise UnsupportedError(
                f"the emulator cannot run {name} in {self._function.name}: {error}\n  at  {where}"
            ) from None

    def _result_of(self, op: Op) -> Elements:
        return run_handler(self._b, op, [self._elements(operand) for operand in op.operands])

    def _elements(self, value: IrValue) -> Elements:
        if isinstance(value, Constant):
            return [constant(bits, bits_of(scalar)) for bits, scalar in zip(value.scalars, value.type.scalars)]
        if isinstance(value, Symbol):
            return [operations.address_of_variable(self._b, value.name)]
        if isinstance(value, Expression):
            return self._result_of(value.op)
        return self._values[value]

    def _leave(self, block: BasicBlock) -> None:
        b, op, code = self._b, block.terminator, self._b.code.blocks[-1]
        condition = constant(1, 1)
        if op.name == "unreachable":
            b.emit(routine(executor.abort_if), 0, [condition], TRAP, b.site(op, "reached"))
        elif op.name == "br" and op.operands:
            (condition,) = self._elements(op.operands[0])
        code.edges = [self._edge(block, target, wanted) for target, wanted in zip(op.blocks, (1, 0))]
        code.edges = code.edges or [FlowEdge(self._exit, 1)]
        overwritten = {target for edge in code.edges for target in edge.moves}

        def kept(register: int) -> int:
            """All phis change at once, so one that feeds another is copied first."""
            if register not in overwritten:
                return register
            return b.registers(b.compute(rules.same, "i32 i32", b.whole(register)))[0]

        code.condition = kept(b.registers(condition)[0])
        for edge in code.edges:
            edge.moves = {target: kept(source) for target, source in edge.moves.items()}
        if code.edges[0].target <= self._numbers[block]:
            code.site = b.site(op, "loop")

    def _edge(self, block: BasicBlock, target: BasicBlock, wanted: int) -> FlowEdge:
        if target.terminator.name == "ret" and len(target.ops) == 1:
            return FlowEdge(self._exit, wanted)  # A barrier does not wait for lanes that have ended.
        edge = FlowEdge(self._numbers[self._layout.latches.get((block, target), target)], wanted)
        for phi in target.phis:
            if block in phi.blocks:  # A latch has nothing left to move.
                assert phi.result
                incoming = phi.operands[phi.blocks.index(block)]
                targets, sources = self._registers(phi.result), self._registers(incoming)
                edge.moves.update((each, source) for each, source in zip(targets, sources) if each != source)
        return edge

    def _registers(self, value: IrValue) -> list[int]:
        elements = self._elements(value)
        whole: list[Element] = [joined(elements)] if value.type.is_vector else elements
        return self._b.registers(*(dword for element in whole for dword in split(element, 32)))
