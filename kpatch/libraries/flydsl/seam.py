"""Where kpatch enters FlyDSL's JIT: to see the code of each launch and, when emulating, to run it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any
from unittest import mock

from flydsl._mlir import ir as mlir
from flydsl.compiler import jit_function
from flydsl.expr import meta

from kpatch.emulator.ir.types import IrType
from kpatch.errors import UnsupportedError
from kpatch.libraries.flydsl import compiler
from kpatch.libraries.launches import Launch
from kpatch.libraries.runner import LaunchRunner

if TYPE_CHECKING:
    from kpatch.emulator.ir.module import Module
    from kpatch.emulator.launcher import Launcher
    from kpatch.emulator.memory import Argument

_TRACEBACK_DEPTH = 12
_POINTER_TYPES = ("memref", "ptr", "token")


class _Tracing(threading.local):
    """What the steps of one compilation hand on to each other."""

    pointer_names: list[str]
    integer_names: list[str]
    lowered: compiler.Lowered


_tracing = _Tracing()
_runners: list[LaunchRunner] = []


@contextlib.contextmanager
def installed(runner: LaunchRunner) -> Iterator[None]:
    stock_compile, stock_convert = jit_function.MlirCompiler.compile, jit_function.convert_to_jit_arguments

    def convert(*args: Any) -> Any:
        names, arguments, *_ = result = stock_convert(*args)
        _tracing.pointer_names, _tracing.integer_names = [], []
        for name, argument in zip(names, arguments):
            kind = str(jit_function.get_ir_types([argument])[:1])
            if any(word in kind for word in _POINTER_TYPES):
                _tracing.pointer_names.append(name)
            elif "(i64)" in kind:
                _tracing.integer_names.append(name)
        return result

    def compile_module(traced: Any, **options: Any) -> Any:
        _tracing.lowered = compiler.lower(traced, options.get("config"), options.get("arch", ""))
        if runner.is_emulated:
            return mlir.Module.parse("module {}")
        return stock_compile(traced, **options)

    with contextlib.ExitStack() as stack:
        # A cached binary has no IR to emulate or compare, and what is compiled here must not reach the cache.
        stack.enter_context(mock.patch.multiple(type(jit_function.env.runtime), enable_cache=False, run_only=False))
        stack.enter_context(mock.patch.object(jit_function.MlirCompiler, "compile", staticmethod(compile_module)))
        stack.enter_context(
            mock.patch.multiple(jit_function, CompiledArtifact=_Artifact, convert_to_jit_arguments=convert)
        )
        stack.enter_context(mock.patch.object(meta, "inspect", _QuickInspect(), create=True))
        if runner.is_emulated:  # FlyDSL gives raw MLIR ops no line of their own.
            stack.enter_context(mlir.loc_tracebacks(max_depth=_TRACEBACK_DEPTH))
        _runners.append(runner)
        stack.callback(_runners.remove, runner)
        yield


class _QuickInspect:
    """FlyDSL asks for each op's source text and column, which is a third of the time to trace. A line is enough."""

    def __getattr__(self, name: str) -> Any:
        return getattr(inspect, name)

    @staticmethod
    def getframeinfo(frame: FrameType, context: int = 1) -> SimpleNamespace:
        code = frame.f_code
        return SimpleNamespace(
            filename=code.co_filename, lineno=frame.f_lineno, function=code.co_name, code_context=None
        )


class _Artifact(jit_function.CompiledArtifact):
    def __init__(self, module: Any, name: str, *args: Any, **kwargs: Any) -> None:
        self._kpatch = _Compiled(name, _tracing.lowered, _runners[-1].is_emulated)
        super().__init__(module, name, *args, **kwargs)

    def _get_func_exe(self) -> Callable[[Any], None]:
        if self._kpatch.is_emulated:
            return self._kpatch.emulate
        return functools.partial(self._kpatch.run_on_gpu, super()._get_func_exe())


class _Compiled:
    """A launcher. It is called with `packed`, which holds the address of each of its arguments."""

    def __init__(self, name: str, lowered: compiler.Lowered, is_emulated: bool) -> None:
        self._name, self._lowered, self.is_emulated = name, lowered, is_emulated
        self._pointer_names, self._integer_names = _tracing.pointer_names, _tracing.integer_names

    @functools.cached_property
    def _module(self) -> Module:
        return self._lowered.llvm.module(self._lowered.llvm.launcher)

    @functools.cached_property
    def _parameters(self) -> list[IrType]:
        return [each.type for each in self._module.function(self._name).parameters]

    @functools.cached_property
    def _launcher(self) -> Launcher:
        from kpatch.emulator.launcher import Launcher

        codes = list(self._lowered.codes.values())
        return Launcher(self._module, self._name, lambda number: codes[number].kernel)

    def emulate(self, packed: Any) -> None:
        if not _runners or not _runners[-1].is_emulated:
            raise UnsupportedError(f"{self._name} was compiled for the emulator, which is no longer on")
        runner = _runners[-1]
        for launch in self._launcher.launches(self._arguments(runner, packed)):
            runner.emulate(self._lowered.codes[launch.kernel.name], launch)

    def run_on_gpu(self, run: Callable[[Any], None], packed: Any) -> None:
        if not _runners:
            run(packed)
            return
        launches = [Launch(code, (), (), 0) for code in self._lowered.codes.values()]
        _runners[-1].run_on_gpu(launches, self._arguments(_runners[-1], packed), lambda: run(packed))

    def _arguments(self, runner: LaunchRunner, packed: Any) -> list[Argument]:
        pointer_names, integer_names = iter(self._pointer_names), iter(self._integer_names)
        arguments: list[Argument] = []
        for kind, address in zip(self._parameters, packed):
            scalars = _scalars_at(address, kind)
            if kind.name.startswith("ptr"):
                arguments.append(runner.pointer(scalars[0], next(pointer_names, "an argument"), self._name))
            elif kind.name == "i64":  # It may be an address.
                arguments.append(runner.tensors.resolve(scalars[0], next(integer_names, "an argument")) or scalars[0])
            else:
                arguments += scalars
        runner.tensors.next_launch()
        return arguments


def _scalars_at(address: int, kind: IrType) -> list[int]:
    if kind.name:
        return [int.from_bytes(ctypes.string_at(address, kind.size), "little")]
    scalars = []
    for index in range(kind.member_count):
        scalars += _scalars_at(address + kind.offset_of(index), kind.member(index))
    return scalars
