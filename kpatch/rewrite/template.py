"""Fills the holes of a replacement with what the pattern captured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kpatch.errors import DriftError, RecipeError
from kpatch.rewrite import forms, snippet, surgery
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.forms import CodeForm, Fragment
from kpatch.rewrite.matcher import Captures
from kpatch.rewrite.source import parse_expression
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import Node, Run


def fill(text: str, captures: Captures, possible_forms: Sequence[CodeForm]) -> Fragment | None:
    """The replacement in the first form that it fits, or None if it comes to nothing. Raises SyntaxError."""
    try:
        form, template = snippet.first_reading(snippet.tidy(text), possible_forms)
    except RecipeError:
        raise SyntaxError("the new code is of a kind that cannot stand there") from None
    empty = [node for node, hole in _holes(template) if not captures[hole.name].nodes]
    if empty == template.nodes:
        return None
    removals = []
    for node in empty:
        if node.group.sort == "part":
            raise SyntaxError("a hole that captured nothing is used where one node is needed")
        if node.kind == "entry" and len(node.group.nodes) == 1 and captures[_name_of(node)].group.sort != "entry":
            raise SyntaxError("the set would be left empty, and `{}` is a dict")
        removals += surgery.delete(Run.of(node))
    template = _spliced(template, form, removals)
    for step in (_fill_with_text, _fill_with_code):
        fillings = []
        for node, hole in _holes(template):
            fillings += step(node, _captured_code(node, captures[hole.name], hole.many))
        template = _spliced(template, form, fillings)
    return _unframed(template, form)


def _name_of(node: Node) -> str:
    hole = snippet.hole_of(node)
    assert hole
    return hole.name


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


def _holes(template: Run) -> Iterator[tuple[Node, snippet.Hole]]:
    pending = template.nodes[::-1]
    while pending:
        node = pending.pop()
        hole = snippet.hole_of(node)
        if hole:
            yield node, hole
        else:
            pending += reversed(node.children)


def _captured_code(hole: Node, captured: Run, is_many: bool) -> Fragment:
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
    if is_many and is_single and is_alone and captured.parent.kind == "Tuple" and not hole.is_statement:
        code = code._replace(text=f"{code.text},")  # What is left of a tuple is one.
    return code


def _fill_with_text(hole: Node, code: Fragment) -> list[Splice]:
    """A name, list items, a slice or `*x` mean the same wherever they can stand, and so are just written in."""
    if not hole.has_span:
        name = str(next(leaf.atom for leaf in hole.walk() if leaf.kind == "Name"))
        start = hole.source.masked.find(name)
        return [Splice(start, start + len(name), code.text)]
    if hole.is_statement or hole.group.sort == "decorator" or _is_expression(code, hole):
        return []
    start, end = Run.of(hole).span
    return [Splice(start, end, code.at(hole.source.indent_at(start)))]


def _is_expression(code: Fragment, hole: Node) -> bool:
    if code.form != forms.EXPRESSION and hole.group.sort in forms.ITEM_FORMS:
        return False
    try:
        parse_expression(code.text)
    except SyntaxError:
        return False
    return hole.is_expression


def _fill_with_code(hole: Node, code: Fragment) -> list[Splice]:
    if hole.is_statement and code.form == forms.EXPRESSION:
        hole = hole.field("value")[0]
    elif hole.is_expression and code.form != forms.DECORATORS:
        code = code._replace(form=forms.EXPRESSION)
    return surgery.replace(Run.of(hole), code)
