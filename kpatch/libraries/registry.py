"""Every kernel library. A new one is a module with `prepare`, and an entry here."""

from collections.abc import Callable

from kpatch.libraries.interface import KernelLibrary


def _flydsl() -> KernelLibrary:
    from kpatch.libraries.flydsl import cache

    return cache


def _triton() -> KernelLibrary:
    from kpatch.libraries.triton import cache

    return cache


LIBRARIES: dict[str, Callable[[], KernelLibrary]] = {
    "flydsl.compiler.jit_function": _flydsl,
    "triton.runtime.jit": _triton,
}
"""By the module whose import calls for each."""
