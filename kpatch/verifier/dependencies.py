"""The files and folders that a process has read, and whether they are still the same."""

from __future__ import annotations

import os
import sys
from typing import Any

from kpatch import cache

_READS = ("open", "os.listdir", "os.scandir")
_NOT_DATA = ("/proc/", "/sys/", "/dev/")

_paths: set[str] = set()


def start_noting() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _READS or not isinstance(arguments[0], (str, bytes, os.PathLike)):
        return
    if event != "open" or arguments[2] & os.O_ACCMODE == os.O_RDONLY:
        _paths.add(os.path.abspath(os.fsdecode(arguments[0])))


def paths_read() -> frozenset[str]:
    """With each file's folder, since code may test for a file without opening it."""
    paths = set(_paths)
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str):
            paths.add(os.path.abspath(file))
    paths = {path for path in paths if "__pycache__" not in path and not path.startswith(_NOT_DATA)}
    return frozenset(paths | {os.path.dirname(path) for path in paths if os.path.isfile(path)})


def stamp(path: str) -> str | None:
    """Changes whenever what can be read there does. In a folder, recipes and editors' files do not count."""
    try:
        if os.path.isdir(path):
            names = [name for name in os.listdir(path) if not _is_beside_the_point(name)]
            return cache.digest(sorted(names))
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"


def _is_beside_the_point(name: str) -> bool:
    return name.startswith((".", "#", "__pycache__")) or name.endswith((".toml", "~"))
