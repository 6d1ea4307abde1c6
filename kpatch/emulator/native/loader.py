"""Gives each routine an address. Its machine code is compiled once for each CPU and kept in the cache."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import llvmlite
from llvmlite import binding

from kpatch import cache
from kpatch.errors import log

Routine = tuple[Any, ...]
"""A routine by itself, or a function that makes one followed by its arguments."""

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
"""A call through it releases the GIL."""

_lock = threading.Lock()


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_default_triple()
    return target.create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=3, jit=True
    )


@functools.cache
def _engine() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


@functools.cache
def _version() -> str:
    return cache.digest(
        (cache.code_version("emulator/native"), llvmlite.__version__, binding.get_host_cpu_features().flatten())
    )


@functools.cache
def _announce() -> None:
    log("compiling the emulator's routines for this CPU; each is compiled once, and later runs find it cached")


def _name(part: Any) -> Any:
    return f"{part.__module__}.{part.__qualname__}" if callable(part) else part


@functools.cache
def address_of(routine: Routine) -> int:
    symbol = f"kpatch_{cache.digest([*map(_name, routine)])}"

    def compile_routine() -> bytes:
        _announce()
        from kpatch.emulator.native import codegen

        function, *arguments = routine
        return codegen.object_code(function(*arguments) if arguments else function, symbol, _machine())

    with _lock:
        engine = _engine()
        if not engine.get_function_address(symbol):
            engine.add_object_file(binding.ObjectFileRef.from_data(cache.cached((symbol, _version()), compile_routine)))
            engine.finalize_object()
        return engine.get_function_address(symbol)


def function_of(routine: Routine) -> Callable[[int, int], int]:
    return SIGNATURE(address_of(routine))
