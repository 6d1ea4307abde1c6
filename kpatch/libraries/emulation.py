"""`kpatch.emulate()`: programs for `device="cuda"` on the CPU, with the sanitizer on.

Each library is taken over when it is imported, so a process that uses none of them pays nothing.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.util
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kpatch import cache
from kpatch.emulator.cards import CARDS
from kpatch.emulator.findings import UNPROVEN, Finding, collapse
from kpatch.errors import KpatchError, UnsupportedError, UsageError, log, suggestion
from kpatch.libraries.aiter import merging, without_rocm
from kpatch.libraries.registry import LIBRARIES, KernelLibrary
from kpatch.libraries.runner import LaunchRunner
from kpatch.libraries.variables import temporarily
from kpatch.process import after_import
from kpatch.process.environment import EMULATE

if TYPE_CHECKING:
    from kpatch.emulator.device import Device


class SanitizerError(KpatchError):
    """Emulated kernels have memory or race findings."""


def require_packages(*names: str) -> None:
    if missing := [name for name in names if name not in sys.modules and not importlib.util.find_spec(name)]:
        raise UnsupportedError(f"this needs {' and '.join(missing)}; install kpatch with its `verify` extra")


class Emulation:
    def __init__(self, arch: str, races: bool = True, threads: int | None = None) -> None:
        if arch not in CARDS:
            raise UsageError(f"the emulator has no {arch!r}{suggestion(arch, CARDS)}")
        self.arch, self._races, self._threads = arch, races, threads
        self._device: Device | None = None
        self.on_device: Callable[[Device], object] = lambda device: None
        """Called before the first kernel runs."""

    @property
    def device(self) -> Device:
        if self._device is None:
            require_packages("llvmlite")
            from kpatch.emulator.device import Device

            self._device = Device(self._races, self._threads)
            self.on_device(self._device)
        return self._device

    def _all_findings(self) -> list[Finding]:
        return self._device.findings if self._device else []

    @property
    def findings(self) -> list[Finding]:
        """The faults so far."""
        return [each for each in self._all_findings() if each.kind != UNPROVEN]

    @property
    def unproven(self) -> list[Finding]:
        """Accesses of which the checks cannot tell whether they race."""
        return [each for each in self._all_findings() if each.kind == UNPROVEN]

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        units = CARDS[self.arch].compute_units
        with contextlib.ExitStack() as stack:
            # FlyDSL reads the first two, and aiter the next two, before they would ask the hardware.
            variables = {"ARCH": self.arch, "FLYDSL_GPU_ARCH": self.arch, "GPU_ARCHS": self.arch, "CU_NUM": str(units)}
            stack.enter_context(temporarily(**variables, TRITON_INTERPRET="0"))
            stack.enter_context(without_rocm.installed(self.arch, units))
            _when_imported(stack, merging.CORE, merging.make_private)
            _when_imported(stack, "torch", functools.partial(self._disguise_torch, stack))
            _take_over_libraries(stack, LaunchRunner(self.arch, lambda: self.device))
            yield

    def _disguise_torch(self, stack: contextlib.ExitStack) -> None:
        from kpatch.emulator.host.torch_cuda import disguise_cpu
        from kpatch.libraries import benchmark_loops, profiler

        stack.enter_context(disguise_cpu(self.arch))
        stack.enter_context(profiler.installed())
        stack.enter_context(benchmark_loops.shortened())


@contextlib.contextmanager
def watch_gpu() -> Iterator[None]:
    """Shows the launches on a real GPU to the watchers."""
    with contextlib.ExitStack() as stack:
        _take_over_libraries(stack, LaunchRunner())
        yield


def _when_imported(stack: contextlib.ExitStack, module: str, callback: Callable[[], object]) -> None:
    after_import.when_imported(module, callback)
    stack.callback(after_import.cancel, module, callback)


def _take_over_libraries(stack: contextlib.ExitStack, runner: LaunchRunner) -> None:
    def take_over(library: KernelLibrary) -> None:
        stack.enter_context(library.seam().installed(runner))

    _when_imported(stack, "torch", lambda: stack.enter_context(runner.tensors.installed()))
    for library in LIBRARIES:
        _when_imported(stack, library.module, functools.partial(take_over, library))


@contextlib.contextmanager
def emulate(
    arch: str = "gfx950", *, races: bool = True, threads: int | None = None, check: bool = True
) -> Iterator[Emulation]:
    """Run code that is written for `device="cuda"` on the CPU.

    With `check`, findings raise SanitizerError at the end. Without `races`, only bounds, barriers and endless
    loops are checked.
    """
    emulation = Emulation(arch, races, threads)
    with emulation.installed():
        yield emulation
    if not check:
        return
    for each in emulation.unproven:
        log(str(each))
    if emulation.findings:
        raise SanitizerError("\n".join(map(str, emulation.findings)))


def start_from_environment() -> None:
    """Emulate for the rest of this process, and keep its findings where `run --emulate` collects them."""
    arch, _, folder = os.environ[EMULATE].partition(":")
    emulation = Emulation(arch)

    def save(device: Device) -> None:  # At once, because workers often leave through os._exit.
        cache.write_atomically(os.path.join(folder, f"{os.getpid()}.findings"), pickle.dumps(device.findings))

    def watch(device: Device) -> None:
        save(device)
        device.on_findings = functools.partial(save, device)
        os.register_at_fork(after_in_child=lambda: device.findings.clear())

    emulation.on_device = watch
    context: Any = emulation.installed()
    context.__enter__()
    atexit.register(lambda: context)  # Keeps it alive, and so installed.


def collect_findings(folder: str) -> list[Finding] | None:
    """None if no process launched a kernel."""
    paths = sorted(Path(folder).glob("*.findings"))
    if not paths:
        return None
    found = []
    for path in paths:
        found += pickle.loads(path.read_bytes())
    return collapse(found)
