"""The escape hatch: runs a recipe's own libcst transformer."""

from __future__ import annotations

import difflib
import itertools

from kpatch.errors import DriftError, RecipeError
from kpatch.rewrite import forms
from kpatch.rewrite.forms import Code
from kpatch.rewrite.source import split_lines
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
        given = Code.of(Run.of(scope)).at("")
    try:
        result = libcst.MetadataWrapper(libcst.parse_module(given)).visit(transformer()).code
    except Exception as error:
        raise DriftError(f"{where}: the transformer raised {type(error).__name__}: {error}") from error
    if result == given:
        raise DriftError(f"{where}: the transformer changed nothing")
    if scope.parent:
        try:
            result = Code(result.strip(), forms.STATEMENTS).at(
                source.indent_at(start), source.indent_unit, source.newline
            )
        except SyntaxError:
            raise DriftError(f"{where}: the transformer's result is not valid Python") from None
    return _changed_lines(source.text[start:end], result, start, where)


def _changed_lines(before: str, after: str, start: int, where: str) -> list[Splice]:
    old, new = split_lines(before), split_lines(after)
    offsets = list(itertools.accumulate(map(len, old), initial=start))
    splices = []
    for tag, first, stop, new_first, new_stop in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            splices.append(Splice(offsets[first], offsets[stop], "".join(new[new_first:new_stop]), where))
    return splices
