"""Environment variables that kpatch sets. The user's own values are kept in the environment, for children too."""

from __future__ import annotations

import os
from collections.abc import Mapping

EMULATE = "KPATCH_EMULATE"
"""Set by `run --emulate`: the architecture, a colon, and a folder for the findings."""

# KPATCH_SAVED_X holds the length of our value for X, a colon, our value, and `=` with the user's if there was one.
_SAVED = "KPATCH_SAVED_"
_set_here: set[str] = set()


def own_value(name: str) -> str | None:
    """The value that the variable would have without kpatch."""
    current = os.environ.get(name)
    length, _, rest = os.environ.get(_SAVED + name, "").partition(":")
    if not length.isdigit():
        return current
    ours, users = rest[: int(length)], rest[int(length) :]
    if ours != current:  # The program has set it since.
        return current
    if not users:
        return None
    return users.removeprefix("=")


def without_recipes() -> dict[str, str]:
    """The environment for a process that is to run unpatched."""
    variables = {}
    for name in os.environ:
        value = own_value(name)
        if value is not None and name != "KPATCH" and not name.startswith(_SAVED):
            variables[name] = value
    return variables


def assign(values: Mapping[str, str]) -> None:
    """Set these variables, and give every other one that was set before back to the user."""
    for name in _set_here - values.keys():
        _give_back(name)
    for name, value in values.items():
        saved = f"{len(value)}:{value}"
        users = own_value(name)
        if users is not None:
            saved += f"={users}"
        os.environ[name] = value
        os.environ[_SAVED + name] = saved
    _set_here.clear()
    _set_here.update(values)


def take_over_inherited() -> None:
    """In a child, so that the next `assign` gives back what a parent's recipes set and this one's do not."""
    _set_here.update(name.removeprefix(_SAVED) for name in os.environ if name.startswith(_SAVED))


def _give_back(name: str) -> None:
    users = own_value(name)
    os.environ.pop(_SAVED + name, None)
    if users is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = users
