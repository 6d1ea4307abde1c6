"""A target's files in folders: the installed packages, or a checkout."""

from __future__ import annotations

import importlib.util
import os
import sys
import time
from collections.abc import Iterator
from importlib.machinery import ModuleSpec

from kpatch import cache
from kpatch.errors import DriftError, UsageError
from kpatch.process import environment
from kpatch.process.modules import attributes_of

_SEARCHED_SUFFIXES = (".py", ".cu", ".cpp", ".h", ".hpp", ".cuh")

LAYOUTS = ("src", "python")
"""A checkout may keep its packages in one of these folders."""

# aiter puts these folders, given relative to the one that holds it, on sys.path while it is imported.
_ADDED_BY_AITER = {"csrc": ("aiter_meta/csrc", "csrc")}

_CLOCK_TICK_SECONDS = 2  # A file that was changed this recently may change again without its times showing it.
_stamps: dict[tuple[str, int, int, int, int], str] = {}


class Sources:
    """The installed packages. Subclasses stand for a checkout, or a revision in git."""

    kind = "disk"

    def find(self, module: str) -> str | None:
        """The file of a module."""
        package, _, name = module.rpartition(".")
        candidates = [os.path.join(folder, "__init__.py") for folder in self._folders(module)]
        if package:
            candidates += [os.path.join(folder, f"{name}.py") for folder in self._folders(package)]
        elif not candidates:
            return self._top_level_file(name)
        return next(filter(self.is_file, candidates), None)

    def folder(self, package: str) -> str | None:
        return next(iter(self._folders(package)), None)

    def has(self, package: str) -> bool:
        """Whether a top-level name can be imported at all, if only from a zip or a `.pyc`."""
        return bool(self._folders(package)) or _spec(package) is not None

    def _folders(self, package: str) -> list[str]:
        parent, _, name = package.rpartition(".")
        search_path = attributes_of(sys.modules.get(package)).get("__path__")
        if search_path:
            return [cache.unmirrored(os.path.abspath(folder)) for folder in search_path]
        if parent:
            return [os.path.join(folder, name) for folder in self._folders(parent)]
        added = self._added_by_aiter(name)
        if added:
            return added
        search_path = getattr(_spec(name), "submodule_search_locations", None) or ()
        return [cache.unmirrored(os.path.abspath(folder)) for folder in search_path]

    def _added_by_aiter(self, package: str) -> list[str]:
        if package not in _ADDED_BY_AITER:
            return []
        aiter = self.folder("aiter")
        if aiter is None:
            return []
        folders = [os.path.join(os.path.dirname(aiter), place) for place in _ADDED_BY_AITER[package]]
        return list(filter(self._is_folder, folders))

    def _top_level_file(self, name: str) -> str | None:
        origin = getattr(_spec(name), "origin", None)
        if not origin or not origin.endswith(".py"):
            return None
        path = cache.unmirrored(os.path.abspath(origin))
        return path if self.is_file(path) else None

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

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
        if not self.is_file(path):
            return None
        status = os.stat(path)
        state = path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        stamp = _stamps.get(state) or cache.digest(self.read(path))
        if time.time() - status.st_ctime > _CLOCK_TICK_SECONDS:
            _stamps[state] = stamp
        return stamp

    def listing(self, folder: str) -> list[str]:
        """The files in a folder, in the order in which its owner would meet them."""
        if not os.path.isdir(folder):
            return []
        return [name for name in os.listdir(folder) if self.is_file(f"{folder}/{name}")]

    def mentions(self, package: str, word: str) -> Iterator[str]:
        """The files of a package, and of the C++ beside it, that hold a word."""
        for path in self._files_of(package):
            if path.endswith(_SEARCHED_SUFFIXES) and self.is_file(path) and word.encode() in self.read(path):
                yield path

    def _files_of(self, package: str) -> Iterator[str]:
        folder = self.folder(package)
        if folder is None:
            yield from filter(None, [self.find(package)])
            return
        beside = os.path.dirname(folder)
        for top in (folder, os.path.join(beside, "csrc"), os.path.join(beside, f"{package}_meta")):
            for parent, _, names in os.walk(top):
                for name in names:
                    yield os.path.join(parent, name)

    def version(self, package: str) -> str | None:
        """Changes with any file of a package; None if that would cost as much as reading them."""
        return None

    def variable(self, name: str) -> str | None:
        """An environment variable as the user set it."""
        return environment.own_value(name)


class Checkout(Sources):
    """A folder that holds packages. Only kpatch's own demo is found outside it."""

    def __init__(self, root: str) -> None:
        if not os.path.isdir(root):
            raise UsageError(f"--source {root} is not a folder")
        if os.path.isfile(os.path.join(root, "__init__.py")):
            raise UsageError(f"--source {root} is a package; name the folder that holds it")
        self.root = os.path.abspath(root)

    @property
    def search_path(self) -> list[str]:
        """What to put on `sys.path` to import from it."""
        layouts = [os.path.join(self.root, layout) for layout in LAYOUTS]
        return [self.root, *filter(self._is_folder, layouts)]

    def has(self, package: str) -> bool:
        return bool(self._folders(package) or self._top_level_file(package))

    def _folders(self, package: str) -> list[str]:
        top, *rest = package.split(".")
        if top == "kpatch":
            return super()._folders(package)
        homes = self._added_by_aiter(top) or [os.path.join(root, top) for root in self.search_path]
        folders = [os.path.join(home, *rest) for home in homes]
        return list(filter(self._is_folder, folders))

    def _top_level_file(self, name: str) -> str | None:
        candidates = [os.path.join(root, f"{name}.py") for root in self.search_path]
        return next(filter(self.is_file, candidates), None)


def sources_for(checkout: str | None) -> Sources:
    return Sources() if checkout is None else Checkout(checkout)


def _spec(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except ValueError:  # An imported module that has no spec
        return None
