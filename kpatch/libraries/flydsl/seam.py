"""Where kpatch enters FlyDSL's JIT: to see the code of each launch and, when emulating, to run it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import Any
from unittest import mock

from flydsl._mlir import ir as mlir
from flydsl.compiler import jit_function
from flydsl.expr import meta

from kpatch.emulator import ir
from kpatch.emulator.device import Argument, Device
from kpatch.emulator.host.tensors import Registry
from kpatch.errors import UnsupportedError
from kpatch.libraries.flydsl import compiler
from kpatch.libraries.flydsl.compiler import Lowered
from kpatch.libraries.flydsl.mlir import read_module

_TRACEBACK_DEPTH = 8


class Seam:
    """Without a device, kernels run on the GPU as usual."""

    current: Seam | None = None

    def __init__(self, device: Device | None = None, tensors: Registry | None = None, arch: str = "") -> None:
        self.device, self.tensors, self.arch = device, tensors, arch
        self.launched: dict[Lowered, str] = {}
        """The code of each launcher that was called, and its name."""
        self.runs_kernels = True

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        stock_compile, stock_convert = jit_function.MlirCompiler.compile, jit_function.convert_to_jit_arguments

        def convert(*args: Any) -> Any:
            names, arguments, *_ = result = stock_convert(*args)
            kinds = [str(jit_function.get_ir_types([each])[:1]) for each in arguments[: len(names)]]
            _tracing.pointer_names = [
                name for name, kind in zip(names, kinds) if any(word in kind for word in ("memref", "ptr", "token"))
            ]
            _tracing.integer_names = [name for name, kind in zip(names, kinds) if "(i64)" in kind]
            return result

        def compile_module(traced: Any, **options: Any) -> Any:
            module, _tracing.lowered = compiler.lower(traced, options.get("config"), options.get("arch", ""))
            return module if self.device else stock_compile(traced, **options)

        with contextlib.ExitStack() as stack:
            # A cached binary has no IR to emulate or compare, and what is compiled here must not reach the cache.
            stack.enter_context(mock.patch.multiple(type(jit_function.env.runtime), enable_cache=False, run_only=False))
            stack.enter_context(mock.patch.object(jit_function.MlirCompiler, "compile", staticmethod(compile_module)))
            stack.enter_context(
                mock.patch.multiple(jit_function, CompiledArtifact=_Artifact, convert_to_jit_arguments=convert)
            )
            stack.enter_context(mock.patch.object(meta, "inspect", _QuickInspect(), create=True))
            stack.enter_context(mock.patch.object(Seam, "current", self))
            if self.device:  # FlyDSL gives raw MLIR ops no line of their own.
                stack.enter_context(mlir.loc_tracebacks(max_depth=_TRACEBACK_DEPTH))
            yield


_tracing = threading.local()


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
        assert Seam.current
        self._kpatch = _Launcher(name, _tracing.lowered, module, Seam.current)
        super().__init__(module, name, *args, **kwargs)

    def _get_func_exe(self) -> Callable[[Any], None]:
        launcher = self._kpatch
        run = launcher.emulate if launcher.arch else super()._get_func_exe()

        def call(packed: Any) -> None:
            if Seam.current:
                Seam.current.launched[launcher.lowered] = launcher.name
            if not Seam.current or Seam.current.runs_kernels:
                run(packed)

        return call


class _Launcher:
    def __init__(self, name: str, lowered: Lowered, module: Any, seam: Seam) -> None:
        self.name, self.lowered = name, lowered
        self.arch, self._mlir = seam.arch, module
        self._names = {"ptr": _tracing.pointer_names, "i64": _tracing.integer_names}

    @functools.cached_property
    def module(self) -> ir.Module:
        return read_module(self._mlir, self.arch)

    def emulate(self, packed: Any) -> None:
        """`packed` holds the address of each of the launcher's arguments."""
        seam = Seam.current
        if not (seam and seam.device and seam.tensors):
            raise UnsupportedError(f"{self.name} was compiled for the emulator, which is no longer on")
        names = {kind: iter(each) for kind, each in self._names.items()}
        arguments: list[Argument] = []
        for address, parameter in zip(packed, self.module.functions[self.name].blocks[0].arguments):
            scalars = _scalars_at(address, parameter.type)
            kind = parameter.type.name[:3]
            pointer = seam.tensors.resolve(scalars[0], next(names[kind], "an argument")) if kind in names else None
            if kind == "ptr" and scalars[0] and not pointer:
                raise UnsupportedError(f"{self.name} was given a pointer that is in no live torch tensor")
            arguments.append(pointer or scalars)
        seam.tensors.next_launch()
        seam.device.call(self.module, self.name, arguments)


def _scalars_at(address: int, kind: ir.Type) -> list[int]:
    if kind.name:
        return [int.from_bytes(ctypes.string_at(address, kind.size), "little") & (1 << ir.bits_of(kind.name)) - 1]
    return [
        each for member, offset in zip(kind.members, kind.offsets) for each in _scalars_at(address + offset, member)
    ]
