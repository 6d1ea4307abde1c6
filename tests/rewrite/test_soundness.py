import pytest
from support import block

from kpatch import DriftError
from kpatch.rewrite import soundness
from kpatch.rewrite.source import Source

SOURCE = block("""
    import os

    def helper(a, b=1):
        return a + b + already_missing

    def build(tile):
        def store(value, *, row):
            return value + tile

        return store(helper(1), row=os.sep)
""")
LOOP = "0\n    for i in a:\n        if i:\n            print(last)\n        last = i"
ANNOTATED = "0\n    def inner(x: 'Unknown'): pass"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "value + tile",
            "value + tiel",
            r"in build\.store, 'tiel' is not defined; did you mean 'tile'\?\n  at  m\.py:8",
        ),
        ("a + b + already_missing", "c\n    c = 1", "'c' is read before it is assigned"),
        ("return a + b", "c += 1\n    return a + b", "'c' is read before it is assigned"),
        ("return a + b", "c = c + 1\n    return a + b", "'c' is read before it is assigned"),
        ("return a + b", "for _ in a:\n        c += 1\n    return a + b", "'c' is read before it is assigned"),
        ("row=os.sep)", "row=os.sep)\n    os = 1", "'os' is read before it is assigned"),
        ("return a + b", "del b\n    return a + b", "'b' is read before it is assigned"),
        ("def build(tile)", "def build(size)", "'tile' is not defined"),
        ("helper(1), row", "helper(\n1,\n2,\n3), row", "too many positional"),
        ("import os", "pass", "'os' is not defined"),
        ("*, row", "*, column", r"a call does not fit store\(\)"),
        ("helper(a, b=1)", "helper(a, b)", r"a call does not fit helper\(\): missing a required argument: 'b'"),
        ("return value + tile", "break", "not valid Python"),
    ],
)
def test_a_new_fault_is_refused(old, new, message):
    with pytest.raises(DriftError, match=message):
        soundness.check(Source(SOURCE, "m.py"), SOURCE.replace(old, new), "test")


@pytest.mark.parametrize(
    "new", ["a - b + already_missing", "[len(x) for x in a]", "helper(*a)", "injected", LOOP, ANNOTATED]
)
def test_what_was_wrong_before_or_is_exempt_does_not_count(new):
    changed = SOURCE.replace("a + b + already_missing", new)
    assert soundness.new_problems(Source(SOURCE, "m.py"), changed, "test", unchecked=["injected"]) == []
