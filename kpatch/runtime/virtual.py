"""File names for patched text.

FlyDSL and Triton trace what `inspect.getsource` returns, not bytecode. Each patched text therefore has a name
of its own, which exists only in `linecache`. It lies in the real file's folder, because FlyDSL follows
helpers into its cache key only within one folder.
"""

from __future__ import annotations

import inspect
import linecache
from typing import Any

from kpatch import cache

MARK = ".kpatch-"
_entries: dict[str, Any] = {}


class _LastingCache(dict[str, Any]):
    """Outlives `linecache.clearcache()`, after which the text on disk would be traced without any error."""

    def clear(self) -> None:
        for name in self.keys() - _entries.keys():
            self.pop(name, None)


def name_for(path: str, text: str) -> str:
    return f"{path}{MARK}{cache.digest(text)[:12]}"


def publish(filename: str, text: str, module: str) -> None:
    # Without this, each frame that FlyDSL looks at while it traces makes `inspect` search all modules.
    inspect.modulesbyfile[filename] = module
    if not isinstance(linecache.cache, _LastingCache):
        linecache.cache = _LastingCache(linecache.cache)
    if filename not in _entries:
        unix = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        lines = [f"{line}\n" for line in unix.removesuffix("\n").split("\n")]  # `splitlines` also splits at form feeds.
        _entries[filename] = (len(text), None, lines, filename)  # With no mtime, `checkcache` leaves it alone.
    linecache.cache[filename] = _entries[filename]
