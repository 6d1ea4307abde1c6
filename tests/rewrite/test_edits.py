import pytest
from support import block, rewrite

from kpatch import ConflictError, DriftError, RecipeError

CHAIN = "if a and (b or c) and d:\n    pass\n"
CALL = "f(\n    a,\n    k=1,\n)\n"
BRANCHES = "if a:\n    x()\nelif b:\n    y()\nelse:\n    z()\n"
DEF = "@cache\ndef f(a, *, b=1):\n    return a\n"

EDITS = {
    "layout does not matter": (
        "y = g( 'a' ,(b), )  # why\n",
        {"find": 'g("a", b)', "replace": "h()"},
        "y = h()  # why\n",
    ),
    "holes": ("store(v, p, q)\n", {"find": "store($V, $$$R)", "replace": "nt($$$R, $V)"}, "nt(p, q, v)\n"),
    "an empty hole takes its comma": (
        "store(v)\n",
        {"find": "store($V, $$$R)", "replace": "nt($V, $$$R, k=1)"},
        "nt(v, k=1)\n",
    ),
    "two empty holes": ("f(x)\n", {"find": "f($$$A, x, $$$B)", "replace": "f($$$A, $$$B)"}, "f()\n"),
    "a capture keeps its meaning": ("f(a + b)\n", {"find": "f($X)", "replace": "$X * 2"}, "(a + b) * 2\n"),
    "a replacement keeps its meaning": ("y = -f(a)\n", {"find": "f($X)", "replace": "$X + 1"}, "y = -(a + 1)\n"),
    "no needless parentheses": ("y = g(f(a))\n", {"find": "f($X)", "replace": "$X + 1"}, "y = g(a + 1)\n"),
    "a tuple stays one argument": ("t = 1, 2\n", {"find": "t = $X", "replace": "f($X)"}, "f((1, 2))\n"),
    "a number as an object": ("f(1)\n", {"find": "f($X)", "replace": "$X.real"}, "(1).real\n"),
    "a generator": ("f(x for x in y)\n", {"find": "f($X)", "replace": "g($X, 1)"}, "g((x for x in y), 1)\n"),
    "a repeated name": ("f(a, b)\nf(c, c)\n", {"find": "f($X, $X)", "replace": "g($X)"}, "f(a, b)\ng(c)\n"),
    "a hole for a name": ("a.b(c=1)\n", {"find": "a.$M($K=1)", "replace": "$M($K=2)"}, "b(c=2)\n"),
    "a dollar in a string": ("f('$X')\n", {"find": "f('$X')", "replace": "g('$Y')"}, "g('$Y')\n"),
    "1 is not True": ("f(1)\nf(True)\n", {"find": "f(True)", "delete": True}, "f(1)\n"),
    "statements": ("a\nb\nc\nd\n", {"find": "b\nc", "replace": "x"}, "a\nx\nd\n"),
    "wrapping": (
        "def f():\n\ta()\n\tb('''x\n y''')\n\tc()\n",
        {"find": "a()\n$$$B\nc()", "replace": "with w:\n    a()\n    $$$B"},
        "def f():\n\twith w:\n\t\ta()\n\t\tb('''x\n y''')\n",
    ),
    "before, after": ("a()\n", {"find": "a()", "before": "x()", "after": "y()"}, "x()\na()\ny()\n"),
    "an emptied block": ("if a:\n    b()\n", {"find": "b()", "delete": True}, "if a:\n    pass\n"),
    "one line": (
        "if a: b(); c()\n",
        {"find": "b()", "after": "x()  # new"},
        "if a:\n    b()\n    x()  # new\n    c()\n",
    ),
    "CRLF": (
        "if a:\r\n    b()\r\n",
        {"find": "b()", "after": "c()\nd()"},
        "if a:\r\n    b()\r\n    c()\r\n    d()\r\n",
    ),
    "CR alone": (
        "x = f(1)\rif g(1) == 12: pass\r",
        {"find": "1", "replace": "2", "count": 2},
        "x = f(2)\rif g(2) == 12: pass\r",
    ),
    "no final newline": ("a()", {"find": "a()", "after": "b()"}, "a()\nb()"),
    "wide characters": ("s = 'é漢'; f(s)\n", {"find": "s = $X", "replace": "s = $X * 2"}, "s = 'é漢' * 2\nf(s)\n"),
    "an operand": (CHAIN, {"find": "b or c", "replace": "x"}, "if a and (x) and d:\n    pass\n"),
    "an operand added": (CHAIN, {"find": "d", "after": "x or y"}, "if a and (b or c) and d and (x or y):\n    pass\n"),
    "an operand deleted": (CHAIN, {"find": "b or c", "delete": True}, "if a and d:\n    pass\n"),
    "part of a chain": (CHAIN, {"find": "(b or c) and d", "replace": "x"}, "if a and x:\n    pass\n"),
    "a keyword added": (CALL, {"find": "k=1,", "after": "j=2"}, "f(\n    a,\n    k=1,\n    j=2,\n)\n"),
    "a keyword changed": (CALL, {"find": "k=$V,", "replace": "k=$V + 1"}, "f(\n    a,\n    k=1 + 1,\n)\n"),
    "a keyword deleted": ("f(a, k=1)\n", {"find": "k=$_,", "delete": True}, "f(a)\n"),
    "a keyword by holes": ("f(k=1, j=2)\n", {"find": "f(k=1, $$$R)", "replace": "f($$$R, i=3)"}, "f(j=2, i=3)\n"),
    "a sole argument": ("f((a))\n", {"find": "a,", "after": "b"}, "f((a), b)\n"),
    "a tuple of one": ("t = (a, b)\n", {"find": "b,", "delete": True}, "t = (a,)\n"),
    "a parameter": (DEF, {"find": "b=1,", "after": "c: int = 2"}, DEF.replace("b=1", "b=1, c: int = 2")),
    "parameters by holes": (
        DEF,
        {"find": "def f($$$P):", "replace": "def f($$$P, **more):"},
        DEF.replace("b=1", "b=1, **more"),
    ),
    "a dict entry": ("d = {'a': 1}\n", {"find": '"a": $_', "after": "'b': 2"}, "d = {'a': 1, 'b': 2}\n"),
    "a dict by holes": (
        "d = {'a': 1}\n",
        {"find": "d = {$$$E}", "replace": "d = {$$$E, 'b': 2}"},
        "d = {'a': 1, 'b': 2}\n",
    ),
    "an if's test": (BRANCHES, {"find": "if a:", "replace": "if not a:"}, BRANCHES.replace("if a", "if not a")),
    "an elif": (
        BRANCHES,
        {"find": "if a:", "after": "elif c:\n    w()"},
        BRANCHES.replace("elif b", "elif c:\n    w()\nelif b"),
    ),
    "an elif deleted": (BRANCHES, {"find": "elif b:", "delete": True}, "if a:\n    x()\nelse:\n    z()\n"),
    "a decorator": (DEF, {"scope": "f", "before": "@trace"}, "@trace\n" + DEF),
    "a decorator changed": (DEF, {"find": "@cache", "replace": "@lru(8)"}, DEF.replace("cache", "lru(8)")),
    "a decorator deleted": (DEF, {"find": "@cache", "delete": True}, DEF.replace("@cache\n", "")),
    "an imported name": ("from m import a\n", {"find": "a,", "after": "b"}, "from m import a, b\n"),
    "an import": ('"""Doc."""\nx = 1\n', {"before": "import os"}, '"""Doc."""\nimport os\nx = 1\n'),
    "a definition": ("x = 1\n", {"after": "def g():\n    return x"}, "x = 1\n\n\ndef g():\n    return x\n"),
    "a whole def": (DEF, {"scope": "f", "replace": "def f():\n    pass"}, "def f():\n    pass\n"),
    "a body": (
        DEF,
        {"scope": "f", "body": "\n    c = b\n    return c\n"},
        DEF.replace("return a", "c = b\n    return c"),
    ),
    "a tuple left with one": ("t = (1, 64, 1)\n", {"find": "1,", "delete": True, "count": 2}, "t = (64,)\n"),
    "a tuple replaced by one": ("t = 1, 2\n", {"find": "1, 2,", "replace": "3,"}, "t = 3,\n"),
    "a tuple left with none": ("t = 1,\n", {"find": "1,", "delete": True}, "t = ()\n"),
    "the rest of a tuple": ("t = (1, 2)\n", {"find": "(1, $$$X)", "replace": "($$$X)"}, "t = (2,)\n"),
    "beside comments": (
        "f(\n    a,  # A\n    b,  # B\n    # About c\n    c,\n)\n",
        {"find": "b,", "delete": True},
        "f(\n    a,  # A\n    # About c\n    c,\n)\n",
    ),
    "in an f-string": ("f'k{min(n, 64)}'\n", {"find": "64", "replace": "128"}, "f'k{min(n, 128)}'\n"),
    "a lambda in an f-string": ("f'{a}'\n", {"find": "a", "replace": "lambda: 0"}, "f'{(lambda: 0)}'\n"),
    "a case": ("match n:\n case 1: pass\n", {"find": "1", "replace": "T.A"}, "match n:\n case T.A: pass\n"),
    "an argument in an f-string": ("f'{g(a)}'\n", {"find": "a,", "after": "k=1"}, "f'{g(a, k=1)}'\n"),
    "an index": ("x[a, b] = 1\n", {"find": "(a, b)", "replace": "c + 1"}, "x[c + 1] = 1\n"),
    "an index left with one": ("y = x[a, b:]\n", {"find": "a,", "delete": True}, "y = x[b:,]\n"),
    "a captured slice": ("y = x[a:b]\n", {"find": "x[$I]", "replace": "z[$I]"}, "y = z[a:b]\n"),
    "a starred item": ("y = f(*a, b)\n", {"find": "*a", "replace": "c, d"}, "y = f((c, d), b)\n"),
    "a base": ("class A(B, k=1): pass\n", {"find": "B,", "after": "C"}, "class A(B, C, k=1): pass\n"),
    "a lambda's parameter": ("g = lambda a: a\n", {"find": "a,", "after": "b=1"}, "g = lambda a, b=1: a\n"),
    "beside markers": ("def f(a, /, *, b): 1\n", {"find": "b,", "before": "c"}, "def f(a, /, *, c, b): 1\n"),
    "a subject": ("match n:\n case 1: pass\n", {"find": "n", "replace": "a, b"}, "match a, b:\n case 1: pass\n"),
    "a case's guard": ("match n:\n case _ if a: 1\n", {"find": "a", "replace": "b"}, "match n:\n case _ if b: 1\n"),
    "a handler": ("try: 1\nexcept A: 2\n", {"find": "A", "replace": "A, B"}, "try: 1\nexcept (A, B): 2\n"),
    "beside a word": ("y = not[a]\n", {"find": "[a]", "replace": "b"}, "y = not(b)\n"),
    "a long sum": (f"y = b{' + a' * 600}\n", {"find": "b", "replace": "c"}, f"y = c{' + a' * 600}\n"),
    "the items of a with": (
        "with a, b as c:\n    pass\n",
        {"find": "with $$$X:", "replace": "with d, $$$X:"},
        "with d, a, b as c:\n    pass\n",
    ),
    "a context manager": ("with a or b: pass\n", {"find": "with $X:", "replace": "if $X.k:"}, "if (a or b).k: pass\n"),
    "the names of a global": ("global a, b\n", {"find": "global $$$X", "after": "f($$$X)"}, "global a, b\nf(a, b)\n"),
    "the targets of a del": ("del a, b\n", {"find": "del $$$X", "replace": "f($$$X)"}, "f(a, b)\n"),
    "a slice in another index": ("x[a:b]\n", {"find": "x[$I]", "replace": "y[$I, 0]"}, "y[a:b, 0]\n"),
    "a count": ("f(1)\nf(2)\n", {"find": "f($X)", "replace": "g($X)", "count": 2}, "g(1)\ng(2)\n"),
    "the nth": ("f()\nf()\n", {"find": "f()", "replace": "g()", "count": 2, "nth": 2}, "f()\ng()\n"),
    "within": ("f()\nif a:\n    f()\n", {"find": "f()", "within": "if a:", "replace": "g()"}, "f()\nif a:\n    g()\n"),
    "follows": ("f()\na = 1\nf()\n", {"find": "f()", "follows": "a = $_", "replace": "g()"}, "f()\na = 1\ng()\n"),
    "position": ("f()\nf()\n", {"find": "f()", "position": "first", "replace": "g()"}, "g()\nf()\n"),
}


