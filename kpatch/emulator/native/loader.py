"""Gives each routine an address. Its machine code is compiled once for each CPU and kept in the cache."""

from __future__ import annotations

import ctypes
import functools
import inspect
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from kpatch import cache
from kpatch.emulator.native import cpu, staging
from kpatch.emulator.native.staging import WORD, Value

# A call through it releases the GIL.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_lock = threading.Lock()


class Routine(NamedTuple):
    """Native code that takes two words and returns one."""

    write: Callable[..., None]
    """Is called with the two words, and then with the options."""
    options: tuple[Hashable, ...] = ()


def routine(write: Callable[..., None], *options: Hashable) -> Routine:
    return Routine(write, options)


@functools.cache
def address_of(wanted: Routine) -> int:
    symbol = _symbol(wanted)
    with _lock:
        engine = _engine()
        if not engine.get_function_address(symbol):
            code = cache.cached(symbol, lambda: _compile(wanted, symbol))
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
        return engine.get_function_address(symbol)


@functools.cache
def function_of(wanted: Routine) -> Callable[[int, int], int]:
    return _SIGNATURE(address_of(wanted))


def _symbol(wanted: Routine) -> str:
    return f"kpatch_{cache.digest((_spelt(wanted), _version()))}"


def _spelt(part: object) -> object:
    """With each function replaced by its name."""
    if isinstance(part, tuple):
        return [_spelt(each) for each in part]
    if inspect.isroutine(part):
        return f"{part.__module__}.{part.__qualname__}"
    return part


@functools.cache
def _version() -> str:
    return cache.digest((cache.code_version("emulator/native"), llvmlite.__version__, cpu.name(), cpu.features()))


def _new_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_default_triple()
    return target.create_target_machine(cpu.name(), cpu.features(), opt=2, jit=True)


@functools.cache
def _machine() -> Any:
    return _new_machine()


@functools.cache
def _engine() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine())  # It takes the machine over.


def text_of(wanted: Routine, symbol: str) -> str:
    body = staging.Body()
    token = staging.current.set(body)
    try:
        wanted.write(Value(WORD, "%first"), Value(WORD, "%second"), *wanted.options)
    finally:
        staging.current.reset(token)
    # Without the widths, LLVM splits vectors of 512 bits on some CPUs that have them.
    attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
    header = f"define i64 @{symbol}(i64 %first, i64 %second) {attributes} {{"
    return "\n".join([*sorted(body.declarations), header, *body.variables, *body.lines, "ret i64 0", "}"])


def _compile(wanted: Routine, symbol: str) -> bytes:
    machine = _machine()
    module = binding.parse_assembly(text_of(wanted, symbol))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The code is written in vectors already, so it needs tidying and nothing more.
    passes = binding.create_new_function_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
    passes.run(module.get_function(symbol), builder)
    return machine.emit_object(module)
