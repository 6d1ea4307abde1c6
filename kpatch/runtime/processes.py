"""Reads the boards of running processes through /proc. They are not disturbed, and need not respond."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from typing import NamedTuple

from kpatch.errors import KpatchError, UsageError
from kpatch.recipe import catalog
from kpatch.runtime import board
from kpatch.runtime.status import PatchStatus, Row, read_board


class Process(NamedTuple):
    pid: int
    command: str
    patches: list[tuple[Row, PatchStatus]]

    def satisfies(self, recipe: str) -> bool:
        """Whether a recipe is live here, or is not needed.

        A variable or a table is in place from the start, so it counts only if the recipe has nothing else.
        """
        rows = [row for row, _ in self.patches if any(_is_named(path, recipe) for path in row.paths)]
        if any(row.state == "absent" for row in rows):
            return False
        needed = [row for row in rows if row.state != "not-needed"]
        if not needed:
            return bool(rows)
        telling = [row for row in needed if row.waits_for_import] or needed
        return any(row.state == "live" for row in telling)


def _is_named(path: str, recipe: str) -> bool:
    """The file need not be there any more."""
    if not catalog.is_path(recipe):
        return recipe == catalog.name_of(path)
    return path in (os.path.abspath(os.path.expanduser(recipe)), os.path.basename(recipe))


def patched_processes(root: int | None) -> list[Process]:
    """Those with recipes applied: all of this user's, or one process and its descendants."""
    pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
    if root is None:
        pids = [pid for pid in pids if _is_own(pid)]
    else:
        _require_readable(root)
        pids = _family_of(root, pids)
    processes = []
    for pid in pids:
        with contextlib.suppress(OSError):  # It has ended meanwhile, or may not be read.
            patches = _patches_of(pid)
            if patches:
                command = _read(f"/proc/{pid}/cmdline").replace(b"\0", b" ").decode(errors="replace").strip()
                processes.append(Process(pid, command, patches))
    return processes


def _is_own(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.stat(f"/proc/{pid}").st_uid == os.getuid()
    return False


def _require_readable(pid: int) -> None:
    try:
        os.listdir(f"/proc/{pid}/fd")
    except PermissionError:
        raise UsageError(f"process {pid} cannot be read; run this as its user") from None
    except FileNotFoundError:
        raise KpatchError(f"there is no process {pid}") from None


def _family_of(root: int, pids: list[int]) -> list[int]:
    children = defaultdict(list)
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):
            after_name = _read(f"/proc/{pid}/stat").rpartition(b")")[2]
            children[int(after_name.split()[1])].append(pid)
    family = [root]
    for pid in family:
        family += children.pop(pid, ())
    return family


def _patches_of(pid: int) -> list[tuple[Row, PatchStatus]]:
    """A process has a board for kpatch, and one for each export."""
    files = {}
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        path = f"/proc/{pid}/fd/{descriptor}"
        with contextlib.suppress(OSError):
            files[os.path.basename(os.readlink(path))] = path
    patches = []
    for name, path in files.items():
        counts = files.get(board.COUNTS_NAME + name.removeprefix(board.LOG_NAME))
        if name.startswith(board.LOG_NAME) and counts:
            patches += read_board(_read(path), _read(counts))
    return patches


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
