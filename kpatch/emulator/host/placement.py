"""Keeps track of which tensors a program has put on the GPU. All of them are really in the CPU's memory.

The mark is on the storage, so that views share it. As in torch, a result is where the operands are.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode

from kpatch.emulator.host import gpu_operations

GPU, _CPU = torch.device("cuda", 0), torch.device("cpu")

_MARK = "kpatch_is_on_gpu"
_GETTERS: dict[object, object] = {
    torch.Tensor.device.__get__: GPU,
    torch.Tensor.is_cuda.__get__: True,
    torch.Tensor.is_cpu.__get__: False,
    torch.Tensor.get_device: 0,
}
"""What a tensor on the GPU answers."""
_ONLY_NAME_A_DEVICE = (torch.device, torch._C._nn._parse_to)
_MAY_SHARE_WITH_ARRAYS = (torch.as_tensor, torch.asarray)


class _State(threading.local):
    is_in_backward = False


_state = _State()
_installations: list[object] = []


def adopt(tensor: torch.Tensor) -> torch.Tensor:
    """Puts a tensor on the GPU without a copy, and returns it."""
    storage = _storage_of(tensor)
    if storage is not None:
        setattr(storage, _MARK, True)
    return tensor


def is_on_gpu(tensor: torch.Tensor) -> bool:
    storage = _storage_of(tensor)
    if storage is None:
        return False
    return _state.is_in_backward or hasattr(storage, _MARK)  # Autograd makes its gradients out of sight, in C++.


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """None for a tensor without memory of its own, such as a meta or sparse one."""
    with torch._C.DisableTorchFunction():
        if not tensor.is_cpu or tensor.layout != torch.strided or not torch._C._has_storage(tensor):
            return None
        return tensor.untyped_storage()


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            if not isinstance(item, (int, float)):
                yield from tensors_in(item)


def _names_gpu(device: Any) -> bool:
    return isinstance(device, int) or str(device).startswith("cuda")


class _Placement(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function in _GETTERS and is_on_gpu(args[0]):
            return _GETTERS[function]
        if function in _ONLY_NAME_A_DEVICE:
            return function(*args, **kwargs)
        if function is torch.Tensor.pin_memory:
            return args[0].clone()
        if function in (torch.Tensor.cuda, torch.Tensor.cpu):
            target = GPU if function is torch.Tensor.cuda else _CPU
            function, args, kwargs = torch.Tensor.to, (args[0], target), {}
        kwargs.pop("pin_memory", None)

        args, wants_gpu = _redirect_to_cpu(function, args, kwargs)
        operands = [*tensors_in(args), *tensors_in(tuple(kwargs.values()))]
        if wants_gpu is None:
            return _place_like_operands(function, args, kwargs, operands)
        return _place_as_asked(function, args, kwargs, operands, wants_gpu)


def _redirect_to_cpu(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, bool | None]:
    """The arguments with the CPU in the place of the GPU, and whether they ask for the GPU; None if they do not say."""
    if function in (torch.Tensor.to, torch.Tensor.type_as) and len(args) > 1:
        target = args[1]
        if isinstance(target, torch.Tensor):
            return args, is_on_gpu(target)
        if isinstance(target, (int, str, torch.device)):
            wants_gpu = _names_gpu(target)
            return (args[0], _CPU if wants_gpu else target, *args[2:]), wants_gpu

    device = kwargs.get("device")
    if device is None and function in torch.utils._device._device_constructors():
        device = torch.utils._device.CURRENT_DEVICE  # From set_default_device or `with torch.device(...)`
    if device is None:
        return args, None
    wants_gpu = _names_gpu(device)
    if wants_gpu:
        kwargs["device"] = _CPU
    return args, wants_gpu


def _place_like_operands(function: Callable[..., Any], args: Any, kwargs: Any, operands: list[torch.Tensor]) -> Any:
    on_host = [each for each in operands if not is_on_gpu(each)]
    if len(on_host) == len(operands):
        return function(*args, **kwargs)
    result = gpu_operations.run(function, args, kwargs)
    for tensor in tensors_in(result):
        if not _shares_memory(tensor, on_host):  # As in `host.copy_(device)`
            adopt(tensor)
    return result


def _place_as_asked(
    function: Callable[..., Any], args: Any, kwargs: Any, operands: list[torch.Tensor], wants_gpu: bool
) -> Any:
    """Where torch has seen no need to copy, because it is all one memory, the copy is made here."""
    result = gpu_operations.run(function, args, kwargs)
    if not isinstance(result, torch.Tensor):
        return result
    elsewhere = [each for each in operands if is_on_gpu(each) != wants_gpu]
    may_be_array = wants_gpu and not operands and function in _MAY_SHARE_WITH_ARRAYS
    if may_be_array or _shares_memory(result, elsewhere):
        result = gpu_operations.run(torch.Tensor.clone, (result,), {})
    if wants_gpu:
        adopt(result)
    return result


def _shares_memory(tensor: torch.Tensor, others: list[torch.Tensor]) -> bool:
    if not others:
        return False
    storage = _storage_of(tensor)
    return storage is not None and any(_storage_of(other) is storage for other in others)


def tracking(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that torch or a new thread calls: there, no mode of the caller's is in force."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not _installations:
            return function(*args, **kwargs)
        with _Placement():
            return function(*args, **kwargs)

    return call


def kept_in_files() -> contextlib.AbstractContextManager[object]:
    """`torch.save` notes that a tensor is on the GPU, and `torch.load` can put one there."""

    def location_of(storage: Any) -> str | None:
        return str(GPU) if hasattr(getattr(storage, "_untyped_storage", storage), _MARK) else None

    def restore(storage: Any, location: str) -> Any:
        if not _names_gpu(location):
            return None
        setattr(storage, _MARK, True)
        return storage

    registry = [(0, location_of, restore), *torch.serialization._package_registry]
    return mock.patch.object(torch.serialization, "_package_registry", registry)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    run_backward = tracking(torch.autograd._engine_run_backward)

    def run_backward_on_gpu(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(_state, "is_in_backward", any(is_on_gpu(each) for each in tensors_in(outputs))):
            return run_backward(outputs, *args, **kwargs)

    start_thread = tracking(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]
    with (
        mock.patch.object(torch.autograd, "_engine_run_backward", run_backward_on_gpu),
        mock.patch.object(threading.Thread, "_bootstrap_inner", start_thread),
        _Placement() as mode,
    ):
        _installations.append(mode)
        try:
            yield
        finally:
            _installations.remove(mode)
