"""Shows other processes what is live in this one, with no thread, no socket and nothing left behind.

Each process has two deleted files, which others reach through /proc while it runs. One is a log of events, a Python
literal to a line. The other holds the guards' counts, and is mapped into memory, so that to count is just to add.
"""

from __future__ import annotations

import contextlib
import mmap
import os
from typing import Literal

LOG_NAME = "kpatch-log-"
COUNTS_NAME = "kpatch-counts-"
SLOT_BYTES = 16
"""Two counts: how often the guard chose the patched side, and how often the original."""

Event = Literal["applied", "live", "failure", "note", "live below", "selected below", "declined below", "graphs below"]
FROM_DESCENDANTS: tuple[Event, ...] = ("live below", "selected below", "declined below", "graphs below")


class Board:
    def __init__(self) -> None:
        token = os.urandom(8).hex()
        self._log = _deleted_file(LOG_NAME + token)
        self._counts = _deleted_file(COUNTS_NAME + token)
        self._pages: list[mmap.mmap] = []
        self._views: list[memoryview] = []

    @property
    def address(self) -> str:
        """By which a descendant finds the log; empty if there is none."""
        with contextlib.suppress(OSError):
            path = f"/proc/{os.getpid()}/fd/{self._log}"
            return f"{path}={os.readlink(path)}"
        return ""

    def new_counts(self) -> tuple[int, memoryview]:
        """The number of a slot, and its two counts."""
        slot = len(self._views)
        page, offset = divmod(slot * SLOT_BYTES, mmap.PAGESIZE)
        if page == len(self._pages):
            self._pages.append(self._new_page(page))
        self._views.append(memoryview(self._pages[page])[offset : offset + SLOT_BYTES].cast("Q"))
        return slot, self._views[slot]

    def _new_page(self, number: int) -> mmap.mmap:
        with contextlib.suppress(OSError, ValueError):
            # Written first, because on a full disk a write through the mapping would kill the process.
            if os.write(self._counts, bytes(mmap.PAGESIZE)) == mmap.PAGESIZE:
                return mmap.mmap(self._counts, mmap.PAGESIZE, offset=number * mmap.PAGESIZE)
        return mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)

    def post(self, event: Event, *details: object) -> None:
        if _is_ours(self._log):
            _append(self._log, event, details)

    def events(self) -> bytes:
        if not _is_ours(self._log):
            return b""
        return os.pread(self._log, os.fstat(self._log).st_size, 0)

    def close(self) -> None:
        """In a fork, which gets a board of its own."""
        for view in self._views:
            view.release()
        for page in self._pages:
            page.close()
        for descriptor in filter(_is_ours, (self._log, self._counts)):
            os.close(descriptor)


def post_to(address: str, event: Event, *details: object) -> None:
    """Add to the log of an ancestor, if it is still there."""
    path, _, name = address.partition("=")
    with contextlib.suppress(OSError):
        if os.readlink(path) == name:  # Otherwise its process id has been used again.
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
            _append(descriptor, event, details)
            os.close(descriptor)


def _append(descriptor: int, event: Event, details: tuple[object, ...]) -> None:
    with contextlib.suppress(OSError):
        os.write(descriptor, f"{(event, *details)!a}\n".encode())


def _is_ours(descriptor: int) -> bool:
    """A daemon may have closed every file, and used the number again."""
    with contextlib.suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}")).startswith((LOG_NAME, COUNTS_NAME))
    return False


def _deleted_file(name: str) -> int:
    """-1 if there is no room for one. The process is then patched all the same, and only `status` misses it."""
    for folder in ("/dev/shm", os.environ.get("TMPDIR", "/tmp")):
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
            os.unlink(path)
            return descriptor
    return -1
