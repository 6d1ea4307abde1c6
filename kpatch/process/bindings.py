"""Finds what a running module has under the name of a def."""

from typing import Any, NamedTuple

from kpatch.process.modules import Namespace


class Binding(NamedTuple):
    owner: type | None
    """The class that holds the name; None for the module."""
    name: str
    """As it is spelt there."""
    value: Any
    """None if it is not bound."""


def lookup(namespace: Namespace, dotted: str) -> Binding:
    *classes, name = dotted.partition("#")[0].split(".")
    owner, holder = None, namespace
    for each in classes:
        owner = holder.get(each)
        holder = getattr(owner, "__dict__", {})
    if classes and name.startswith("__") and not name.endswith("__"):
        name = f"_{classes[-1].lstrip('_')}{name}"
    return Binding(owner, name, holder.get(name))
