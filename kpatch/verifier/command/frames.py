"""What a running function's frame tells of the call."""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Collection
from types import CellType, FrameType, FunctionType
from typing import Any, NamedTuple

from kpatch.rewrite.rendered import PREFIX
from kpatch.verifier.tracing import arguments_of

# aiter keeps its harness, which times a call and returns the time, in `aiter.test_common`.
_TEST_MODULE = re.compile(r"(^|\.)(tests?|testing|conftest|test_\w*|\w*_tests?)(\.|$)")
_NOT_THE_COMMAND = ("flydsl", "triton", "importlib", "_frozen_importlib")
_NORMAL_EXITS = ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE", "RESUME")
_PLAIN = (type(None), bool, int, float, str)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def is_in_target(frame: FrameType, packages: Collection[str]) -> bool:
    module = module_of(frame)
    return module.partition(".")[0] in packages and not _TEST_MODULE.search(module)


def is_scaffolding(frame: FrameType) -> bool:
    """A guard, or a function that chooses by guards. The original side has nothing in its place."""
    return frame.f_code.co_name.startswith(PREFIX)


def is_wrapper(frame: FrameType, names: Collection[str]) -> bool:
    if frame.f_code.co_name not in names or frame.f_back is None:
        return False
    return module_of(frame.f_back).startswith("kpatch")


def is_call(frame: FrameType) -> bool:
    """False for an import or its hooks, and for the target's code when FlyDSL or Triton runs it to build a kernel."""
    if frame.f_code.co_name in ("<module>", "__getattr__") or frame.f_back is None:
        return False
    return module_of(frame.f_back).partition(".")[0] not in _NOT_THE_COMMAND


def is_raising(frame: FrameType) -> bool:
    """At a return event, which Python also sends when an exception leaves the function."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] not in _NORMAL_EXITS


class Callee(NamedTuple):
    module: str
    name: str
    arguments: dict[str, Any]
    """Without those that have their default value, which the patch may have changed."""


def callee_of(frame: FrameType) -> Callee:
    name = frame.f_code.co_name
    return Callee(module_of(frame), name, _without_defaults(arguments_of(frame), frame.f_globals.get(name)))


def wrapped_callee_of(frame: FrameType) -> Callee:
    """The call as the original side sees it. A wrapper is given the original, and then that call's arguments."""
    given = bound(function_of(frame), arguments_of(frame))
    original, *positional = given.args
    arguments = inspect.signature(original).bind(*positional, **given.kwargs).arguments
    return Callee(original.__module__, original.__name__, _without_defaults(dict(arguments), original))


def _without_defaults(arguments: dict[str, Any], function: object) -> dict[str, Any]:
    if not isinstance(function, FunctionType):
        return arguments
    for name, parameter in inspect.signature(function).parameters.items():
        if name in arguments and isinstance(parameter.default, _PLAIN) and arguments[name] is parameter.default:
            del arguments[name]
    return arguments


def surroundings(frame: FrameType) -> dict[str, Any]:
    closure = {name: frame.f_locals[name] for name in frame.f_code.co_freevars if name in frame.f_locals}
    return {**frame.f_globals, **closure}


def function_of(frame: FrameType) -> FunctionType:
    """One that does the same, and takes all its parameters explicitly."""
    closure = tuple(CellType(frame.f_locals.get(name)) for name in frame.f_code.co_freevars)
    return FunctionType(frame.f_code, frame.f_globals, closure=closure)


def bound(function: FunctionType, arguments: dict[str, Any]) -> inspect.BoundArguments:
    return inspect.BoundArguments(inspect.signature(function), arguments)
