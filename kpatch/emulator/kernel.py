"""A compiled kernel, and a launch of it."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kpatch.emulator import waits
from kpatch.emulator.buffers import FIRST_TENSOR_SLOT, NO_TENSOR, virtual_address
from kpatch.emulator.cards import CARDS
from kpatch.emulator.ir.module import Module
from kpatch.emulator.machine_code import MachineCode
from kpatch.emulator.memory import Argument, Array, Pointer, Tensor
from kpatch.emulator.modes import modes_at_start
from kpatch.emulator.native import state
from kpatch.emulator.program import Program
from kpatch.errors import KpatchError, UnsupportedError


class LaunchError(KpatchError):
    """The hardware would refuse this launch."""


class Kernel:
    def __init__(self, module: Module, machine_code: MachineCode, arch: str, repeats_loads: bool = False) -> None:
        """`repeats_loads` says that its compiler has every wave load a small block, of which only one makes use."""
        self.repeats_loads = repeats_loads
        self.name, self.machine_code, self.arch = machine_code.name, machine_code, arch
        self.program = Program(module, self.name, modes_at_start(arch, machine_code))
        self.wait_states = functools.cache(functools.partial(waits.state_machine, machine_code.assembly))


class Arguments:
    """A function's arguments as it sees them, with a slot and a made-up address for each tensor."""

    def __init__(self, program: Program, arguments: Sequence[Argument]) -> None:
        pointers = [each for each in arguments if isinstance(each, Pointer)]
        tensors = dict.fromkeys(pointer.tensor for pointer in pointers)
        self.slots = {tensor: slot for slot, tensor in enumerate(tensors, start=FIRST_TENSOR_SLOT)}
        if FIRST_TENSOR_SLOT + len(tensors) > state.SLOTS:
            raise UnsupportedError(f"{program.name} is given more than {state.SLOTS - FIRST_TENSOR_SLOT} tensors")
        self.dwords: list[int] = []
        self._slot_in_dword: dict[int, int] = {}
        for argument, width in zip(arguments, program.argument_widths, strict=True):
            if isinstance(argument, Pointer):
                self._slot_in_dword[len(self.dwords) + 1] = self.slots[argument.tensor]
                argument = virtual_address(self.slots[argument.tensor]) + argument.offset
            bits = argument % (1 << width)
            self.dwords += [(bits >> shift) & 0xFFFFFFFF for shift in range(0, width, 32)]

    def slots_behind(self, dwords: frozenset[int]) -> set[int]:
        """The tensors that an address may lie in, given the dwords from which it is computed."""
        return {self._slot_in_dword[dword] for dword in dwords if dword in self._slot_in_dword}


@dataclass(frozen=True)
class KernelLaunch:
    kernel: Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_lds: int
    arguments: Sequence[Argument]
    other_tensors: Callable[[], Sequence[Tensor]] = tuple
    """Gives those whose real address the kernel may find in memory."""

    @functools.cached_property
    def seen(self) -> Arguments:
        return Arguments(self.kernel.program, self.arguments)

    @functools.cached_property
    def foreign_tensors(self) -> Sequence[Tensor]:
        program = self.kernel.program
        if all(map(self.seen.slots_behind, program.read_through | program.written_through)):
            return ()
        return self.other_tensors()

    @functools.cached_property
    def written_tensors(self) -> set[Tensor]:
        """Those that the kernel may write to."""
        return self._tensors_behind(self.kernel.program.written_through)

    @functools.cached_property
    def read_tensors(self) -> set[Tensor]:
        return self._tensors_behind(self.kernel.program.read_through)

    def _tensors_behind(self, addresses: set[frozenset[int]]) -> set[Tensor]:
        slots: set[int] = set()
        for dwords in addresses:
            behind = self.seen.slots_behind(dwords)
            if not behind:  # The address comes from memory.
                return {*self.seen.slots, *self.foreign_tensors}
            slots |= behind
        return {tensor for tensor, slot in self.seen.slots.items() if slot in slots}

    @functools.cached_property
    def descriptions(self) -> list[Array]:
        """The part of the dispatch packet and of the implicit arguments that holds the sizes; and the constants."""
        threads = [count * size % (1 << 32) for count, size in zip(self.grid, self.block)]
        dispatch = struct.pack("<2H3HH3I", 0, 3, *self.block, 0, *threads)
        implicit = struct.pack("<3I3H3H", *self.grid, *self.block, 0, 0, 0)
        return [
            np.frombuffer(bytes(each), np.uint8) for each in (dispatch, implicit, self.kernel.program.code.constants)
        ]

    def tensors_by_slot(self) -> list[Tensor]:
        names = ("the dispatch packet", "the implicit arguments", "the kernel's constants")
        return [NO_TENSOR, *map(Tensor.of, names, self.descriptions), *self.seen.slots]

    def check_limits(self) -> None:
        kernel, threads = self.kernel, math.prod(self.block)
        most = kernel.machine_code.max_threads or state.MAX_WAVES * state.LANES
        if not 0 < threads <= most:
            raise LaunchError(f"{kernel.name} is launched with {threads} threads in a workgroup, and takes 1 to {most}")
        if kernel.machine_code.required_block not in (None, self.block):
            required = kernel.machine_code.required_block
            raise LaunchError(f"{kernel.name} is launched with the block {self.block}, and was compiled for {required}")
        if min(self.grid) < 0 or math.prod(self.grid) >= 1 << 31:
            raise LaunchError(f"{kernel.name} is launched with the grid {self.grid}, which is out of range")
        static_lds = sum(each.size for each in kernel.program.code.allocations if not each.is_private)
        lds, available = self.dynamic_lds + static_lds, CARDS[kernel.arch].lds_bytes
        if not 0 <= lds <= available:
            raise LaunchError(f"{kernel.name} needs {lds} bytes of LDS, and {kernel.arch} has {available}")
