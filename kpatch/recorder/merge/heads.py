"""Merges two changes to one simple statement or header.

Changes merge where they are to different arguments, parameters, entries and the like. A formula is one whole: two
changes to it conflict, even to different operands.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence
from typing import Any

from kpatch.recorder.merge.items import DIVISIBLE_EXPRESSIONS, Clash, Named, Sides, is_same, merge_items
from kpatch.recorder.merge.outline import Piece
from kpatch.rewrite.source import parse

Part = Any
"""What a field of an `ast` node holds: a node, a list of nodes, an identifier or None."""


def merge_head(old: Piece, patched: Piece, target: Piece) -> Piece:
    """The target's head with the patch's change. Raises Clash."""
    if target.words == old.words:
        return patched
    if old.kind == "Docstring":
        return _merge_docstrings(Sides(old, patched, target))
    head = _merge(Sides(old.head, patched.head, target.head))
    return target.with_head(head, _spelt(head, [patched, target]))


def _merge_docstrings(docstrings: Sides[Piece]) -> Piece:
    """Prose merges line by line."""
    lines = docstrings.map(lambda docstring: "\n".join(docstring.rows).split("\n"))
    text = "\n".join(merge_items(lines, _merge, keep_order=True))
    try:
        return docstrings.target.with_head(parse(text).body[0], text)
    except SyntaxError:  # One side has changed the quotes.
        raise Clash from None


def _spelt(head: ast.AST, origins: Sequence[Piece]) -> str:
    """The text of a head. Constants stay as they were typed, where `ast.unparse` would turn 0xFF into 255."""
    stand_ins: dict[int, ast.AST] = {}
    for piece in origins:
        assert piece.head
        for constant in _constants(piece.head):
            if constant.lineno == constant.end_lineno:
                stand_ins[id(constant)] = ast.Name(piece.source.code(constant))
    return ast.unparse(copy.deepcopy(head, memo=stand_ins)).strip()


def _constants(node: ast.AST) -> Iterator[ast.Constant]:
    if isinstance(node, ast.Constant):
        yield node
    elif not isinstance(node, (ast.JoinedStr, ast.Attribute)):  # There the typed text could not stand as it is.
        for child in ast.iter_child_nodes(node):
            yield from _constants(child)


def _merge(parts: Sides[Part]) -> Part:
    if parts.needs_no_merge:
        return parts.changed_side
    if isinstance(parts.old, list):
        return merge_items(parts, _merge)
    _require_divisible(parts)
    if isinstance(parts.old, ast.Dict):
        entries = _merge(parts.map(_entries_of))
        return ast.Dict(_keys(entries), _values(entries))
    if isinstance(parts.old, ast.arguments):
        return _merge_parameters(parts)
    merged = copy.copy(parts.target)
    if all(map(_lists_exports, parts)):
        merged.value = _merge_exports(_field(parts, "value"))
        return merged
    for name in parts.old._fields:
        setattr(merged, name, _merge(_field(parts, name)))
    return merged


def _field(nodes: Sides[Part], name: str) -> Sides[Part]:
    return nodes.map(lambda node: getattr(node, name, None))


def _require_divisible(parts: Sides[Part]) -> None:
    """The three must be versions of one thing, whose fields can merge one by one."""
    old = parts.old
    if not isinstance(old, ast.AST) or len(set(parts.map(type))) > 1:
        raise Clash
    if isinstance(old, ast.expr) and not isinstance(old, DIVISIBLE_EXPRESSIONS):
        raise Clash
    if _assigned_name(old) != _assigned_name(parts.target):  # They may be two statements that only look alike.
        raise Clash
    operators = _field(parts, "op").map(type)
    if len(set(operators)) > 1:
        raise Clash


def _assigned_name(node: ast.AST) -> str | None:
    match node:
        case ast.Assign(targets=[ast.Name(id=name), *_]):
            return name
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.AugAssign(target=ast.Name(id=name)):
            return name
        case ast.For(target=ast.Name(id=name)) | ast.AsyncFor(target=ast.Name(id=name)):
            return name
    return None


def _lists_exports(statement: Part) -> bool:
    if _assigned_name(statement) != "__all__" or not isinstance(getattr(statement, "value", None), ast.List):
        return False
    return all(isinstance(item, ast.Constant) for item in statement.value.elts)


def _merge_exports(lists: Sides[Part]) -> ast.List:
    """`__all__` is a set, which tools like to sort. So where the order clashes, the new names go at the end."""
    try:
        return _merge(lists)
    except Clash:
        names = lists.map(_names_in)
    removed = names.old - names.patched
    added = names.patched - names.old - names.target
    items = [item for item in lists.target.elts if item.value not in removed]
    items += [item for item in lists.patched.elts if item.value in added]
    return ast.List(items, ast.Load())


def _names_in(exports: Part) -> set[str]:
    return {item.value for item in exports.elts}


def _merge_parameters(specs: Sides[ast.arguments]) -> ast.arguments:
    positional_only = specs.old.posonlyargs
    if not all(is_same(spec.posonlyargs, positional_only) for spec in specs):
        raise Clash
    positional = merge_items(specs.map(_positional_parameters), _merge, keep_order=True)
    by_keyword = _merge(specs.map(_keyword_parameters))

    defaults = _values(positional)
    while defaults and defaults[0] is None:
        del defaults[0]
    if None in defaults:
        raise Clash  # A parameter without a default would follow one that has one.
    return ast.arguments(
        posonlyargs=positional_only,
        args=_keys(positional)[len(positional_only) :],
        vararg=_merge(_field(specs, "vararg")),
        kwonlyargs=_keys(by_keyword),
        kw_defaults=_values(by_keyword),
        kwarg=_merge(_field(specs, "kwarg")),
        defaults=defaults,
    )


def _entries_of(node: ast.Dict) -> list[Named]:
    return list(map(Named, node.keys, node.values))


def _positional_parameters(spec: ast.arguments) -> list[Named]:
    parameters = spec.posonlyargs + spec.args
    no_defaults = [None] * (len(parameters) - len(spec.defaults))
    return list(map(Named, parameters, [*no_defaults, *spec.defaults]))


def _keyword_parameters(spec: ast.arguments) -> list[Named]:
    return list(map(Named, spec.kwonlyargs, spec.kw_defaults))


def _keys(items: Sequence[Named]) -> list[Part]:
    return [item.key for item in items]


def _values(items: Sequence[Named]) -> list[Part]:
    return [item.value for item in items]
