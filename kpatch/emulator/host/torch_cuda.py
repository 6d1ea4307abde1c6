"""Lets a program that is written for `device="cuda"` run on CPU tensors."""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import torch

from kpatch.emulator.cards import CARDS
from kpatch.emulator.host import custom_ops, placement
from kpatch.errors import UnsupportedError

_MEMORY_BYTES = 8 << 30
_WITHOUT_EFFECT = ("init", "synchronize", "empty_cache", "set_device", "set_stream", "reset_peak_memory_stats")
_MEMORY_COUNTERS = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")


@contextlib.contextmanager
def disguise_cpu(arch: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # FlyDSL knows streams by this very class, so it is changed in place.
        stack.enter_context(mock.patch.multiple(torch.cuda.Stream, create=True, **_stream_members()))
        stack.enter_context(mock.patch.multiple(torch.cuda, **_cuda_members(arch)))
        stack.enter_context(mock.patch.object(torch, "Generator", _Generator))
        stack.enter_context(mock.patch.object(torch, "compile", _uncompiled))
        stack.enter_context(mock.patch.object(torch.Tensor, "record_stream", _always(None)))
        stack.enter_context(_autocast_on_cpu())
        stack.enter_context(placement.kept_in_files())
        stack.enter_context(custom_ops.installed())
        stack.enter_context(placement.installed())
        yield


def _cuda_members(arch: str) -> dict[str, Any]:
    card = CARDS[arch]
    properties = SimpleNamespace(
        name=f"{card.name} (emulated)",
        gcnArchName=f"{arch}:sramecc+:xnack-",
        multi_processor_count=card.compute_units,
        major=card.version[0],
        minor=card.version[1],
        warp_size=64,
        max_threads_per_multi_processor=2048,
        total_memory=_MEMORY_BYTES,
        L2_cache_size=4 << 20,
    )
    stream = torch.cuda.Stream()
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "current_stream": stream,
        "default_stream": stream,
        "get_device_properties": properties,
        "get_device_name": properties.name,
        "get_device_capability": card.version,
        "is_current_stream_capturing": False,
        "is_bf16_supported": True,
        "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
        **dict.fromkeys(_MEMORY_COUNTERS, 0),
        **dict.fromkeys(_WITHOUT_EFFECT),
    }
    return {
        **{name: _always(answer) for name, answer in answers.items()},
        "default_generators": (torch.default_generator,),
        "manual_seed": _seed,
        "manual_seed_all": _seed,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
        "device": _Selection,
        "stream": _Selection,
        "Event": _Event,
        "CUDAGraph": _refuse_graph,
    }


def _stream_members() -> dict[str, Any]:
    return {
        "__new__": _blank_instance,
        "__init__": _always(None),
        "__repr__": _always("<emulated stream>"),
        "__eq__": lambda self, other: self is other,
        "__hash__": object.__hash__,
        "cuda_stream": 0,
        "device": placement.GPU,
        "query": _always(True),
        "record_event": _record_event,
        "synchronize": _always(None),
        "wait_event": _always(None),
        "wait_stream": _always(None),
    }


def _always(answer: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _blank_instance(cls: type, *args: Any, **kwargs: Any) -> Any:
    """In a CUDA or ROCm build of torch, a stream's own `__new__` asks the driver."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_ssize_t)
    return prototype(("PyType_GenericAlloc", ctypes.pythonapi))(cls, 0)


def _seed(seed: int) -> None:
    """The GPU draws its random numbers from the CPU's generator."""
    torch.default_generator.manual_seed(int(seed))


def _uncompiled(model: Any = None, **options: Any) -> Any:
    """torch.compile would build for the CPU, where the tensors really are, so the function runs as it is written."""
    if model is None:
        return _uncompiled
    return model


def _autocast_on_cpu() -> contextlib.AbstractContextManager[object]:
    initialise = torch.autocast.__init__

    def on_cpu(autocast: Any, device_type: str, dtype: Any = None, *args: object, **kwargs: object) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        initialise(autocast, device_type, dtype, *args, **kwargs)

    return mock.patch.object(torch.autocast, "__init__", on_cpu)


def _refuse_graph(*args: object, **kwargs: object) -> NoReturn:
    raise UnsupportedError("the emulator does not capture graphs")


class _Selection(contextlib.nullcontext[None]):
    """Of a device or a stream, where there is only one."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


class _Event:
    """Times the emulation, which says nothing about a GPU. Every launch has ended when it returns."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return 1000 * (end._time - self._time)

    query = _always(True)
    wait = _always(None)
    synchronize = _always(None)


def _record_event(stream: object, event: _Event | None = None) -> _Event:
    event = event or _Event()
    event.record(stream)
    return event


class _Generator(torch.Generator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls, "cpu")
