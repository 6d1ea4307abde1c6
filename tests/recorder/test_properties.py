"""Whatever the change, its recipe replays it exactly, and only once."""

import ast

from hypothesis import example, given, settings
from hypothesis import strategies as st
from programs import expressions, modules, statements, tree

from kpatch.recipe import reader, writer
from kpatch.recipe.model import Recipe
from kpatch.recorder.modules import OneFile, record_module
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.resolver import Resolver

NAMES = "a = b = c = x = y = z = f = g = h = E = None\n"


@st.composite
def changes(draw):
    before = NAMES + draw(modules)
    root = ast.parse(before)
    for _ in range(draw(st.integers(1, 3))):
        blocks = [node.body for node in ast.walk(root) if isinstance(getattr(node, "body", None), list)]
        block = draw(st.sampled_from(blocks))
        index = draw(st.integers(block is root.body, len(block)))
        action = draw(st.sampled_from(["insert", "replace", "delete", "value"]))
        if action == "value" and hasattr(block[min(index, len(block) - 1)], "value") and index < len(block):
            block[index].value = ast.parse(draw(expressions), mode="eval").body
        elif action == "delete" and len(block) > 1:
            del block[index : index + 1]
        else:
            block[index : index + (action == "replace")] = ast.parse(draw(statements)).body
    return before, ast.unparse(root) + "\n"


def replay(patches, source):
    """None if the source already has the change."""
    resolver = Resolver(OneFile("m", "m.py", source.encode()), None)
    found = [resolver.resolve(patch, "test") for patch in patches]
    return apply_splices(source, [splice for each in found for splice in each.splices]) if any(found) else None


@given(changes())
@example((NAMES + "def u():\n    x = a\n", NAMES + "x = a\n"))
@settings(max_examples=150)
def test_a_recording_replays_and_is_then_not_needed(change):
    before, after = change
    patches = record_module("m", "m.py", before.encode(), after.encode())
    assert bool(patches) == (tree(before) != tree(after))
    if patches:
        patches = reader.parse(writer.dumps(Recipe("test", patches=tuple(patches))).encode(), "test.toml").patches
        assert tree(replay(patches, before)) == tree(after)
        assert replay(patches, after) is None


@given(modules)
def test_layout_alone_is_no_change(source):
    spaced = "# A comment\n" + source.replace("\n", "\r\n\r\n").replace("    ", "\t")
    assert record_module("m", "m.py", source.encode(), spaced.encode()) == []
