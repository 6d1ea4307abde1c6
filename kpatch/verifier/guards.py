"""Reads a guard's expression: its conditions, the names in them, and the values at which they change."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)
_MIRRORED: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_NEGATED: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.GtE: ast.Lt}


@dataclass(frozen=True)
class GuardEdge:
    """The last value inside a bound, or one of several values that a guard lists."""

    subject: str
    """A parameter, or an expression such as `x.shape[0]`."""
    value: int | float | str
    outwards: int = 0
    """1 for an upper bound, -1 for a lower one, and 0 for a listed value."""
    is_from_table: bool = True
    """It has a form that a guard's table gives, as `min` and `max` do."""

    def __str__(self) -> str:
        return f"{self.subject} = {self.value!r}"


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
        return _operands(ast.parse(self.expression, mode="eval").body, ast.And)

    @property
    def names(self) -> set[str]:
        return {name for condition in self.conditions for name in _names_in(condition)}

    @property
    def prescribed_names(self) -> frozenset[str]:
        """Those of the arguments that must have one value, or one of a few."""
        subjects = [_prescribed(_operands(condition, ast.Or)) for condition in self.conditions]
        return frozenset(subject for subject in subjects if subject)

    @property
    def edges(self) -> list[GuardEdge]:
        found = [edge for condition in self.conditions for edge in _edges_in(condition, is_negated=False)]
        return list(dict.fromkeys(found))

    def rules_out(self, arguments: Mapping[str, object]) -> bool:
        """Whether a condition on just these arguments is false."""
        for condition in self.conditions:
            if _names_in(condition) <= arguments.keys():
                try:
                    if not _evaluate(condition, arguments):
                        return True
                except (TypeError, AttributeError, ArithmeticError):  # The name means something else to the guard.
                    continue
        return False


def _operands(node: ast.expr, operator: type[ast.boolop]) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, operator):
        return [each for operand in node.values for each in _operands(operand, operator)]
    return [node]


def _names_in(node: ast.expr) -> set[str]:
    """A table's text is also compared with `str` of the argument, which is no name of the function's."""
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - {"str"}


def _prescribed(alternatives: list[ast.expr]) -> str | None:
    names = set()
    for node in alternatives:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not) and isinstance(node.operand, ast.Name):
            node = node.operand
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Eq, ast.Is, ast.In)):
            node = node.left
        subject = ast.unparse(node).removeprefix("str(").removesuffix(")")
        if not subject.isidentifier():
            return None
        names.add(subject)
    return names.pop() if len(names) == 1 else None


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


def _edges_in(node: ast.expr, is_negated: bool) -> Iterator[GuardEdge]:
    if isinstance(node, ast.BoolOp):
        for operand in node.values:
            yield from _edges_in(operand, is_negated)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield from _edges_in(node.operand, not is_negated)
    elif isinstance(node, ast.Compare):
        operands = [node.left, *node.comparators]
        for left, operator, right in zip(operands, map(type, node.ops), operands[1:]):
            if operator in _NEGATED:
                yield from _bound(left, _NEGATED[operator] if is_negated else operator, right)
            elif operator is ast.In and not is_negated and isinstance(left, ast.Name):
                yield from _listed_values(left.id, right)


def _listed_values(name: str, values: ast.expr) -> Iterator[GuardEdge]:
    for node in getattr(values, "elts", ()):
        if isinstance(node, ast.Constant) and isinstance(node.value, (int, float, str)):
            yield GuardEdge(name, node.value)


def _bound(left: ast.expr, operator: type[ast.cmpop], right: ast.expr) -> Iterator[GuardEdge]:
    if _number(left) is not None:
        left, operator, right = right, _MIRRORED[operator], left
    limit = _number(right)
    if limit is None or _number(left) is not None:
        return
    outwards = 1 if operator in (ast.Lt, ast.LtE) else -1
    if operator in (ast.LtE, ast.GtE):
        yield GuardEdge(ast.unparse(left), limit, outwards, is_from_table=isinstance(left, ast.Name))
    elif isinstance(limit, int):
        yield GuardEdge(ast.unparse(left), limit - outwards, outwards, is_from_table=False)
    else:
        yield GuardEdge(ast.unparse(left), math.nextafter(limit, -outwards * math.inf), outwards, is_from_table=False)