@pytest.mark.parametrize(("source", "edit", "expected"), EDITS.values(), ids=EDITS)
def test_edit(source, edit, expected):
    assert rewrite(source, **edit) == expected


@pytest.mark.parametrize(
    ("source", "edit", "message"),
    [
        ("s = {1}\n", {"find": "{1, $$$X}", "replace": "{$$$X}"}, "left empty"),
        ("s = {64}\n", {"find": "64,", "delete": True}, "left empty"),
        ("match n:\n case 1: pass\n", {"find": "1", "replace": "TILE"}, "matches anything"),
        (BRANCHES, {"find": "if a:", "delete": True}, "more branches"),
        (BRANCHES, {"find": "elif b:", "before": "if c:\n    w()"}, "before another `elif` only"),
        ("f'{g(a) = }'\n", {"find": "a", "replace": "b"}, "f-string"),
        ("f(*a)\n", {"find": "f($X)", "replace": "g($X + 1)"}, "an expression is needed"),
        ("f(k=1)\n", {"find": "f($X)", "replace": "g($X + 1)"}, "an expression is needed"),
        ("x[a:b]\n", {"find": "x[$I]", "replace": "x[$I + 1]"}, "an expression is needed"),
        ("x[a:b]\n", {"find": "x[$I]", "replace": "{$I}"}, "an expression is needed"),
        ("y = {a: b}\n", {"find": "{$$$E}", "replace": "x[$$$E]"}, "an expression is needed"),
        ("f(k=1)\n", {"find": "f($X)", "replace": "$X"}, "as a statement"),
        ("f(a + b)\n", {"find": "f($X)", "replace": "o.$X"}, "a name is needed"),
        ("f(a,\n-b)\n", {"find": "f($$$X)", "replace": "y = 1, $$$X"}, "needs brackets"),
        (DEF, {"find": "def f($$$P):", "replace": "def g(): pass\ndef f($$$P):"}, "its decorators"),
        ("def f(): pass\ndef g(): pass\n", {"find": "def f():", "after": "@cache"}, "before the def"),
        ("try: a\nexcept E: b\n", {"find": "except E: b", "replace": "c"}, "other `except`"),
        ("f(a, k=1)\n", {"find": "k=1,", "after": "b"}, "not valid Python"),
        ("def f(**k): pass\n", {"find": "**k,", "after": "b"}, "not valid Python"),
    ],
)
def test_an_edit_that_would_mean_something_else_is_refused(source, edit, message):
    with pytest.raises(DriftError, match=message):
        rewrite(source, **edit)


