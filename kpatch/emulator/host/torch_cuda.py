"""Lets a program that is written for `device="cuda"` run on CPU tensors."""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from kpatch.emulator.cards import CARDS
from kpatch.errors import UnsupportedError

_GPU, _CPU = torch.device("cuda", 0), torch.device("cpu")


def _is_gpu(device: object) -> bool:
    return isinstance(device, int) or (isinstance(device, (str, torch.device)) and str(device).startswith("cuda"))


class _OnCpu(TorchFunctionMode):
    """There is one memory, so every tensor says that it is on the GPU, and is made on the CPU."""

    def around(self, function: Any) -> Any:
        """A mode is off inside the calls that it passes on, and a backward pass runs users' code in there."""

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return call

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and function.__self__ in _DISGUISES and not args[0].is_meta:
            return _DISGUISES[function.__self__]
        if name == "get_device":
            return 0
        if name == "cpu":
            return args[0].clone()  # As from a real device, the result is a copy.
        if name in ("cuda", "pin_memory"):
            return args[0]
        if name == "record_stream":
            return None
        if name == "to" and len(args) > 1 and _is_gpu(args[1]):
            args = (args[0], _CPU, *args[2:])
        if function is not torch.device and _is_gpu(kwargs.get("device")):
            kwargs["device"] = _CPU
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)


_DISGUISES = {torch.Tensor.device: _GPU, torch.Tensor.is_cuda: True}


class _Event:
    """Times the emulation, which says nothing about a GPU."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return 1000 * (end._time - self._time)

    def query(self) -> bool:
        return True

    def wait(self, *args: Any) -> None:
        """Every launch has ended when it returns."""

    synchronize = wait


class _Generator(torch.Generator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls, "cpu")


def _allocate(cls: type) -> Any:
    """A blank instance. In a CUDA or ROCm build of torch, a stream's own `__new__` asks the driver."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_ssize_t)
    return prototype(("PyType_GenericAlloc", ctypes.pythonapi))(cls, 0)


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


def _no_graphs(*args: Any, **kwargs: Any) -> None:
    raise UnsupportedError("the emulator does not capture graphs")


@contextlib.contextmanager
def disguise_cpu(arch: str) -> Iterator[None]:
    name, units, version = CARDS[arch]
    properties = SimpleNamespace(
        name=f"{name} (emulated)",
        gcnArchName=f"{arch}:sramecc+:xnack-",
        multi_processor_count=units,
        major=version[0],
        minor=version[1],
        warp_size=64,
        total_memory=8 << 30,
        L2_cache_size=4 << 20,
    )
    # FlyDSL knows streams by this very class, so it is changed in place.
    stream_members = {
        "__new__": lambda cls, *args, **kwargs: _allocate(cls),
        "__init__": _nothing,
        "cuda_stream": 0,
        "device": _GPU,
        "__repr__": lambda self: "<emulated stream>",
        "__eq__": lambda self, other: self is other,
        "__hash__": lambda self: id(self),
        **dict.fromkeys(("synchronize", "wait_stream", "wait_event"), _nothing),
    }
    constants = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": properties,
        "get_device_name": properties.name,
        "get_device_capability": version,
        "is_current_stream_capturing": False,
        "is_bf16_supported": True,
        "mem_get_info": (properties.total_memory,) * 2,
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
        **dict.fromkeys(
            ("synchronize", "empty_cache", "set_device", "manual_seed", "manual_seed_all", "reset_peak_memory_stats")
        ),
        **dict.fromkeys(("stream", "device"), contextlib.nullcontext()),
    }
    set_default_device = torch.set_default_device
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda.Stream, create=True, **stream_members))
        stream = torch.cuda.Stream()
        constants |= dict.fromkeys(("current_stream", "default_stream"), stream)
        functions = {key: lambda *args, value=value, **kwargs: value for key, value in constants.items()}
        replacements: dict[str, Any] = {**functions, "Event": _Event, "CUDAGraph": _no_graphs}
        stack.enter_context(mock.patch.multiple(torch.cuda, **replacements))
        stack.enter_context(mock.patch.object(torch, "Generator", _Generator))
        stack.enter_context(
            mock.patch.object(
                torch, "set_default_device", lambda device: set_default_device(None if _is_gpu(device) else device)
            )
        )
        stack.enter_context(
            mock.patch.object(
                torch.autograd, "_engine_run_backward", _OnCpu().around(torch.autograd._engine_run_backward)
            )
        )
        stack.enter_context(_OnCpu())
        yield


class _Unfilled(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return (torch.empty if function is torch.zeros else function)(*args, **(kwargs or {}))


def without_filling() -> TorchFunctionMode:
    """For a call whose kernels are not run: an output of gigabytes then costs no memory."""
    return _Unfilled()
