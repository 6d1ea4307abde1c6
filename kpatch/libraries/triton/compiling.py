"""Keeps torch.compile from passing over the guard on a Triton kernel.

It would compile the kernel from its source, which is the original's, and never launch it. So such a kernel breaks
the graph and is launched as usual. With `fullgraph=True` that is an error.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from kpatch.process.after_import import when_imported

_TORCH_MODULE = "torch._higher_order_ops.triton_kernel_wrap"


@functools.cache
def break_graphs_at_guarded_kernels() -> None:
    when_imported(_TORCH_MODULE, _replace_registration)


def _replace_registration() -> None:
    table_class = sys.modules[_TORCH_MODULE].KernelSideTable
    stock = table_class.add_kernel

    def add_kernel(table: Any, kernel: Any) -> int:
        if _is_guarded(kernel):
            from torch._dynamo.exc import Unsupported

            raise Unsupported(
                "kpatch: a guard or a wrapper on this Triton kernel acts when the kernel is launched, which a graph "
                "never does; patch the kernel without a guard, and test a constexpr in the new code"
            )
        return stock(table, kernel)

    table_class.add_kernel = add_kernel


def _is_guarded(kernel: Any) -> bool:
    """A rendering gives such a kernel a subclass of the same name. An autotuner holds its kernel as `fn`."""
    while hasattr(kernel, "fn"):
        kind = type(kernel)
        if kind.__name__ == kind.__mro__[1].__name__:
            return True
        kernel = kernel.fn
    return False
