"""The on-disk cache: private to its user, bounded, and never trusted when in doubt."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import marshal
import os
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

SIZE_LIMIT = 512 << 20
MIRROR_ROOT = "kpatch-mirror"
"""The folder of a mirror that stands for the root of the file system."""
_PRUNE_EVERY_SECONDS = 600
_PACKAGE = os.path.dirname(__file__)

T = TypeVar("T")
_written_since_prune = 0


def digest(content: object) -> str:
    """A name for bytes, for text, or for plain data by its repr."""
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else repr(content)).encode(errors="surrogatepass")
    return hashlib.sha256(content).hexdigest()[:24]


@functools.cache
def code_version(*packages: str) -> str:
    """Changes with the interpreter and with the source of the named subpackages of kpatch."""
    files = [
        (entry.name, entry.stat().st_mtime_ns, entry.stat().st_size)
        for package in packages
        for entry in os.scandir(os.path.join(_PACKAGE, package))
        if entry.name.endswith(".py")
    ]
    return digest((sys.version, sys.flags.optimize, sorted(files)))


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
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def unmirrored(path: str) -> str:
    """The installed file or folder that a path in a mirror stands for. Any other path is returned as it is."""
    _, mark, installed = path.rpartition(f"{os.sep}{MIRROR_ROOT}{os.sep}")
    return os.sep + installed if mark else path


def load(key: str) -> Any:
    """The value stored under a key, or None."""
    if (folder := root()) is None:
        return None
    try:
        with open(os.path.join(folder, key), "rb") as file:
            checksum, payload = file.read(4), file.read()
        return marshal.loads(payload) if checksum == _checksum(payload) else None
    except (OSError, EOFError):
        return None


def store(key: str, value: Any) -> None:
    if (folder := root()) is not None:
        payload = marshal.dumps(value)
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
    """A folder for files that other libraries read and write. It is temporary if the cache is not writable."""
    if (base := root()) is not None:
        folder = os.path.join(base, name)
        with contextlib.suppress(OSError):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            os.utime(folder)
            _prune(base, 0)
            return folder
    return temporary_folder(name)


@functools.cache
def temporary_folder(name: str) -> str:
    import atexit
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix=f"kpatch-{name}-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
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


def _checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(4, "little")


def _prune(folder: str, added: int) -> None:
    """Remove the oldest entries once the folder is past its limit. Measuring it is slow, so that is done rarely."""
    global _written_since_prune
    _written_since_prune += added
    stamp = os.path.join(folder, "pruned")
    recently = os.path.exists(stamp) and time.time() - os.path.getmtime(stamp) < _PRUNE_EVERY_SECONDS
    if recently and _written_since_prune < SIZE_LIMIT // 8:
        return
    import shutil

    _written_since_prune = total = 0
    write_atomically(stamp, b"")
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime_ns):
        files = [os.path.join(parent, name) for parent, _, names in os.walk(entry) for name in names]
        total += sum(map(os.path.getsize, files or [entry.path]))
        if total > SIZE_LIMIT * 7 // 8:
            (shutil.rmtree if entry.is_dir() else os.unlink)(entry.path)