def test_all_edits_to_one_statement_are_made_together():
    edits = [
        {"find": "a", "replace": "p + q"},
        {"find": "b", "replace": "p + q"},
        {"find": "1,", "delete": True},
        {"find": "c", "replace": "r or s"},
        {"find": "d", "delete": True},
    ]
    assert rewrite("y = f(a * 2, (1, b), c and d and e)\n", *edits) == "y = f((p + q) * 2, (p + q,), (r or s) and e)\n"


def test_many_edits_to_one_def():
    def source(sign):
        return "def f(x):\n" + "".join(
            f"    x = g(x {sign} {number}, f'{{x {sign} {number}}}')\n" for number in range(40)
        )

    edits = [{"find": f"x + {number}", "replace": f"x - {number}", "count": 2} for number in range(40)]
    assert rewrite(source("+"), *edits, function="f") == source("-")


TWO_STAGES = block("""
    def stage1():
        def store(value):
            put(value, lds_tile, [index])

    def stage2():
        def store(value):
            put(value)
""")


def test_a_dotted_scope_tells_two_defs_apart():
    with pytest.raises(DriftError, match=r"write one of stage1\.store, stage2\.store"):
        rewrite(TWO_STAGES, scope="store", body="pass")
    assert rewrite(TWO_STAGES, scope="stage2.store", body="pass") == TWO_STAGES.replace("put(value)", "pass")


