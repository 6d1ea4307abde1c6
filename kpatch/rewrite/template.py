"""Fills the holes of a replacement with what the pattern captured."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from kpatch.errors import DriftError, RecipeError
from kpatch.rewrite import forms, snippet, surgery
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.forms import CodeForm, Fragment
from kpatch.rewrite.matcher import Captures
from kpatch.rewrite.source import mask, one_line, parse_expression
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import Node, Run


def fill(text: str, captures: Captures, possible_forms: Sequence[CodeForm]) -> Fragment | None:
    """The replacement in the first form that it fits, or None if it comes to nothing. Raises SyntaxError."""
    try:
        form, template = snippet.first_reading(snippet.tidy(text), possible_forms)
    except RecipeError:
        raise SyntaxError("the new code is of a kind that cannot stand there") from None
    empty = [node for node in _holes(template) if not captures[_hole_at(node).name].nodes]
    if empty == template.nodes:
        return None
    removals = []
    for node in empty:
        if node.group.sort == "part":
            raise SyntaxError("a hole that captured nothing is used where one node is needed")
        is_only_entry = node.kind == "entry" and len(node.group.nodes) == 1
        if is_only_entry and captures[_hole_at(node).name].group.sort != "entry":
            raise SyntaxError("the set would be left empty, and `{}` is a dict")
        removals += surgery.delete(Run.of(node))
    template = _spliced(template, form, removals)
    for step in (_fill_with_text, _fill_with_code):
        fillings = []
        for node in _holes(template):
            fillings += step(node, captures[_hole_at(node).name])
        template = _spliced(template, form, fillings)
    return _unframed(template, form)


def _hole_at(node: Node) -> snippet.Hole:
    hole = snippet.hole_of(node)
    assert hole
    return hole


def _spliced(template: Run, form: CodeForm, splices: list[Splice]) -> Run:
    if not splices:
        return template
    named = [splice._replace(origin="in the new code") for splice in splices]
    try:
        framed = apply_splices(template.source.text, named)
    except DriftError as error:
        raise SyntaxError(str(error)) from None
    return snippet.reparse(framed, form)


def _unframed(template: Run, form: CodeForm) -> Fragment:
    framed = template.source.text
    if form == forms.EXPRESSION and template.span[0] == 0:
        # A tuple or a generator, whose parentheses are the form's and not the recipe's
        inside = template.source.masked[1 : framed.rindex(")")].rstrip()
        return Fragment(framed[1 : 1 + len(inside)] or "()", form)
    if form in (forms.EXPRESSION, *forms.ITEM_FORMS.values()):
        if template.nodes[0].is_sole_generator:
            return Fragment(template.text, forms.EXPRESSION)
        return Fragment(template.text, form)  # Without a trailing comma or comment
    return Fragment(framed[len(form.prefix) : len(framed) - len(form.suffix)].strip(), form)


def _holes(template: Run) -> Iterator[Node]:
    pending = template.nodes[::-1]
    while pending:
        node = pending.pop()
        if snippet.hole_of(node):
            yield node
        else:
            pending += reversed(node.children)


def _captured_code(hole: Node, captured: Run) -> Fragment:
    """What a hole captured, in the form that its place in the new code calls for."""
    code = Fragment.of(captured)
    if not hole.has_span:
        return code
    first, is_single = captured.nodes[0], len(captured.nodes) == 1
    if captured.group.sort == "statement" and not hole.is_statement:
        if not is_single or first.kind != "Expr":
            raise SyntaxError("a hole that captured statements is used inside an expression")
        code = Fragment.of(Run.of(first.field("value")[0]))
    elif captured.group.sort != "decorator" and first.is_expression and (is_single or hole.group.sort == "part"):
        code = code._replace(form=forms.EXPRESSION)  # Where there is room for one node, several are a tuple.
    is_alone = hole.group.sort == "part" or (hole.is_expression and Run.of(hole).span != hole.span)
    is_rest_of_tuple = _hole_at(hole).many and captured.parent.kind == "Tuple"
    if is_rest_of_tuple and is_single and is_alone and not hole.is_statement:
        code = code._replace(text=f"{code.text},")
    return code


def _fill_with_text(hole: Node, captured: Run) -> list[Splice]:
    """A name, list items, a slice or `*x` can have no parentheses, and so are just written in."""
    code = _captured_code(hole, captured)
    shown = f"a hole that captured `{one_line(code.text, 40)}`"
    if not hole.has_span:
        if hole.kind == "Name" and not _is_name(code.text, hole):
            raise SyntaxError(f"{shown} is used where a name is needed")
        name = str(next(leaf.atom for leaf in hole.walk() if leaf.kind == "Name"))
        start = hole.source.masked.find(name)
        return [Splice(start, start + len(name), code.text)]
    if hole.is_statement and captured.group.sort != "statement" and not _is_expression(code, hole.children[0]):
        raise SyntaxError(f"{shown} is used as a statement")
    if hole.is_statement or hole.group.sort == "decorator" or _is_expression(code, hole):
        return []
    if not _stays_whole(captured, hole):
        raise SyntaxError(f"{shown} is used where an expression is needed")
    start, end = Run.of(hole).span
    if "\n" in mask(code.text) and not _is_in_brackets(hole):
        raise SyntaxError(f"{shown} spans lines, and so needs brackets around it")
    return [Splice(start, end, code.at(hole.source.indent_at(start)))]


def _is_name(text: str, hole: Node) -> bool:
    names = text.split(", ") if hole.group.field == "names" else [text]  # `global` takes several.
    return all(re.fullmatch(r"[\w.]+", name) for name in names)


def _stays_whole(captured: Run, hole: Node) -> bool:
    """Whether code that is no expression keeps its meaning at a hole. `*a` does not in `$X + 1`, nor `a:b` in a set."""
    assert hole.parent
    if (hole.parent.kind, hole.group.field) == (captured.parent.kind, captured.group.field):
        return True
    is_index = hole.group.field == "slice" or hole.parent.group.field == "slice"
    if any(node.kind == "Slice" for node in captured.nodes) and not is_index:
        return False
    if captured.group.sort in ("entry", "parameter") and is_index:
        return False
    return hole.group.sort in forms.ITEM_FORMS or hole.group.field == "slice"


def _is_in_brackets(hole: Node) -> bool:
    ahead = hole.source.masked[: hole.span[0]]
    return sum(map(ahead.count, "([{")) > sum(map(ahead.count, ")]}"))


def _is_expression(code: Fragment, hole: Node) -> bool:
    if code.form != forms.EXPRESSION and hole.group.sort in forms.ITEM_FORMS:
        return False
    try:
        parse_expression(code.text)
    except SyntaxError:
        return False
    return hole.is_expression


def _fill_with_code(hole: Node, captured: Run) -> list[Splice]:
    code = _captured_code(hole, captured)
    if hole.is_statement and code.form == forms.EXPRESSION:
        hole = hole.field("value")[0]
    elif hole.is_expression and code.form != forms.DECORATORS:
        code = code._replace(form=forms.EXPRESSION)
    return surgery.replace(Run.of(hole), code)
