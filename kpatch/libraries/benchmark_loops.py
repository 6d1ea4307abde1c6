"""Shortens the timing loop that aiter's and FlyDSL's tests put around each kernel. Emulated, it measures nothing."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from kpatch.process import after_import

_MODULES = ("aiter.test_common", "tests.test_common")  # The second is FlyDSL's copy of the first.
_SHORTEST_LOOP = {
    "num_warmup": 1,
    "num_iters": 2,  # Its statistics drop the first.
    "num_rotate_args": 1,  # Otherwise it makes a copy of the arguments for each turn.
    "testGraph": False,
    "needTrace": False,
}


@contextlib.contextmanager
def shortened() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in _MODULES:
            callback = functools.partial(_shorten, name, stack)
            after_import.when_imported(name, callback)
            stack.callback(after_import.cancel, name, callback)
        yield


def _shorten(name: str, stack: contextlib.ExitStack) -> None:
    module: Any = sys.modules[name]
    perftest = getattr(module, "perftest", None)
    if perftest is None or not _SHORTEST_LOOP.keys() <= inspect.signature(perftest).parameters.keys():
        return  # Another project's module of the same name

    @functools.wraps(perftest)
    def short_perftest(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(perftest).bind(*args, **kwargs).arguments
        return perftest(**{**arguments, **_SHORTEST_LOOP})

    module.perftest = short_perftest
    stack.callback(setattr, module, "perftest", perftest)
