"""The files and folders that a process has read, and whether they are still the same."""

from __future__ import annotations

import os
import stat
import sys
from types import FrameType
from typing import Any

from kpatch import cache
from kpatch.verifier import callers

_READS = ("open", "os.listdir", "os.scandir")
_ASKS_ELSEWHERE = ("subprocess.Popen", "os.system", "os.posix_spawn", "socket.connect")
_TOOLCHAIN = ("kpatch", "torch", "triton", "flydsl", "numpy", "pandas", "aiter", "csrc")
"""These start processes only to compile, or to ask about the machine or their own revision."""
_NOT_DATA = ("/proc/", "/sys/", "/dev/")


class Dependencies:
    """It notes them for the rest of the process."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._are_known = True
        self._stat = os.stat
        sys.addaudithook(self._note)
        vars(os)["stat"] = self._stat_and_note  # It raises no audit event.

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _READS and (event != "open" or arguments[2] & os.O_ACCMODE == os.O_RDONLY):
            self._add(arguments[0])
        elif event in _ASKS_ELSEWHERE and not _is_toolchain(sys._getframe(1)):
            self._are_known = False

    def _stat_and_note(self, path: Any, **options: Any) -> os.stat_result:
        """Code may ask only whether a file is there. A folder that is there says too little to count."""
        try:
            status = self._stat(path, **options)
        except OSError:
            self._add(path)
            raise
        if stat.S_ISREG(status.st_mode):
            self._add(path)
        return status

    def _add(self, path: object) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            self._paths.add(os.path.abspath(os.fsdecode(path)))

    def paths(self) -> frozenset[str] | None:
        """With each file's folder. None if the process has also asked another one, whose answer could change."""
        if not self._are_known:
            return None
        paths = set(self._paths)
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str):
                paths.add(os.path.abspath(file))
        paths = {path for path in paths if "__pycache__" not in path and not path.startswith(_NOT_DATA)}
        return frozenset(paths | {os.path.dirname(path) for path in paths if os.path.isfile(path)})


def _is_toolchain(frame: FrameType) -> bool:
    caller = callers.past_standard_library(frame)
    # aiter imports its build tools as top-level modules.
    folders = tuple(os.path.join(path, "") for path in getattr(sys.modules.get("aiter"), "__path__", ()))
    return callers.package_of(caller) in _TOOLCHAIN or caller.f_code.co_filename.startswith(folders)


def stamp(path: str) -> str | None:
    """Changes whenever what can be read there does. In a folder, recipes and editors' files do not count."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return cache.digest(sorted(name for name in os.listdir(path) if not _is_beside_the_point(name)))
    except OSError:
        return None
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"


def _is_beside_the_point(name: str) -> bool:
    return name.startswith((".", "#", "__pycache__")) or name.endswith((".toml", "~"))
