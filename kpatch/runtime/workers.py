"""Has each worker of `multiprocessing` make a call before it does anything else.

The environment is not enough: that of a fork server is the one that it started with, and `-E` ignores PYTHONPATH.
"""

from __future__ import annotations

import sys
from collections.abc import Callable


class FirstCall:
    """It is made when this is unpickled."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._function = function
        self._arguments = arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._function, self._arguments


def follow(first_call: Callable[[], FirstCall | None]) -> None:
    """Call it once `multiprocessing.spawn` has been imported. `first_call` is asked as each worker starts."""
    names = vars(sys.modules["multiprocessing.spawn"])
    stock = names["get_preparation_data"]

    def get_preparation_data(name: str) -> dict[str, object]:
        return {**stock(name), __name__: first_call()}

    names["get_preparation_data"] = get_preparation_data
