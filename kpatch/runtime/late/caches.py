"""Empties the caches that hold results from before a late change."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from types import FrameType

from kpatch.cache import installed_file
from kpatch.errors import TooLateError
from kpatch.process.bindings import lookup
from kpatch.process.modules import Namespace, loaded_modules
from kpatch.rewrite.patch import ModuleMember
from kpatch.runtime.late.heap import Cache, Heap

_LONGEST_WAIT_SECONDS = 120


class Clearing:
    def __init__(self, listed: Iterable[ModuleMember], heap: Heap) -> None:
        self._caches: list[object] = []
        self._under_way: set[FrameType] = set()
        for place in listed:
            real = installed_file(place.path)
            self._caches += heap.made_by(real, place.name).caches
            for _, namespace in loaded_modules((os.path.basename(place.path),)):
                if installed_file(namespace["__file__"]) == real:
                    self._add_named(namespace, place.name)

    def _add_named(self, namespace: Namespace, name: str) -> None:
        value = lookup(namespace, name).value
        while not (hasattr(value, "cache_clear") or hasattr(value, "clear")):
            if value is None:  # Not filled yet
                return
            if not hasattr(value, "__wrapped__"):
                raise TooLateError(f"`clears` names {name}, which has neither cache_clear() nor clear()")
            value = value.__wrapped__
        self._caches.append(value)

    def covers(self, store: object) -> bool:
        return any(store is cache for cache in self._caches)

    def add(self, caches: Iterable[Cache[object]]) -> None:
        self._caches += caches

    def start(self) -> None:
        self._clear()
        names = {getattr(cache, "__name__", None) for cache in self._caches}
        self._under_way = {frame for frame in _other_threads_frames() if frame.f_code.co_name in names}

    def finish(self) -> None:
        """Wait for the calls that were under way, and drop their results too."""
        if not self._under_way:
            return
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while not self._under_way.isdisjoint(_other_threads_frames()) and time.monotonic() < deadline:
            time.sleep(0.002)
        self._clear()

    def _clear(self) -> None:
        for cache in self._caches:
            if hasattr(cache, "cache_clear"):
                cache.cache_clear()
            elif hasattr(cache, "clear"):
                cache.clear()


def _other_threads_frames() -> Iterator[FrameType]:
    frame: FrameType | None
    for thread, frame in sys._current_frames().items():
        while frame and thread != threading.get_ident():
            yield frame
            frame = frame.f_back
