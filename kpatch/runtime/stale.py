"""Results that were computed before a late apply or revert, and would hide it."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from kpatch.errors import TooLateError
from kpatch.process.modules import loaded_modules, lookup
from kpatch.runtime.live import LivePatch
from kpatch.runtime.target import Target

if TYPE_CHECKING:
    from kpatch.runtime.sites import Site

_LONGEST_WAIT_SECONDS = 120


class Clearing:
    """Collects the caches that one move must empty."""

    def __init__(self, moved: Collection[LivePatch], arriving: Collection[LivePatch]) -> None:
        self._arriving = arriving
        self._caches: list[Any] = []
        places = [place for patch in moved for place in patch.change.clears]
        for _, namespace in loaded_modules() if places else ():
            for _, path, name in places:
                if namespace["__file__"] == path:
                    self._add_named(namespace, name)

    def _add_named(self, namespace: dict[str, Any], name: str) -> None:
        value = lookup(namespace, name)[2]
        while not (hasattr(value, "cache_clear") or hasattr(value, "clear")):
            if value is None:
                return  # Not filled yet
            if not hasattr(value, "__wrapped__"):
                raise TooLateError(f"`clears` names {name}, which has neither cache_clear() nor clear()")
            value = value.__wrapped__
        self._caches.append(value)

    def add(self, sites: list[Site], target: Target) -> None:
        for site in sites:
            if not site.changes_result(target):
                continue
            self._caches += site.caches()
            new = [patch for patch in target.patches if patch in self._arriving]
            if (
                new
                and not any(patch.change.clears for patch in new)
                and any(each.cache_info().misses for each in site.caches())
            ):
                raise TooLateError(
                    f"{new[0].change.label}: {site.key} has already been called, and its callers may have kept "
                    "the result\n  nothing was changed; apply the recipe earlier, or list every cache above the "
                    f'function in `clears`; if there is none, write clears = ["{new[0].change.module}.{site.key}"]'
                )

    def start(self) -> Callable[[], None]:
        """Empty the caches. The returned step waits for calls that are under way, and drops their results too."""
        self._clear()
        names = {getattr(each, "__name__", None) for each in self._caches}
        running = {frame for frame in _other_threads_frames() if frame.f_code.co_name in names} if names else set()

        def finish() -> None:
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            while running and running.intersection(_other_threads_frames()) and time.monotonic() < deadline:
                time.sleep(0.002)
            if running:
                self._clear()

        return finish

    def _clear(self) -> None:
        for each in self._caches:
            (each.cache_clear if hasattr(each, "cache_clear") else each.clear)()


def _other_threads_frames() -> Iterator[FrameType]:
    frame: FrameType | None
    for thread, frame in sys._current_frames().items():
        while frame and thread != threading.get_ident():
            yield frame
            frame = frame.f_back


def forget_module(name: str) -> None:
    """Undo the import of a module that a recipe created."""
    sys.modules.pop(name, None)
    package, _, attribute = name.rpartition(".")
    with contextlib.suppress(KeyError, AttributeError):
        delattr(sys.modules[package], attribute)
