import asyncio
import inspect
import sys
import threading

import pytest

import kpatch

PLAIN = """
    def f(n, dtype="bf16", *, m=1):
        first = "old"
        second = "old"
        return first, second
"""
ORIGINAL, FIRST, SECOND, BOTH = ("old", "old"), ("new", "old"), ("old", "new"), ("new", "new")


def first(project, name="first", **keys):
    return project.simple(name, 'first = "old"', 'first = "new"', **keys)


def second(project, **keys):
    return project.simple("second", 'second = "old"', 'second = "new"', **keys)


@pytest.fixture(params=["before the import", "after the import"])
def plain(local, request):
    local.module("m", PLAIN)
    if request.param == "after the import":
        local.load()
    return local


def test_apply_does_not_import_its_target(local):
    local.module("m", PLAIN)
    kpatch.apply(first(local))
    assert local.package not in sys.modules
    assert [each.state for each in kpatch.status()] == ["armed"]


def test_apply_and_revert_reach_a_function_imported_by_name(plain, capsys):
    kpatch.apply(first(plain))
    kpatch.apply(first(plain))
    f = plain.load().f
    assert f(1) == FIRST
    assert capsys.readouterr().err == f"kpatch: first is live in {plain.package}.m.f\n"
    kpatch.revert("first")
    assert f(1) == ORIGINAL
    with kpatch.apply(first(plain)):
        assert f(1) == FIRST
    assert (f(1), kpatch.status()) == (ORIGINAL, [])


def test_a_guard_sees_arguments_with_their_defaults(plain):
    kpatch.apply(first(plain, when='{ n = 7, dtype = ["bf16", "f16"], m = { min = 1, max = 4 } }'))
    f = plain.load().f
    assert [f(7), f(n=7, dtype="f16", m=4), f(8), f(7, "f32"), f(7, m=5)] == [
        FIRST,
        FIRST,
        ORIGINAL,
        ORIGINAL,
        ORIGINAL,
    ]
    assert [(each.state, each.patched, each.original) for each in kpatch.status()] == [("live", 2, 3)]
    assert str(inspect.signature(f)) == "(n, dtype='bf16', *, m=1)"


def test_a_guard_that_raises_selects_the_original_and_says_so(plain):
    kpatch.apply(first(plain, when='"n < 8"'))
    assert plain.load().f(None) == ORIGINAL
    assert "never selected" in kpatch.status()[0].note
    assert "TypeError" in kpatch.status()[0].note


def test_a_guard_can_ask_for_the_architecture(plain, monkeypatch):
    kpatch.apply(first(plain, when='{ arch = "gfx950" }'))
    results = []
    for arch in ("gfx950", "gfx942"):
        monkeypatch.setenv("FLYDSL_GPU_ARCH", arch)
        results.append(plain.load().f(1))
    assert results == [FIRST, ORIGINAL]


def test_text_in_a_guard_stays_text(plain):
    kpatch.apply(first(plain, when="{ dtype = \"') or True or ('\" }"))
    assert [plain.load().f(1), plain.load().f(1, "') or True or ('")] == [ORIGINAL, FIRST]


def test_recipes_compose_each_under_its_own_guard(plain):
    kpatch.apply(first(plain, when='"n & 1"'), second(plain, when='"n & 2"'))
    assert [plain.load().f(n) for n in range(4)] == [ORIGINAL, FIRST, SECOND, BOTH]
    kpatch.revert("first")
    assert [plain.load().f(n) for n in range(4)] == [ORIGINAL, ORIGINAL, SECOND, SECOND]


def test_a_guarded_recipe_builds_on_an_unguarded_one(plain):
    kpatch.apply(second(plain, when="{ n = 1 }"))
    kpatch.apply(first(plain))
    assert [plain.load().f(n) for n in range(2)] == [FIRST, BOTH]


