"""Turns a guard into a Python expression, and checks the names in it."""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Collection

from kpatch.errors import DriftError, RecipeError, suggestion
from kpatch.recipe.keys import Guard
from kpatch.rewrite.difference import bindings_among
from kpatch.rewrite.source import mask, parse

_BOUNDS = {"min": ">=", "max": "<="}


def expression(guard: Guard, where: str, parameters: Collection[str] = ()) -> str:
    """One line of Python. In it `arch()` is the GPU's architecture."""
    if isinstance(guard, str) and mask(guard).strip():
        return _normalised(guard, where)
    if isinstance(guard, str) or not guard:
        raise RecipeError(f"{where}: the guard is empty")
    conditions = []
    for name, wanted in guard.items():
        if not name.isidentifier():
            raise RecipeError(f"{where}: {name!r} is not a parameter's name; write the guard as an expression")
        subject = "arch()" if name == "arch" and name not in parameters else name
        if isinstance(wanted, dict) and wanted:
            conditions.append(_bounds(subject, wanted, f"{where}, {name}"))
        else:
            conditions.append(_one_of(subject, wanted, f"{where}, {name}", parameters))
    return _normalised(" and ".join(conditions), where)


def _normalised(code: str, where: str) -> str:
    try:
        statements = parse(f"({code}\n)").body
        if len(statements) != 1 or not isinstance(statements[0], ast.Expr):
            raise SyntaxError("it is not one expression")
        line = ast.unparse(statements[0].value)
        compile(line, "<guard>", "eval", dont_inherit=True)  # Refuses `yield` and `await`.
    except (SyntaxError, ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is too long or nests too deeply")
        raise RecipeError(f"{where}: the guard is not valid Python: {reason}\n  at  {code[:200]}") from None
    return line


def _bounds(subject: str, limits: dict[str, float], where: str) -> str:
    for bound, limit in limits.items():
        if bound not in _BOUNDS:
            raise RecipeError(f"{where}: unknown key {bound!r}{suggestion(bound, _BOUNDS)}")
        if type(limit) not in (int, float) or not math.isfinite(limit):
            raise RecipeError(f"{where}: `{bound}` must be a number")
    if limits.get("min", -math.inf) > limits.get("max", math.inf):
        raise RecipeError(f"{where}: `min` is above `max`, so nothing is inside the guard")
    return " and ".join(f"{subject} {_BOUNDS[bound]} {limit!r}" for bound, limit in limits.items())


def _one_of(subject: str, wanted: object, where: str, parameters: Collection[str]) -> str:
    options = wanted if isinstance(wanted, list) else [wanted]
    if not options or not all(isinstance(option, (str, int, float)) for option in options):
        raise RecipeError(f"{where}: a condition is a value, a list of values, or a table with `min` or `max`")
    test = f"in {tuple(options)!r}"
    if len(options) == 1:
        test = f"== {options[0]!r}"
    # TOML cannot spell a dtype or an enum member, so a string also matches a value that prints as it.
    if any(isinstance(option, str) for option in options):
        printed = f"str({subject})"
        if "str" in parameters:  # It hides the built-in.
            printed = f"'%s' % ({subject},)"
        return f"({subject} {test} or {printed} {test})"
    return f"{subject} {test}"


def checked(guard: Guard, where: str, owner: str, parameters: Collection[str], others: Collection[str] = ()) -> str:
    """The expression of a guard on `owner`. A table names parameters; an expression may name `others` too."""
    code = expression(guard, where, parameters)
    if isinstance(guard, dict):
        unknown = [name for name in guard if name not in parameters and name != "arch"]
    else:
        unknown = [name for name in _free_names(code) if name not in parameters and name not in others]
    if unknown and unknown[0] == "arch":
        raise RecipeError(f'{where}: `arch` is a function; write `arch() == "gfx950"`')
    if unknown:
        raise DriftError(f"{where}: {owner} has no {unknown[0]!r}{suggestion(unknown[0], parameters)}")
    return code


def _free_names(code: str) -> list[str]:
    """The names that an expression reads and does not bind, apart from built-ins and calls of `arch`."""
    nodes = list(ast.walk(parse(code)))
    own = bindings_among(nodes)
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = []
    for node in nodes:
        if not isinstance(node, ast.Name) or node.id in own or node.id in vars(builtins):
            continue
        if node.id != "arch" or node not in callees:
            names.append(node.id)
    return names
