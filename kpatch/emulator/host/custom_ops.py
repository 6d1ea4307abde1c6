"""Lets a custom op of torch's, written in Python, run its GPU implementation and use `device="cuda"` inside."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from kpatch.emulator.host import placement

_TORCHS_OWN_NAMESPACES = ("aten", "prims", "inductor", "quantized", "_c10d_functional")
_FOR_ANY_DEVICE = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


class _Implementations:
    """Torch sees only CPU tensors, so this stands in the CPU's place and picks as torch would have."""

    def __init__(self) -> None:
        self.by_key: dict[str, Callable[..., Any]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = placement.tensors_in((*args, *kwargs.values()))
        wanted = "CUDA" if any(placement.is_on_gpu(each) for each in tensors) else "CPU"
        if wanted == "CUDA" and wanted not in self.by_key:
            raise NotImplementedError("this custom op has no implementation for tensors on the GPU")
        # Host tensors will do for a GPU's op, as they do for a kernel.
        function = self.by_key.get(wanted) or self.by_key["CUDA"]
        return function(*args, **kwargs)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """It acts on the ops that are registered in the block."""
    declare, register = torch.library.Library.define, torch.library.Library.impl

    def define(library: Any, schema: str, *args: Any, **options: Any) -> Any:
        """aiter v0.1.14 repeats the namespace, at which a torch newer than its own prints a traceback on exit."""
        return declare(library, schema.removeprefix(f"{library.ns}::"), *args, **options)

    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        is_ours = library.ns not in _TORCHS_OWN_NAMESPACES and fn is not torch.library.fallthrough_kernel
        is_ours &= not isinstance(fn, _Implementations)  # An emulation inside this one has seen to it.
        if is_ours and key in _FOR_ANY_DEVICE:
            register(library, op_name, placement.tracking(fn), dispatch_key, **options)
        elif is_ours and key in ("CPU", "CUDA"):
            by_op = vars(library).setdefault("kpatch_implementations", {})
            if op_name not in by_op:
                by_op[op_name] = _Implementations()
                register(library, op_name, by_op[op_name], "CPU", **options)
            by_op[op_name].by_key[key] = placement.tracking(fn)
        else:
            register(library, op_name, fn, dispatch_key, **options)

    with mock.patch.multiple(torch.library.Library, define=define, impl=impl):
        yield
