"""What a running function's frame tells of the call."""

from __future__ import annotations

import dis
import functools
import inspect
import re
from collections.abc import Collection, Iterator
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from kpatch import cache
from kpatch.rewrite.rendered import PREFIX
from kpatch.verifier.tracing import arguments_of
from kpatch.verifier.values import SCALARS

# aiter keeps its harness, which times a call and returns the time, in `aiter.test_common`.
_TEST_MODULE = re.compile(r"(^|\.)(tests?|testing|conftest|test_\w*|\w*_tests?)(\.|$)")
_NOT_THE_COMMAND = ("flydsl", "triton", "importlib", "_frozen_importlib")
_MACHINERY = ("triton.", "flydsl.", "torch.", "ast.", "kpatch.emulator.")
_NORMAL_EXITS = ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE", "RESUME")


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def is_in_target(frame: FrameType, packages: Collection[str]) -> bool:
    module = module_of(frame)
    return module.partition(".")[0] in packages and not _TEST_MODULE.search(module)


def is_machinery(frame: FrameType) -> bool:
    """Code that is neither the command's nor a callback of its."""
    return f"{module_of(frame)}.".startswith(_MACHINERY)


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
    given = invocation_of(frame).bound()
    original, *positional = given.args
    arguments = inspect.signature(original).bind(*positional, **given.kwargs).arguments
    return Callee(original.__module__, original.__name__, _without_defaults(dict(arguments), original))


def _without_defaults(arguments: dict[str, Any], function: object) -> dict[str, Any]:
    if not isinstance(function, FunctionType):
        return arguments
    for name, parameter in inspect.signature(function).parameters.items():
        if name in arguments and isinstance(parameter.default, SCALARS) and arguments[name] is parameter.default:
            del arguments[name]
    return arguments


class Invocation(NamedTuple):
    """A call that can be made again."""

    function: FunctionType
    arguments: dict[str, Any]

    def bound(self) -> inspect.BoundArguments:
        return inspect.BoundArguments(inspect.signature(self.function), self.arguments)

    def run(self) -> object:
        bound = self.bound()
        return self.function(*bound.args, **bound.kwargs)


def invocation_of(frame: FrameType) -> Invocation:
    closure = tuple(CellType(frame.f_locals.get(name)) for name in frame.f_code.co_freevars)
    return Invocation(FunctionType(frame.f_code, frame.f_globals, closure=closure), arguments_of(frame))


def _callers(frame: FrameType) -> Iterator[FrameType]:
    caller = frame.f_back
    while caller:
        yield caller
        caller = caller.f_back


def site_of(frame: FrameType) -> str:
    """The same for all calls that the same lines of the command lead to, in any run."""
    commands = [caller for caller in _callers(frame) if _is_the_commands(caller)]
    return cache.digest([(module_of(caller), caller.f_code.co_name, caller.f_lasti) for caller in commands])


def _is_the_commands(frame: FrameType) -> bool:
    package = module_of(frame).partition(".")[0]
    return package not in ("kpatch", *_NOT_THE_COMMAND) and not is_scaffolding(frame)


def is_before_assertion(frame: FrameType) -> bool:
    """Whether the caller has an `assert` further on, or calls something of that name."""
    caller = next(filter(_is_the_commands, _callers(frame)), None)
    return caller is not None and caller.f_lasti < _last_assertion_in(caller.f_code)


@functools.cache
def _last_assertion_in(code: CodeType) -> int:
    offsets = [
        each.offset for each in dis.get_instructions(code) if "assert" in f"{each.opname} {each.argrepr}".lower()
    ]
    return max(offsets, default=-1)
