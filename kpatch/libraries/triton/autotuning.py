"""Makes Triton's autotuner choose without timing, so that every run chooses alike."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any
from unittest import mock

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources

from kpatch.libraries import launches
from kpatch.libraries.launches import Tuning

current: ContextVar[Tuning | None] = ContextVar("the choice for the launch under way", default=None)


@contextlib.contextmanager
def repeatable() -> Iterator[None]:
    stock_run = Autotuner.run

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if len(tuner.configs) < 2 or launches.tuning_is_measured():
            return stock_run(tuner, *args, **kwargs)
        tuner.nargs = dict(zip(tuner.arg_names, args))
        offered = tuner.prune_configs(kwargs)
        chosen = _first_that_fits(tuner, offered, args, kwargs)
        token = current.set(Tuning(str(chosen), tuple(map(str, offered))))
        try:
            with mock.patch.object(tuner, "configs", [chosen]):  # With one, it neither times nor remembers.
                return stock_run(tuner, *args, **kwargs)
        finally:
            current.reset(token)

    with mock.patch.object(Autotuner, "run", run):
        yield


def _first_that_fits(tuner: Any, offered: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The first configuration that compiles and fits the card. A preferred one is tried before the others."""
    preferred = launches.preferred_configuration()
    *others, last = sorted(offered, key=lambda config: str(config) != preferred)
    for config in others:
        options = {**kwargs, **config.all_kwargs(), "warmup": True}
        with contextlib.suppress(OutOfResources, CompileTimeAssertionFailure):
            tuner.fn.run(*args, **options)._init_handles()
            return config
    return last  # If it fails too, its launch says why.
