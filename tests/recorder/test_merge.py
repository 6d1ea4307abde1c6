"""The three-way merge, from text to text."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import modules, statements, tree
from support import block

from kpatch.recorder.merge.conflicts import Reason
from kpatch.recorder.merge.modules import merge_module
from kpatch.recorder.merge.outline import read_outline, text_of

PATH = "lib/m.py"


class Trees:
    def __init__(self, old, target):
        self.old_text = old.get
        self.target_text = target.get
        self.changed_paths = lambda: [path for path in target if target[path] != old.get(path)]


def merge(old, patched, target, **other_target_files):
    others = {f"lib/{name}.py": text for name, text in other_target_files.items()}
    return merge_module(PATH, patched, Trees({PATH: old}, {PATH: target, **others}))


def merged_tree(old, patched, target):
    result = merge(old, patched, target)
    assert [conflict.reason for conflict in result.conflicts] == []
    return tree(result.texts.get(PATH, target))


def changed(text, *replacements):
    for old, new in zip(replacements[::2], replacements[1::2]):
        assert old in text
        text = text.replace(old, new)
    return text


KERNEL = block("""
    import flydsl.expr as fx
    from flydsl.expr import arith


    def compile_gemm(n, tile=64):
        rows = n // tile
        acc = fx.buffer_ops.load(rows, width=4)
        if n > 8:
            acc = arith.scale(acc, 2)
        fx.barrier()
        return fx.buffer_ops.store(acc, rows)
