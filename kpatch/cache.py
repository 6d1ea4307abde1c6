"""The on-disk cache: private to its user, bounded, and never trusted when in doubt."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import pickle
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

SIZE_LIMIT = 512 << 20
MIRROR_ROOT = "kpatch-mirror"
"""The folder of a mirror that stands for the root of the file system."""

_FORMAT = 2
"""Part of each checksum, so that an entry which an older kpatch wrote in another way is a miss."""
_PRUNE_EVERY_SECONDS = 600
_MOST_HELD_FOLDERS = 128  # Each takes a file descriptor.
_PACKAGE = os.path.dirname(__file__)

T = TypeVar("T")
_written_since_prune = 0
_held: dict[str, int] = {}


def digest(content: object) -> str:
    """A name for bytes, for text, or for plain data by its repr."""
    if not isinstance(content, (bytes, str)):
        content = repr(content)
    if isinstance(content, str):
        content = content.encode(errors="surrogatepass")
    return hashlib.sha256(content).hexdigest()[:24]


@functools.cache
def code_version(*packages: str) -> str:
    """Changes with the interpreter and with the source of the named subpackages of kpatch."""
    files = []
    for package in packages:
        for entry in os.scandir(os.path.join(_PACKAGE, package)):
            if entry.name.endswith(".py"):
                status = entry.stat()
                files.append(f"{entry.name} {status.st_mtime_ns} {status.st_size}")
    return digest(" ".join([sys.version, *sorted(files)]))


def root() -> str | None:
    """The cache folder, or None if there is none that only this user can write to."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    base = os.environ.get("KPATCH_CACHE_DIR") or os.path.join(home, "kpatch")
    # A subfolder, so that a shared base stays usable and pruning never touches other files.
    folder = os.path.abspath(os.path.join(os.path.expanduser(base), f"user-{os.getuid()}"))
    try:
        if not os.path.isdir(folder):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.lstat(folder)
    except OSError:
        return None
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o022
    return folder if is_private else None


def unmirrored(path: str) -> str:
    """The installed file or folder that a path in a mirror stands for. Any other path is returned as it is."""
    _, mark, installed = path.rpartition(f"{os.sep}{MIRROR_ROOT}{os.sep}")
    return os.sep + installed if mark else path


def installed_file(path: str) -> str:
    """One name for a file, however it is reached: by itself, through a link or through a mirror."""
    return os.path.realpath(unmirrored(path))


def load(key: str) -> Any:
    """The value stored under a key, or None."""
    folder = root()
    if folder is None:
        return None
    try:
        with open(os.path.join(folder, key), "rb", buffering=0) as file:
            content = memoryview(file.read())
    except OSError:
        return None
    checksum, payload = content[:4], content[4:]
    if checksum != _checksum(payload):
        return None
    return pickle.loads(payload)


def store(key: str, value: object) -> None:
    folder = root()
    if folder is None:
        return
    payload = pickle.dumps(value)
    with contextlib.suppress(OSError):  # A full or read-only disk only costs time.
        write_atomically(os.path.join(folder, key), _checksum(payload) + payload)
        _prune(folder, len(payload))


def cached(key: object, compute: Callable[[], T]) -> T:
    """The result of `compute`, which must be plain data and depend on nothing but the key."""
    name = digest(key)
    value = load(name)
    if value is None:
        value = compute()
        store(name, value)
    return value


def private_folder(name: str) -> str:
    """A folder that is not trimmed while this process runs. It is temporary if the cache is not writable."""
    base = root()
    if base is not None:
        folder = os.path.join(base, name)
        with contextlib.suppress(OSError):
            _hold(folder)
            os.utime(folder)
            _prune(base, 0)
            return folder
    return temporary_folder(name)


@functools.cache
def temporary_folder(name: str, parent: str | None = None) -> str:
    import atexit
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix=f"kpatch-{name}-", dir=parent), os.getpid()

    def remove() -> None:
        if os.getpid() == owner:  # Not in a fork
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    return folder


def filled_folder(name: str, fill: Callable[[str], object]) -> str:
    """A private folder after `fill` has written to it, in the first place that has room. Raises OSError."""
    with contextlib.suppress(OSError):
        fill(folder := private_folder(name))
        return folder
    with contextlib.suppress(OSError):
        fill(folder := temporary_folder(name))
        return folder
    fill(folder := temporary_folder(name, "/dev/shm"))  # A container with a read-only root still has this.
    return folder


def write_atomically(path: str, content: bytes, mode: int = 0o600) -> None:
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def ensure_file(path: str, content: bytes) -> None:
    """Write a file unless it is there already, whole."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        if file.read() == content:
            return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_atomically(path, content)


def _checksum(payload: bytes | memoryview) -> bytes:
    return zlib.crc32(payload, _FORMAT).to_bytes(4, "little")


def _hold(folder: str) -> None:
    """Make a folder, and keep a shared lock on it. Trimming passes over what it cannot lock for itself."""
    while folder not in _held or not os.path.isdir(folder):  # It may have been trimmed while we waited for the lock.
        if folder in _held:
            os.close(_held.pop(folder))
        os.makedirs(folder, mode=0o700, exist_ok=True)
        _held[folder] = os.open(folder, os.O_RDONLY)
        fcntl.flock(_held[folder], fcntl.LOCK_SH)
    if len(_held) > _MOST_HELD_FOLDERS:
        os.close(_held.pop(next(iter(_held))))


def _prune(folder: str, added: int) -> None:
    """Remove the oldest entries once the folder is past its limit. Measuring it is slow, so that is done rarely."""
    global _written_since_prune
    _written_since_prune += added
    stamp = os.path.join(folder, "pruned")
    recently = os.path.exists(stamp) and time.time() - os.path.getmtime(stamp) < _PRUNE_EVERY_SECONDS
    if recently and _written_since_prune < SIZE_LIMIT // 8:
        return
    _written_since_prune = 0
    write_atomically(stamp, b"")
    entries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):  # Other processes write and trim too.
            entries.append((entry.stat().st_mtime_ns, entry.path, _size_of(entry.path)))
    total = 0
    for _, path, size in sorted(entries, reverse=True):
        total += size
        if total > SIZE_LIMIT * 7 // 8:
            with contextlib.suppress(OSError):
                _remove_unless_held(path)


def _size_of(path: str) -> int:
    """Links count as themselves: those of a mirror lead to installed packages."""
    if not os.path.isdir(path):
        return os.lstat(path).st_size
    return sum(os.lstat(os.path.join(parent, name)).st_size for parent, _, names in os.walk(path) for name in names)


def _remove_unless_held(path: str) -> None:
    import shutil

    if not os.path.isdir(path):
        os.unlink(path)
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(path)
    finally:
        os.close(descriptor)
