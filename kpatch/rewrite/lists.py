"""Adds and removes the members of a list in a libcst tree, so that each comma and comment stays with its own."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import libcst as cst

from kpatch.rewrite.places import Inside

T = TypeVar("T")
ItemNode = Any
"""An argument, an element, a parameter or an imported name. libcst has no common class for what has a comma."""
Spacing = cst.BaseParenthesizableWhitespace

_SPACE = cst.SimpleWhitespace(" ")
_NOTHING = cst.SimpleWhitespace("")


class MemberEdit(NamedTuple):
    place: Inside
    code: str
    """Empty to remove."""


class _Layout(NamedTuple):
    """Where one class of node keeps its list."""

    field: str
    example: str
    """Code with such a list, for reading new items."""
    opener: str = ""
    closer: str = ""
    """The fields of its brackets, if libcst has nodes for them."""
    margin: str = ""
    """Otherwise the field of the spacing ahead of the first item."""


_LAYOUTS: dict[type, _Layout] = {
    cst.Call: _Layout("args", "_(%s)", margin="whitespace_before_args"),
    cst.ClassDef: _Layout("bases", "class _(%s): pass", "lpar", "rpar"),
    cst.FunctionDef: _Layout("params", "def _(%s): pass", margin="whitespace_before_params"),
    cst.Lambda: _Layout("params", "def _(%s): pass", margin="whitespace_after_lambda"),
    cst.List: _Layout("elements", "[%s]", "lbracket", "rbracket"),
    cst.Set: _Layout("elements", "[%s]", "lbrace", "rbrace"),
    cst.Tuple: _Layout("elements", "[%s]", "lpar", "rpar"),
    cst.Dict: _Layout("elements", "{%s}", "lbrace", "rbrace"),
    cst.Subscript: _Layout("slice", "_[%s]", "lbracket", "rbracket"),
    cst.Import: _Layout("names", "from _ import (%s)"),
    cst.ImportFrom: _Layout("names", "from _ import (%s)", "lpar", "rpar"),
}
_TRAILING: dict[type, str] = {
    cst.Arg: "whitespace_after_arg",
    cst.Param: "whitespace_after_param",
    cst.ParamSlash: "whitespace_after",
}
"""Where a last item keeps the spacing ahead of a bracket that is no node."""


@dataclasses.dataclass
class _Item:
    node: ItemNode
    """None stands for the opening bracket."""
    spacing: Spacing
    """What follows its comma."""


def with_items(holder: cst.CSTNode, edits: Sequence[MemberEdit]) -> cst.CSTNode:
    """A call, a def, a display, a subscript or an import after edits to its list. Raises SyntaxError."""
    opening, *old = _items_of(holder)
    items = [opening]
    position = 0
    for place, code in edits:
        items += old[position : place.first]
        position = place.stop
        removed = old[place.first : place.stop]
        new = _new_items(holder, code)
        if new and removed:
            new[-1].spacing = removed[-1].spacing
        elif new and place.follows:
            _make_room_after(items, new[-1])
        elif new:
            new[-1].spacing = _separator_like(items[-1].spacing)
        else:
            for item in removed:
                items[-1].spacing = _closed_up(items[-1].spacing, item.spacing, is_last=item is old[-1])
        items += new
    items += old[position:]
    needs_brackets = len(items) == 1 or any("\n" in edit.code for edit in edits)
    if needs_brackets and isinstance(holder, cst.Tuple) and not holder.lpar:
        holder = in_parentheses(holder, [cst.LeftParen()], [cst.RightParen()])
    return _holding(holder, items, has_last_comma=isinstance(old[-1].node.comma, cst.Comma))


def _new_items(holder: cst.CSTNode, code: str) -> list[_Item]:
    if not code:
        return []
    example: cst.CSTNode = cst.parse_statement(_LAYOUTS[type(holder)].example % code)
    if isinstance(example, cst.SimpleStatementLine):
        example = example.body[0]
    if isinstance(example, cst.Expr):
        example = example.value
    return _items_of(example)[1:]


def _items_of(holder: cst.CSTNode) -> list[_Item]:
    layout = _LAYOUTS[type(holder)]
    nodes = getattr(holder, layout.field)
    if isinstance(nodes, cst.Parameters):
        nodes = nodes.children
    elif isinstance(holder, cst.ClassDef):
        nodes = [*holder.bases, *holder.keywords]
    opener, closer = _brackets_of(holder)
    margin = getattr(opener, "whitespace_after", None) or getattr(holder, layout.margin, _NOTHING)
    items = [_Item(None, margin)]
    for node in nodes:
        items.append(_Item(node, getattr(node.comma, "whitespace_after", _NOTHING)))
    last = items[-1]
    trailing = _TRAILING.get(type(last.node), "")
    for spacing in (getattr(last.node, trailing, _NOTHING), getattr(closer, "whitespace_before", _NOTHING)):
        if not spacing.empty:
            last.spacing = spacing
    if trailing:
        last.node = last.node.with_changes(**{trailing: _NOTHING})
    return items


def _brackets_of(holder: cst.CSTNode) -> tuple[cst.CSTNode | None, cst.CSTNode | None]:
    """None where it has none, or libcst has no nodes for them."""
    if isinstance(holder, cst.Tuple):
        return (holder.lpar[-1], holder.rpar[0]) if holder.lpar else (None, None)
    layout = _LAYOUTS[type(holder)]
    return getattr(holder, layout.opener, None), getattr(holder, layout.closer, None)


def _holding(holder: cst.CSTNode, items: list[_Item], has_last_comma: bool) -> cst.CSTNode:
    """The node with other items. The first stands for its opening bracket."""
    layout = _LAYOUTS[type(holder)]
    opening, *members = items
    if not members and isinstance(holder, (cst.Set, cst.Import, cst.ImportFrom)):
        noun = "set" if isinstance(holder, cst.Set) else "import"
        raise SyntaxError(f"the {noun} would be left empty; replace all of it")
    if not members and not _has_comment(opening.spacing):
        opening.spacing = _NOTHING
    if len(members) == 1 and isinstance(holder, (cst.Tuple, cst.Subscript)):
        has_last_comma = True
    opener, closer = _brackets_of(holder)
    closing = members[-1].spacing if members else _NOTHING
    nodes = [_with_comma(item.node, item.spacing) for item in members[:-1]]
    if members:
        nodes.append(_as_last(members[-1].node, _NOTHING if closer else closing, has_last_comma))
    changes = _list_fields(holder, nodes)
    if layout.margin:
        changes[layout.margin] = opening.spacing
    elif opener and closer:
        opener = opener.with_changes(whitespace_after=opening.spacing)
        closer = closer.with_changes(whitespace_before=closing)
        if isinstance(holder, cst.Tuple):
            changes |= {"lpar": [*holder.lpar[:-1], opener], "rpar": [closer, *holder.rpar[1:]]}
        else:
            changes |= {layout.opener: opener, layout.closer: closer}
    return holder.with_changes(**changes)


def _list_fields(holder: cst.CSTNode, nodes: list[ItemNode]) -> dict[str, object]:
    if isinstance(holder, (cst.FunctionDef, cst.Lambda)):
        return {"params": _parameters(nodes)}
    if isinstance(holder, cst.ClassDef):
        bases = list(itertools.takewhile(lambda node: not node.keyword and node.star != "**", nodes))
        return {"bases": bases, "keywords": nodes[len(bases) :]}
    if isinstance(holder, cst.Subscript) and not nodes:
        return {"slice": [cst.SubscriptElement(cst.Index(cst.Tuple([])))]}
    if isinstance(holder, cst.Call) and len(nodes) > 1:
        return {"args": list(map(_with_own_parentheses, nodes))}
    return {_LAYOUTS[type(holder)].field: nodes}


def _with_own_parentheses(argument: cst.Arg) -> cst.Arg:
    """Only a sole generator may share those of its call."""
    if isinstance(argument.value, cst.GeneratorExp) and not argument.value.lpar:
        return argument.with_changes(value=in_parentheses(argument.value, [cst.LeftParen()], [cst.RightParen()]))
    return argument


def _parameters(nodes: list[ItemNode]) -> cst.Parameters:
    fields: dict[str, Any] = {"params": [], "kwonly_params": []}
    for node in nodes:
        if isinstance(node, cst.ParamSlash):
            fields |= {"posonly_params": fields["params"], "posonly_ind": node, "params": []}
        elif isinstance(node, cst.ParamStar) or node.star == "*":
            fields["star_arg"] = node
        elif node.star == "**":
            fields["star_kwarg"] = node
        else:
            fields["kwonly_params" if "star_arg" in fields else "params"].append(node)
    parameters = cst.Parameters(**fields)
    if list(parameters.children) != nodes:
        raise SyntaxError("the result is not valid Python: the parameters cannot stand in that order")
    return parameters


def _with_comma(node: ItemNode, spacing: Spacing) -> ItemNode:
    comma = node.comma if isinstance(node.comma, cst.Comma) else cst.Comma()
    return node.with_changes(comma=comma.with_changes(whitespace_after=spacing))


def _as_last(node: ItemNode, spacing: Spacing, has_comma: bool) -> ItemNode:
    if has_comma or isinstance(node, cst.ParamStar):
        return _with_comma(node, spacing)
    node = node.with_changes(comma=cst.MaybeSentinel.DEFAULT)
    if type(node) in _TRAILING:
        return node.with_changes(**{_TRAILING[type(node)]: spacing})
    return node


def _has_comment(spacing: cst.CSTNode) -> bool:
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


def _closed_up(before: Spacing, after: Spacing, is_last: bool) -> Spacing:
    """What is left of the spacing on both sides of an item. Only a comment that had the item's line to itself goes."""
    if isinstance(before, cst.ParenthesizedWhitespace):
        if isinstance(after, cst.ParenthesizedWhitespace):
            lines = [*before.empty_lines, *after.empty_lines]
            return after.with_changes(first_line=before.first_line, empty_lines=lines)
        return before
    if is_last or isinstance(after, cst.ParenthesizedWhitespace):
        return after
    return before


