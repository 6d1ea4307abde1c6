"""Carries the verdict of a launch guard down to the patched function.

The verdict counts only if nothing on the way would keep the patched result, since a launch outside the guard could
then be given it. A `functools` cache that the recipe lists is split in two, and so does no harm.
"""

from __future__ import annotations

import ast
import contextvars
import functools
import gc
import itertools
import opcode
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from . import keeping, routing


class _Launch(NamedTuple):
    keys: tuple[str, ...]
    """The patches whose launch guard holds."""
    frame: FrameType | None


class _Step(NamedTuple):
    """What a frame on the way down means for the verdict."""

    code: CodeType
    """Keeps its id taken."""
    is_ours: bool = False
    is_cached: bool = False
    keeps: bool = False


on_doubt: list[Callable[[str, str], None]] = []
"""Each is told the key of a patch, and why its original runs."""

_launch = contextvars.ContextVar("kpatch_launch", default=_Launch((), None))  # noqa: B039
_traced_launches: list[tuple[str, ...]] = [()]
_steps: dict[tuple[int, int], _Step] = {}  # By the id of the code, which is slow to hash, and the place in it
_KERNEL_LIBRARIES = ("flydsl.", "triton.")


def launch(original: routing.Function, choose: routing.Choose, keys: Sequence[str]) -> routing.Function:
    """Makes a function the launch of some patches. `choose` says for which of them the guard holds."""

    def holding(outer: tuple[str, ...], args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[str, ...]:
        held = [key for key in outer if key not in keys]
        for key, holds in zip(keys, choose(*args, **kwargs)):
            if holds:
                held.append(key)
        return tuple(held)

    def handle(function: routing.Function, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        outer = _launch.get()
        token = _launch.set(_Launch(holding(outer.keys, args, kwargs), outer.frame or sys._getframe()))
        try:
            return function(*args, **kwargs)
        finally:
            _launch.reset(token)

    def handle_traced(function: routing.Function, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        _traced_launches.append(holding(_traced_launches[-1], args, kwargs))
        try:
            return function(*args, **kwargs)
        finally:
            _traced_launches.pop()

    # torch.compile knows neither frames nor context variables, and traces through `functools` caches.
    vars(handle)["_torchdynamo_inline"] = handle_traced
    return routing.intercept(original, choose, handle)


def is_launched(key: str) -> bool:
    return key in _holding(sys._getframe(1), is_in_function=True)


vars(is_launched)["_torchdynamo_inline"] = lambda key: key in _traced_launches[-1]


def _holding(frame: FrameType | None, is_in_function: bool) -> tuple[str, ...]:
    """The patches whose launch guard holds, provided that nothing between the launch and a frame keeps results."""
    keys, launch_frame = _launch.get()
    if not keys:
        return ()
    cached: FrameType | None = None
    while frame is not launch_frame:
        if frame is None:  # The context was copied to another thread or task.
            return ()
        step = _steps.get((id(frame.f_code), frame.f_lasti)) or _step_at(frame, is_in_function)
        if frame.f_code is _FRONT_CODE:
            cached = None
        elif not step.is_ours:
            if cached or step.keeps:
                return _doubt(keys, cached or frame)
            cached = frame if step.is_cached else None
            is_in_function = False
        frame = frame.f_back
    return keys


def _doubt(keys: Sequence[str], frame: FrameType) -> tuple[()]:
    name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
    reason = f"{name} would keep its result for launches outside the guard"
    reason += "; only a functools cache that is listed in `clears` can keep the two sides apart"
    for key in keys:
        for listener in on_doubt:
            listener(key, reason)
    return ()


def _step_at(frame: FrameType, is_patched_function: bool) -> _Step:
    code, namespace = frame.f_code, frame.f_globals
    if _is_ours(code, namespace):
        step = _Step(code, is_ours=True)
    else:
        step = _Step(code, is_cached=_is_cached(code), keeps=_keeps(frame, is_patched_function))
    _steps[id(code), frame.f_lasti] = step
    return step


def _is_ours(code: CodeType, namespace: dict[str, object]) -> bool:
    if namespace is globals() or namespace is vars(routing):
        return True
    is_guard = code.co_name == "holds" and "_kpatch_guard" in namespace
    return is_guard or code.co_name.startswith("_kpatch_")


def _is_cached(code: CodeType) -> bool:
    """A `functools` cache has no frame, and may go by any name, so it is looked for among all objects."""
    for cache in objects_of(lambda kind: kind is functools._lru_cache_wrapper):
        function = getattr(cache, "__wrapped__", None)
        function = getattr(function, "__func__", function)
        while isinstance(function, FunctionType):
            if function.__code__ is code:
                return True
            is_forwarding = function.__globals__ is vars(routing) or "_kpatch_forwards" in vars(function)
            function = vars(function).get("__wrapped__") if is_forwarding else None
    return False


def _keeps(frame: FrameType, is_patched_function: bool) -> bool:
    if str(frame.f_globals.get("__name__")).startswith(_KERNEL_LIBRARIES):
        return True
    if opcode.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_SUBSCR":  # A defaultdict has no frame.
        return True
    definition = keeping.definition_at(frame.f_code, frame.f_lineno)
    if definition is None:
        return True
    line = frame.f_lineno

    def is_source(node: ast.AST) -> bool:
        if not isinstance(node, (ast.Call, ast.Attribute)) or isinstance(getattr(node, "func", None), ast.Call):
            return False
        return node.lineno <= line <= (node.end_lineno or 0) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)

    names = {**frame.f_globals, **frame.f_locals}
    if is_patched_function:
        return bool(keeping.keepers_of_own_results(definition, names))
    return bool(keeping.keepers(definition, is_source, names))


def objects_of(is_wanted: Callable[[type], bool]) -> list[Any]:
    """Every live object of some classes, also in a server that has frozen its heap, as vLLM does."""
    was_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    objects = gc.get_objects()
    if was_frozen:
        gc.freeze()
    # There are millions in a server, so no step here is a loop in Python. Classes go by id: one need not be hashable.
    kinds = list(map(type, objects))
    kind_ids = list(map(id, kinds))
    wanted = {number for number, kind in dict(zip(kind_ids, kinds)).items() if is_wanted(kind)}
    return list(itertools.compress(objects, map(wanted.__contains__, kind_ids)))


def split_cache(cached: Any) -> routing.Function:
    """A stand-in for a `functools` cache that keeps results apart by the launch guards that hold."""
    caches: dict[tuple[str, ...], Any] = {(): cached}

    def front(*args: object, **kwargs: object) -> object:
        keys = _holding(sys._getframe(1), is_in_function=False)
        if keys not in caches:
            caches.setdefault(keys, functools.lru_cache(**cached.cache_parameters())(cached.__wrapped__))
        return caches[keys](*args, **kwargs)

    def cache_info() -> object:
        infos = [each.cache_info() for each in list(caches.values())]
        totals = {name: sum(getattr(info, name) for info in infos) for name in ("hits", "misses", "currsize")}
        return infos[0]._replace(**totals)

    def cache_clear() -> None:
        for each in list(caches.values()):
            each.cache_clear()

    functools.update_wrapper(front, cached)
    vars(front).update(cache_info=cache_info, cache_clear=cache_clear, __wrapped__=cached.__wrapped__)
    vars(front)["_torchdynamo_inline"] = cached.__wrapped__
    return front


_FRONT_CODE = next(each for each in split_cache.__code__.co_consts if getattr(each, "co_name", "") == "front")
