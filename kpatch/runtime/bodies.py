"""Changes what a function object does, in place, so that every reference to it sees the change."""

from __future__ import annotations

import functools
import gc
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, Protocol

from kpatch.rewrite.change import Change
from kpatch.runtime.adapters import adapter
from kpatch.runtime.launch import Call

_KERNEL_LIBRARIES = ("flydsl", "triton")
_SEARCH_LIMIT = 2000


class Body(Protocol):
    """The innermost thing that a def made, below its decorators."""

    is_kernel: bool
    subject: Any
    found: Any
    """A copy of the subject as it was first seen."""

    def check_routable(self, changes: list[Change]) -> None:
        """Raise if these patches cannot be chosen call by call."""

    def signature(self, version: Any) -> FunctionType:
        """The plain function of a version, for its parameters."""

    def entry(self, version: Any) -> Callable[..., Any]:
        """What a call of a version goes through."""

    def become(self, version: Any, call: Call | None) -> None:
        """Take on a version. With `call`, hand each call to that instead."""


class FunctionBody:
    is_kernel = False

    def __init__(self, function: FunctionType) -> None:
        self.subject = function
        self.found = FunctionType(
            function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__
        )
        for name in ("__kwdefaults__", *functools.WRAPPER_ASSIGNMENTS):
            setattr(self.found, name, getattr(function, name))

    def check_routable(self, changes: list[Change]) -> None:
        """Any Python function is."""

    def signature(self, version: FunctionType) -> FunctionType:
        return version

    def entry(self, version: FunctionType) -> FunctionType:
        return version

    def become(self, version: FunctionType, call: Call | None) -> None:
        function = self.subject
        if call is None and version.__code__.co_freevars != self.found.__code__.co_freevars:
            call = lambda args, kwargs: version(*args, **kwargs)  # noqa: E731  (A function's closure cannot be changed.)
        function.__defaults__, function.__kwdefaults__ = version.__defaults__, version.__kwdefaults__
        function.__code__ = _trampoline(version.__code__, self.found.__code__, call) if call else version.__code__
        if function.__doc__ == self.found.__doc__ or version is self.found:
            function.__doc__ = version.__doc__
        # Through `__wrapped__`, `inspect` finds the real signature and source behind a trampoline.
        if call:
            function.__wrapped__ = version  # type: ignore[attr-defined]
        else:
            vars(function).pop("__wrapped__", None)


def _trampoline(model: CodeType, host: CodeType, call: Call) -> CodeType:
    """Code of the model's name and kind that fits the host's closure, and has `call` among its constants."""
    result = "return {}"
    if model.co_flags & inspect.CO_GENERATOR:
        result = "return (yield from {})"
    elif model.co_flags & inspect.CO_COROUTINE:
        result = "return await {}"
    code = _template(result, host.co_freevars)
    place = {
        name: getattr(model, name)
        for name in ("co_name", "co_qualname", "co_filename", "co_firstlineno")
        if hasattr(model, name)
    }
    return code.replace(co_consts=tuple(call if each == "call" else each for each in code.co_consts), **place)


@functools.cache
def _template(result: str, free: tuple[str, ...]) -> CodeType:
    # All on one line, so that a traceback through it points at the def.
    names = "".join(f"{name}, " for name in free)
    body = f"call = 'call'; {result.format('call(args, kwargs)')}; ({names})"
    source = f"def outer({names}):\n {'async ' * ('await' in result)}def inner(*args, **kwargs): {body}"
    code = compile(source, "<kpatch>", "exec")
    for _ in range(2):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code


def unwrap(outer: object, is_wanted: Callable[[FunctionType], bool]) -> tuple[Body | None, list[Any]]:
    """The body below a def's decorators, whatever they are, and the functools caches among them."""
    pending: list[tuple[object, list[Any]]] = [(outer, [])]
    seen: set[int] = set()
    for each, caches in pending:
        if id(each) in seen or len(seen) > _SEARCH_LIMIT:
            continue
        seen.add(id(each))
        if isinstance(each, FunctionType) and is_wanted(each):
            return FunctionBody(each), caches
        if type(each).__module__.partition(".")[0] in _KERNEL_LIBRARIES and (
            body := adapter("kernels").body_of(each, is_wanted)
        ):
            return body, caches
        inner = [*caches, each] if isinstance(each, functools._lru_cache_wrapper) else caches
        pending += [(child, inner) for child in _held_by(each)]
    return None, []


def _held_by(holder: object) -> Iterator[object]:
    if isinstance(holder, FunctionType):  # Not its globals, which lead everywhere
        yield from (vars(holder), holder.__closure__, holder.__defaults__, holder.__kwdefaults__)
    elif isinstance(holder, functools._lru_cache_wrapper):  # Not its results
        yield holder.__wrapped__
    elif not isinstance(holder, (type, ModuleType)):
        yield from gc.get_referents(holder)[:_SEARCH_LIMIT]
