"""Makes Triton's autotuner choose without timing, so that every run chooses alike."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources


@contextlib.contextmanager
def repeatable() -> Iterator[None]:
    """The choice is the first configuration that compiles and fits the card."""
    stock_prune = Autotuner.prune_configs

    def first_that_fits(tuner: Any, keywords: dict[str, Any]) -> list[Any]:
        *others, last = stock_prune(tuner, keywords)
        for config in others:
            options = {**keywords, **config.all_kwargs(), "warmup": True}
            with contextlib.suppress(OutOfResources, CompileTimeAssertionFailure):
                tuner.fn.run(*tuner.nargs.values(), **options)._init_handles()
                return [config]
        return [last]  # If it fails too, its launch says why.

    def no_timing(tuner: Any, *args: Any, **kwargs: Any) -> list[float]:
        return [0.0, 0.0, 0.0]

    def no_stored_choice(tuner: Any, key: Any, configs: Any, choose: Callable[[], None]) -> bool:
        choose()
        return False

    with mock.patch.multiple(
        Autotuner, prune_configs=first_that_fits, _bench=no_timing, check_disk_cache=no_stored_choice
    ):
        yield
