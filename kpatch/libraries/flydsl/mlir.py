"""Reads a lowered module through FlyDSL's MLIR bindings into the emulator's plain objects."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import flydsl
from flydsl._mlir import ir as mlir

from kpatch.emulator import ir

_FLYDSL = os.path.dirname(flydsl.__file__)
# A line in these says nothing about the kernel.
_THIN_HELPERS = ("buffer_ops.py", "vector.py", "contextlib.py", "demo/hardware.py")


class _Attributes(Mapping[str, str]):
    """Printed on demand: most are never looked at."""

    def __init__(self, operation: Any) -> None:
        self._operation = operation

    def __getitem__(self, name: str) -> str:
        return str(self._operation.attributes[name])

    def __iter__(self) -> Iterator[str]:
        return iter(name for name in self._operation.attributes)

    def __len__(self) -> int:
        return len(self._operation.attributes)

    def location(self) -> str:
        """The innermost line outside FlyDSL, and for a helper in another file the line that called it."""
        found = re.findall(r'"([^"]+)":(\d+):\d+', str(self._operation.location))
        lines = [
            (file, line) for file, line in found if not file.startswith(_FLYDSL) and not file.endswith(_THIN_HELPERS)
        ]
        if not lines:
            return ":".join(found[0]) if found else "an unknown line"
        caller = next((each for each in lines if each[0] != lines[0][0] and not each[0].startswith("<")), None)
        is_helper = caller and os.path.dirname(caller[0]) == os.path.dirname(lines[0][0])
        return ":".join(lines[0]) + (
            f", called from {os.path.basename(':'.join(caller))}" if caller and is_helper else ""
        )


def read_module(module: Any, arch: str) -> ir.Module:
    result = ir.Module({}, {}, arch)
    pending = [each.operation for each in module.body.operations]
    for operation in pending:
        if operation.name == "gpu.module":
            pending += [each.operation for each in operation.regions[0].blocks[0].operations]
        elif operation.name == "llvm.func" and len(operation.regions[0].blocks):
            name = operation.attributes["sym_name"].value
            with module.context, operation.location:
                result.functions[name] = ir.Function(name, _read_blocks(operation.regions[0]))
        elif operation.name == "llvm.mlir.global" and str(operation.attributes["addr_space"]).startswith("3 "):
            result.lds[operation.attributes["sym_name"].value] = ir.parse_type(
                str(operation.attributes["global_type"])
            ).size
    return result


def _read_blocks(region: Any) -> list[ir.Block]:
    values: dict[int, ir.Value] = {}
    types: dict[Any, ir.Type] = {}

    def value(original: Any) -> ir.Value:
        identity = mlir.Value.__hash__(original)  # FlyDSL's values overload `==` to emit a comparison.
        if (known := values.get(identity)) is None:
            kind = original.type
            if kind not in types:
                types[kind] = ir.parse_type(str(kind))
            known = values[identity] = ir.Value(types[kind])
        return known

    blocks = {block: ir.Block([*map(value, block.arguments)]) for block in region.blocks}
    for original, block in blocks.items():
        for view in original.operations:
            operation = view.operation
            attributes = _Attributes(operation)
            operands, results = (
                [value(each[index]) for index in range(len(each))] for each in (operation.operands, operation.results)
            )
            block.ops.append(ir.Op(operation.name, operands, results, attributes, [], attributes.location))
        block.ops[-1].successors = [blocks[each] for each in operation.successors]
    return list(blocks.values())
