"""The emulated GPU: runs a launcher, and the kernels that it launches, on the host's memory."""

from __future__ import annotations

import dataclasses
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kpatch.emulator import findings, ir, scheduler
from kpatch.emulator.buffers import Table, Tensor, slot_of, virtual_address
from kpatch.emulator.findings import Finding
from kpatch.emulator.native import state
from kpatch.emulator.program import Program
from kpatch.emulator.worker import Launch, Worker
from kpatch.errors import KpatchError, UsageError

DEFAULT_STEP_LIMIT = 200_000_000
LDS_BYTES = {"gfx942": 64 << 10, "gfx950": 160 << 10}
_SECOND_POISON = 0x00  # Every bit differs from the first, and as an index or a flag it takes the other branch.


class Pointer(NamedTuple):
    tensor: Tensor
    offset: int = 0


Argument = Pointer | Sequence[int]
"""A pointer, or the bits of each scalar of a value."""


class LaunchError(KpatchError):
    """The hardware would refuse this launch."""


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not text.isdigit() or not 0 < int(text) < 1 << 62:
        raise UsageError(f"{name} must be a positive whole number, not {text!r}")
    return int(text)


class Device:
    def __init__(self, checks_races: bool = True, threads: int | None = None) -> None:
        self.checks_races = checks_races
        self.threads = threads or _setting("KPATCH_THREADS", len(os.sched_getaffinity(0)))
        self.step_limit = _setting("KPATCH_STEP_LIMIT", DEFAULT_STEP_LIMIT)
        self.progress: Callable[[str, int, int], object] = lambda kernel, done, total: None
        self.findings: list[Finding] = []
        self.on_findings: Callable[[], object] = lambda: None
        self.waits: list[list[str]] = []
        """For each kernel that has run: its waits, fences, barriers and transfers into LDS, in order."""
        self._programs: dict[ir.Function, Program] = {}
        self._lock = threading.RLock()

    def call(self, module: ir.Module, launcher: str, arguments: Sequence[Argument]) -> None:
        """Run a host function. Its own arithmetic is emulated too, as a workgroup of one thread."""
        tensors = [Tensor("an address in no tensor", 0, 0)]
        tensors += dict.fromkeys(each.tensor for each in arguments if isinstance(each, Pointer))
        bits = [
            [virtual_address(tensors.index(each.tensor)) + each.offset] if isinstance(each, Pointer) else each
            for each in arguments
        ]
        with self._lock:
            program = self._program(module, launcher)
            host = Launch(program, (1, 1, 1), (1, 1, 1), 0, bits, False, self.step_limit)
            worker = Worker(host, Table(tensors, (), False), host.preset_registers())
            worker.assign(0, 1)
            worker.take_turn()
            while (status := worker.run()) not in (state.FINISHED, state.ENDLESS):
                if status == state.LAUNCHING:
                    self._run(self._decode_launch(module, program, worker), tensors, module.arch)
            self._note(findings.collect(host, [worker], tensors))

    def _program(self, module: ir.Module, name: str) -> Program:
        function = module.functions[name]
        if function not in self._programs:
            self._programs[function] = Program(module, function, self.checks_races)
        return self._programs[function]

    def _decode_launch(self, module: ir.Module, host: Program, worker: Worker) -> Launch:
        name = host.facts.launches[worker.last_inputs(host, 0)[1]].string("kernel").rpartition("@")[2]
        widths = [
            [-(-ir.bits_of(scalar) // 32) for scalar in each.type.scalars]
            for each in module.functions[name].blocks[0].arguments
        ]
        dwords = iter(worker.last_inputs(host, 7 + sum(map(sum, widths)))[0])
        grid, block, (lds,) = (tuple(itertools.islice(dwords, count)) for count in (3, 3, 1))
        arguments = [[sum(next(dwords) << 32 * index for index in range(count)) for count in each] for each in widths]
        return Launch(self._program(module, name), grid, block, lds, arguments, self.checks_races, self.step_limit)

    def _run(self, launch: Launch, tensors: list[Tensor], arch: str) -> None:
        name, program = launch.program.function.name, launch.program
        _check_limits(launch, arch)
        if not any(each is program.facts.waits for each in self.waits):
            self.waits.append(program.facts.waits)
        if not launch.workgroups:
            return
        numbers = range(len(launch.arguments)) if program.written_arguments is None else program.written_arguments
        written = {slot_of(bits) for number in numbers for bits in launch.arguments[number]} - {0}

        def run(launch: Launch, table: Table) -> list[Finding]:
            workers = scheduler.run(launch, table, self.threads, lambda done, total: self.progress(name, done, total))
            return findings.collect(launch, workers, tensors)

        table = Table(tensors, written, launch.checks_races)
        views = [region.view() for region in table.written]
        before = [view.copy() for view in views] if launch.checks_races and program.facts.allocations else []
        found = run(launch, table)
        # Reading LDS that nothing wrote is common and harmless, unless a run with other contents ends differently.
        if any(each.kind == "unwritten-lds" for each in found):
            after = [view.copy() for view in views]
            for view, content in zip(views, before):
                view[:] = content
            run(dataclasses.replace(launch, poison=_SECOND_POISON, checks_races=False), Table(tensors, written, False))
            if all(map(np.array_equal, views, after)):
                found = [each for each in found if each.kind != "unwritten-lds"]
            for view, content in zip(views, after):
                view[:] = content
        self._note(found)

    def _note(self, found: list[Finding]) -> None:
        if found:
            self.findings = findings.collapse([*self.findings, *found])
            self.on_findings()


def _check_limits(launch: Launch, arch: str) -> None:
    name = launch.program.function.name
    if not 0 < launch.threads <= state.MAX_WAVES * state.LANES:
        raise LaunchError(
            f"{name} is launched with {launch.threads} threads in a workgroup; the hardware takes 1 to 1024"
        )
    if launch.workgroups >= 1 << 31:
        raise LaunchError(f"{name} is launched with the grid {launch.grid}, which is too large")
    lds = launch.dynamic_lds + sum(size for _, size, is_private in launch.program.facts.allocations if not is_private)
    if lds > LDS_BYTES[arch]:
        raise LaunchError(f"{name} needs {lds} bytes of LDS, and {arch} has {LDS_BYTES[arch]}")
