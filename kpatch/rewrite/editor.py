"""Makes all edits to one statement together, on its libcst tree.

libcst does not know where an expression needs parentheses, so Python's parser decides. Each new expression gets
them at first, which gives the meaning intended, and loses them if the statement then parses the same.
"""

from __future__ import annotations

import ast
import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import libcst as cst
from libcst.metadata import CodePosition, MetadataWrapper, PositionProvider

from kpatch.rewrite import lists
from kpatch.rewrite.lists import MemberEdit
from kpatch.rewrite.places import Excerpt, Inside, StatementKind
from kpatch.rewrite.source import deep_recursion, parse, split_lines
from kpatch.rewrite.splice import Splice

_FRAMES: dict[StatementKind, tuple[str, str]] = {
    "line": ("", "\n"),
    "suite": ("if 1:", "\n"),
    "header": ("", " pass\n"),
    "elif": ("if 1: pass\n", " pass\n"),
    "except": ("try: pass\n", " pass\n"),
    "match": ("", "\n case _: pass\n"),
    "case": ("match _:\n ", " pass\n"),
    "decorator": ("", "\ndef _(): pass\n"),
}
"""What must come before and after an excerpt to make it a module."""

_HAS_PLAIN_TARGET = re.compile(r", simple=\d")  # Only parentheses tell `(x): int` from `x: int`.


EditsByNode = dict[cst.CSTNode, list[MemberEdit]]


class _Located(NamedTuple):
    start: int
    end: int
    node: cst.CSTNode


def edited(excerpt: Excerpt, code: str, splices: Sequence[Splice], newline: str) -> str:
    """An excerpt's code after some splices, which are in order. Raises SyntaxError if the meaning would be lost."""
    prefix, suffix = (part.replace("\n", newline) for part in _FRAMES[excerpt.kind])
    suffix += "#"  # libcst drops a carriage return that ends a module.
    edits = [MemberEdit(splice.place, splice.text) for splice in splices if isinstance(splice.place, Inside)]
    of_statements = [edit for edit in edits if edit.place.part == "statements"]
    of_parts = [edit for edit in edits if edit.place.part != "statements"]
    try:
        with deep_recursion():
            module = cst.parse_module(prefix + code + suffix)
            module = _with_fewest_parentheses(module, _by_node(module, excerpt, len(prefix), of_parts))
            if of_statements:
                return _on_separate_lines(module, excerpt, of_statements, newline)
            return module.code[len(prefix) : -len(suffix)]
    except cst.CSTValidationError as error:
        raise SyntaxError(f"the result is not valid Python: {error.msg}") from None
    except (cst.ParserSyntaxError, RecursionError):
        raise SyntaxError("libcst cannot read the statement; replace all of it") from None


def _by_node(module: cst.Module, excerpt: Excerpt, margin: int, edits: Sequence[MemberEdit]) -> EditsByNode:
    """Each edit, with the largest node in its range. libcst's ranges leave out parentheses that `ast` may count."""
    located = _located_nodes(module, excerpt, margin)
    by_node = defaultdict(list)
    for edit in edits:
        place = edit.place
        index = bisect.bisect_left(located, place.start, key=lambda each: each.start)
        while index < len(located) and located[index].end > place.end:
            index += 1
        if index == len(located):
            raise SyntaxError("this part of the statement cannot be edited by itself; replace all of it")
        by_node[located[index].node].append(edit)
    return by_node


def _located_nodes(module: cst.Module, excerpt: Excerpt, margin: int) -> list[_Located]:
    """What can be replaced or holds a list, with its range in the file. Outer nodes come before inner ones."""
    line_starts = list(itertools.accumulate(map(len, split_lines(module.code)), initial=excerpt.start - margin))

    def offset(position: CodePosition) -> int:
        return line_starts[position.line - 1] + position.column

    located = []
    for node, place in MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider).items():
        if isinstance(node, (cst.BaseExpression, cst.Import, cst.ImportFrom)):
            located.append(_Located(offset(place.start), offset(place.end), node))
        elif isinstance(node, (cst.FunctionDef, cst.ClassDef)):
            located.append(_Located(excerpt.start, excerpt.end, node))
    return sorted(located, key=lambda each: (each.start, -each.end))


def _with_fewest_parentheses(module: cst.Module, by_node: EditsByNode) -> cst.Module:
    enclosed = {edit for edits in by_node.values() for edit in edits if not edit.place.is_bare}
    best = module.visit(_Transformer(by_node, enclosed))
    try:
        intended = _meaning(best)
    except SyntaxError as error:
        raise SyntaxError(f"the result is not valid Python: {error.msg}") from None
    # Most need none, so they are tried all at once, and then by halves.
    groups = [sorted(enclosed)] if enclosed else []
    for group in groups:
        try:
            candidate = module.visit(_Transformer(by_node, enclosed.difference(group)))
            is_same = _meaning(candidate) == intended
        except (SyntaxError, cst.CSTValidationError):
            is_same = False
        if is_same:
            best = candidate
            enclosed.difference_update(group)
        elif len(group) > 1:
            groups += [group[::2], group[1::2]]
    return best


def _meaning(module: cst.Module) -> str:
    return _HAS_PLAIN_TARGET.sub("", ast.dump(parse(module.code)))


class _Transformer(cst.CSTTransformer):
    def __init__(self, by_node: EditsByNode, enclosed: Collection[MemberEdit]) -> None:
        self._by_node = by_node
        self._enclosed = enclosed

    def on_leave(self, original_node: cst.CSTNode, updated_node: cst.CSTNode) -> cst.CSTNode:  # type: ignore[override]
        edits = self._by_node.get(original_node)
        if not edits:
            return updated_node
        if edits[0].place.part == "items":
            return lists.with_items(updated_node, edits)
        if isinstance(updated_node, cst.BooleanOperation) and edits[0].place.part == "operands":
            return lists.with_operands(updated_node, edits, self._expression)
        new = self._expression(edits[0])
        if edits[0].place.part == "index":
            return updated_node.with_changes(slice=[cst.SubscriptElement(cst.Index(new))])
        assert isinstance(updated_node, cst.BaseExpression)
        # The parentheses around the old expression stay, but not those that are part of a tuple or a generator.
        if isinstance(updated_node, (cst.Tuple, cst.GeneratorExp)):
            return lists.in_parentheses(new, updated_node.lpar[:-1], updated_node.rpar[1:])
        return lists.in_parentheses(new, updated_node.lpar, updated_node.rpar)

    def _expression(self, edit: MemberEdit) -> cst.BaseExpression:
        expression = cst.parse_expression(f"({edit.code})")
        if edit in self._enclosed:
            return expression
        return expression.with_changes(lpar=expression.lpar[1:], rpar=expression.rpar[:-1])


def _on_separate_lines(module: cst.Module, excerpt: Excerpt, edits: Sequence[MemberEdit], newline: str) -> str:
    """New statements may have a comment or a body, so each one of `if c: a; b` gets a line of its own."""
    line: cst.CSTNode = module.body[0]
    if isinstance(line, cst.If):
        line = line.body
    assert isinstance(line, (cst.SimpleStatementLine, cst.SimpleStatementSuite))
    old = [module.code_for_node(each.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)) for each in line.body]
    lines = lists.merged(old, edits, lambda edit: edit.code) or ["pass"]
    if excerpt.kind == "suite":
        lines.insert(0, "")
    return (newline + excerpt.indent).join(lines)
