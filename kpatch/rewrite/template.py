"""Fills the holes of a replacement with what the pattern captured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kpatch.errors import DriftError, RecipeError
from kpatch.rewrite import forms, snippet, surgery
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.forms import Code, Form
from kpatch.rewrite.matcher import Captures
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import Node, Run


def fill(text: str, captures: Captures, possible_forms: Sequence[Form]) -> Code | None:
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
    fillings = []
    for node, hole in _holes(template):
        fillings += _fill(node, captures[hole.name], hole.many)
    return _unframed(_spliced(template, form, fillings), form)


def _name_of(node: Node) -> str:
    hole = snippet.hole_of(node)
    assert hole
    return hole.name


def _spliced(template: Run, form: Form, splices: list[Splice]) -> Run:
    if not splices:
        return template
    named = [splice._replace(origin="in the new code") for splice in splices]
    try:
        framed = apply_splices(template.source.text, named)
    except DriftError as error:
        raise SyntaxError(str(error)) from None
    return snippet.reparse(framed, form)


def _unframed(template: Run, form: Form) -> Code:
    framed = template.source.text
    if form == forms.EXPRESSION and template.span[0] == 0:
        # A tuple or a generator, whose parentheses are the form's and not the recipe's
        inside = template.source.masked[1 : framed.rindex(")")].rstrip()
        return Code(framed[1 : 1 + len(inside)] or "()", form)
    if form in (forms.EXPRESSION, *forms.ITEM_FORMS.values()):
        if template.nodes[0].is_sole_generator:
            return Code(template.text, forms.EXPRESSION)
        return Code(template.text, form)  # Without a trailing comma or comment
    return Code(framed[len(form.prefix) : len(framed) - len(form.suffix)].strip(), form)


def _holes(template: Run) -> Iterator[tuple[Node, snippet.Hole]]:
    pending = template.nodes[::-1]
    while pending:
        node = pending.pop()
        hole = snippet.hole_of(node)
        if hole:
            yield node, hole
        else:
            pending += reversed(node.children)


def _fill(node: Node, captured: Run, is_many: bool) -> list[Splice]:
    code = Code.of(captured)
    if not node.has_span:
        name = str(next(leaf.atom for leaf in node.walk() if leaf.kind == "Name"))
        start = node.source.masked.find(name)
        return [Splice(start, start + len(name), code.text)]
    first = captured.nodes[0]
    is_single = len(captured.nodes) == 1
    if captured.group.sort == "statement" and not node.is_statement:
        if not is_single or first.kind != "Expr":
            raise SyntaxError("a hole that captured statements is used inside an expression")
        code = Code.of(Run.of(first.field("value")[0]))
    elif captured.group.sort != "decorator" and first.is_expression and (is_single or node.group.sort == "part"):
        code = code._replace(form=forms.EXPRESSION)  # Where there is room for one node, several are a tuple.
    is_alone = node.group.sort == "part" or (node.is_expression and Run.of(node).span != node.span)
    if is_many and is_single and is_alone and captured.parent.kind == "Tuple" and not node.is_statement:
        code = code._replace(text=f"{code.text},")  # What is left of a tuple is one.
    if node.is_statement and code.form == forms.EXPRESSION:
        node = node.field("value")[0]
    place = Run.of(node)
    if place.group.sort in forms.ITEM_FORMS and code.form != forms.EXPRESSION:
        # Items are added to a list in which the hole has kept its commas.
        return [Splice(*place.span, code.at(node.source.indent_at(place.span[0])))]
    return surgery.replace(place, code)
