"""Lets aiter's real Python run where there is no ROCm and nothing has been built."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kpatch import cache
from kpatch.libraries.aiter import compiled
from kpatch.libraries.variables import temporarily
from kpatch.process.after_import import spec_from_others

_CORE = "aiter.jit.core"
_ADJUSTMENTS: dict[str, Callable[[ModuleType], None]] = {
    _CORE: compiled.replace_compile_ops,
    "csrc.cpp_itfs.utils": compiled.refuse_templates,
}
_NEED_CORE = ("aiter.jit.utils", "aiter.utility", "aiter.ops.enum")

# This package imports every FlyDSL kernel, and one that does not suit the installed flydsl would fail them all.
_deferred_packages = {"aiter.ops.flydsl"}


def import_only_kernels() -> None:
    """For a workload that needs only FlyDSL kernels: aiter's own `__init__`, which takes seconds, waits until needed.

    It is not the default, because some of aiter's modules can only be imported after that has run.
    """
    _deferred_packages.add("aiter")


@contextlib.contextmanager
def installed(arch: str, compute_units: int) -> Iterator[None]:
    """It acts on an aiter that is imported in this block, and costs nothing until then."""
    finder = _Finder(arch, compute_units)
    sys.meta_path = [finder, *sys.meta_path]
    try:
        with finder.variables:
            if any(name in sys.modules for name in compiled.ENUM_MODULES):  # An earlier block imported it.
                finder.pretend_rocm()
            yield
    finally:
        if "aiter" not in sys.modules:  # Otherwise the rest of it must be imported in the same way.
            sys.meta_path = [each for each in sys.meta_path if each is not finder]


class _Finder:
    def __init__(self, arch: str, compute_units: int) -> None:
        self._arch, self._compute_units = arch, compute_units
        self.variables = contextlib.ExitStack()

    def pretend_rocm(self) -> None:
        self.variables.enter_context(temporarily(**_pretended_rocm(self._arch, self._compute_units)))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in compiled.ENUM_MODULES:
            return ModuleSpec(name, _EnumLoader(), origin="emulated")
        if name == "aiter.jit":
            self.pretend_rocm()
        if name in _NEED_CORE:
            importlib.import_module(_CORE)  # It puts the helpers that these import by top-level names on sys.path.
        if name not in _ADJUSTMENTS and name not in _deferred_packages:
            return None
        spec = spec_from_others(self, name, path, target)
        if spec and spec.loader:
            spec.loader = _AdjustingLoader(spec.loader)
        return spec


class _EnumLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        compiled.define_enums(module, sys.modules["aiter"].__path__[0])


class _AdjustingLoader(Loader):
    """Runs a module by its own loader and then adjusts it, or puts off running it."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _deferred_packages:
            vars(module)["__getattr__"] = functools.partial(self._run_for, module)
            return
        self._loader.exec_module(module)
        _ADJUSTMENTS[module.__name__](module)

    def _run_for(self, package: ModuleType, name: str) -> object:
        """Runs the package's `__init__`, unless the name that is wanted of it is a submodule's."""
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        path = os.path.join(package.__path__[0], name)
        if os.path.isdir(path) or os.path.isfile(f"{path}.py"):
            return importlib.import_module(f"{package.__name__}.{name}")
        del vars(package)["__getattr__"]
        self._loader.exec_module(package)
        return getattr(package, name)


def _pretended_rocm(arch: str, compute_units: int) -> dict[str, str]:
    """Variables that name the tools which aiter asks about the machine, and build folders outside its package."""
    folder = cache.private_folder(f"rocm-{arch}")
    tools = {
        "hipconfig": "echo 7.1.0-emulated",
        "rocminfo": f"printf 'Agent 1\\n  Name: {arch}\\n  Device Type: GPU\\n  Compute Unit: {compute_units}\\n'",
    }
    tool_folder = os.path.join(folder, "bin")
    os.makedirs(tool_folder, exist_ok=True)
    for name, command in tools.items():
        cache.write_atomically(os.path.join(tool_folder, name), f"#!/bin/sh\n{command}\n".encode(), 0o700)
    return {
        "PATH": os.pathsep.join([tool_folder, os.environ.get("PATH", os.defpath)]),
        "ROCM_HOME": folder,
        "AITER_JIT_DIR": os.path.join(folder, "jit"),
        "AITER_ROOT_DIR": os.path.join(folder, "templates"),
    }
