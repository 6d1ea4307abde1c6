"""Fills the holes of a replacement with what the pattern captured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kpatch.errors import RecipeError
from kpatch.rewrite import forms, snippet, surgery
from kpatch.rewrite.forms import Code, Form
from kpatch.rewrite.matcher import Captures
from kpatch.rewrite.splice import apply_splices
from kpatch.rewrite.tree import Node, Run


def fill(text: str, captures: Captures, possible_forms: Sequence[Form]) -> Code | None:
    """The replacement in the first form that it fits, or None if it comes to nothing. Raises SyntaxError."""
    try:
        form, template = snippet.first_reading(snippet.tidy(text), possible_forms)
    except RecipeError:
        raise SyntaxError("the new code is of a kind that cannot stand there") from None
    while empty := next((node for node, hole in _holes(template) if not captures[hole.name].nodes), None):
        if template.nodes == [empty]:
            return None
        # One at a time, because each takes a neighbouring comma with it.
        template = _cut(template, form, [surgery.delete(Run.of(empty))])
    template = _cut(
        template, form, [cut for node, hole in _holes(template) for cut in _fill(node, captures[hole.name])]
    )
    framed = template.source.text
    if form == forms.EXPRESSION and template.nodes[0].kind in ("Tuple", "GeneratorExp") and template.span[0] == 0:
        return Code(framed[1 : -len(form.suffix)], form)  # The parentheses are the form's, not the recipe's.
    if form in (forms.EXPRESSION, *forms.ITEM_FORMS.values()):
        return Code(template.text, form)  # Without a trailing comma or comment
    return Code(framed[len(form.prefix) : len(framed) - len(form.suffix)].strip(), form)


def _cut(template: Run, form: Form, cuts: list[surgery.Cut]) -> Run:
    splices = [(*cut, "a replacement with several holes on one line") for cut in cuts]
    return snippet.reparse(apply_splices(template.source.text, splices), form) if cuts else template


def _holes(template: Run) -> Iterator[tuple[Node, snippet.Hole]]:
    pending = template.nodes[::-1]
    while pending:
        node = pending.pop()
        if hole := snippet.hole_of(node):
            yield node, hole
        else:
            pending += [child for group in node.groups for child in group.nodes][::-1]


def _fill(node: Node, captured: Run) -> list[surgery.Cut]:
    code = Code.of(captured)
    if not node.has_span:
        name = str(next(leaf.atom for leaf in node.walk() if leaf.kind == "Name"))
        start = node.source.masked.find(name)
        return [(start, start + len(name), code.text)]
    if captured.group.sort == "statement" and not node.is_statement:
        if [each.kind for each in captured.nodes] != ["Expr"]:
            raise SyntaxError("a hole that captured statements is used inside an expression")
        code = Code.of(Run.of(captured.nodes[0].field("value")[0]))
    elif len(captured.nodes) == 1 and captured.nodes[0].is_expression and captured.group.sort != "decorator":
        code = code._replace(form=forms.EXPRESSION)
    if node.is_statement and code.form == forms.EXPRESSION:
        node = node.field("value")[0]
    return [surgery.replace(Run.of(node), code)]
