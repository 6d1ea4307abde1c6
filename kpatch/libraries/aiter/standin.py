"""Lets aiter's real Python run where there is no ROCm and nothing has been built."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from kpatch import cache
from kpatch.errors import UnsupportedError
from kpatch.process.after_import import spec_from_others
from kpatch.sources.folders import Sources

_EMPTY = ("aiter.ops.attention", "aiter.mla")  # They compile C++ when they are imported.
_DEFERRED = ("aiter", "aiter.ops.flydsl")
_NEED_ONLY_CORE = ("aiter.jit", "aiter.utility", "aiter.ops.enum")
_COMPILED = ("module_aiter_core", "module_aiter_enum")


@contextlib.contextmanager
def installed(arch: str, compute_units: int) -> Iterator[None]:
    """It acts on an aiter that is imported in this block, and costs nothing until then."""
    finder = _Finder(arch, compute_units)
    sys.meta_path = [finder, *sys.meta_path]
    try:
        yield
    finally:
        if "aiter" not in sys.modules:  # Otherwise the rest of it must be imported in the same way.
            sys.meta_path = [each for each in sys.meta_path if each is not finder]


class _Finder:
    def __init__(self, arch: str, compute_units: int) -> None:
        self._arch, self._compute_units = arch, compute_units
        self._folder = ""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if name in _COMPILED:
            return ModuleSpec(name, _Filled(lambda module: _define_enums(module, self._folder)), origin="emulated")
        if name in _EMPTY:
            return ModuleSpec(name, _Filled(lambda module: None))
        if name in _DEFERRED:
            return self._deferred(name, path)
        if name == "aiter.jit":
            _pretend_rocm(self._arch, self._compute_units)
        if name == "aiter.jit.utils" or (name.startswith(_NEED_ONLY_CORE) and not name.startswith("aiter.jit")):
            importlib.import_module("aiter.jit.core")  # It puts the top-level helpers of these on sys.path.
        return None

    def _deferred(self, name: str, path: Any) -> ModuleSpec | None:
        """A package whose __init__ waits until a name from it is needed: it takes seconds, and kernels need none."""
        spec = spec_from_others(self, name, path, None)
        if spec and spec.origin and spec.submodule_search_locations:
            self._folder = self._folder or os.path.dirname(spec.origin)
            spec.loader = _DeferringLoader(name, spec.origin)
        return spec


class _DeferringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        def run_init(name: str) -> Any:
            is_submodule = any(os.path.exists(os.path.join(module.__path__[0], each)) for each in (name, f"{name}.py"))
            if name.startswith("__") and name != "__all__":
                raise AttributeError(name)
            if is_submodule:
                return importlib.import_module(f"{module.__name__}.{name}")
            del module.__getattr__
            SourceFileLoader.exec_module(self, module)
            return getattr(module, name)

        module.__getattr__ = run_init  # type: ignore[method-assign]


class _Filled(Loader):
    def __init__(self, fill: Callable[[ModuleType], None]) -> None:
        self._fill = fill

    def exec_module(self, module: ModuleType) -> None:
        self._fill(module)


def _pretend_rocm(arch: str, compute_units: int) -> None:
    """The tools that aiter asks about the machine, and a build folder outside its package."""
    folder = cache.private_folder(f"rocm-{arch}")
    tools = {
        "hipconfig": "echo 7.1.0-emulated",
        "rocminfo": f"printf 'Agent 1\\n  Name: {arch}\\n  Device Type: GPU\\n  Compute Unit: {compute_units}\\n'",
    }
    os.makedirs(os.path.join(folder, "bin"), exist_ok=True)
    for name, command in tools.items():
        cache.write_atomically(os.path.join(folder, "bin", name), f"#!/bin/sh\n{command}\n".encode(), 0o700)
    path = os.pathsep.join([os.path.join(folder, "bin"), os.environ.get("PATH", os.defpath)])
    os.environ.update(PATH=path, ROCM_HOME=folder, AITER_JIT_DIR=os.path.join(folder, "jit"))


def _define_enums(module: Any, package: str) -> None:
    """The enums that aiter compiles, with the members that its header gives them."""
    import enum

    headers = [
        os.path.join(package, os.pardir, *each, "csrc", "include", "aiter_enum.h") for each in ((), ("aiter_meta",))
    ]
    header = next(filter(os.path.isfile, headers), None)
    if header is None:
        raise UnsupportedError(f"aiter's dispatch needs csrc/include/aiter_enum.h beside {package}")
    module.__file__ = header
    code = re.sub(r"//.*", "", Sources().read(header).decode())
    for name, body in re.findall(r"enum class (\w+)[^{]*\{([^}]*)\}", code):
        members, value = {}, -1
        for member, given in re.findall(r"(\w+)\s*(?:=\s*(-?\d+))?\s*(?:,|$)", body):
            members[member] = value = int(given) if given else value + 1
        setattr(module, name, enum.Enum(name, members))
        getattr(module, name).__doc__ = "Members:"  # By this aiter knows a pybind11 enum.
