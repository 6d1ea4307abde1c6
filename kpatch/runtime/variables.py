"""What the plans ask of the environment."""

import os
from collections.abc import Callable, Iterable

from kpatch.errors import ConflictError
from kpatch.plan.plan import Plan
from kpatch.process.environment import own_value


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
