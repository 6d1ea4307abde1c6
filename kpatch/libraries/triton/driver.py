"""Stands in for Triton's HIP driver, so that Triton compiles for an AMD card without one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
from unittest import mock
from weakref import WeakValueDictionary

from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

from kpatch.emulator.cards import CARDS
from kpatch.errors import UnsupportedError

_WAVE_SIZE, _MAX_THREADS = 64, 1024
_REGISTERS_PER_UNIT = 131072


class _Utilities:
    def __init__(self, arch: str) -> None:
        self._arch = arch

    def get_device_properties(self, device: Any) -> dict[str, Any]:
        card = CARDS[self._arch]
        return {
            "arch": self._arch,
            "max_shared_mem": card.lds_bytes,
            "max_num_regs": _REGISTERS_PER_UNIT,
            "multiprocessor_count": card.compute_units,
            "max_threads_per_sm": 2 * _MAX_THREADS,
            "warpSize": _WAVE_SIZE,
            "cooperativeLaunch": True,
        }

    def load_binary(self, name: str, binary: bytes, lds_bytes: int, device: Any) -> tuple[Any, ...]:
        """No module and no function, the registers and spills, and the most threads."""
        return None, None, 0, 0, _MAX_THREADS


class _Driver:
    def __init__(self, arch: str) -> None:
        self._arch = arch
        self.utils = _Utilities(arch)

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., NoReturn]:
        def refuse(*arguments: Any) -> NoReturn:
            raise UnsupportedError(f"{metadata.name} was loaded for the emulator, which is no longer on")

        return refuse

    def get_current_target(self) -> Any:
        return GPUTarget("hip", self._arch, _WAVE_SIZE)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        """There is only one."""

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_benchmarker(self) -> Any:
        from triton.testing import do_bench

        return do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        """The emulated card has no cache to flush between timings."""

    def clear_cache(self, cache: None) -> None:
        """Nor to clear."""


@contextlib.contextmanager
def emulated(arch: str) -> Iterator[None]:
    """A kernel keeps its compiled forms by device number alone, so it forgets them when the card changes."""
    stand_in, stock_run = _Driver(arch), JITFunction.run
    launched: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if driver.active is stand_in and id(kernel) not in launched:
            launched[id(kernel)] = kernel
            kernel.device_caches.clear()
        return stock_run(kernel, *args, **kwargs)

    try:
        with (
            mock.patch.multiple(driver, _active=stand_in, _default=stand_in),
            mock.patch.object(JITFunction, "run", run),
        ):
            yield
    finally:
        for kernel in launched.values():
            kernel.device_caches.clear()