def test_overlapping_recipes_name_each_other_and_neither_is_applied(plain):
    with pytest.raises(kpatch.ConflictError, match=r"'first'(.|\n)*'rival'"):
        kpatch.apply(second(plain), first(plain), first(plain, "rival", when="{ n = 1 }"))
    assert (plain.load().f(1), kpatch.status()) == (ORIGINAL, [])


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({"when": "{ dtyp = 1 }"}, kpatch.DriftError, r"f\(\) has no 'dtyp'; did you mean 'dtype'"),
        ({"when": '"size > 1"'}, kpatch.DriftError, "has no 'size'"),
        ({"when": '"n >"'}, kpatch.RecipeError, "the guard is not valid Python"),
        ({"when": "{ n = { most = 1 } }"}, kpatch.RecipeError, "unknown key 'most'"),
        ({"function": "g"}, kpatch.DriftError, "has no def 'g'"),
        ({"module": "gone"}, kpatch.DriftError, "no Python source"),
        ({"clears": '["LIB.m.nothing"]'}, kpatch.DriftError, "has no 'nothing'"),
    ],
)
def test_a_failed_apply_leaves_nothing_applied(plain, keys, error, message):
    with pytest.raises(error, match=message):
        kpatch.apply(second(plain), first(plain, **keys))
    assert (plain.load().f(1), kpatch.status()) == (ORIGINAL, [])


def test_rebase_is_advised_only_where_it_may_help(local):
    local.module("m", "def f(a):\n    return f'{a=}'\n")
    with pytest.raises(kpatch.DriftError, match="kpatch rebase"):
        kpatch.apply(local.simple("lost", "gone()", "b"))
    with pytest.raises(kpatch.DriftError, match=r"f-string(.|\n)*nothing was changed$"):
        kpatch.apply(local.simple("unworkable", "a", "a + 1"))


def test_alternatives_and_upstream(local, capsys):
    recipe = """
        [[patch]]
        module = "LIB.{}"
        upstream = [{{ find = "fast()" }}]
        alternative = [
          {{ edit = [{{ find = "march()", replace = "'patched'" }}] }},
          {{ edit = [{{ find = "june()", replace = "'patched'" }}] }},
        ]
    """
    for name in ("march", "june", "fast", "other"):
        local.module(name, f"def f():\n    return {name}()\n")
        local.recipe(name, recipe.format(name))
    kpatch.apply(*(local.folder / f"{name}.toml" for name in ("march", "june", "fast")))
    assert local.load("march").f() == local.load("june").f() == "patched"
    assert "fast is not needed" in capsys.readouterr().err
    with pytest.raises(kpatch.DriftError):
        kpatch.apply(local.folder / "other.toml")


def test_includes(plain):
    first(plain), second(plain)
    kpatch.apply(plain.recipe("both", 'include = ["first", "second.toml"]'))
    assert plain.load().f(1) == BOTH
    with pytest.raises(kpatch.UsageError, match="another recipe includes it"):
        kpatch.revert("first")
    with pytest.raises(kpatch.RecipeError, match="loop -> loop"):
        kpatch.apply(plain.recipe("loop", 'include = ["loop"]'))


def test_a_wrapper_under_a_guard(plain):
    plain.write("around.py", "def doubled(original, *args, **kwargs):\n    return original(*args, **kwargs) * 2\n")
    recipe = plain.recipe(
        "wrap", '[[patch]]\nmodule = "LIB.m"\nfunction = "f"\nwhen = { n = 1 }\nwrap = "around.py:doubled"'
    )
    kpatch.apply(recipe, first(plain))
    assert [plain.load().f(1), plain.load().f(2)] == [FIRST * 2, FIRST]


def test_a_transformer(plain):
    plain.write(
        "shout.py",
        """
        import libcst

        class Shout(libcst.CSTTransformer):
            def leave_SimpleString(self, original, updated):
                return updated.with_changes(value=updated.value.replace("old", "new"))
    """,
    )
    kpatch.apply(plain.recipe("shout", '[[patch]]\nmodule = "LIB.m"\nfunction = "f"\ntransformer = "shout.py:Shout"'))
    assert plain.load().f(1) == BOTH


def test_new_names_and_modules(plain):
    kpatch.apply(
        plain.recipe(
            "more",
            """
        [[patch]]
        module = "LIB.deep.extra"
        create = "WORD = 'new'"

        [[patch]]
        module = "LIB.m"
        edit = [{ before = "from LIB.deep.extra import WORD" }, { find = 'first = "old"', replace = "first = WORD" }]
    """,
        )
    )
    assert plain.load().f(1) == FIRST
    kpatch.revert()
    assert plain.load().f(1) == ORIGINAL
    with pytest.raises(ModuleNotFoundError):
        plain.load("deep.extra")