""")
CLAMP = "    rows = n // tile\n", "    rows = n // tile\n    rows = min(rows, 64)\n"


@pytest.mark.parametrize(
    ("patch", "upstream"),
    [
        (("width=4", "width=8"), ("load(rows,", "load(rows + 1,")),
        (("width=4", "width=4, nt=True"), ("width=4", "width=4, mask=None")),
        (("tile=64", "tile=128"), ("(n,", "(n: int,")),
        (("n > 8", "n > 16"), ("acc, 2", "acc, 3")),
        (CLAMP, ("n // tile", "(n + 1) // tile")),
        (CLAMP, ("width=4", "width=2")),
        (("    fx.barrier()\n", ""), ("store(acc, rows)", "store(acc, n)")),
        (("acc, 2)\n", "acc, 2)\n    elif n:\n        acc = 0\n"), ("n > 8", "n > 9")),
        (("import arith", "import arith, gpu"), ("flydsl.expr as fx", "flydsl.expr as fx\nimport os")),
    ],
)
def test_changes_to_different_parts_merge(patch, upstream):
    patched, target = changed(KERNEL, *patch), changed(KERNEL, *upstream)
    result = merged_tree(KERNEL, patched, target)
    candidates = [patched.replace(*upstream), target.replace(*patch)]
    assert result in [tree(text) for text in candidates if text not in (patched, target)]


@pytest.mark.parametrize(
    ("patch", "upstream", "reason"),
    [
        (("width=4", "width=8"), ("width=4", "width=2"), Reason.BOTH_CHANGED),
        (("n // tile", "n // tile + 1"), ("n // tile", "n // (2 * tile)"), Reason.BOTH_CHANGED),
        (("tile=64", "tile=64, a=1"), ("tile=64", "tile=64, b=2"), Reason.BOTH_CHANGED),
        (CLAMP, (CLAMP[0], CLAMP[1].replace("64", "128")), Reason.BOTH_ADDED),
        (("fx.barrier()", "fx.barrier()\n    fx.a()"), ("fx.barrier()", "fx.barrier()\n    b()"), Reason.BOTH_ADDED),
        (("    fx.barrier()\n", ""), ("fx.barrier()", "fx.barrier(all=True)"), Reason.REMOVES_CHANGED),
        (("acc, 2", "acc, 4"), ("    if n > 8:\n        acc = arith.scale(acc, 2)\n", ""), Reason.GONE),
        (("    rows =", "    k = 1\n    rows ="), ("    return", "    k = 2\n    return"), Reason.OWN_VERSION),
    ],
)
def test_doubt_is_a_conflict(patch, upstream, reason):
    result = merge(KERNEL, changed(KERNEL, *patch), changed(KERNEL, *upstream))
    assert ([conflict.reason for conflict in result.conflicts], result.texts) == ([reason], {})


def test_a_line_that_upstream_has_doubled_is_in_doubt():
    old = "def f(x):\n    a(x)\n    wait(x, 0)\n    b(x)\n"
    target = "def f(x):\n    x += 1\n    wait(x, 0)\n    x += 2\n    wait(x, 0)\n    x += 3\n"
    (conflict,) = merge(old, changed(old, "x, 0", "x, 1"), target).conflicts
    assert conflict.reason is Reason.IN_DOUBT


@pytest.mark.parametrize("renaming", [("rows", "row_count"), ("tile", "tile_m"), ("fx.buffer_ops", "buffer_ops")])
def test_new_code_takes_upstreams_names(renaming):
    patched = changed(KERNEL, "fx.barrier()", "fx.barrier()\n    fx.buffer_ops.flush(rows * tile)")
    imports = "import arith", "import arith, buffer_ops"
    assert merged_tree(KERNEL, patched, changed(KERNEL, *renaming, *imports)) == tree(
        changed(patched, *renaming, *imports)
    )


def test_a_name_that_now_means_something_else_is_a_conflict():
    target = changed(KERNEL, "rows", "tiles", "    return", "    rows = n\n    log(rows)\n    return")
    (conflict,) = merge(KERNEL, changed(KERNEL, "acc, 2", "acc, rows"), target).conflicts
    assert conflict.reason is Reason.RENAMED_IN_PART


def test_another_function_is_no_new_spelling():
    old = "from m import maximum, minimum\n\n\ndef f(x):\n    y = maximum(x, 0)\n    return y\n"
    patched = changed(old, "    return y", "    y = maximum(y, 1)\n    return y")
    target = changed(old, "maximum(x", "minimum(x")
    assert merged_tree(old, patched, target) == tree(changed(patched, "maximum(x", "minimum(x"))


def test_the_change_follows_its_code_into_a_new_block():
    wrap = "    fx.barrier()\n    return", "    with lock:\n        fx.barrier()\n        return"
    patched = changed(KERNEL, "store(acc, rows)", "store(acc, rows, nt=True)")
    assert merged_tree(KERNEL, patched, changed(KERNEL, *wrap)) == tree(changed(patched, *wrap))


def test_upstreams_change_follows_code_that_the_patch_wraps():
    old = "def f(x):\n    first(x, 1)\n    second(x, 2)\n    return x\n"
    patched = "def f(x):\n    if x:\n        first(x, 1)\n        second(x, 2)\n    return x\n"
    target = changed(old, "    second", "    between(x)\n    second")
    assert merged_tree(old, patched, target) == tree(changed(patched, "  second", "  between(x)\n        second"))


def test_a_block_around_the_same_code_is_not_added_twice():
    old = "def f(x):\n    first(x, 1)\n    second(x, 2)\n    return x\n"
    patched = changed(old, "    second", "    if x > 1:\n        second")
    assert merged_tree(old, patched, changed(patched, "x, 1", "x, 3")) == tree(changed(patched, "x, 1", "x, 3"))
    (conflict,) = merge(old, patched, changed(patched, "x > 1", "x > 2")).conflicts
    assert conflict.reason is Reason.OWN_VERSION


def test_a_body_that_moved_to_another_file_gets_the_helper_and_the_import():
    patched = changed(KERNEL, "def compile", "def half(v):\n    return math.floor(v / 2)\n\n\ndef compile")
    patched = "import math\n" + changed(patched, "acc, 2", "acc, half(n)")
    facade = "from .common import build\n\n\ndef compile_gemm(n, tile=64):\n    return build(n, tile)\n"
    result = merge(KERNEL, patched, facade, common=changed(KERNEL, "compile_gemm", "build"))
    assert list(result.texts) == ["lib/common.py"]
    expected = changed(patched, "import math\n", "", "compile_gemm", "build", "arith\n", "arith\nimport math\n")
    assert tree(result.texts["lib/common.py"]) == tree(expected)


@pytest.mark.parametrize(
    ("patch", "facade"),
    [
        (
            ("fx.barrier()\n", "fx.barrier()\n    fx.wait()\n"),
            "def compile_gemm(n, tile=64):\n    return common.compile_gemm(n)\n",
        ),
        (("tile=64", "tile: fx.Const = 64"), "from .common import compile_gemm\n"),
    ],
)
def test_no_change_stays_behind_when_its_code_moves(patch, facade):
    body = KERNEL[: KERNEL.index("    return")]
    result = merge(body, changed(body, *patch), facade, common=body)
    assert {path: tree(text) for path, text in result.texts.items()} == {"lib/common.py": tree(changed(body, *patch))}


def test_a_body_that_was_copied_twice_is_a_conflict():
    target = changed(KERNEL, "compile_gemm", "one")
    target = "def compile_gemm(n, tile=64):\n    pass\n" + target + target.replace("def one", "def two")
    assert merge(KERNEL, changed(KERNEL, "width=4", "width=8"), target).conflicts


def test_an_absorbed_change_leaves_nothing_to_do():
    patched = changed(KERNEL, *CLAMP, "width=4", "width=8")
    result = merge(KERNEL, patched, changed(patched, "rows", "count", "acc, 2", "acc, 3"))
    assert (result.texts, result.conflicts) == ({}, ())


def test_an_absorbed_change_that_upstream_undoes_is_a_conflict():
    patched = changed(KERNEL, *CLAMP)
    (conflict,) = merge(KERNEL, patched, changed(patched, "    return", "    rows = n\n    return")).conflicts
    assert (conflict.reason, conflict.target[0].rows) == (Reason.UNDONE, ["rows = n"])


@pytest.mark.parametrize(
    ("parameters", "reasons"),
    [("x, mask=None, width=0", [Reason.OTHER_PARAMETER]), ("x, width=0, mask=None", []), ("x, size=0", [])],
)
def test_a_positional_argument_must_reach_the_same_parameter(parameters, reasons):
    old = "def store(x, width=0):\n    pass\n\n\ndef f(y):\n    store(y)\n"
    result = merge(old, changed(old, "store(y)", "store(y, 4)"), changed(old, "x, width=0", parameters))
    assert [conflict.reason for conflict in result.conflicts] == reasons


def test_a_rename_keeps_the_text_that_new_code_prints():
    old = "def f(n):\n    rows = n // 2\n    text = f'{rows=}'\n    rows += 1\n    return rows, text\n"
    patched = changed(old, "    return", "    text += f' {rows = :3} {rows == 1}'\n    return")
    namespace = {}
    exec(merge(old, patched, changed(old, "rows", "count")).texts[PATH], namespace)
    assert namespace["f"](8) == (5, "count=4 rows =   5 False")


BRANCHES = "def f(n):\n    if n > 4:\n        a = 1\n    else:\n        a = 2\n    return a\n"
METHOD = "class A:\n    def f(self, n):\n        rows = n // self.tile\n        return rows\n"


@pytest.mark.parametrize(
    ("old", "patch", "upstream", "reason"),
    [
        pytest.param(
            BRANCHES,
            ("a = 1\n", "a = 1\n        a += n\n"),
            ("n > 4:\n        a = 1", "n <= 4:\n        a = 2", "else:\n        a = 2", "else:\n        a = 1"),
            Reason.IN_DOUBT,
            id="branches that have changed places",
        ),
        pytest.param(
            changed(BRANCHES, "    else:", "    elif n == 1:\n        a = n\n    else:"),
            ("    else:", "    elif n == 3:\n        a = 9\n    else:"),
            ("    elif n == 1:", "    elif n == 3:\n        a = 3\n    elif n == 1:"),
            Reason.OWN_VERSION,
            id="a branch that would never run",
        ),
        pytest.param(
            METHOD,
            ("        return", "        rows = min(rows, self.tile)\n        return"),
            ("self.tile", "self.tile_m"),
            Reason.LOST_ATTRIBUTE,
            id="a renamed attribute",
        ),
    ],
)
def test_new_code_that_would_not_do_its_work_is_a_conflict(old, patch, upstream, reason):
    result = merge(old, changed(old, *patch), changed(old, *upstream))
    assert [conflict.reason for conflict in result.conflicts] == [reason]


def test_docstrings_merge_by_line_and_never_conflict():
    old = 'def f():\n    """One.\n\n    Two.\n\n    Three.\n    """\n'
    patched = changed(old, "One", "First")
    assert merged_tree(old, patched, changed(old, "Three", "Third")) == tree(changed(patched, "Three", "Third"))
    assert merged_tree(old, patched, changed(old, "One", "1")) == tree(changed(old, "One", "1"))


def test_an_import_stays_in_its_block_while_the_target_uses_it():
    old = "try:\n    setup()\n    import a\nexcept OSError:\n    pass\n\n\ndef f():\n    return a.x\n"
    patched = changed(old, "    import a\n", "", "a.x", "1")
    target = old + "\n\ndef g():\n    return a.y\n"
    assert merged_tree(old, patched, target) == tree(changed(target, "a.x", "1"))


def test_a_conflict_in_long_code_shows_the_lines_that_differ():
    parameters = "".join(f"    p{number},\n" for number in range(20))
    old = f"def f(\n{parameters}    tile=1,\n):\n    return tile\n"
    (conflict,) = merge(old, changed(old, "tile=1", "tile=2"), changed(old, "tile=1", "tile=3")).conflicts
    shown = str(conflict).split()
    assert [word for word in shown if word.startswith("tile=")] == ["tile=1,", "tile=2,", "tile=3,"]


def test_an_import_stays_while_the_target_uses_it():
    patched = changed(KERNEL, "from flydsl.expr import arith\n", "", "arith.scale", "fx.scale")
    target = KERNEL + "\n\ndef other():\n    return arith.zero()\n"
    assert merged_tree(KERNEL, patched, target) == tree(changed(target, "arith.scale", "fx.scale"))


def test_constants_and_comments_stay_as_typed():
    patched = changed(KERNEL, "width=4", "width=0xFF", "    fx.barrier()", "    # Why\n    fx.wait()\n    fx.barrier()")
    text = merge(KERNEL, patched, changed(KERNEL, "load(rows", "load(n")).texts[PATH]
    assert "load(n, width=0xFF)" in text
    assert "    # Why\n    fx.wait()\n" in text


@given(modules)
def test_an_outline_is_written_out_as_the_same_code(source):
    assert tree(text_of(read_outline(source, PATH).children)) == tree(source)


@given(modules, modules)
def test_a_change_to_an_unchanged_target_is_the_change(old, patched):
    assert merged_tree(old, patched, old) == tree(patched)


@given(modules, modules)
def test_a_target_that_is_the_patched_code_never_changes(old, patched):
    assert merge(old, patched, patched).texts == {}


@given(st.lists(statements, min_size=4, max_size=4), modules, modules)
def test_changes_to_different_functions_both_arrive(bodies, first, second):
    def module(one, other):
        functions = [ast.parse(f"def {name}(): pass").body[0] for name in ("one", "other")]
        functions[0].body, functions[1].body = ast.parse(first + one).body, ast.parse(f"{other}\n{second}").body
        return ast.unparse(ast.Module(functions, [])) + "\n"

    a, b, new_a, new_b = bodies
    assert merged_tree(module(a, b), module(new_a, b), module(a, new_b)) == tree(module(new_a, new_b))
