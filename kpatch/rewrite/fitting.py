"""Puts an expression in the place of another so that it means the same there as by itself.

Python's parser decides. The code around the place is parsed with a marker in it, which gives the tree that is
meant, and then with the new expression.
"""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from kpatch.rewrite import forms
from kpatch.rewrite.forms import Form
from kpatch.rewrite.source import parse
from kpatch.rewrite.tree import Node, Run

_MARKER = "_kpatch.marker"  # An attribute can stand wherever a value or a target can.
_SELF_CONTAINED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List)
_LOAD_OR_STORE = re.compile(r", ctx=\w+\(\)|, simple=\d")
_AFTER_AN_ARGUMENT = Form("_(_, ", "\n)", ())


class _Surroundings(NamedTuple):
    before: str
    after: str

    def meaning(self, code: str) -> str | None:
        try:
            return _dump(parse(self.before + code + self.after))
        except SyntaxError:
            return None

    def intended(self, expression: ast.AST) -> str | None:
        marked = self.meaning(_MARKER)
        return marked and marked.replace(_dump(_expression(_MARKER)), _dump(expression))


def fitted(node: Node, code: str) -> str:
    """The code to write over a node's own text, in parentheses if it needs them. Raises SyntaxError."""
    try:
        expression = _expression(code)
    except SyntaxError:
        return code  # A starred item or a slice, which stands only where it needs none
    if node.is_sole_generator:  # Its parentheses are the call's.
        return f"({_fit(_Surroundings(*_AFTER_AN_ARGUMENT[:2]), code, expression)})"
    if any(ancestor.kind == "match_case" for ancestor in node.ancestors()) and _is_in_pattern(node):
        return _as_pattern(node, code)
    if node.is_in_fstring:
        return _in_fstring(node, code, expression)
    if isinstance(expression, _SELF_CONTAINED) and code.isprintable() and not _touches_a_word(node):
        return code
    return _fit(_surroundings(node), code, expression)


def as_operand(word: str, code: str) -> str:
    """The code as one more operand, or several, of a chain of `and` or of `or`."""
    expression = _expression(code)
    if is_chain(word, code) and "\n" not in code:
        return code
    return _fit(_Surroundings(f"_ {word} ", f" {word} _"), code, expression)


def is_chain(word: str, code: str) -> bool:
    try:
        expression = _expression(code)
    except SyntaxError:
        return False
    return isinstance(expression, ast.BoolOp) and type(expression.op).__name__.lower() == word


def _fit(surroundings: _Surroundings, code: str, expression: ast.expr) -> str:
    intended = surroundings.intended(expression)
    for candidate in (code, f"({code})"):
        meaning = surroundings.meaning(candidate)
        # Where not even the marker can stand, as left of `:=`, only a name can.
        if meaning is not None and intended in (meaning, None):
            return candidate
    raise SyntaxError("the new expression would mean something else there; replace more of the code around it")


def _in_fstring(node: Node, code: str, expression: ast.expr) -> str:
    surroundings = _surroundings(node)
    start, end = node.span
    # Before Python 3.12, some positions inside an f-string are wrong.
    as_it_is = surroundings.meaning(node.source.text[start:end])
    if as_it_is is None or surroundings.intended(node.ast) != as_it_is:
        raise SyntaxError("this part of an f-string cannot be edited by itself; replace the whole string")
    return _fit(surroundings, code, expression)


def _is_in_pattern(node: Node) -> bool:
    return any(isinstance(ancestor.ast, ast.pattern) for ancestor in node.ancestors())


def _as_pattern(node: Node, code: str) -> str:
    if node.parent is None or node.parent.kind != "MatchValue":
        return code
    for part in ast.walk(parse(f"match _:\n case ({code}): pass")):
        if isinstance(part, (ast.MatchAs, ast.MatchStar)):
            raise SyntaxError("in a `case`, a plain name matches anything and binds it; use a dotted name or a literal")
    if isinstance(_expression(code), ast.Tuple):
        return f"({code})"
    return code


def _touches_a_word(node: Node) -> bool:
    """As in `not[a]`."""
    start, end = node.span
    neighbours = node.source.text[max(start - 1, 0) : start] + node.source.text[end : end + 1]
    return any(character.isalnum() for character in neighbours)


def _surroundings(node: Node) -> _Surroundings:
    """The least code around a node that decides how it is read."""
    outer = node
    while True:
        frame = _frame_of(outer)
        if frame:
            break
        assert outer.parent
        outer = outer.parent
    form, (first, last) = frame
    start, end = node.span
    text = node.source.text
    return _Surroundings(form.prefix + text[first:start], text[end:last] + form.suffix)


def _frame_of(node: Node) -> tuple[Form, tuple[int, int]] | None:
    """How to parse a node apart from its neighbours, and which of its text; None if that cannot be done."""
    assert node.parent
    if node.is_in_fstring:
        return None
    if node.is_statement and node.field("body"):
        return forms.header_form(node), node.header
    if node.is_statement:
        return forms.STATEMENTS, node.span
    if node.group.sort == "decorator":
        return forms.DECORATORS, Run.of(node).span
    if node.group.sort == "argument":
        return _AFTER_AN_ARGUMENT, Run.of(node).span
    if node.group.sort == "entry" or (node.group.sort == "element" and node.parent.has_brackets):
        return forms.ITEM_FORMS[node.group.sort], Run.of(node).span
    if node.parent.kind in ("Match", "match_case"):
        return Form("[", "\n]", ()), node.span
    return None


def _expression(code: str) -> ast.expr:
    statement = parse(f"({code}\n)").body[0]
    assert isinstance(statement, ast.Expr)
    return statement.value


def _dump(tree: ast.AST) -> str:
    return _LOAD_OR_STORE.sub("", ast.dump(tree))