class _Operand(NamedTuple):
    operator: cst.BaseBooleanOp
    """The one ahead of it."""
    value: cst.BaseExpression


def with_operands(
    chain: cst.BooleanOperation, edits: Sequence[MemberEdit], expression_of: Callable[[MemberEdit], cst.BaseExpression]
) -> cst.BaseExpression:
    """A chain of `and` or of `or` after edits to its operands. Raises SyntaxError."""
    word = cst.And if isinstance(chain.operator, cst.And) else cst.Or
    old = [_Operand(chain.operator, chain.right)]
    rest = chain.left
    while isinstance(rest, cst.BooleanOperation) and isinstance(rest.operator, word) and not rest.lpar:
        old.append(_Operand(rest.operator, rest.right))
        rest = rest.left
    old.append(_Operand(word(), rest))
    old.reverse()

    def new_operand(edit: MemberEdit) -> _Operand:
        operator = old[min(edit.place.first, len(old) - 1)].operator
        if edit.place.first == edit.place.stop and any(map(_has_comment, operator.children)):
            operator = word()  # A comment is not repeated.
        return _Operand(operator, expression_of(edit))

    operands = merged(old, edits, new_operand)
    if not operands:
        raise SyntaxError(f"no operand of the `{word.__name__.lower()}` would be left; replace all of it")
    result = operands[0].value
    for operator, value in operands[1:]:
        result = cst.BooleanOperation(result, operator, value)
    return in_parentheses(result, chain.lpar, chain.rpar)


def merged(old: Sequence[T], edits: Sequence[MemberEdit], member_of: Callable[[MemberEdit], T]) -> list[T]:
    """The old members, with each edit's new one in the place of those that it removes."""
    result: list[T] = []
    position = 0
    for edit in edits:
        result += old[position : edit.place.first]
        if edit.code:
            result.append(member_of(edit))
        position = edit.place.stop
    return [*result, *old[position:]]


def in_parentheses(
    expression: cst.BaseExpression, left: Sequence[cst.LeftParen], right: Sequence[cst.RightParen]
) -> cst.BaseExpression:
    return expression.with_changes(lpar=[*left, *expression.lpar], rpar=[*expression.rpar, *right])
