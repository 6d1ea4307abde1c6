"""Which kernels an aiter has, from its sources and without importing it.

aiter computes the names in loops, so the few definitions that do so are cut out of their files and run alone.
"""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kpatch.errors import DriftError
from kpatch.sources.tracked import TrackedSources

_FLYDSL_MODULE = "aiter.ops.flydsl.moe_kernels"
_TILE_SHRINKERS = {1: "resolve_flydsl_stage1_tile_n", 2: "resolve_flydsl_stage2_tile_k"}
_CK_FILE = os.path.join("csrc", "ck_gemm_moe_2stages_codegen", "gemm_moe_ck2stages_common.py")
_HARMLESS_IMPORTS = (
    "collections",
    "copy",
    "dataclasses",
    "enum",
    "functools",
    "itertools",
    "math",
    "re",
    "types",
    "typing",
)
_CK_NAME = re.compile(
    r"moe_ck2stages_gemm(?P<stage>[12])_\d+x(?P<rows>\d+)x\d+x\d+_\d+x\d+_(?P<epilogue>[A-Za-z0-9]+)_v\d+_Nswizzle[01]"
    r"_Quant(?P<quant>\d)_MulRoutedWeight(?P<weighs>[01])(_(?P<activation>[a-z]+))?"
    r"_(?P<a>[A-Z0-9]+)_(?P<b>[A-Z0-9]+)_(?P<c>[A-Z0-9]+)"
)


@dataclass(frozen=True)
class CkName:
    """What the name of a CK kernel says."""

    stage: int
    rows: int
    epilogue: str
    quant: int
    weighs: bool
    """Whether it multiplies by the routing weights."""
    activation: str
    a: str
    b: str
    c: str


def parse_ck_name(name: str) -> CkName | None:
    found = _CK_NAME.fullmatch(name)
    if not found:
        return None
    return CkName(
        stage=int(found["stage"]),
        rows=int(found["rows"]),
        epilogue=found["epilogue"],
        quant=int(found["quant"]),
        weighs=found["weighs"] == "1",
        activation=found["activation"] or "",
        a=found["a"],
        b=found["b"],
        c=found["c"],
    )


class KernelNames:
    def __init__(self, sources: TrackedSources, where: str) -> None:
        self._sources, self._where = sources, where

    def flydsl_parameters(self, name: str) -> Mapping[str, Any] | None:
        """None for a name that this aiter does not have."""
        return self._flydsl["get_flydsl_kernel_params"](name)

    def flydsl_names(self) -> Iterable[str]:
        return self._flydsl.get("_KERNEL_PARAMS", ())

    def intermediate_tile(self, tile: int, stage: int) -> int:
        """What inter_dim must be a multiple of. A later aiter shrinks a tile that does not divide it."""
        if _TILE_SHRINKERS[stage] in self._flydsl:
            return min(tile, 128)
        return tile

    def ck_names_like(self, name: CkName) -> list[str]:
        """All kernels that aiter builds for the stage, types and activation of this one."""
        namespace = self._ck
        list_kernels = namespace[f"get_gemm{name.stage}_kernels_list"]
        parameters = inspect.signature(list_kernels).parameters
        names = []
        for arch, is_shuffled, is_split in itertools.product(("gfx950", "gfx942"), (True, False), (True, False)):
            namespace["get_gfx"] = functools.partial(str, arch)
            arguments = {
                "Adtype": name.a,
                "Bdtype": name.b,
                "Cdtype": name.c,
                "Nswizzle": False,
                "QuantType": name.quant,
                "ActOP": name.activation,
                "MulRoutedWeight": name.weighs,
                "preshuffle": is_shuffled,
                "splitk": is_split,
            }
            try:
                _, kernels = list_kernels(**{key: value for key, value in arguments.items() if key in parameters})
            except (KeyError, ValueError):  # It has none for these types or for this activation.
                continue
            names += [kernel.name for kernel in kernels.values()]
        return names

    @functools.cached_property
    def _flydsl(self) -> dict[str, Any]:
        path = self._sources.find(_FLYDSL_MODULE)
        if path is None:
            raise DriftError(f"{self._where}: this aiter has no FlyDSL kernels for the MoE")
        return self._definitions(path, ["get_flydsl_kernel_params"], optional=_TILE_SHRINKERS.values())

    @functools.cached_property
    def _ck(self) -> dict[str, Any]:
        root = os.path.dirname(self._sources.folder("aiter") or "")
        for path in (os.path.join(root, _CK_FILE), os.path.join(root, "aiter_meta", _CK_FILE)):  # A checkout, a wheel
            if self._sources.stamp(path):
                return self._definitions(path, ["get_gemm1_kernels_list", "get_gemm2_kernels_list"])
        raise DriftError(f"{self._where}: CK's kernel names cannot be checked, since this aiter has no {_CK_FILE}")

    def _definitions(self, path: str, wanted: list[str], optional: Iterable[str] = ()) -> dict[str, Any]:
        try:
            namespace = _run_definitions(self._sources.read(path), path, (*wanted, *optional))
        except Exception as error:
            raise DriftError(f"{self._where}: cannot list the kernels in {path}: {error!r}") from None
        for name in wanted:
            if name not in namespace:
                raise DriftError(f"{self._where}: cannot list the kernels in {path}, which has no {name}")
        return namespace


@functools.lru_cache(maxsize=4)
def _run_definitions(source: bytes, path: str, wanted: tuple[str, ...]) -> dict[str, Any]:
    """Runs the top-level statements that the wanted names depend on."""
    statements = ast.parse(source).body
    needed_names = set(wanted)
    needed: set[ast.stmt] = set()
    while more := [each for each in statements if each not in needed and _provides(each, needed_names)]:
        needed.update(more)
        for statement in more:
            needed_names.update(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
    module = ast.Module([each for each in statements if each in needed], type_ignores=[])
    namespace: dict[str, Any] = {"__name__": __name__}  # A dataclass looks its module up.
    exec(compile(module, path, "exec"), namespace)
    return namespace


def _provides(statement: ast.stmt, needed_names: set[str]) -> bool:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name in needed_names or name.startswith("_register")
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name in needed_names
        case ast.Expr(value=ast.Call(func=ast.Name(id=name))):
            return name.startswith("_register")  # It fills the table of kernels.
        case ast.Import(names=aliases):
            return all(alias.name in _HARMLESS_IMPORTS for alias in aliases)
        case ast.ImportFrom(module=module):
            return module in _HARMLESS_IMPORTS
    return False
