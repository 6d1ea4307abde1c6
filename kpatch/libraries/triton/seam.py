"""Where kpatch enters Triton's JIT."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from kpatch import cache


@contextlib.contextmanager
def pretend_driver(arch: str) -> Iterator[None]:
    """Answers what libraries ask Triton about the GPU when they are imported. Kernels go to Triton's interpreter."""
    from unittest import mock

    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    stand_in = SimpleNamespace(
        get_current_target=lambda: GPUTarget("hip", arch, 64),
        get_current_device=lambda: 0,
        get_active_torch_device=lambda: sys.modules["torch"].device("cuda", 0),
        get_benchmarker=lambda: lambda call, quantiles=(0,), **options: [0.0] * len(quantiles),
    )
    with mock.patch.object(driver, "_active", stand_in):
        yield


def watch_launches(note: Callable[[str], object]) -> None:
    """Report a digest of each launch's code and grid: the compiler's output, or for the interpreter the syntax tree."""
    from triton.runtime import interpreter, jit

    def watch(owner: Any, method: str, describe: Callable[..., object]) -> None:
        stock = getattr(owner, method)

        def call(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            result = stock(kernel, *args, **kwargs)
            grid = kwargs.get("grid")
            note(cache.digest((describe(kernel, result, [*args, *kwargs.values()]), None if callable(grid) else grid)))
            return result

        setattr(owner, method, call)

    def compiled(kernel: Any, result: Any, values: list[Any]) -> object:
        assembly = result.asm.get("amdgcn") or result.asm["ptx"]
        code = re.split(r"\.section\s+\.debug|\.amdgpu_metadata", assembly)[0].replace(result.name, "")
        return re.sub(
            r"(?m)^\s*(\.loc|\.file|\$L__tmp|\.Ltmp).*\n|(//|; ).*", "", code
        ).split(), result.metadata.num_warps

    def interpreted(kernel: Any, result: Any, values: list[Any]) -> object:
        return _tree_digest(kernel.fn), [each for each in values if isinstance(each, (int, float, str))]

    watch(jit.JITFunction, "run", compiled)
    watch(interpreter.InterpretedFunction, "run", interpreted)
    watch(interpreter.InterpretedFunction, "__call__", lambda kernel, *_: _tree_digest(kernel.fn))


@functools.cache
def _tree_digest(function: Any) -> str:
    return cache.digest(ast.dump(ast.parse(textwrap.dedent(inspect.getsource(function)))))
