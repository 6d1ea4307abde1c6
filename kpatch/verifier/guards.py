"""Reads a guard's expression: its conditions, the names in them, and the bounds that they set."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)
_MIRRORED: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}


@dataclass(frozen=True)
class Bound:
    subject: str
    """A parameter, or an expression such as `x.shape[0]`."""
    edge: int | float
    """The last value inside."""
    outwards: int
    """1 for an upper bound, and -1 for a lower one."""
    is_from_table: bool
    """It has the form that `min` and `max` are given."""


@dataclass(frozen=True)
class ParsedGuard:
    label: str
    expression: str
    file: str | None
    function: str | None
    is_own: bool
    is_on_launch: bool = False

    @functools.cached_property
    def conditions(self) -> list[ast.expr]:
        """All of them must hold."""
        return list(_conjuncts(ast.parse(self.expression, mode="eval").body))

    @property
    def names(self) -> set[str]:
        return {name for condition in self.conditions for name in _names_in(condition)}

    @property
    def bounds(self) -> list[Bound]:
        bounds = []
        for condition in self.conditions:
            if isinstance(condition, ast.Compare):
                operands = [condition.left, *condition.comparators]
                for left, operator, right in zip(operands, condition.ops, operands[1:]):
                    bounds += _bounds(left, type(operator), right)
        return bounds

    def rules_out(self, arguments: Mapping[str, object]) -> bool:
        """Whether a condition on just these arguments is false."""
        for condition in self.conditions:
            if _names_in(condition) - {"str"} <= arguments.keys():
                try:
                    if not _evaluate(condition, arguments):
                        return True
                except (TypeError, AttributeError, ArithmeticError):  # The name means something else to the guard.
                    continue
        return False


def _conjuncts(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for operand in node.values:
            yield from _conjuncts(operand)
    else:
        yield node


def _names_in(node: ast.expr) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _evaluate(node: ast.expr, names: Mapping[str, object]) -> object:
    return eval(compile(ast.Expression(node), "<guard>", "eval"), {}, dict(names))


def _number(node: ast.expr) -> int | float | None:
    if not all(isinstance(each, _ARITHMETIC) for each in ast.walk(node)):
        return None
    try:
        value = _evaluate(node, {})
    except (TypeError, ArithmeticError):
        return None
    if isinstance(value, (int, float)):
        return value
    return None


def _bounds(left: ast.expr, operator: type[ast.cmpop], right: ast.expr) -> list[Bound]:
    if operator not in _MIRRORED:
        return []
    if _number(left) is not None:
        left, operator, right = right, _MIRRORED[operator], left
    limit = _number(right)
    if limit is None or _number(left) is not None:
        return []
    outwards = 1 if operator in (ast.Lt, ast.LtE) else -1
    is_inclusive = operator in (ast.LtE, ast.GtE)
    if not is_inclusive and not isinstance(limit, int):
        return []
    edge = limit if is_inclusive else limit - outwards
    return [Bound(ast.unparse(left), edge, outwards, is_inclusive and isinstance(left, ast.Name))]