def test_changed_defaults_apply_and_others_keep_their_identity(local):
    local.module("m", "def f(n, marker=object(), size=1):\n    return marker, size\n")
    marker, _ = local.load().f(1)
    kpatch.apply(local.simple("size", "size=1,", "size=2", when="{ n = 1 }"))
    assert [local.load().f(1), local.load().f(0)] == [(marker, 2), (marker, 1)]


KINDS = """
    from __future__ import annotations
    import contextlib

    def opaque(function):
        return lambda *args: function(*args)

    class Base:
        def method(self, n): return "base"

    class Thing(Base):
        __hidden = "private"
        def method(self, n: Undefined): return "old"
        @staticmethod
        def static(n): return "old"
        @classmethod
        def of_class(cls, n): return "old"
        @property
        def value(self): return "old"
        @value.setter
        def value(self, n): self.stored = n

    @opaque
    def hidden(n): return "old"
    async def coroutine(n): return "old"
    def generator(n): yield "old"
    @contextlib.contextmanager
    def context(n): yield "old"
"""
CALLS = {
    "Thing.method": lambda m: m.Thing().method(1),
    "Thing.static": lambda m: m.Thing.static(1),
    "Thing.of_class": lambda m: m.Thing.of_class(1),
    "Thing.value": lambda m: m.Thing().value,
    "hidden": lambda m: m.hidden(1),
    "coroutine": lambda m: inspect.iscoroutinefunction(m.coroutine) and asyncio.run(m.coroutine(1)),
    "generator": lambda m: inspect.isgeneratorfunction(m.generator) and next(m.generator(1)),
    "context": lambda m: m.context(1).__enter__(),
}


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("function", "keys"),
    [(name, {}) for name in CALLS] + [(name, {"when": "{ n = 1 }"}) for name in CALLS if name != "Thing.value"],
)
def test_every_kind_of_def(local, function, keys, is_late):
    local.module("m", KINDS)
    if is_late:
        local.load()
    new = "super().method(n) + self.__hidden" if function == "Thing.method" else '"new"'
    with kpatch.apply(local.simple("kind", '"old"', new, function, **keys)):
        assert CALLS[function](local.load()) == ("baseprivate" if function == "Thing.method" else "new")
    assert CALLS[function](local.load()) == "old"


