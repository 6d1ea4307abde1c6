"""Patterns that only point at code, and so may leave much of it out."""

from __future__ import annotations

from collections.abc import Iterator

from kpatch.recorder.spelling import SHORT, compact, header_of, is_short, pattern_of
from kpatch.rewrite import forms
from kpatch.rewrite.tree import DEFINITIONS, Node, Run

_KEYWORDS = {"FunctionDef": "def", "AsyncFunctionDef": "async def", "ClassDef": "class"}
_HAVE_A_VALUE = ("Assign", "AnnAssign", "AugAssign", "Return", "Expr", "keyword", "entry")
_LONGEST_SKETCH = 20 * SHORT


def sketches(node: Node) -> Iterator[str]:
    """Patterns that match a node, the shortest first."""
    if not node.has_span or node.kind in ("TryStar", "Match"):
        return
    if node.kind == "Try":
        yield _try_sketch(node)
    elif node.kind in DEFINITIONS:
        yield _definition_sketch(node)
    elif node.is_statement and node.field("body"):
        yield header_of(node)
    else:
        run = Run.of(node)
        if not is_short(run.text) and (outline := _outline(node)):
            yield outline + _ending(node)
        if len(run.text) < _LONGEST_SKETCH:
            yield pattern_of(run)


def loose_sketches(node: Node) -> Iterator[str]:
    """Patterns that still match a node after someone has retuned it, the loosest first."""
    if node.has_span and (outline := _outline(node)):
        yield outline + _ending(node)
    if node.has_span and node.kind not in (*DEFINITIONS, "Try", "TryStar", "Match"):
        yield from _without_constants(node)
    yield from sketches(node)


def _ending(node: Node) -> str:
    """A final comma marks a pattern for an item of a list."""
    return "," if node.group.sort in forms.ITEM_FORMS else ""


def _try_sketch(node: Node) -> str:
    headers = ["try:", *map(header_of, node.field("handlers"))]
    if node.field("orelse"):
        headers.append("else:")
    if node.field("finalbody"):
        headers.append("finally:")
    return "".join(f"{header} $$$\n" for header in headers)


def _definition_sketch(node: Node) -> str:
    sketch = f"{_KEYWORDS[node.kind]} {node.name}"
    if node.field("type_params"):
        sketch += "[$$$]"
    sketch += "($$$)"
    if node.field("returns"):
        sketch += " -> $_"
    return f"{sketch}:"


def _outline(node: Node) -> str | None:
    """The code up to its first large part, which becomes a hole."""
    source = node.source
    start, end = node.span
    if node.kind == "Call":
        callee = Run.of(node.field("func")[0]).text
        if not is_short(callee) or "\n" in callee:
            return None
        return f"{callee}($$$)"
    if node.kind == "ImportFrom":
        keyword = source.masked.find(" import ", start, end)
        if keyword < 0:
            return None
        return source.text[start:keyword] + " import $$$"
    if node.kind not in _HAVE_A_VALUE or not node.field("value"):
        return None
    value = node.field("value")[0]
    lead = source.text[start : value.span[0]].rstrip("( \t\r\n")
    call = _outline(value) if value.kind == "Call" else None
    if not is_short(lead) or "#" in lead or not (lead or call):
        return None
    return f"{compact(lead)} {call or '$_'}".strip()


def _without_constants(node: Node) -> Iterator[str]:
    """The code, or its header, with a hole for each constant."""
    start, end = node.span
    if node.is_statement and node.field("body"):
        start, end = node.header
    text = node.source.text
    if not is_short(text[start:end]):
        return
    spans = [leaf.span for leaf in node.walk() if leaf.kind == "Constant" and start <= leaf.span[0] < end]
    parts = []
    for first, last in sorted(spans):
        parts += [text[start:first], "$_"]
        start = last
    if parts:
        yield compact("".join(parts) + text[start:end]) + _ending(node)
