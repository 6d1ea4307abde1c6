"""FlyDSL's compiler, stopped short of the linker: it needs no ROCm up to there."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flydsl._mlir import ir
from flydsl.compiler import jit_function
from flydsl.compiler.backends import get_backend
from flydsl.compiler.kernel_function import CompilationContext

from kpatch import cache
from kpatch.emulator.machine_code import CompileError, MachineCode
from kpatch.libraries.flydsl import assembler, llvm_text
from kpatch.libraries.flydsl.llvm_text import LlvmText
from kpatch.libraries.launches import Span

if TYPE_CHECKING:
    from kpatch.emulator.ir.module import Module
    from kpatch.emulator.kernel import Kernel


@dataclass(eq=False)
class Lowered:
    """A launcher and its kernels in the `llvm` and `rocdl` dialects."""

    text: str
    located_text: str
    """The same with source locations."""
    binary_pass: str
    options: dict[str, object]

    @functools.cached_property
    def arch(self) -> str:
        found = re.search(r'#rocdl\.target<[^>]*chip = "(\w+)', self.text)
        return found[1] if found else ""

    @functools.cached_property
    def codes(self) -> dict[str, FlyDslCode]:
        names = re.findall(r'gpu\.launch_func .*?::@"?([^\s"]+)', self.text)
        return {name: FlyDslCode(name, self) for name in names}

    @functools.cached_property
    def assembly(self) -> str:
        return assembler.assembly(self.text, self.binary_pass, self.options)

    @functools.cached_property
    def llvm(self) -> LlvmText:
        def translate() -> tuple[Any, ...]:
            with jit_function._create_mlir_context():
                return tuple(llvm_text.translate(self.located_text, list(self.codes)))

        key = ("llvm", self.located_text, assembler.flydsl_identity(), cache.code_version("libraries/flydsl"))
        return LlvmText(*cache.cached(key, translate))

    @functools.cached_property
    def kernels(self) -> Module:
        return self.llvm.module(self.llvm.kernels)


class FlyDslCode:
    def __init__(self, name: str, lowered: Lowered) -> None:
        self.name, self._lowered = name, lowered
        self.machine_code = functools.cache(self._read_machine_code)

    def source_read(self) -> frozenset[Span]:
        return frozenset()

    def _read_machine_code(self) -> MachineCode:
        try:
            return MachineCode.read(self._lowered.assembly, self.name)
        except CompileError as error:
            raise CompileError(f"{self.name} cannot be compiled for {self._lowered.arch}: {error}") from None

    @functools.cached_property
    def kernel(self) -> Kernel:
        from kpatch.emulator.kernel import Kernel

        machine_code = self.machine_code()
        return Kernel(self._lowered.kernels, machine_code, self._lowered.arch)


def lower(traced: Any, config: Any = None, arch: str = "") -> Lowered:
    """Takes what `MlirCompiler.compile` is given: a module up to flydsl 0.3, and later its text and a pipeline."""
    hints = CompilationContext.get_compile_hints()
    if config is None:
        traced.operation.verify()
        traced = traced.operation.get_asm(enable_debug_info=True, assume_verified=True)
        backend = get_backend(arch=arch)
        *passes, binary_pass = backend.pipeline_fragments(compile_hints=hints)
        if hasattr(backend, "lower_compile_hints"):
            hinted = ir.Module.parse(traced)
            backend.lower_compile_hints(hinted, compile_hints=hints)
            traced = hinted.operation.get_asm(enable_debug_info=True, assume_verified=True)
    else:
        *passes, binary_pass = config.fragments

    def run_passes() -> tuple[str, str]:
        assembler.start_early()
        module = ir.Module.parse(traced)
        llvm_text.run_passes(module, *passes)
        text = module.operation.get_asm(assume_verified=True)
        return text, module.operation.get_asm(enable_debug_info=True, assume_verified=True)

    text, located_text = cache.cached(("lowered", traced, passes, assembler.flydsl_identity()), run_passes)
    return Lowered(text, located_text, binary_pass, dict(hints.get("llvm_options") or {}))
