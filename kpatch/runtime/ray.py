"""Ray."""

from collections.abc import Callable

from kpatch.runtime.handover import Handover


def follow(current: Callable[[], Handover]) -> None:
    pass
