"""Where a target's files come from. Nothing here imports the target."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from kpatch import cache
from kpatch.errors import DriftError, UsageError

_SEARCHED_SUFFIXES = (".py", ".cu", ".cpp", ".h", ".hpp", ".cuh")


class Sources:
    """The installed packages. Subclasses stand for a checkout, or a revision in git."""

    kind = "disk"

    def find(self, module: str) -> str | None:
        """The file of a module."""
        package, _, name = module.rpartition(".")
        if not package and not self._folders(name):
            return self._top_level_file(name)
        candidates = [os.path.join(folder, "__init__.py") for folder in self._folders(module)]
        candidates += [os.path.join(folder, f"{name}.py") for folder in self._folders(package)] if package else []
        return next(filter(self.is_file, candidates), None)

    def folder(self, package: str) -> str | None:
        return next(iter(self._folders(package)), None)

    def _folders(self, package: str) -> list[str]:
        if search_path := _attributes(sys.modules.get(package)).get("__path__"):
            return [os.path.abspath(folder) for folder in search_path]
        parent, _, name = package.rpartition(".")
        if parent:
            return [os.path.join(folder, name) for folder in self._folders(parent)]
        return [os.path.abspath(folder) for folder in getattr(_spec(name), "submodule_search_locations", None) or ()]

    def _top_level_file(self, name: str) -> str | None:
        origin = getattr(_spec(name), "origin", None)
        return os.path.abspath(origin) if origin and origin.endswith(".py") and self.is_file(origin) else None

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def read(self, path: str) -> bytes:
        try:
            with open(path, "rb") as file:
                return file.read()
        except OSError as error:
            raise DriftError(f"cannot read {path}: {error.strerror}") from None

    def stamp(self, path: str) -> str | None:
        """Changes with the file's content."""
        return cache.digest(self.read(path)) if self.is_file(path) else None

    def listing(self, folder: str) -> list[str]:
        """The files in a folder, in the order in which its owner would meet them."""
        return (
            [name for name in os.listdir(folder) if self.is_file(f"{folder}/{name}")] if os.path.isdir(folder) else []
        )

    def mentions(self, package: str, word: str) -> Iterator[str]:
        """The files of a package, and of the C++ beside it, that hold a word."""
        folder = self.folder(package)
        beside = [os.path.join(os.path.dirname(folder), name) for name in ("csrc", f"{package}_meta")] if folder else []
        paths = (
            f"{parent}/{name}"
            for top in [folder, *beside]
            if top
            for parent, _, names in os.walk(top)
            for name in names
        )
        for path in paths if folder else filter(None, [self.find(package)]):
            if path.endswith(_SEARCHED_SUFFIXES) and self.is_file(path) and word.encode() in self.read(path):
                yield path

    def version(self, package: str) -> str | None:
        """Changes with any file of a package; None if that would cost as much as reading them."""
        return None

    def variable(self, name: str) -> str | None:
        """An environment variable as the user set it."""
        from kpatch.runtime import environment

        return environment.own_value(name)


class Checkout(Sources):
    """A folder that holds packages. Only kpatch's own demo is found outside it."""

    def __init__(self, root: str) -> None:
        if not os.path.isdir(root):
            raise UsageError(f"--source {root} is not a folder")
        if os.path.isfile(os.path.join(root, "__init__.py")):
            raise UsageError(f"--source {root} is a package; name the folder that holds it")
        self.root = os.path.abspath(root)

    def _folders(self, package: str) -> list[str]:
        if package.partition(".")[0] == "kpatch":
            return super()._folders(package)
        folder = os.path.join(self.root, *package.split("."))
        return [folder] if self._is_folder(folder) else []

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def _top_level_file(self, name: str) -> str | None:
        return next(filter(self.is_file, [os.path.join(self.root, f"{name}.py")]), None)


def sources_for(checkout: str | None) -> Sources:
    return Sources() if checkout is None else Checkout(checkout)


def _attributes(module: object) -> dict[str, Any]:
    """Bypasses `__getattr__`, with which lazy modules import on a touch."""
    try:
        return object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}


def loaded_modules(endings: tuple[str, ...] = ("",)) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the globals of each imported module whose file has one of the endings."""
    for name, module in sys.modules.copy().items():
        namespace = module.__dict__ if type(module) is ModuleType else _attributes(module)
        if isinstance(path := namespace.get("__file__"), str) and path.endswith(endings):
            yield name, namespace


def lookup(namespace: dict[str, Any], dotted: str) -> tuple[Any, str, Any]:
    """The class that holds a name, or None for the module; the name there; and its value, or None."""
    *classes, name = dotted.partition("#")[0].split(".")
    owner, holder = None, namespace
    for each in classes:
        owner = holder.get(each)
        holder = getattr(owner, "__dict__", {})
    if classes and name.startswith("__") and not name.endswith("__"):
        name = f"_{classes[-1].lstrip('_')}{name}"
    return owner, name, holder.get(name)


def _spec(name: str) -> Any:
    try:
        return importlib.util.find_spec(name)
    except ValueError:  # An imported module that has no spec
        return None