def test_drift_shows_the_closest_code():
    with pytest.raises(DriftError) as error:
        rewrite(TWO_STAGES, function="stage1", scope="store", find="put($V, lds_out, $$$R)", delete=True)
    assert str(error.value).splitlines() == [
        "test, edit 1: expected 1 match in stage1.store, found 0",
        "  looked for  put($V, lds_out, $$$R)",
        "  closest     m.py:3  put(value, lds_tile, [index])",
    ]


@pytest.mark.parametrize(
    ("source", "find", "advice"),
    [
        (BRANCHES, "if b:", "begins with `elif`"),
        ("f(k=1)\n", "k=1", "ends in a comma"),
        ("del a[1], b[2]\n", "b[2],", "items of a `del`"),
        ("match n:\n case (1, 2): pass\n", "2,", "or a `case`"),
    ],
)
def test_a_pattern_of_the_wrong_shape_gets_advice(source, find, advice):
    with pytest.raises(DriftError, match=advice):
        rewrite(source, find=find, delete=True)


def test_a_match_too_many_is_drift():
    with pytest.raises(DriftError, match=r"found 2(.|\n)*m\.py:3(.|\n)*m\.py:7"):
        rewrite(TWO_STAGES, find="put($$$)", delete=True)


def test_insertions_after_one_line_stay_in_their_blocks():
    edits = {"find": "if a:", "after": "outer()"}, {"find": "b()", "after": "inner()"}
    assert rewrite("if a:\n    b()\n", *edits) == "if a:\n    b()\n    inner()\nouter()\n"


