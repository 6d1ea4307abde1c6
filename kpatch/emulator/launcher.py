"""Runs a host function that launches kernels. Its own arithmetic is emulated, as a workgroup of one thread."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from kpatch.emulator.buffers import BufferTable, slot_of, virtual_address
from kpatch.emulator.device import DEFAULT_STEP_LIMIT
from kpatch.emulator.ir.module import Module
from kpatch.emulator.kernel import Arguments, Kernel, KernelLaunch
from kpatch.emulator.memory import Argument, Pointer
from kpatch.emulator.modes import Modes
from kpatch.emulator.native import state
from kpatch.emulator.program import Program
from kpatch.emulator.translate.elements import signed
from kpatch.emulator.worker import Dispatch, Worker
from kpatch.errors import UnsupportedError


class Launcher:
    def __init__(self, module: Module, name: str, kernel_by_number: Callable[[int], Kernel]) -> None:
        self._program = Program(module, name, Modes(arch=""))
        self._kernel_by_number = kernel_by_number
        if any(site.space for site in self._program.code.sites):
            raise UnsupportedError(f"the emulator cannot run {name}: a launcher that uses memory is not implemented")

    def launches(self, arguments: Sequence[Argument]) -> Iterator[KernelLaunch]:
        seen = Arguments(self._program, arguments)
        dispatch = Dispatch(self._program, (1, 1, 1), (1, 1, 1), 0, seen.dwords, DEFAULT_STEP_LIMIT)
        worker = Worker(dispatch, BufferTable((), state.GLOBAL_SLOT_SHIFT))
        worker.assign(0, 1)
        while (status := worker.run()) == state.LAUNCHING:
            yield self._decode(iter(worker.launch_operands()), seen)
        if status != state.FINISHED:
            raise UnsupportedError(f"the launcher {self._program.name} aborts or does not end")

    def _decode(self, dwords: Iterator[int], seen: Arguments) -> KernelLaunch:
        def take(width: int) -> int:
            parts = itertools.islice(dwords, (width + 31) // 32)
            return sum(part << (32 * index) for index, part in enumerate(parts))

        kernel = self._kernel_by_number(take(64))
        grid, block = (tuple(signed(take(64), 64) for _ in range(3)) for _ in range(2))
        dynamic_lds = signed(take(64), 32)
        tensors = {slot: tensor for tensor, slot in seen.slots.items()}
        arguments: list[Argument] = []
        for bits in map(take, kernel.program.argument_widths):
            slot = slot_of(bits)
            arguments.append(Pointer(tensors[slot], bits - virtual_address(slot)) if slot in tensors else bits)
        return KernelLaunch(kernel, grid, block, dynamic_lds, arguments)
