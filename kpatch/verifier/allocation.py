"""How torch fills new tensors while a side runs."""

from __future__ import annotations

import contextlib
import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from kpatch.emulator.host import gpu_operations
from kpatch.emulator.host.placement import adopt

HUGE_BYTES = 256 << 20


@contextlib.contextmanager
def poisoning_empty_tensors(is_gpu: bool) -> Iterator[None]:
    """`torch.empty` gives NaN, so that an output which nothing wrote is the same in every run, and says nothing."""
    with contextlib.ExitStack() as stack:
        # The public function also imports torch's compiler, which takes seconds.
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        stack.callback(torch._C._set_deterministic_algorithms, False)
        if is_gpu:  # In that mode torch refuses to allocate fp4. Emulation has its own way round that.
            stack.enter_context(mock.patch.object(torch, "empty", _also_for_fp4(torch.empty)))
            stack.enter_context(mock.patch.object(torch, "empty_like", _also_for_fp4(torch.empty_like)))
        yield


def _also_for_fp4(allocate: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda *args, **kwargs: gpu_operations.run(allocate, args, kwargs)


class UntouchedHugeTensors(TorchFunctionMode):
    """Under emulation, a new tensor of gigabytes takes memory only where it is written."""

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function not in (torch.zeros, torch.empty) or kwargs.keys() - {"dtype", "device"}:
            return function(*args, **kwargs)
        shape = args
        if len(args) == 1 and not isinstance(args[0], int):
            shape = args[0]
        dtype = kwargs.get("dtype") or torch.get_default_dtype()
        size = math.prod(shape) * dtype.itemsize
        if size < HUGE_BYTES or str(kwargs.get("device")) == "meta":
            return function(*args, **kwargs)
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        tensor = torch.frombuffer(pages, dtype=torch.uint8).view(dtype).view(*shape)
        if str(kwargs.get("device")).startswith("cuda"):
            return adopt(tensor)
        return tensor