def test_overlapping_edits_name_each_other():
    with pytest.raises(ConflictError, match=r"edit 1\n.*edit 2"):
        rewrite("f(g(1))\n", {"find": "f($X)", "replace": "$X"}, {"find": "g(1)", "replace": "2"})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            {"find": "f($VALUE)", "replace": "g($VALEU)"},
            r"`replace`: \$VALEU is not bound by `find`; did you mean '\$VALUE'",
        ),
        ({"find": "f($$$A)", "replace": "g($A)"}, "is not bound"),
        ({"find": "f(", "delete": True}, "`find`: not valid Python"),
        ({"find": "f()", "replace": "x = = 1"}, r"`replace`: not valid Python.*\n  at  x = = 1"),
        ({"find": "$X", "delete": True}, "holes alone"),
        ({"find": "f($)", "delete": True}, "a hole is written"),
        ({"find": "f()", "replace": " "}, "delete = true"),
        ({"find": "f(" + "$X, " * 65 + ")", "delete": True}, "limit is 64"),
        ({"find": "-" * 150 + "x", "delete": True}, "limit of 100"),
        ({"find": "(" * 5000 + ")" * 5000, "delete": True}, "not valid Python"),
    ],
)
def test_an_invalid_snippet_is_refused(edit, message):
    with pytest.raises(RecipeError, match=message):
        rewrite("f()\n", **edit)


def test_many_holes_take_polynomial_time():
    source = f"f({', '.join('0' * 300)})\n"
    with pytest.raises(DriftError, match="found 0"):
        rewrite(source, find=f"f({'$$$, 0, ' * 30}1)", delete=True)


def test_a_pattern_with_too_many_ways_is_refused():
    names = [f"$$$A{index}" for index in range(20)]
    with pytest.raises(RecipeError, match="too many ways"):
        rewrite(f"f({', '.join(map(str, range(100)))})\n", find=f"f({', '.join(names * 2)})", delete=True)
