"""Makes edits that change nothing, in real files, to see that the syntax tree comes out the same."""

import ast
import warnings

from kpatch.recipe.model import Edit
from kpatch.rewrite import edits
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.source import decode, read_source
from kpatch.rewrite.tree import root_of

NO_OPS = (
    {"find": "def $NAME($$$PARAMETERS): $$$BODY"},
    {"find": "if $TEST: $$$BODY"},
    {"find": "for $X in $ITEMS: $$$BODY"},
    {"find": "return $VALUE"},
    {"find": "$CALLEE($$$ARGUMENTS)"},
)
_MOST_EDITS = 12


def _outermost(matches):
    end = -1
    for index, match in enumerate(matches, 1):
        if match.run.span[0] >= end and match.run.source.starts_line(match.whole.span[0]):
            end = match.whole.span[1]
            yield index, match


def sweep(paths):
    """How many files were checked, and those that came out different."""
    checked, different = 0, []
    for path in paths:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(path.read_bytes(), path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            continue
        checked += 1
        source = read_source(decode(path.read_bytes()), str(path))
        root, expected = root_of(source), ast.dump(source.tree)
        for no_op in NO_OPS:
            edit = Edit(**no_op, replace=no_op["find"])
            matches = [match for _, match in _outermost(edits.search(edit, [root]))]
            chosen = matches[:: len(matches) // _MOST_EDITS + 1]
            text = apply_splices(source.text, [splice for match in chosen for splice in edits.splices_at(edit, match)])
            if ast.dump(read_source(text, str(path)).tree) != expected:
                different.append((str(path), no_op["find"]))
    return checked, different
