"""Maps the raw addresses that kernels are given back to torch tensors."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from kpatch.emulator.buffers import Tensor
from kpatch.emulator.device import Pointer


class _Span(NamedTuple):
    size: int
    storage: Any
    launch: int


class Registry:
    """Notes each tensor whose address is taken. It keeps none alive."""

    def __init__(self) -> None:
        self._spans: dict[int, _Span] = {}
        self._launch = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        data_ptr = torch.Tensor.data_ptr

        def noting(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(tensor: Any, *args: Any, **kwargs: Any) -> Any:
                with torch._C.DisableTorchFunction():
                    self._note(data_ptr(tensor), tensor)
                    return method(tensor, *args, **kwargs)

            return call

        with mock.patch.multiple(torch.Tensor, data_ptr=noting(data_ptr), __dlpack__=noting(torch.Tensor.__dlpack__)):
            yield

    def _note(self, address: int, tensor: Any) -> None:
        if not address:
            return
        last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
        span = _Span((last + 1) * tensor.element_size(), StorageWeakRef(tensor.untyped_storage()), self._launch)
        with self._lock:
            known = self._spans.get(address)
            # Two views with one address cannot be told apart in a launch, so the longer one counts.
            if not (known and known.launch == span.launch and known.size > span.size and not known.storage.expired()):
                self._spans[address] = span

    def resolve(self, address: int, name: str) -> Pointer | None:
        """The live tensor that starts at an address or, after arithmetic on the host, holds it."""
        with self._lock:
            starts = [address] if address in self._spans else []
            starts += sorted(
                (start for start, span in self._spans.items() if start < address < start + span.size),
                key=lambda start: -self._spans[start].size,
            )
            for start in starts:
                if not self._spans[start].storage.expired():
                    return Pointer(Tensor(name, start, self._spans[start].size), address - start)
        return None

    def next_launch(self) -> None:
        with self._lock:
            self._launch += 1
            self._spans = {address: span for address, span in self._spans.items() if not span.storage.expired()}
