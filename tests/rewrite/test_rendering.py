"""A rendering says truly where each of its lines came from."""

from support import block

from kpatch.plan.bundle import bundle_of
from kpatch.plan.plan import plan_with_includes
from kpatch.sources.folders import Checkout

SOURCE = block("""
    def f(n):
        a = 1
        unused = 2
        return g(a,
                 n)

    def g(a, n):
        return a
""")
RECIPE = """
    [[patch]]
    module = "lib.m"
    function = "f"
    when = { n = 1 }
    edit = [{ find = "a = 1", after = "a += 1" }, { find = "unused = 2", delete = true }]

    [[patch]]
    module = "lib.m"
    edit = [{ in = "f", find = "a, n,", replace = "n,\\n a" }]
"""


def test_lines_and_edits_are_traced_through_a_guard(project):
    project.module("m", SOURCE)
    sources = Checkout(str(project.folder))
    (file,) = bundle_of(plan_with_includes([project.recipe("r", RECIPE)], sources), sources).files
    lines = ["", *(line.strip() for line in file.content.decode().splitlines())]
    inserted, deleted, everywhere = file.edits
    assert [(lines[number], file.original_line(number)) for number in inserted.lines] == [("a += 1", None)]
    assert ([lines[number] for number in deleted.gaps], deleted.original_lines) == (["return g(n,"], (3,))
    assert [lines[number] for number in everywhere.lines] == ["return g(n,", "a)"] * 2
    assert [file.original_line(number) for number, line in enumerate(lines) if line == "a = 1"] == [2, 2]
    assert [lines[number] for number in file.branches[0]] == ["a = 1", "a += 1", "return g(n,", "a)"]
