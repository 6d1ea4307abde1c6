"""Environment variables for the length of a block."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def temporarily(**values: str) -> Iterator[None]:
    """Unlike `mock.patch.dict`, this keeps what the block does to other variables, as `kpatch.apply` may."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
