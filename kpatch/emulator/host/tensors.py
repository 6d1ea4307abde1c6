"""Maps the raw addresses that kernels are given back to torch tensors."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from kpatch.emulator.memory import Pointer, Tensor

_LOWEST_ADDRESS = 1 << 20
_LAUNCHES_BETWEEN_SWEEPS = 64


class _Span(NamedTuple):
    size: int
    dtype: torch.dtype
    storage: StorageWeakRef
    launch: int
    """How many launches there had been when its address was taken."""


def _extent(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    return max(last + 1, 0) * tensor.element_size()


class Registry:
    """Notes each tensor whose address is taken. It keeps none alive."""

    def __init__(self) -> None:
        self._spans: dict[int, _Span] = {}
        self._launch = 0
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        data_ptr = torch.Tensor.data_ptr

        def noting(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
                with torch._C.DisableTorchFunction():
                    self._note(data_ptr(tensor), tensor)
                    return method(tensor, *args, **kwargs)

            return call

        with mock.patch.multiple(torch.Tensor, data_ptr=noting(data_ptr), __dlpack__=noting(torch.Tensor.__dlpack__)):
            yield

    def _note(self, address: int, tensor: torch.Tensor) -> None:
        if not address:
            return
        span = _Span(_extent(tensor), tensor.dtype, StorageWeakRef(tensor.untyped_storage()), self._launch)
        with self._lock:
            known = self._spans.get(address)
            # Two views with one address cannot be told apart in a launch, so the longer one counts.
            if not (known and known.launch == span.launch and known.size > span.size and not known.storage.expired()):
                self._spans[address] = span

    def start_of(self, tensor: object, name: str) -> Pointer | None:
        """For an argument that comes as a tensor, whatever other views share its address. None for anything else."""
        if not isinstance(tensor, torch.Tensor) or not tensor.data_ptr():
            return None
        with torch._C.DisableTorchFunction():
            return Pointer(Tensor(name, tensor.data_ptr(), _extent(tensor)))

    def resolve(self, address: int, name: str) -> Pointer | None:
        """The live tensor that starts at an address or, after arithmetic on the host, the largest that holds it."""
        if address < _LOWEST_ADDRESS:
            return None
        span = self._spans.get(address)
        if span and not span.storage.expired():
            return Pointer(Tensor(name, address, span.size))
        holders = [each for each in self.live_tensors() if each.address < address < each.address + each.size]
        if not holders:
            return None
        return Pointer(holders[-1]._replace(name=name), address - holders[-1].address)

    def live_tensors(self) -> list[Tensor]:
        """The smallest first."""
        self._forget_dead()
        with self._lock:
            tensors = [Tensor("a tensor known by its address", start, span.size) for start, span in self._spans.items()]
        return sorted(tensors, key=lambda each: each.size)

    def flat_view(self, tensor: Tensor) -> torch.Tensor | None:
        """A torch tensor over the same memory, or None if that has been freed."""
        span = self._spans.get(tensor.address)
        storage = span and torch.UntypedStorage._new_with_weak_ptr(span.storage.cdata)
        if span is None or storage is None:
            return None
        with torch._C.DisableTorchFunction():
            start = tensor.address - storage.data_ptr()
            everything = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            return everything[start : start + tensor.size].view(span.dtype)

    def next_launch(self) -> None:
        self._launch += 1
        if self._launch % _LAUNCHES_BETWEEN_SWEEPS == 0:
            self._forget_dead()

    def _forget_dead(self) -> None:
        with self._lock:
            self._spans = {address: span for address, span in self._spans.items() if not span.storage.expired()}
