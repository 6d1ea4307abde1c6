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
from typing import TYPE_CHECKING, Any

from kpatch import cache
from kpatch.emulator.cards import CARDS
from kpatch.errors import KpatchError, UnsupportedError, UsageError, log, suggestion
from kpatch.libraries.aiter import merging, without_rocm
from kpatch.libraries.variables import temporarily
from kpatch.process import after_import
from kpatch.process.environment import EMULATE

if TYPE_CHECKING:
    from kpatch.emulator.device import Device
    from kpatch.emulator.findings import Finding
    from kpatch.libraries.flydsl.seam import Seam

FLYDSL = "flydsl.compiler.jit_function"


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
        self.seam: Seam | None = None
        self.on_device: Callable[[Device], object] = lambda device: None
        """Called when the first kernel library is imported."""

    @functools.cached_property
    def device(self) -> Device:
        require_packages("numba")
        from kpatch.emulator.device import Device

        device = Device(self._races, self._threads)
        self.on_device(device)
        return device

    def _all_findings(self) -> list[Finding]:
        return self.device.findings if self.seam else []

    @property
    def findings(self) -> list[Finding]:
        """The faults so far."""
        return [each for each in self._all_findings() if each.kind != "unproven"]

    @property
    def unproven(self) -> list[Finding]:
        """Accesses of which the checks cannot tell whether they race."""
        return [each for each in self._all_findings() if each.kind == "unproven"]

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        units = CARDS[self.arch].compute_units
        with contextlib.ExitStack() as stack:
            # FlyDSL reads the first two, and aiter the next two, before they would ask the hardware.
            variables = {"ARCH": self.arch, "FLYDSL_GPU_ARCH": self.arch, "GPU_ARCHS": self.arch, "CU_NUM": str(units)}
            stack.enter_context(temporarily(**variables, TRITON_INTERPRET="1"))
            stack.enter_context(without_rocm.installed(self.arch, units))
            libraries = {"torch": self._torch, FLYDSL: self._flydsl, "triton": self._triton}
            for module, take_over in {**libraries, merging.CORE: lambda _: merging.make_private()}.items():
                callback = functools.partial(take_over, stack)
                after_import.when_imported(module, callback)
                stack.callback(after_import.cancel, module, callback)
            yield

    def _torch(self, stack: contextlib.ExitStack) -> None:
        from kpatch.emulator.host.torch_cuda import disguise_cpu
        from kpatch.libraries import benchmark_loops, profiler

        stack.enter_context(disguise_cpu(self.arch))
        stack.enter_context(profiler.installed())
        stack.enter_context(benchmark_loops.shortened())

    def _flydsl(self, stack: contextlib.ExitStack) -> None:
        from kpatch.emulator.host.tensors import Registry
        from kpatch.libraries.flydsl.seam import Seam

        tensors = Registry()
        self.seam = Seam(self.device, tensors, self.arch)
        stack.enter_context(tensors.installed())
        stack.enter_context(self.seam.installed())

    def _triton(self, stack: contextlib.ExitStack) -> None:
        from kpatch.libraries.triton.seam import pretend_driver

        stack.enter_context(pretend_driver(self.arch))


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
    for each in emulation.unproven if check else ():
        log(str(each))
    if check and emulation.findings:
        raise SanitizerError("\n".join(map(str, emulation.findings)))


def start_from_environment() -> None:
    """Emulate for the rest of this process, and keep its findings where `run --emulate` collects them."""
    arch, _, folder = os.environ[EMULATE].partition(":")
    emulation = Emulation(arch)

    def save(device: Device) -> None:  # At once, because workers often leave through os._exit.
        cache.write_atomically(os.path.join(folder, f"{os.getpid()}.findings"), pickle.dumps(device.findings))

    def watch(device: Device) -> None:
        device.on_findings = functools.partial(save, device)
        os.register_at_fork(after_in_child=lambda: device.findings.clear())

    emulation.on_device = watch
    context: Any = emulation.installed()
    context.__enter__()
    atexit.register(lambda: context)  # Keeps it alive, and so installed.


def collect_findings(folder: str) -> list[Finding]:
    found = []
    for name in sorted(name for name in os.listdir(folder) if name.endswith(".findings")):
        with open(os.path.join(folder, name), "rb") as file:
            found += pickle.load(file)
    if not found:
        return []
    from kpatch.emulator.findings import collapse

    return collapse(found)
