"""Carries the verdict of a launch guard down to the patched function, past the caches in between."""

from __future__ import annotations

import contextvars
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

from kpatch.runtime.live import LivePatch

Call = Callable[[tuple[Any, ...], dict[str, Any]], Any]

CACHING_MODULES: set[str] = set()
"""Modules that keep what their callees return, in ways that cannot be split. Adapters add to it."""

_launch: contextvars.ContextVar[tuple[tuple[LivePatch, ...], FrameType | None]] = contextvars.ContextVar(
    "kpatch_launch", default=((), None)
)
_is_cached: dict[int, tuple[bool, CodeType]] = {}  # By id, because hashing code is slow; the code keeps it taken.


def guarding(patches: Sequence[LivePatch], decide: Callable[..., Sequence[bool]], proceed: Call) -> Call:
    """Makes `proceed` the launch wrapper of the patches."""

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer, frame = _launch.get()
        kept = outer and tuple(patch for patch in outer if patch not in patches)
        held = tuple(itertools.compress(patches, decide(*args, **kwargs)))
        token = _launch.set((kept + held, frame if kept else sys._getframe()))
        try:
            return proceed(args, kwargs)
        finally:
            _launch.reset(token)

    return call


def holding() -> tuple[LivePatch, ...]:
    """The patches whose launch guard holds, provided that no cache on the way could keep the answer."""
    patches, launch_frame = _launch.get()
    if not patches:
        return ()
    frame: FrameType | None = sys._getframe(2)
    while frame is not launch_frame:
        if frame is None:
            return ()  # The context was copied to another thread or task.
        caller = frame.f_back
        if (_is_cached.get(id(frame.f_code)) or _classify(frame))[0] and caller and caller.f_code is not _FRONT_CODE:
            name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
            for patch in patches:
                patch.cannot_tell(f"{name} would keep its result for launches outside the guard; list it in `clears`")
            return ()
        frame = caller
    return patches


def _classify(frame: FrameType) -> tuple[bool, CodeType]:
    code, namespace = frame.f_code, frame.f_globals
    holders = [namespace, *(vars(value) for value in list(namespace.values()) if isinstance(value, type))]
    is_cached = any(hasattr(holder.get(code.co_name), "cache_clear") for holder in holders)
    _is_cached[id(code)] = is_cached or namespace.get("__name__") in CACHING_MODULES, code
    return _is_cached[id(code)]


def split_cache(cached: Any) -> Callable[..., Any]:
    """A stand-in for a `functools.cache` that keeps results apart by the launch guards that hold."""
    caches: dict[tuple[LivePatch, ...], Any] = {(): cached}

    def front(*args: Any, **kwargs: Any) -> Any:
        patches = holding()
        if patches not in caches:
            caches.setdefault(patches, functools.lru_cache(**cached.cache_parameters())(cached.__wrapped__))
        return caches[patches](*args, **kwargs)

    def cache_info() -> Any:
        infos = [each.cache_info() for each in list(caches.values())]
        return infos[0]._replace(
            **{name: sum(getattr(info, name) for info in infos) for name in ("hits", "misses", "currsize")}
        )

    def cache_clear() -> None:
        for each in list(caches.values()):
            each.cache_clear()

    functools.update_wrapper(front, cached)
    vars(front).update(cache_info=cache_info, cache_clear=cache_clear, __wrapped__=cached.__wrapped__)
    return front


_FRONT_CODE = next(each for each in split_cache.__code__.co_consts if getattr(each, "co_name", "") == "front")
