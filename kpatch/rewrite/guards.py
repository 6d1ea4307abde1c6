"""Turns a guard into a Python expression, and checks the names in it."""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Collection
from typing import Any

from kpatch.errors import DriftError, RecipeError, suggestion
from kpatch.recipe.keys import Guard
from kpatch.rewrite.source import parse

_BOUNDS = {"min": ">=", "max": "<="}


def expression(guard: Guard, where: str, parameters: Collection[str] = ()) -> str:
    """One line of Python. In it `arch()` is the GPU's architecture."""
    if isinstance(guard, str):
        try:
            (statement,) = parse(f"({guard}\n)").body
            return ast.unparse(statement.value)  # type: ignore[attr-defined]
        except (SyntaxError, ValueError, AttributeError, RecursionError) as error:
            reason = getattr(error, "msg", "it is not one expression")
            raise RecipeError(f"{where}: the guard is not valid Python: {reason}\n  at  {guard[:200]}") from None
    if not guard:
        raise RecipeError(f"{where}: the guard is empty")
    conditions = []
    for name, wanted in guard.items():
        if not name.isidentifier():
            raise RecipeError(f"{where}: {name!r} is not a parameter's name; write the guard as an expression")
        subject = "arch()" if name == "arch" and name not in parameters else name
        conditions.append(_condition(subject, wanted, f"{where}, {name}"))
    return expression(" and ".join(conditions), where)


def _condition(subject: str, wanted: Any, where: str) -> str:
    if isinstance(wanted, dict) and wanted:
        for bound, limit in wanted.items():
            if bound not in _BOUNDS:
                raise RecipeError(f"{where}: unknown key {bound!r}{suggestion(bound, _BOUNDS)}")
            if type(limit) not in (int, float) or not math.isfinite(limit):
                raise RecipeError(f"{where}: `{bound}` must be a number")
        if wanted.get("min", -math.inf) > wanted.get("max", math.inf):
            raise RecipeError(f"{where}: `min` is above `max`, so nothing is inside the guard")
        return " and ".join(f"{subject} {_BOUNDS[bound]} {limit!r}" for bound, limit in wanted.items())
    options = wanted if isinstance(wanted, list) else [wanted]
    if not options or not all(isinstance(option, (str, int, float)) for option in options):
        raise RecipeError(f"{where}: a condition is a value, a list of values, or a table with `min` or `max`")
    test = f"== {options[0]!r}" if len(options) == 1 else f"in {tuple(options)!r}"
    # TOML cannot spell a dtype or an enum member, so a string also matches a value that prints as it.
    if any(isinstance(option, str) for option in options):
        return f"({subject} {test} or str({subject}) {test})"
    return f"{subject} {test}"


def checked(guard: Guard, where: str, owner: str, parameters: Collection[str], others: Collection[str] = ()) -> str:
    """The expression of a guard on `owner`. A table names parameters; an expression may name `others` too."""
    code = expression(guard, where, parameters)
    names = [node for node in ast.walk(parse(code)) if isinstance(node, (ast.Name, ast.arg))]
    own = {
        node.arg if isinstance(node, ast.arg) else node.id
        for node in names
        if not isinstance(getattr(node, "ctx", None), ast.Load)
    }
    if isinstance(guard, dict):
        unknown = [name for name in guard if name not in parameters and name != "arch"]
    else:
        known = {*parameters, *others, *own, *vars(builtins), "arch"}
        unknown = [node.id for node in names if isinstance(node, ast.Name) and node.id not in known]
    if unknown:
        raise DriftError(f"{where}: {owner} has no {unknown[0]!r}{suggestion(unknown[0], parameters)}")
    return code
