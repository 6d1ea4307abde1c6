"""`kpatch.emulate()`: FlyDSL kernels on the CPU, with the sanitizer on."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kpatch.errors import KpatchError, UnsupportedError, UsageError, log, suggestion
from kpatch.targets.variables import temporarily

if TYPE_CHECKING:
    from kpatch.emulator.findings import Finding

_NEEDED = ("torch", "flydsl", "numba")


class SanitizerError(KpatchError):
    """The emulated kernels have memory or race findings."""


class Emulation:
    def __init__(self, arch: str, races: bool, threads: int | None) -> None:
        from kpatch.emulator.device import Device
        from kpatch.targets.flydsl.seam import Seam
        from kpatch.targets.tensors import Registry

        self.device, self.tensors = Device(races, threads), Registry()
        self.seam = Seam(self.device, self.tensors, arch)

    @property
    def findings(self) -> list[Finding]:
        """The faults so far."""
        return [each for each in self.device.findings if each.kind != "unproven"]

    @property
    def unproven(self) -> list[Finding]:
        """Accesses of which the checks cannot tell whether they race."""
        return [each for each in self.device.findings if each.kind == "unproven"]


def require_packages(*names: str) -> None:
    if missing := [name for name in names or _NEEDED if not importlib.util.find_spec(name)]:
        raise UnsupportedError(f"this needs {', '.join(missing)}; install kpatch with its `verify` extra")


@contextlib.contextmanager
def emulate(arch: str = "gfx950", *, races: bool = True, threads: int | None = None, check: bool = True) -> Iterator[Emulation]:
    """Run code that is written for `device="cuda"` on the CPU.

    With `check`, findings raise SanitizerError at the end. Without `races`, only bounds, barriers and endless
    loops are checked.
    """
    require_packages()
    from kpatch.targets import torch_cuda

    if arch not in torch_cuda.ARCHITECTURES:
        raise UsageError(f"the emulator has no {arch!r}{suggestion(arch, torch_cuda.ARCHITECTURES)}")
    emulation = Emulation(arch, races, threads)
    # FlyDSL reads the first two, and aiter the others, before they would ask the hardware.
    variables = {"ARCH": arch, "FLYDSL_GPU_ARCH": arch, "GPU_ARCHS": arch, "CU_NUM": str(torch_cuda.compute_units(arch))}
    with temporarily(**variables), emulation.seam.installed(), emulation.tensors.installed(), torch_cuda.disguise_cpu(arch):
        yield emulation
    for each in emulation.unproven if check else ():
        log(str(each))
    if check and emulation.findings:
        raise SanitizerError("\n".join(map(str, emulation.findings)))
