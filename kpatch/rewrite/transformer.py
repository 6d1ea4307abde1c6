"""The escape hatch: runs a recipe's own libcst transformer."""

from __future__ import annotations

from kpatch.errors import DriftError, RecipeError
from kpatch.rewrite import forms
from kpatch.rewrite.combining import changed_lines
from kpatch.rewrite.forms import Fragment
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import Node, Run


def splices_for(transformer: object, scope: Node, where: str) -> list[Splice]:
    """The transformer sees a module that holds just the scope. Only the lines that it changes are spliced."""
    import libcst

    if not (isinstance(transformer, type) and issubclass(transformer, libcst.CSTTransformer)):
        raise RecipeError(f"{where}: the transformer must be a subclass of libcst.CSTTransformer")
    source = scope.source
    start, end, given = 0, len(source.text), source.text
    if scope.parent:
        start, end = scope.span
        given = Fragment.of(Run.of(scope)).at("")
    try:
        result = libcst.MetadataWrapper(libcst.parse_module(given)).visit(transformer()).code
    except Exception as error:
        raise DriftError(f"{where}: the transformer raised {type(error).__name__}: {error}") from error
    if result == given:
        raise DriftError(f"{where}: the transformer changed nothing")
    if scope.parent:
        try:
            result = Fragment(result.strip(), forms.STATEMENTS).at(
                source.indent_at(start), source.indent_unit, source.newline
            )
        except SyntaxError:
            raise DriftError(f"{where}: the transformer's result is not valid Python") from None
    cuts = changed_lines(source.text[start:end], result, start)
    return [Splice(cut.start, cut.end, cut.text, where) for _, cut in cuts]
