"""Reads the boards of running processes through /proc. They are not disturbed, and need not respond."""

from __future__ import annotations

import contextlib
import os
import struct
from collections import defaultdict
from typing import NamedTuple

from kpatch.errors import KpatchError, UsageError
from kpatch.recipe import catalog
from kpatch.runtime import board
from kpatch.runtime.status import BoardRow, PatchStatus, events_in


class Process(NamedTuple):
    pid: int
    command: str
    rows: list[BoardRow]
    statuses: list[PatchStatus]
    """One for each row."""

    def satisfies(self, recipe: str) -> bool:
        """Whether a recipe is live here, or is not needed.

        A variable or a table is in place from the start, so it counts only if the recipe has nothing else.
        """
        rows = [row for row in self.rows if any(_is_named(path, recipe) for path in row.paths)]
        if not rows or any(row.state == "absent" for row in rows):
            return False
        if any(row.failure and row.state != "live" for row in rows):
            return False
        needed = [row for row in rows if row.state != "not-needed"]
        telling = [row for row in needed if row.waits_for_import] or needed
        return not needed or any(row.state == "live" for row in telling)


def _is_named(path: str, recipe: str) -> bool:
    """The file need not be there any more."""
    if not catalog.is_path(recipe):
        return recipe == catalog.name_of(path)
    return path in (os.path.abspath(os.path.expanduser(recipe)), os.path.basename(recipe))


def python_processes(root: int | None) -> list[Process]:
    """This user's processes that have recipes applied; or, of one process and its descendants, every Python."""
    pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
    if root is None:
        pids = list(filter(_is_own, pids))
    else:
        _require_readable(root)
        pids = _family_of(root, pids)
    processes = []
    for pid in pids:
        with contextlib.suppress(OSError):  # It has ended meanwhile, or may not be read.
            process = _read_process(pid)
            if process.rows or (root is not None and _is_another_python(pid)):
                processes.append(process)
    return processes


def _is_another_python(pid: int) -> bool:
    program = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    return program.startswith("python") and pid != os.getpid()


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


def _read_process(pid: int) -> Process:
    """A process has a board for kpatch, and one for each export."""
    files = {}
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        path = f"/proc/{pid}/fd/{descriptor}"
        with contextlib.suppress(OSError):
            files[os.path.basename(os.readlink(path))] = path
    command = _read(f"/proc/{pid}/cmdline").replace(b"\0", b" ")
    process = Process(pid, command.decode(errors="replace").strip(), [], [])
    for name, path in files.items():
        counts_path = files.get(board.COUNTS_NAME + name.removeprefix(board.LOG_NAME))
        if name.startswith(board.LOG_NAME) and counts_path:
            rows = _rows_in(_read(path))
            counts = _read(counts_path)
            process.rows.extend(rows)
            process.statuses.extend(_status_of(row, counts) for row in rows)
    return process


def _rows_in(log: bytes) -> list[BoardRow]:
    rows: list[BoardRow] = []
    news: dict[str, dict[str, str]] = defaultdict(dict)  # The fields that have changed since, by key
    for event, details in events_in(log):
        if event == "applied":
            rows = list(map(BoardRow.of, details[0]))
            news.clear()
        elif event == "live":
            news[details[0]]["state"] = "live"
        elif event in ("failure", "note"):
            key, reason = details
            news[key][event] = reason
    return [BoardRow.of(row._asdict() | news[row.key]) for row in rows]


def _status_of(row: BoardRow, counts: bytes) -> PatchStatus:
    if row.slot is None or (row.slot + 1) * board.SLOT_BYTES > len(counts):  # The disk may have been full.
        return row.status()
    patched, original = struct.unpack_from("QQ", counts, row.slot * board.SLOT_BYTES)
    return row.status(patched, original)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