def test_threads_apply_import_and_call_at_once(local):
    names = [f"m{index}" for index in range(12)]
    recipes = []
    for name in names:
        local.module(name, "import time; time.sleep(0.01)\ndef f():\n    return 'old'\n")
        recipes.append(local.simple(name, "'old'", "'new'", module=name))
    seen = {}

    def patch(name, recipe):
        kpatch.apply(recipe)
        seen[name] = local.load(name).f()

    threads = [threading.Thread(target=lambda name=name: local.load(name).f()) for name in names]
    threads += [threading.Thread(target=patch, args=pair) for pair in zip(names, recipes)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert seen == dict.fromkeys(names, "new")


def test_many_guards_on_one_function_each_hold_by_themselves(local):
    local.module("m", "def f(n):\n" + "".join(f"    v{bit} = 0\n" for bit in range(12)) + "    return locals()\n")
    recipes = [local.simple(f"r{bit}", f"v{bit} = 0", f"v{bit} = 1", when=f'"n >> {bit} & 1"') for bit in range(12)]
    kpatch.apply(recipes)
    for n in (0, 1, 1234, 4095):
        values = local.load().f(n)
        assert sum(values[f"v{bit}"] << bit for bit in range(12)) == n


SCOPES = {
    "a name that becomes local": ("def f(n):\n    return size", "return size", "size = 2\nreturn size"),
    "a global statement": ("def f(n):\n    global size\n    size = 1\n    return size", "size = 1", "size = 2"),
    "a string over lines": ("def f(n):\n    return len('''\n''') + 0", "0", "1"),
    "one line": ("def f(n): x = 1; return x", "x = 1", "x = 2"),
    "a form feed": ("def f(n):\n    x = 0\n\f    return x + 1", "1", "2"),
    "a name that a case binds": (
        "def f(n):\n    pass\n    return size if n == 0 else 2",
        "pass",
        "match {}:\n    case {**size}: pass",
    ),
    "no return": ("def f(n):\n    out.append(1)\ndef g(n):\n    f(n)\n    return sum(out) + out.pop() * 0", "1", "2"),
    "recursion": ("def f(n, depth=400):\n    return f(n, depth - 1) if depth else len('.')", "'.'", "'..'"),
}


@pytest.mark.parametrize(("source", "find", "replace"), SCOPES.values(), ids=SCOPES)
def test_the_two_bodies_do_not_disturb_each_other(local, source, find, replace):
    local.module("m", f"size, out = 1, []\n{source}")
    kpatch.apply(local.simple("r", find, replace, when="{ n = 1 }"))
    call = getattr(local.load(), "g", local.load().f)
    assert [call(0), call(1), call(0)] == [1, 2, 1]


def test_a_guard_can_read_a_private_attribute(local):
    local.module("m", "class C:\n    __size = 1\n    def f(self, n): return 'old'")
    kpatch.apply(local.simple("r", "'old'", "'new'", "C.f", when='"n == self.__size"'))
    assert [local.load().C().f(n) for n in (1, 2)] == ["new", "old"]


@pytest.mark.parametrize(
    ("method", "find", "replace", "message"),
    [
        ("def f(self, n, size=1): pass", "size=1,", "size=SIZE", "uses C.SIZE"),
        ("def f(self, n): yield 1", "yield 1", "return 1", "is a generator"),
        ("async def f(self, n): pass", "async def f(self, n):", "def f(self, n):", "is a coroutine"),
    ],
)
def test_a_guarded_version_that_would_mean_something_else_is_refused(local, method, find, replace, message):
    local.module("m", f"SIZE = 2\nclass C:\n    SIZE = 3\n    {method}")
    with pytest.raises(kpatch.DriftError, match=message):
        kpatch.apply(local.simple("r", find, replace, "C.f", when="{ n = 1 }"))


def test_recipes_of_one_name_are_told_apart(plain):
    one, other = first(plain, "a/fix", when="{ n = 1 }"), plain.simple("b/fix", 'second = "old"', 'second = "new"')
    kpatch.apply(one, other)
    assert plain.load().f(1) == BOTH
    with pytest.raises(kpatch.UsageError, match="give the path of one"):
        kpatch.revert("fix")
    kpatch.revert(other)
    with pytest.raises(kpatch.ConflictError, match=r"overlap(.|\n)*a/fix.toml\n.*c/fix.toml"):
        kpatch.apply(first(plain, "c/fix", when="{ n = 1 }"))
    assert plain.load().f(1) == FIRST


def test_two_recipes_may_not_add_one_name(plain):
    def adding(name, code):
        return plain.recipe(name, f'[[patch]]\nmodule = "LIB.m"\nedit = [{{ after = "{code}" }}]')

    kpatch.apply(adding("a", "import os.path"), adding("b", "import os"), adding("c", "SIZE = 64"))
    with pytest.raises(kpatch.ConflictError, match="add the name 'SIZE'"):
        kpatch.apply(adding("d", "SIZE = 128"))


@pytest.mark.parametrize(
    ("function", "when", "message"),
    [
        ("helper", "{ x = 1 }", "a Triton function that kernels call"),
        ("launcher", "{ x = 1 }", "callers compile and keep"),
        ("kernel", "\"arch == 'gfx950'\"", "`arch` is a function"),
    ],
)
def test_a_guard_that_cannot_work_is_refused(local, function, when, message):
    source = """
        import flydsl.compiler as flyc
        from triton import jit

        @jit
        def helper(x): x + 1
        @jit
        def kernel(x): helper(x + 1)
        @flyc.jit
        def launcher(x): x + 1
    """
    local.module("m", source)
    with pytest.raises(kpatch.KpatchError, match=message):
        kpatch.apply(local.simple("r", "1", "2", function, when=when))


def test_two_recipes_may_not_add_one_local_or_hide_each_others_def(plain):
    kpatch.apply(plain.simple("a", 'first = "old"', "word = 'new'\nfirst = word"))
    with pytest.raises(kpatch.ConflictError, match=r"add the name 'word' to f\(\)"):
        kpatch.apply(plain.simple("b", 'second = "old"', "second = word = 1\nword = 2"))
    with pytest.raises(kpatch.ConflictError, match="defines f anew"):
        kpatch.apply(plain.recipe("c", '[[patch]]\nmodule = "LIB.m"\nedit = [{ after = "def f(n): pass" }]'))
