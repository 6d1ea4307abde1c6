"""Chooses between the GPU and the emulator, and sets a side's process up for the one chosen."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from kpatch.emulator.cards import CARDS
from kpatch.errors import UnsupportedError
from kpatch.libraries import emulation
from kpatch.libraries.aiter import builds, merging, without_rocm
from kpatch.process.after_import import when_imported
from kpatch.support import gpu
from kpatch.verifier.job import Backend, Machine, SideJob


def emulated(arch: str) -> Machine:
    return Machine(is_gpu=False, arch=arch, description=f"CPU, emulating {arch}")


def choose(on: Backend, arch: str, needs_rocm: bool) -> Machine:
    """`arch` is the one that the recipe is checked for. Triton and torch code runs on any GPU."""
    card = ""
    if on != "cpu" and gpu.may_exist():
        card = gpu.of_device()
    if on == "gpu":
        _require_usable(card, needs_rocm)
    elif not card or (needs_rocm and card != arch):
        return emulated(arch)
    import torch

    return Machine(is_gpu=True, arch=card, description=f"{torch.cuda.get_device_name()} ({card})")


def _require_usable(card: str, needs_rocm: bool) -> None:
    needed = "an AMD GPU with ROCm's torch" if needs_rocm else "a GPU that torch can use"
    if not card:
        raise UnsupportedError(f"this needs {needed}, and there is none")
    if needs_rocm and not _is_amd(card):
        raise UnsupportedError(f"this needs {needed}, and this one is {card}")


def _is_amd(card: str) -> bool:
    return card.startswith("gfx")


@contextlib.contextmanager
def prepared_for(job: SideJob) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if job.machine.is_gpu:
            builds.contain(job.source)
            when_imported(merging.CORE, merging.make_private)
            stack.enter_context(emulation.watch_gpu())
            if not _is_amd(job.machine.arch):  # aiter's Triton kernels run here, but its import asks for ROCm.
                stack.enter_context(without_rocm.installed(job.emulated_arch, CARDS[job.emulated_arch].compute_units))
        else:
            stack.enter_context(emulation.Emulation(job.machine.arch, threads=job.threads).installed())
            when_imported("torch", lambda: sys.modules["torch"].set_num_threads(job.threads))
        yield
