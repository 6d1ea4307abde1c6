"""FlyDSL's compiler, stopped short of the linker: it needs no ROCm up to there."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from typing import Any

from flydsl._mlir import ir
from flydsl._mlir.passmanager import PassManager
from flydsl.compiler import jit_function
from flydsl.compiler.backends import get_backend
from flydsl.compiler.kernel_function import CompilationContext
from flydsl.compiler.llvm_options import llvm_options

from kpatch import cache

_FIGURES = {
    "VGPRs": r"\.vgpr_count: +(\d+)",
    "SGPRs": r"\.sgpr_count: +(\d+)",
    "spills": r"\.[sv]gpr_spill_count: +(\d+)",
    "LDS bytes": r"\.group_segment_fixed_size: +(\d+)",
}


@dataclass(frozen=True, eq=False)
class Lowered:
    """A launcher and its kernels in the `llvm` and `rocdl` dialects, without source locations."""

    text: str
    binary_pass: str
    options: Any

    @property
    def digest(self) -> str:
        """Of what the code does: the names of kernels and launchers are left out."""
        names: dict[str, int] = {}
        text = re.sub(
            r"@[\w.$]+",
            lambda name: name[0] if name[0].startswith("@__") else f"@{names.setdefault(name[0], len(names))}",
            self.text,
        )
        return cache.digest((text, self.binary_pass, self.options))

    def assembly(self) -> str:
        def generate() -> str:
            with (
                jit_function._create_mlir_context(),
                llvm_options(self.options) if self.options else contextlib.nullcontext(),
            ):
                module = ir.Module.parse(self.text)
                _run(module, [self.binary_pass.replace("format=fatbin", "format=isa")])
                escaped = "".join(re.findall(r'assembly = "((?:[^"\\]|\\.)*)"', str(module))[:1])
                return re.sub(r"\\([0-9A-F]{2})", lambda escape: chr(int(escape[1], 16)), escaped)

        return cache.cached(
            ("assembly", self.text, self.binary_pass, self.options, jit_function.__file__, _flydsl_version()), generate
        )

    def figures(self) -> dict[str, int]:
        """Counts from the real code generator, summed over the launcher's kernels."""
        assembly = self.assembly()
        instructions = re.findall(r"(?m)^\t(?:s|v|ds|buffer|global|flat|scratch)_\w+", assembly)
        figures = {name: sum(map(int, re.findall(pattern, assembly))) for name, pattern in _FIGURES.items()}
        for value in re.findall(r"dynamic_shared_memory_size (%\w+)", self.text):
            figures["LDS bytes"] += sum(map(int, re.findall(rf"{value} = llvm.mlir.constant\((\d+)", self.text)[-1:]))
        return {"instructions": len(instructions), **figures}


def _flydsl_version() -> str:
    import flydsl

    return flydsl.__version__


def _run(module: Any, passes: list[str]) -> None:
    PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)


def lower(traced: Any, config: Any = None, arch: str = "") -> tuple[Any, Lowered]:
    """Takes what `MlirCompiler.compile` is given: a module up to flydsl 0.3, and later its text and a pipeline."""
    hints = CompilationContext.get_compile_hints()
    if config is None:
        traced.operation.verify()
        backend = get_backend(arch=arch)
        module = ir.Module.parse(traced.operation.get_asm(enable_debug_info=True))
        if hasattr(backend, "lower_compile_hints"):
            backend.lower_compile_hints(module, compile_hints=hints)
        *passes, binary_pass = backend.pipeline_fragments(compile_hints=hints)
    else:
        module = ir.Module.parse(traced)
        *passes, binary_pass = config.fragments
    _run(module, passes)
    return module, Lowered(module.operation.get_asm(assume_verified=True), binary_pass, hints.get("llvm_options"))
