"""Where kpatch enters Triton's JIT, which Gluon shares: to see each launch and, when emulating, to run it."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any
from unittest import mock

from triton.compiler.compiler import ASTSource, CompiledKernel

from kpatch import cache
from kpatch.emulator.machine_code import MachineCode
from kpatch.libraries.launches import Launch
from kpatch.libraries.runner import LaunchRunner
from kpatch.libraries.triton import arguments, autotuning, driver, front_end

if TYPE_CHECKING:
    from kpatch.emulator.kernel import Kernel

_LEADING_ARGUMENTS = 9
"""A launch gives the grid, a stream, the function, two kinds of metadata and two hooks before the kernel's own."""


class TritonCode:
    def __init__(self, compiled: Any) -> None:
        self.name: str = compiled.name
        self._assembly, self._metadata = compiled.asm, compiled.metadata
        self._counts = {"registers": compiled.n_regs, "spills": compiled.n_spills}
        self.machine_code = functools.cache(self._read_machine_code)
        self.source_read = functools.cache(functools.partial(front_end.source_read, compiled))

    def _read_machine_code(self) -> MachineCode:
        if "amdgcn" in self._assembly:
            return MachineCode.read(self._assembly["amdgcn"], self.name)
        return MachineCode.read_ptx(self._assembly["ptx"], self.name, self._counts)

    @functools.cached_property
    def kernel(self) -> Kernel:
        from kpatch.emulator.ir.module import Module
        from kpatch.emulator.kernel import Kernel

        return Kernel(
            Module(self._assembly["llir"]), self.machine_code(), self._metadata.target.arch, repeats_loads=True
        )


@contextlib.contextmanager
def installed(runner: LaunchRunner) -> Iterator[None]:
    stock, stock_hash = CompiledKernel.run, ASTSource.hash

    def launcher_of(compiled: Any) -> Callable[..., None]:
        stock_launcher = stock.fget(compiled)  # It raises if the kernel does not fit the card.
        if not hasattr(compiled, "kpatch_code"):
            compiled.kpatch_code = TritonCode(compiled)
        if runner.is_emulated:  # A real driver would have reported these.
            counts = compiled.kpatch_code.machine_code().counts
            compiled.n_regs, compiled.n_spills = counts["VGPRs"], counts["spills"]
        return functools.partial(_launch, runner, compiled, stock_launcher)

    def hash_with_file(source: Any) -> str:
        """Triton's key leaves out the file, so a kernel from its cache could name the lines of another checkout."""
        return cache.digest((stock_hash(source), source.fn.fn.__code__.co_filename))

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(ASTSource, "hash", hash_with_file))
        stack.enter_context(mock.patch.object(CompiledKernel, "run", property(launcher_of)))
        stack.enter_context(autotuning.repeatable())
        if runner.is_emulated:
            stack.enter_context(driver.emulated(runner.arch))
        yield


def _launch(runner: LaunchRunner, compiled: Any, stock_launcher: Callable[..., None], *given: Any) -> None:
    code, metadata = compiled.kpatch_code, compiled.metadata
    grid = tuple(map(int, given[:3]))
    block = (metadata.num_warps * metadata.target.warp_size, 1, 1)
    scalars = arguments.flattened(runner, compiled, given[_LEADING_ARGUMENTS:])
    runner.tensors.next_launch()
    tuning = autotuning.current.get()
    if not runner.is_emulated:
        launch = Launch(code, grid, block, metadata.shared, tuning=tuning)
        runner.run_on_gpu([launch], scalars, lambda: stock_launcher(*given))
        return

    import torch

    from kpatch.emulator.kernel import KernelLaunch

    # The compiler adds two parameters: scratch memory for the kernel, and for a profiler.
    scratch = None
    if size := getattr(metadata, "global_scratch_size", 0):
        scratch = torch.zeros(size * math.prod(grid), dtype=torch.uint8)
    scalars += [0 if scratch is None else runner.pointer(scratch.data_ptr(), "scratch memory", code.name), 0]
    runner.emulate(code, KernelLaunch(code.kernel, grid, block, metadata.shared, scalars), tuning)
