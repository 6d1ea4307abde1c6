"""Spells a guard for torch.compile, which does not let it catch some of the exceptions that it may raise.

Such a guard gets a twin that looks before each of those operations, and raises the exception itself.
"""

from __future__ import annotations

import ast

from kpatch.rewrite.source import parse_expression

HELPERS = {
    "_kpatch_traced_as": '''\
def _kpatch_traced_as(twin):
    """torch.compile traces the twin, because there a guard can catch only what it raises itself."""

    def mark(test):
        test._torchdynamo_inline = twin
        return test

    return mark''',
    "_kpatch_item": """\
def _kpatch_item(items, index):
    if isinstance(items, tuple) and isinstance(index, int) and not -len(items) <= index < len(items):
        raise IndexError
    return items[index]""",
    "_kpatch_dimension": """\
def _kpatch_dimension(tensor, index):
    if hasattr(tensor, "ndim") and isinstance(index, int) and not -tensor.ndim <= index < tensor.ndim:
        raise IndexError
    return index""",
    "_kpatch_operand": """\
def _kpatch_operand(value, is_divisor=False):
    if value is None or (is_divisor and isinstance(value, int) and value == 0):
        raise ValueError
    return value""",
}

_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)


def careful(test: str) -> str | None:
    """The twin's expression; None if the guard needs none."""
    twin = ast.unparse(_Careful().visit(parse_expression(test)))
    return None if twin == ast.unparse(parse_expression(test)) else twin


class _Careful(ast.NodeTransformer):
    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.slice, ast.Slice | ast.Tuple):
            return node
        return _call("_kpatch_item", node.value, node.slice)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        callee = node.func
        if isinstance(callee, ast.Attribute) and callee.attr in ("size", "stride") and len(node.args) == 1:
            node.args = [_call("_kpatch_dimension", callee.value, node.args[0])]
        elif isinstance(callee, ast.Name) and callee.id in ("min", "max"):
            node.args = list(map(_operand, node.args))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        if all(isinstance(operator, _ORDERINGS) for operator in node.ops) and _may_mix(operands):
            node.left, *node.comparators = map(_operand, operands)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        is_format = isinstance(node.left, ast.Constant) and isinstance(node.left.value, str)
        if isinstance(node.op, _DIVISIONS) and not isinstance(node.right, ast.Constant) and not is_format:
            node.left, node.right = _operand(node.left), _call("_kpatch_operand", node.right, ast.Constant(True))
        elif _may_mix([node.left, node.right]) and not is_format:
            node.left, node.right = _operand(node.left), _operand(node.right)
        return node


def _may_mix(operands: list[ast.expr]) -> bool:
    """Whether a size that is not known yet may meet None."""
    return sum(not isinstance(operand, ast.Constant) for operand in operands) > 1


def _operand(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Name | ast.Attribute):
        return _call("_kpatch_operand", node)
    return node


def _call(helper: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(helper), list(arguments), [])
