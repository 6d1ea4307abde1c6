"""Adds and removes the items of one list with libcst, which knows whose each comma and comment is."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import libcst as cst

from kpatch.rewrite.source import mask
from kpatch.rewrite.splice import ListKind, Siblings

T = TypeVar("T")
Spacing = cst.BaseParenthesizableWhitespace

_SPACE = cst.SimpleWhitespace(" ")

# Each list is read between a first and a last item of our own, so that the space at either end follows a comma too.
# Nothing may follow `**kwargs`, but there libcst gives the last comma its space by itself.
_FRAMES: dict[ListKind, tuple[str, str]] = {
    "arguments": ("_(_,", ")"),
    "parameters": ("def _(_,", "): pass"),
    "entries": ("{_: _,", "_: _}"),
    "list": ("_[_,", "_]"),
    "set": ("_[_,", "_]"),
    "tuple": ("_[_,", "_]"),
    "bare tuple": ("_[_,", "_]"),
    "names": ("from _ import (_,", "_)"),
    "modules": ("import _,", "_"),
}


class ListEdit(NamedTuple):
    place: Siblings
    code: str
    """The new items; empty to remove."""


@dataclasses.dataclass
class _Item:
    code: str
    spacing: Spacing
    """What follows its comma."""


def edit(siblings: Siblings, items: str, rest: str, edits: Sequence[ListEdit], newline: str) -> str:
    """The text of a list after the edits, which are in order. `rest` follows its last item. Raises SyntaxError."""
    config = cst.PartialParserConfig(default_newline=newline, default_indent="    ")
    try:
        if siblings.kind in ("and", "or"):
            return _edit_operands(siblings, items, edits, config)
        if siblings.kind in ("line", "suite"):
            return _edit_statements(siblings, items, edits, newline)
        return _edit_items(siblings, items, rest, edits, config)
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        raise SyntaxError("libcst cannot read the edited list") from None


def _edit_items(
    siblings: Siblings, code: str, rest: str, edits: Sequence[ListEdit], config: cst.PartialParserConfig
) -> str:
    had_last_comma = "," in mask(rest)
    if not had_last_comma:
        rest = f",{rest}"
    module, (opening, *old) = _read_items(siblings.kind, code + rest, config)
    _require_size(siblings, old)
    result = [opening]
    position = 0
    for each in edits:
        result += old[position : each.place.first]
        position = each.place.stop
        removed = old[each.place.first : position]
        new = _read_items(siblings.kind, f"{each.code},", config)[1][1:] if each.code else []
        if new and removed:
            new[-1].spacing = removed[-1].spacing
        elif new and each.place.follows:
            _make_room_after(result, new[-1])
        elif new:
            new[-1].spacing = _separator_like(result[-1].spacing)
        else:
            for item in removed:
                result[-1].spacing = _closed_up(result, item, is_last=item is old[-1])
        result += new
    result += old[position:]
    return _write_items(siblings.kind, module, result, had_last_comma)


def _read_items(kind: ListKind, code: str, config: cst.PartialParserConfig) -> tuple[cst.Module, list[_Item]]:
    """The items of a list that ends in a comma, after one that stands for its opening bracket."""
    prefix, suffix = _FRAMES[kind]
    module = cst.parse_module(prefix + code + suffix, config)
    items = []
    for node in _nodes_in(module.body[0]):
        if isinstance(node.comma, cst.Comma):
            item = node.with_changes(comma=node.comma.with_changes(whitespace_after=cst.SimpleWhitespace("")))
            items.append(_Item(module.code_for_node(item).removesuffix(","), node.comma.whitespace_after))
    return module, items


def _nodes_in(statement: Any) -> Sequence[Any]:
    if isinstance(statement, cst.FunctionDef):
        return statement.params.children
    small = statement.body[0]
    if isinstance(small, (cst.Import, cst.ImportFrom)):
        return small.names  # type: ignore[return-value]
    if isinstance(small.value, cst.Call):
        return small.value.args
    if isinstance(small.value, cst.Dict):
        return small.value.elements
    return small.value.slice


def _write_items(kind: ListKind, module: cst.Module, items: list[_Item], had_last_comma: bool) -> str:
    opening, *others = items
    if not others and kind in ("set", "names", "modules"):
        raise SyntaxError(f"the {'set' if kind == 'set' else 'import'} would be left empty; replace all of it")
    if not others and not _has_comment(opening.spacing):
        return ""
    is_tuple_of_one = kind in ("tuple", "bare tuple") and len(others) == 1
    parts = [module.code_for_node(opening.spacing)]
    for item in others:
        needs_comma = item is not others[-1] or had_last_comma or is_tuple_of_one
        parts += [item.code, "," if needs_comma else "", module.code_for_node(item.spacing)]
    return "".join(parts)


def _has_comment(spacing: Spacing) -> bool:
    if not isinstance(spacing, cst.ParenthesizedWhitespace):
        return False
    return bool(spacing.first_line.comment) or any(line.comment for line in spacing.empty_lines)


def _separator_like(spacing: Spacing) -> Spacing:
    """A list with one item to a line stays so."""
    if isinstance(spacing, cst.ParenthesizedWhitespace):
        return spacing.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
    return _SPACE


def _make_room_after(items: list[_Item], new: _Item) -> None:
    """The last of the items keeps the comment on its line, and the new one takes over the rest of its spacing."""
    anchor = items[-1]
    separator = _separator_like(items[-2].spacing) if len(items) > 1 else _SPACE
    new.spacing = anchor.spacing
    if isinstance(separator, cst.ParenthesizedWhitespace) and isinstance(anchor.spacing, cst.ParenthesizedWhitespace):
        separator = separator.with_changes(first_line=anchor.spacing.first_line)
        new.spacing = anchor.spacing.with_changes(first_line=cst.TrailingWhitespace())
    anchor.spacing = separator


def _closed_up(kept: list[_Item], removed: _Item, is_last: bool) -> Spacing:
    """The spacing that is left between an item's neighbours. Only a comment that had the item's line to itself goes."""
    before, after = kept[-1].spacing, removed.spacing
    if isinstance(before, cst.ParenthesizedWhitespace):
        if isinstance(after, cst.ParenthesizedWhitespace):
            return after.with_changes(
                first_line=before.first_line, empty_lines=[*before.empty_lines, *after.empty_lines]
            )
        return before
    if is_last or isinstance(after, cst.ParenthesizedWhitespace):
        return after
    return before


def _edit_operands(siblings: Siblings, code: str, edits: Sequence[ListEdit], config: cst.PartialParserConfig) -> str:
    module = cst.parse_module("", config)
    chain = cst.ensure_type(cst.parse_expression(f"[{code}]", config), cst.List).elements[0].value
    word = cst.And if siblings.kind == "and" else cst.Or
    # Each operand goes with the operator ahead of it.
    old: list[tuple[str, str]] = []
    while len(old) < siblings.size - 1 and isinstance(chain, cst.BooleanOperation):
        old.append((module.code_for_node(chain.operator), module.code_for_node(chain.right)))
        chain = chain.left
    plain = module.code_for_node(word())
    old.append((plain, module.code_for_node(chain)))
    old.reverse()
    _require_size(siblings, old)
    new = []
    for each in edits:
        operator, _ = old[min(each.place.first, len(old) - 1)]
        if each.place.first == each.place.stop and "#" in operator:  # A comment is not repeated.
            operator = plain
        new.append((operator, each.code))
    result = _merged(old, edits, new)
    if not result:
        raise SyntaxError(f"no operand of the `{siblings.kind}` would be left; replace all of it")
    first_operator, _ = result[0]
    return "".join(operator + operand for operator, operand in result).removeprefix(first_operator)


def _edit_statements(siblings: Siblings, code: str, edits: Sequence[ListEdit], newline: str) -> str:
    """Gives each statement of `if c: a; b` a line of its own."""
    module = cst.parse_module(code.lstrip(" \t\\\r\n"))
    old = []
    for statement in cst.ensure_type(module.body[0], cst.SimpleStatementLine).body:
        old.append(module.code_for_node(statement.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)))
    _require_size(siblings, old)
    lines = _merged(old, edits, [each.code for each in edits]) or ["pass"]
    if siblings.kind == "suite":
        lines.insert(0, "")
    return (newline + siblings.indent).join(lines)


def _merged(old: list[T], edits: Sequence[ListEdit], new: list[T]) -> list[T]:
    """The old items, with each edit's new item in the place of those that it removes."""
    result: list[T] = []
    position = 0
    for each, item in zip(edits, new):
        result += old[position : each.place.first]
        if each.code:
            result.append(item)
        position = each.place.stop
    return result + old[position:]


def _require_size(siblings: Siblings, items: Sequence[object]) -> None:
    if len(items) != siblings.size:
        raise SyntaxError("another edit changes the items of the same list; make the two one edit")
