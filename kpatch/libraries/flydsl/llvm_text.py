"""Translates a lowered FlyDSL module to LLVM IR, which the emulator runs."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

from flydsl._mlir import ir
from flydsl._mlir.dialects import llvm
from flydsl._mlir.passmanager import PassManager

from kpatch.emulator.ir.debug import DebugInfo, file_name
from kpatch.emulator.ir.model import LAUNCH
from kpatch.emulator.ir.module import Module
from kpatch.emulator.outcome import Line
from kpatch.errors import UnsupportedError

_DEFINITION = re.compile(r"^#loc(\d*) = (.*)\n", re.MULTILINE)
_PART = re.compile(r'#loc(\d*)|("[^"]*"):(\d+)')
_LINE_TABLES = "ensure-debug-info-scope-on-llvm-func{emission-kind=LineTablesOnly}"


class LlvmText(NamedTuple):
    kernels: str
    launcher: str
    locations: dict[int, str]
    """MLIR's, by the line number that stands for each. LLVM's own debug information would lose the callers."""

    def module(self, text: str) -> Module:
        @functools.cache
        def lines_at(number: int) -> tuple[Line, ...]:
            lines: list[Line] = []
            for part in _PART.finditer(self.locations.get(number, "")):
                if part[2]:
                    lines.append(Line(file_name(part[2]), int(part[3])))
                else:
                    lines += lines_at(_number(part[1]))
            return tuple(lines)

        debug_info = DebugInfo(text)

        def lines_of(location: int) -> tuple[Line, ...]:
            stand_ins = debug_info.lines(location)
            return lines_at(stand_ins[0].number) if stand_ins else ()

        return Module(text, lines_of)


def _number(alias: str) -> int:
    return int(alias or 0) + 1


def run_passes(module: Any, *passes: str) -> None:
    PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)


def translate(located_text: str, kernel_names: list[str]) -> LlvmText:
    locations = {_number(alias): definition for alias, definition in _DEFINITION.findall(located_text)}
    text = re.sub(r"#loc(\d*)", lambda alias: f'"mlir":{_number(alias[1])}:0', _DEFINITION.sub("", located_text))
    module = ir.Module.parse(text)
    launches: list[Any] = []

    def note_launch(operation: Any) -> Any:
        if operation.name == "gpu.launch_func":
            launches.append(operation.opview)
        return ir.WalkResult.ADVANCE

    device_modules = [each.operation for each in module.body.operations if each.operation.name == "gpu.module"]
    if len(device_modules) > 1:
        raise UnsupportedError("the emulator cannot run a launcher with several GPU modules")
    for each in module.body.operations:
        if each.operation.name != "gpu.module":
            each.operation.walk(note_launch)
    for number, launch in enumerate(launches):
        _replace_by_call(module, launch, f"{LAUNCH}.i{number}", kernel_names)
    run_passes(module, "reconcile-unrealized-casts", _LINE_TABLES)
    kernels = ""
    for each in device_modules:
        kernels = llvm.translate_module_to_llvmir(each)
        each.erase()
    return LlvmText(kernels, llvm.translate_module_to_llvmir(module.operation), locations)


def _replace_by_call(module: Any, launch: Any, callee: str, kernel_names: list[str]) -> None:
    if launch.clusterSizeX is not None:
        raise UnsupportedError("the emulator cannot run a launch with clusters")
    dword = ir.IntegerType.get_signless(32)
    with ir.InsertionPoint(launch), launch.location:

        def number(value: int) -> Any:
            return llvm.ConstantOp(dword, ir.IntegerAttr.get(dword, value)).result

        lds_bytes = launch.dynamicSharedMemorySize
        operands = [number(kernel_names.index(str(launch.kernel).rpartition("::@")[2].strip('"')))]
        operands += [launch.gridSizeX, launch.gridSizeY, launch.gridSizeZ]
        operands += [launch.blockSizeX, launch.blockSizeY, launch.blockSizeZ]
        operands += [number(0) if lds_bytes is None else lds_bytes, *launch.kernelOperands]
        llvm.CallOp(None, operands, [], [], callee=callee)
    types = ", ".join(str(each.type) for each in operands)
    module.body.append(ir.Operation.parse(f'llvm.func @"{callee}"({types})'))
    launch.operation.erase()
