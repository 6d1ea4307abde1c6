"""Carries out the launches of every kernel library, in the emulator or on a GPU, and shows them to the watchers."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from kpatch.emulator.outcome import EVERYTHING, Outcome
from kpatch.errors import UnsupportedError
from kpatch.libraries.launches import KernelCode, Launch, Memory, Tuning, watchers

if TYPE_CHECKING:
    from kpatch.emulator.device import Device
    from kpatch.emulator.host.tensors import Registry
    from kpatch.emulator.kernel import KernelLaunch
    from kpatch.emulator.memory import Argument, Tensor


class LaunchRunner:
    def __init__(self, arch: str = "", device: Callable[[], Device] | None = None) -> None:
        """Without a device, kernels run on the GPU as usual."""
        self.arch, self._device = arch, device

    @property
    def is_emulated(self) -> bool:
        return self._device is not None

    @functools.cached_property
    def tensors(self) -> Registry:
        from kpatch.emulator.host.tensors import Registry

        return Registry()

    def pointer(self, address: int, name: str, kernel: str) -> Argument:
        pointer = self.tensors.resolve(address, name)
        if pointer is None and address and self.is_emulated:
            raise UnsupportedError(f"{kernel} was given a pointer, {name}, that is in no live torch tensor")
        return pointer or 0

    def emulate(self, code: KernelCode, launch: KernelLaunch, tuning: Tuning | None = None) -> None:
        assert self._device
        launch = dataclasses.replace(launch, other_tensors=self.tensors.live_tensors)
        if not watchers():
            self._device().run(launch)
            return
        memory = self._memory([*launch.seen.slots, *launch.foreign_tensors], launch.written_tensors)
        shown = Launch(code, launch.grid, launch.block, launch.dynamic_lds, memory, tuning)
        portions = [watcher.before(shown) for watcher in watchers()]
        limited = [each for each in portions if each.workgroups is not None]
        portion = min(limited, key=lambda each: each.workgroups or 0, default=EVERYTHING)
        _tell_watchers(shown, self._device().run(launch, portion))

    def run_on_gpu(self, launches: Sequence[Launch], arguments: Sequence[Argument], run: Callable[[], object]) -> None:
        """`run` makes all the launches at once."""
        tensors = list(dict.fromkeys(each.tensor for each in arguments if not isinstance(each, int)))
        memory = self._memory(tensors, tensors) if watchers() else ()
        launches = [dataclasses.replace(each, memory=memory) for each in launches]
        for launch in launches:
            for watcher in watchers():
                watcher.before(launch)
        run()
        for launch in launches:
            _tell_watchers(launch, None)

    def _memory(self, tensors: Sequence[Tensor], written: Collection[Tensor]) -> tuple[Memory, ...]:
        return tuple(
            Memory(each.name, each.address, each.size, each in written, self.tensors.flat_view(each))
            for each in tensors
        )


def _tell_watchers(launch: Launch, outcome: Outcome | None) -> None:
    for watcher in watchers():
        watcher.after(launch, outcome)
