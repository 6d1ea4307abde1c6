"""The escape hatch: runs a recipe's own libcst transformer."""

from __future__ import annotations

import difflib
import itertools
import re
from typing import Any

from kpatch.errors import DriftError, RecipeError
from kpatch.rewrite import forms
from kpatch.rewrite.forms import Code
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import Node, Run


def splices_for(transformer: Any, scope: Node, where: str) -> list[Splice]:
    """The transformer sees a module that holds just the scope. Only the lines that it changes are spliced."""
    import libcst

    if not (isinstance(transformer, type) and issubclass(transformer, libcst.CSTTransformer)):
        raise RecipeError(f"{where}: the transformer must be a subclass of libcst.CSTTransformer")
    source = scope.source
    start, end = scope.span if scope.parent else (0, len(source.text))
    given = Code.of(Run.of(scope)).at("") if scope.parent else source.text
    try:
        result = libcst.MetadataWrapper(libcst.parse_module(given)).visit(transformer()).code
        if scope.parent and result != given:
            result = Code(result.strip(), forms.STATEMENTS).at(
                source.indent_at(start), source.indent_unit, source.newline
            )
    except Exception as error:
        raise DriftError(f"{where}: the transformer raised {type(error).__name__}: {error}") from error
    if result == given:
        raise DriftError(f"{where}: the transformer changed nothing")
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (source.text[start:end], result))
    offsets = list(itertools.accumulate(map(len, old), initial=start))
    return [
        (offsets[first], offsets[stop], "".join(new[new_first:new_stop]), where)
        for tag, first, stop, new_first, new_stop in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]
