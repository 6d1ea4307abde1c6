"""Edits to text, against the same edits made on Python's own syntax tree."""

import ast
import copy
import os
import random
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import modules

from kpatch import DriftError
from kpatch.recipe.model import Edit
from kpatch.rewrite import edits
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.matcher import Match
from kpatch.rewrite.source import Source, decode
from kpatch.rewrite.tree import Run, root_of

EXPRESSIONS = ("new", "1", "a + b", "p if q else r", "p or q", "not p", "lambda: 0", "(1, 2)", "(x for x in y)")
STATEMENTS = ("new()  # why", "if p:\n    q('''a\n b''')\nelse:\n    r()")
LISTS = {ast.Tuple: "elts", ast.List: "elts", ast.Set: "elts", ast.Call: "args", ast.BoolOp: "values"}


def places_in(tree):
    """Each list whose items can be edited, with whether it holds statements."""
    pending = [tree]
    for node in pending:
        if isinstance(node, (ast.JoinedStr, ast.pattern)) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            continue
        pending += ast.iter_child_nodes(node)
        if type(node) in LISTS and getattr(node, LISTS[type(node)]) and not getattr(node, "keywords", None):
            yield getattr(node, LISTS[type(node)]), False
        elif isinstance(node, (ast.FunctionDef, ast.For, ast.While, ast.With, ast.If)):
            yield node.body, True


class Normaliser(ast.NodeTransformer):
    """Removes the differences that carry no meaning."""

    def visit_BoolOp(self, node):
        self.generic_visit(node)
        values = []
        for value in node.values:
            is_same_chain = isinstance(value, ast.BoolOp) and type(value.op) is type(node.op)
            values += value.values if is_same_chain else [value]
        return values[0] if len(values) == 1 else ast.BoolOp(node.op, values)


def meaning(tree):
    return ast.dump(Normaliser().visit(tree))


def edit_at_random(text, chance, lists=1):
    """Edits several items of some lists. Returns whether the edits were made, and fails if they were made wrongly."""
    source = Source(text)
    nodes = {id(node.ast): node for node in root_of(source).walk()}
    twins = {}
    expected = copy.deepcopy(source.tree, twins)
    places = list(places_in(source.tree))
    splices = []
    try:
        for items, is_block in chance.sample(places, min(lists, len(places))):
            result = []
            for item in items:
                action = chance.choice(("keep", "keep", "delete", "replace", "before", "after"))
                code = chance.choice(STATEMENTS if is_block else EXPRESSIONS)
                new = ast.parse(code).body if is_block else [ast.parse(code).body[0].value]
                old = [twins[id(item)]]
                result += {"keep": old, "delete": [], "replace": new, "before": new + old, "after": old + new}[action]
                if action != "keep":
                    edit = Edit(delete=True) if action == "delete" else Edit(**{action: code})
                    shape = "statements" if is_block else "expression"
                    splices += edits.splices_at(edit, Match(Run.of(nodes[id(item)]), shape, {}))
            twins[id(items)][:] = result or ([ast.Pass()] if is_block else [])
        new_text = apply_splices(text, splices)
    except (SyntaxError, DriftError):
        return False
    assert meaning(ast.parse(new_text)) == meaning(expected), new_text
    return True


@settings(max_examples=200)
@given(modules, st.randoms(use_true_random=False), st.integers(1, 3))
def test_random_programs(text, chance, lists):
    edit_at_random(text, chance, lists)


def real_definitions(step):
    folder = Path(sysconfig.get_path("stdlib"))
    for path in sorted([*folder.glob("*.py"), *folder.glob("asyncio/*.py")])[::step]:
        text = decode(path.read_bytes())
        lines = text.split("\n")
        for node in ast.parse(text).body:
            if isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.Assign)) and node.end_lineno - node.lineno < 120:
                yield "\n".join(lines[node.lineno - 1 : node.end_lineno]) + "\n"


def test_the_standard_library():
    chance = random.Random(0)
    texts = real_definitions(int(os.environ.get("KPATCH_SWEEP_STEP", "12")))
    made = [edit_at_random(text, chance, lists) for text in texts for lists in (1, 1, 2)]
    assert len(made) > 60
    assert sum(made) > 0.85 * len(made)


@pytest.mark.parametrize(
    "text",
    [
        "f(\n    a,  # first\n    # about b\n    (b),\n    c  # last\n)\n",
        "x = [a,  # first\n     b, c\n     , d,\n]\n",
        "x = a, \\\n    b, (c\n), d\n",
        "x[a:b, c, d]\n",
        "if (a  # first\n    and b\n    # about c\n    and (c or d)): e(); f(); g()  # last\n",
        "def f():\r\n\ta(); b();\r\n\t# about c\r\n\tc((x for x in y), {1, 2})\r\n\treturn sum(x for x in y)\r\n",
    ],
)
def test_awkward_layouts(text):
    made = [edit_at_random(text, random.Random(seed), lists=1 + seed % 2) for seed in range(60)]
    assert sum(made) > 30
