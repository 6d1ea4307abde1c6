"""Calls back just before a module is first imported."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator


@contextlib.contextmanager
def before_import(names: Collection[str], callback: Callable[[], object]) -> Iterator[None]:
    """Once, for whichever of the modules comes first in the block."""
    tripwire = _Tripwire(names, callback)
    sys.meta_path.insert(0, tripwire)
    try:
        yield
    finally:
        sys.meta_path.remove(tripwire)


class _Tripwire:
    def __init__(self, names: Collection[str], callback: Callable[[], object]) -> None:
        self._names = names
        self._callback = callback

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._names:
            self._names = ()
            self._callback()
