"""`applies` and `not-needed` are both proved, for recorded recipes and for those with tests written by hand."""

import pytest
from support import block

from kpatch.errors import DriftError
from kpatch.recipe.model import Edit, Evidence, Patch
from kpatch.recorder.modules import record_module, replay

STOCK = block("""
    def scale(x, fast):
        y = x + 0
        if fast:
            return store(y)
        return 0


    def tile(m):
        t = m * 2
        check(t)
        return t


    def store(value, width=0):
        pass
""")
NEW_CALL = "return store(y)", "return store_nt(y)"
HALVE = "y = x + 0\n", "y = x + 0\n    y = y / 2\n"
LIMIT = "t = m * 2\n", "t = m * 2\n    t = min(t, 64)\n"
RETUNE = "t = m * 2", "t = m * 4"
CHECK_MORE = "check(t)", "check(t, m)"
WIDTH = "store(y)", "store(y, 4)"
NO_CHECK = "    check(t)\n", ""
LONG = "t = m * 2\n", LIMIT[1] + "".join(f"    t = adjust_for_the_{part}_limit(t, m, 16)\n" for part in "abc")


def changed(*replacements):
    text = STOCK
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return text


def state(patches, text):
    try:
        return "not-needed" if replay(patches, "m.py", text.encode()) is None else "applies"
    except DriftError:
        return "drifted"


@pytest.mark.parametrize(
    ("fix", "upstream", "expected"),
    [
        ([NEW_CALL], [("return 0", "return store_nt(y)")], "applies"),
        ([NEW_CALL], [("return 0", "return store_nt(y)"), ("store(y)", "store_wt(y)")], "drifted"),
        ([NEW_CALL], [NEW_CALL, ("return 0", "return 1")], "not-needed"),
        ([HALVE, LIMIT], [HALVE, LIMIT, ("return 0", "return 1")], "not-needed"),
        ([HALVE, LIMIT], [HALVE], "drifted"),
        ([HALVE, LIMIT], [HALVE, LIMIT, ("64", "128")], "drifted"),
        ([LIMIT], [LIMIT, ("64", "128")], "drifted"),
        ([LIMIT], [("check(t)\n", "check(t)\n    t = min(t, 64)\n")], "drifted"),
        ([LIMIT], [LIMIT, ("    t = min", "    if m:\n        t = min")], "drifted"),
        (
            [("check(t)", "k = 3\n    check(t * k)")],
            [("tile(m)", "tile(m, k)"), ("return t", "return t + k")],
            "drifted",
        ),
        ([HALVE], [HALVE, ("/ 2", "/ 4")], "drifted"),
        ([LIMIT], [LIMIT, ("    check(t)", "    t = m * 2\n    check(t)")], "drifted"),
        ([LIMIT], [LIMIT, ("    return t", "    if m:\n        t = m\n    return t")], "drifted"),
        ([RETUNE], [RETUNE, ("check(t)", "check(t, m)")], "not-needed"),
        ([RETUNE], [RETUNE, ("    check(t)", "    t = m + m\n    check(t)")], "drifted"),
        ([CHECK_MORE], [("    check(t)", "    if m:\n        check(t, m)")], "drifted"),
        ([CHECK_MORE], [("check(t)", "check(t, m) if m else None")], "drifted"),
        ([CHECK_MORE], [("    check(t)", "    if m:\n        check(t)")], "applies"),
        ([LIMIT], [("    t = m * 2", "    for m in m:\n        t = m * 2")], "drifted"),
        ([WIDTH], [("width=0)", "width=0, mask=None)")], "applies"),
        ([WIDTH], [("value, width", "value: int, width")], "applies"),
        ([WIDTH], [("width=0)", "mask=None, width=0)")], "drifted"),
        ([LIMIT], [("check(t)", "check(t, m)")], "applies"),
        ([NO_CHECK], [NO_CHECK], "not-needed"),
        ([NO_CHECK], [("check(t)", "check(t, m)")], "drifted"),
        ([LONG], [LONG], "not-needed"),
        ([LONG], [LONG, ("b_limit(t, m, 16", "b_limit(t, m, 32")], "drifted"),
    ],
)
def test_a_recorded_recipe(fix, upstream, expected):
    patches = record_module("m", "m.py", STOCK.encode(), changed(*fix).encode())
    assert state(patches, changed(*upstream)) == expected


REPLACEMENT = Edit(find="store($V)", replace="store_nt($V)")
INSERTIONS = Edit(find="y = x + 0", after="y = y / 2"), Edit(find="t = m * 2", after="t = min(t, 64)")


@pytest.mark.parametrize(
    ("edits", "tests", "upstream", "expected"),
    [
        ([REPLACEMENT], ["store_nt($_)"], [NEW_CALL], "not-needed"),
        ([REPLACEMENT], ["store_nt($_)"], [("return 0", "return store_nt(y)")], "applies"),
        ([REPLACEMENT], ["flush()"], [("return 0", "return flush()")], "not-needed"),
        (
            [Edit(find="store(y)", replace="wait(store(y))")],
            ["wait($_)"],
            [("store(y)", "wait(store(y))")],
            "not-needed",
        ),
        (INSERTIONS, ["y = y / 2", "t = min(t, 64)"], [HALVE, LIMIT], "not-needed"),
        (INSERTIONS, ["y = y / 2", "t = min(t, 64)"], [HALVE, LIMIT, ("64", "128")], "drifted"),
        ([REPLACEMENT, INSERTIONS[1]], ["t = min(t, 64)"], [LIMIT], "drifted"),
    ],
)
def test_tests_for_a_whole_patch(edits, tests, upstream, expected):
    patch = Patch("m", edits=tuple(edits), upstream=tuple(Evidence(find=test) for test in tests))
    assert state([patch], changed(*upstream)) == expected
