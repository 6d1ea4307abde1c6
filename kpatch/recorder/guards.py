"""Keeps a patch's guard true to its meaning when parameters are renamed, or the code moves to another function."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from kpatch.errors import DriftError
from kpatch.recipe.keys import Guard
from kpatch.recipe.model import Patch
from kpatch.recorder.merge.renames import Rename
from kpatch.recorder.versions import Versions
from kpatch.rewrite import difference, soundness
from kpatch.rewrite.positional import RECEIVERS, Signature
from kpatch.rewrite.source import mask


def renamed_guard(patch: Patch, renames: Sequence[Rename]) -> Guard | None:
    guard = patch.when
    if guard is None:
        return None
    new_names = _new_names(patch, renames)
    if isinstance(guard, dict):
        return {new_names.get(name, name): condition for name, condition in guard.items()}
    variables = list(re.finditer(r"(?<![\w.])\w+", mask(guard)))
    for variable in reversed(variables):  # From the end, so that the positions hold.
        name = variable[0]
        guard = guard[: variable.start()] + new_names.get(name, name) + guard[variable.end() :]
    return guard


def require_same_arguments(old: Patch, new: Patch, versions: Versions, renames: Sequence[Rename]) -> None:
    """A guard means the same in another function only if the old one passes the guarded arguments on as they are."""
    caller, callee = versions.target_function(old), versions.target_function(new)
    if caller is None or callee is None:
        return
    reassigned = difference.bound_names(caller.body)
    used = set(re.findall(r"\w+", str(old.when)))
    new_names = _new_names(old, renames)
    guarded = [name for name in soundness.signature_of(caller).parameters if name in used]
    calls = [node for node in ast.walk(caller) if isinstance(node, ast.Call) and _calls(node, callee.name)]
    for name in guarded:
        passed = [_argument_for(new_names.get(name, name), call, callee) for call in calls]
        if name in reassigned or set(passed) != {name}:
            raise DriftError(
                f"the code has moved from {old.function} to {new.function}, which may get another value for {name}; "
                "write the guard for it by hand"
            )


def _calls(call: ast.Call, name: str) -> bool:
    return ast.unparse(call.func).rpartition(".")[2] == name


def _argument_for(parameter: str, call: ast.Call, callee: difference.Function) -> str | None:
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    positional = [name for name in Signature.of(callee).parameters if name not in RECEIVERS]
    given.update(zip(positional, call.args))
    return ast.unparse(given[parameter]) if parameter in given else None


def _new_names(patch: Patch, renames: Sequence[Rename]) -> dict[str, str]:
    """Of the names that a patch's guard can see."""
    function = tuple((patch.function or "").split("."))
    return {rename.old: rename.new for rename in renames if rename.scope in ((), function)}
