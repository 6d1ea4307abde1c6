"""Decides, call by call, which version of a function runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import FunctionType
from typing import Any

from kpatch.process.companions import load_companion
from kpatch.runtime import launch
from kpatch.runtime.adapters import adapter, arch
from kpatch.runtime.live import LivePatch


def decider(function: FunctionType, guards: Sequence[tuple[LivePatch, str | None]]) -> Callable[..., tuple[bool, ...]]:
    """A function with the same parameters that says which guards hold. Python itself binds the arguments."""
    code = function.__code__
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    positional[code.co_posonlyargcount : code.co_posonlyargcount] = ["/"] * bool(code.co_posonlyargcount)
    # The catch-alls take what only the patched version accepts, and a launch's own options.
    rest = [next(names) if code.co_flags & flag else f"_kpatch_{flag}" for flag in (CO_VARARGS, CO_VARKEYWORDS)]
    lines = [f"def decide({', '.join([*positional, '*' + rest[0], *keywords, '**' + rest[1]])}):"]
    for number, (_, guard) in enumerate(guards):
        lines += [
            f" try: _kpatch_holds{number} = True if ({guard or True}) else False",
            f" except Exception as _kpatch_error: _kpatch_holds{number} = _kpatch_failed({number}, _kpatch_error)",
        ]
    lines += [f" return {''.join(f'_kpatch_holds{number},' for number in range(len(guards)))}"]
    scope: dict[str, Any] = {}
    body = "".join(f" {line}\n" for line in [*lines, "return decide"])
    exec(compile(f"def make(arch, _kpatch_failed):\n{body}", "<kpatch guard>", "exec"), function.__globals__, scope)
    decide = scope["make"](arch, lambda number, error: guards[number][0].cannot_tell(f"its guard raised {error!r}"))
    decide.__defaults__, decide.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    decide.__qualname__ = function.__qualname__  # For the message about a missing argument
    return decide


def router(
    patches: Sequence[LivePatch],
    signature: FunctionType,
    version: Callable[[tuple[LivePatch, ...]], Callable[..., Any]],
) -> launch.Call:
    """`version` makes the function that has the edits of the given patches."""
    decide = decider(signature, [(patch, patch.change.when) for patch in patches])
    needs_launch = any(patch.change.launch for patch in patches)
    chains: dict[tuple[bool, ...], Callable[..., Any]] = {}

    def chain(verdicts: tuple[bool, ...]) -> Callable[..., Any]:
        selected = [patch for patch, holds in zip(patches, verdicts) if holds]
        function = version(tuple(patch for patch in selected if patch.change.splices))
        for patch in reversed(selected):  # The first wrapper is the outermost.
            if patch.change.wrapper:
                function = functools.partial(wrapper_of(patch), function)
        return chains.setdefault(verdicts, function)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        verdicts = decide(*args, **kwargs)
        if needs_launch:
            held = launch.holding()
            verdicts = tuple(
                holds and (patch in held or not patch.change.launch) for patch, holds in zip(patches, verdicts)
            )
        for patch, holds in zip(patches, verdicts):
            if holds:
                patch.patched += 1
            else:
                patch.original += 1
        return (chains.get(verdicts) or chain(verdicts))(*args, **kwargs)

    return call


def wrapper_of(patch: LivePatch) -> Callable[..., Any]:
    """Loaded at the first call, when the target is imported and the wrapper's file can import from it."""
    assert patch.change.wrapper
    origin, name, data = patch.change.wrapper
    return load_companion(origin, name, data) if origin.endswith(".py") else getattr(adapter(origin), name)(data)  # type: ignore[return-value]
