"""Environment variables that recipes set. The user's own values are kept in the environment, for children too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from kpatch.errors import ConflictError
from kpatch.runtime.plan import Plan

_SAVED = "KPATCH_SAVED_"  # Holds the length of our value, a colon, our value, and `=` with the user's if there was one.
_set_here: set[str] = set()


def own_value(name: str) -> str | None:
    """The value that the variable would have without kpatch."""
    current = os.environ.get(name)
    length, _, rest = os.environ.get(_SAVED + name, "").partition(":")
    if not length.isdigit() or rest[: int(length)] != current:
        return current
    return rest[int(length) + 1 :] if rest[int(length) :] else None


def assign(values: dict[str, str]) -> None:
    """Set these variables, and give every other one that was set before back to the user."""
    for name in _set_here | values.keys():
        own = own_value(name)
        value = values.get(name, own)
        os.environ.pop(_SAVED + name, None)
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
        if name in values:
            os.environ[_SAVED + name] = f"{len(values[name])}:{value}{'' if own is None else '=' + own}"
    _set_here.clear()
    _set_here.update(values)


def prepare(old: Iterable[Plan], new: Iterable[Plan]) -> tuple[dict[str, str], list[Callable[[], object]]]:
    """The variables that the new recipes set, and what makes the target read its tables again."""
    from kpatch.runtime.adapters import adapter

    values: dict[str, str] = {}
    origins: dict[str, str] = {}
    for label, name, value, _ in (setting for plan in new for setting in plan.settings):
        if values.setdefault(name, value) != value:
            raise ConflictError(f"two recipes give {name} different values:\n  {origins[name]}\n  {label}")
        origins[name] = label
    for label, name, _, package in (setting for plan in [*old, *new] for setting in plan.settings):
        if values.get(name, own_value(name)) != os.environ.get(name):
            from kpatch.runtime.readers import require_unread

            require_unread(name, package, label)
    before, after = ([table for plan in plans for table in plan.tables] for plans in (old, new))
    if not before and not after:
        return values, []
    overlay = adapter("aiter.overlay")
    return {**values, **overlay.variables(after)}, [overlay.prepare(before, after)]
