"""Decorators that choose, call by call, between a function and other versions of it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

Function = Callable[..., Any]
Subject = Any
"""What a def has made: a function, or a kernel of Triton or FlyDSL."""
Choose = Callable[..., tuple[bool, ...]]
"""Takes the function's arguments, and says which guards hold."""
Handler = Callable[[Function, tuple[object, ...], dict[str, object]], Any]
"""Gets the original, and the arguments of a call."""


class KernelForm(NamedTuple):
    function: str
    """The attribute that holds its Python function."""
    launch: str
    """The method that launches it."""


_KERNEL_FORMS = {
    "JITFunction": KernelForm("fn", "run"),
    "InterpretedFunction": KernelForm("fn", "run"),
    "KernelFunction": KernelForm("_func", "__call__"),
    "JitFunction": KernelForm("func", "__call__"),
}


def kernel_form(kind: type) -> KernelForm | None:
    """For Triton's and FlyDSL's kernel classes."""
    for base in kind.__mro__:
        if base.__name__ in _KERNEL_FORMS and base.__module__.startswith(("triton.", "flydsl.")):
            return _KERNEL_FORMS[base.__name__]
    return None


def function_of(subject: Subject) -> FunctionType:
    """The function that a def made, below kpatch's decorators or inside a kernel."""
    form = kernel_form(type(subject))
    if form:
        return getattr(subject, form.function)
    return inspect.unwrap(subject)


def route(
    original: Subject, choose: Choose, versions: Mapping[tuple[bool, ...], Subject], same_defaults: Sequence[str]
) -> Subject:
    """Sends each call to the version for the guards that hold. A default that no edit changes stays one object."""
    defaults = defaults_of(function_of(original))
    entries = {}
    for holding, version in versions.items():
        function = function_of(version)
        set_defaults(function, {name: defaults[name] for name in same_defaults})
        function.__code__ = function.__code__.replace(co_name=function_of(original).__code__.co_name)
        entries[holding] = _entry(version)

    def handle(unpatched: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        return entries.get(choose(*args, **kwargs), unpatched)(*args, **kwargs)

    return intercept(original, choose, handle)


def wrap(original: Subject, choose: Choose, load: Callable[[], Function]) -> Subject:
    """The wrapper is loaded when it is first needed, so that its file can import the module that it wraps."""

    def handle(unpatched: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        (holds,) = choose(*args, **kwargs)
        if holds:
            return load()(unpatched, *args, **kwargs)
        return unpatched(*args, **kwargs)

    return intercept(original, choose, handle)


def intercept(original: Subject, choose: Choose, handle: Handler) -> Subject:
    """What takes the place of a function or a kernel, so that its calls go to a handler."""
    function = function_of(original)
    choose.__defaults__, choose.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    choose.__qualname__ = function.__qualname__  # For the message about a missing argument
    entry = _entry(original)
    form = kernel_form(type(original))
    if form:  # Its library tells kernels by their class, so it stays one.
        kind = type(original)
        members = {form.launch: lambda _, *args, **kwargs: handle(entry, args, kwargs), "__module__": kind.__module__}
        original.__class__ = type(kind.__name__, (kind,), members)
        return original
    handlers = [handle]
    vars(function).setdefault("_kpatch_handlers", []).append(handlers)

    def plain(*args: object, **kwargs: object) -> object:
        return handlers[0](entry, args, kwargs)

    def generator(*args: object, **kwargs: object) -> Any:
        return (yield from handlers[0](entry, args, kwargs))

    async def coroutine(*args: object, **kwargs: object) -> object:
        return await handlers[0](entry, args, kwargs)

    replacement: Function = plain
    if inspect.iscoroutinefunction(function):
        replacement = coroutine
    elif inspect.isgeneratorfunction(function):
        replacement = generator
    functools.update_wrapper(replacement, original)
    vars(replacement)["__signature__"] = inspect.signature(function)  # For tools that do not follow `__wrapped__`
    return replacement


def stop_intercepting(function: FunctionType) -> None:
    """Calls go straight through to a function again, from all that has taken its place."""
    for handlers in vars(function).pop("_kpatch_handlers", ()):
        handlers[0] = lambda unpatched, args, kwargs: unpatched(*args, **kwargs)


def _entry(subject: Subject) -> Function:
    form = kernel_form(type(subject))
    return getattr(subject, form.launch) if form else subject


def defaults_of(function: FunctionType) -> dict[str, object]:
    return {**_positional_defaults(function), **(function.__kwdefaults__ or {})}


def set_defaults(function: FunctionType, values: Mapping[str, object]) -> None:
    """Replace some of a function's defaults."""
    if function.__defaults__:
        function.__defaults__ = tuple(values.get(name, old) for name, old in _positional_defaults(function).items())
    if function.__kwdefaults__:
        function.__kwdefaults__ = {name: values.get(name, old) for name, old in function.__kwdefaults__.items()}


def _positional_defaults(function: FunctionType) -> dict[str, object]:
    defaults = function.__defaults__ or ()
    count = function.__code__.co_argcount
    return dict(zip(function.__code__.co_varnames[count - len(defaults) : count], defaults))
