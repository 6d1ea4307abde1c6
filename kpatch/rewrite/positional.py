"""Positional arguments, and the parameters that they reach. Once upstream adds a parameter, they may reach another."""

from __future__ import annotations

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kpatch.rewrite.difference import Function, statements_below
from kpatch.rewrite.source import Source

ANY = "_"
RECEIVERS = ("self", "cls")


class Argument(NamedTuple):
    callee: str
    position: int
    """Among the callee's parameters, where `self` counts too."""
    code: str
    """Equal for equal expressions."""


class Signature(NamedTuple):
    """A def's name and its positional parameters, or the first few of them."""

    function: str
    parameters: Sequence[str]

    @classmethod
    def of(cls, function: Function) -> Signature:
        return cls(function.name, [each.arg for each in (*function.args.posonlyargs, *function.args.args)])

    @classmethod
    def parse(cls, text: str) -> Signature:
        function, *parameters = re.findall(r"\w+", text)
        return cls(function, parameters)

    def __str__(self) -> str:
        return f"{self.function}({', '.join(self.parameters)})"

    def parameter_at(self, position: int) -> str | None:
        return self.parameters[position] if position < len(self.parameters) else None

    def begins_with(self, wanted: Signature) -> bool:
        return all(name in (ANY, self.parameter_at(position)) for position, name in enumerate(wanted.parameters))


@functools.lru_cache(maxsize=4)
def signatures_in(source: Source) -> dict[str, list[Signature]]:
    """Those of the defs at any depth, by their own name."""
    found = defaultdict(list)
    for statement in statements_below(source.tree):
        if isinstance(statement, Function):
            found[statement.name].append(Signature.of(statement))
    return dict(found)


def arguments_in(code: Iterable[ast.AST]) -> set[Argument]:
    """The positional arguments of each call that may go to a def of the same file."""
    found = set()
    for root in code:
        for node in ast.walk(root):
            if isinstance(node, ast.Call):
                found.update(_arguments_of(node))
    return found


def _arguments_of(call: ast.Call) -> list[Argument]:
    match call.func:
        case ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)):  # Triton launches with `kernel[grid](...)`.
            first = 0
        case ast.Attribute(value=ast.Name(id=receiver), attr=name) if receiver in RECEIVERS:
            first = 1
        case _:
            return []
    arguments = []
    for position, value in enumerate(call.args, first):
        if isinstance(value, ast.Starred):
            break
        arguments.append(Argument(name, position, ast.dump(value)))
    return arguments
