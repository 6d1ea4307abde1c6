import sys
import threading
import types

import pytest

import kpatch

CACHED = """
    import functools

    runs = []
    runs.append("top level")

    @functools.cache
    def build(n):
        return "old"

    @functools.cache
    def compiled(n):
        return build(n)

    def launch(tokens, n=1):
        return build(n)

    def launch_compiled(tokens, n=1):
        return compiled(n)
"""


def recipe(project, **keys):
    return project.simple("r", '"old"', '"new"', "build", **keys)


@pytest.fixture
def cached(local):
    local.module("m", CACHED)
    return local


def test_a_cache_that_was_never_called_needs_no_clears(cached):
    build = cached.load().build
    with kpatch.apply(recipe(cached)):
        assert build(1) == "new"
    assert (build(1), cached.load().runs) == ("old", ["top level"])


def test_a_cache_that_was_called_is_refused_without_clears(cached):
    assert cached.load().compiled(1) == "old"
    with pytest.raises(kpatch.TooLateError, match="has already been called"):
        kpatch.apply(recipe(cached))
    assert (cached.load().build(2), kpatch.status()) == ("old", [])


def test_clears_empties_the_caches_above_on_apply_and_revert(cached):
    compiled = cached.load().compiled
    assert compiled(1) == "old"
    with kpatch.apply(recipe(cached, clears='["LIB.m.compiled"]', when="{ n = 1 }")):
        assert [compiled(1), compiled(2)] == ["new", "old"]
    assert compiled(1) == "old"


def test_a_call_under_way_leaves_nothing_stale(local):
    local.module("m", "import functools\n@functools.cache\ndef build(pause):\n    pause()\n    return 'old'\n")
    entered, resume = threading.Event(), threading.Event()

    def pause():
        entered.set()
        resume.wait()

    thread = threading.Thread(target=local.load().build, args=(pause,))
    thread.start()
    entered.wait()
    threading.Timer(0.3, resume.set).start()
    kpatch.apply(recipe(local, clears='["LIB.m.build"]'))
    thread.join()
    assert local.load().build(pause) == "new"


def test_a_change_to_the_top_level_cannot_be_made_late(cached):
    cached.load()
    with pytest.raises(kpatch.TooLateError, match=r"already imported(.|\n)*runs = \[0\]"):
        kpatch.apply(cached.simple("top", "runs = []", "runs = [0]", None))


def test_added_code_that_raises_leaves_nothing_applied(cached):
    cached.module("other", "def f():\n    return 'old'\n")
    cached.load()
    added = cached.recipe(
        "added", '[[patch]]\nmodule = "LIB.m"\nedit = [{ after = "from . import other\\nX = 1 / 0" }]'
    )
    with pytest.raises(kpatch.KpatchError, match="ZeroDivisionError"):
        kpatch.apply(recipe(cached), cached.simple("other", "'old'", "'new'", module="other"), added)
    assert (cached.load().build(1), cached.load("other").f(), kpatch.status()) == ("old", "old", [])


def test_a_replaced_function_cannot_be_patched_late(cached):
    cached.load().build = lambda n: "monkeypatched"
    with pytest.raises(kpatch.TooLateError, match="no longer holds"):
        kpatch.apply(recipe(cached))


@pytest.mark.parametrize("is_late", [False, True])
def test_a_launch_guard_keeps_both_sides_apart_in_the_cache(cached, is_late):
    if is_late:
        cached.load()
    kpatch.apply(recipe(cached, when="{ n = 1 }", launch='{ function = "LIB.m.launch", when = "tokens < 10" }'))
    module = cached.load()
    assert [module.launch(tokens) for tokens in (9, 10, 9)] == ["new", "old", "new"]
    assert [module.launch(9, n=2), module.build(1)] == ["old", "old"]


def test_a_listed_cache_below_the_launch_is_split(cached):
    kpatch.apply(
        recipe(
            cached,
            launch='{ function = "LIB.m.launch_compiled", when = { tokens = { max = 9 } } }',
            clears='["LIB.m.compiled"]',
        )
    )
    assert [cached.load().launch_compiled(tokens) for tokens in (9, 10, 9)] == ["new", "old", "new"]


def test_an_unlisted_cache_below_the_launch_gets_the_original(cached, capsys):
    kpatch.apply(recipe(cached, launch='{ function = "LIB.m.launch_compiled", when = "tokens < 10" }'))
    assert [cached.load().launch_compiled(tokens) for tokens in (9, 10)] == ["old", "old"]
    assert "m.compiled would keep its result" in capsys.readouterr().err


MEMOISER = """def memoise(function):
    known = {}
    def wrapper():
        if 1 not in known:
            known[1] = function()
        return known[1]
    return wrapper
"""
KEEPERS = {
    "a dict": "def get():\n    if 1 not in kept:\n        kept[1] = build()\n    return kept[1]",
    "setdefault": "def get():\n    kernel = build()\n    return kept.setdefault(1, kernel)",
    "a global": "last = None\ndef get():\n    global last\n    last = last or build()\n    return last",
    "a helper": "def keep(value):\n    return kept.setdefault(1, value)\ndef get():\n    return keep(build())",
    "a method": "class S:\n def note(self, v): self.v = v\ns = S()\ndef get():\n s.note(build())\n return s.v",
    "a union": "def get():\n    global kept\n    kept |= {1: build()}\n    return kept[1]",
    "a dict made on first use": "def get():\n known = kept.get(0)\n if known is None:\n  known = kept[0] = {}\n"
    " return known.setdefault(1, build())",
    "a local for an attribute": "class S:\n def get(self):\n  known = self.known\n  return known.setdefault(1, build())"
    "\ns = S()\ns.known = {}\nget = s.get",
    "setitem": "import operator\ndef get():\n    1 in kept or operator.setitem(kept, 1, build())\n    return kept[1]",
    "a memoiser": MEMOISER + "@memoise\ndef get():\n    return build()",
    "self": "class S:\n    def get(self):\n        self.v = build()\n        return self.v\nget = S().get",
    "an assigned cache": "def _get():\n    return build()\nget = functools.lru_cache(None)(_get)",
    "a cache further up": "def between():\n    return build()\n@functools.cache\ndef get():\n    return between()",
}
BUILD = 'import functools\nkept = {}\ndef build():\n    return "old"\ndef launch(tokens):\n    return get()\n'


DEFAULTDICT = "import collections\nkept = collections.defaultdict(lambda: build())\ndef get():\n    return kept[1]"


@pytest.mark.parametrize("keeper", [*KEEPERS.values(), DEFAULTDICT], ids=[*KEEPERS, "a defaultdict"])
def test_a_launch_outside_the_guard_never_gets_what_a_cache_kept(local, keeper):
    local.module("m", BUILD + keeper)
    kpatch.apply(recipe(local, launch='{ function = "LIB.m.launch", when = "tokens < 10" }'))
    assert [local.load().launch(tokens) for tokens in (9, 10)] == ["old", "old"]
    assert "would keep its result" in kpatch.status()[0].note


def test_a_function_that_holds_its_own_old_result_makes_it_too_late(local):
    local.module("m", BUILD.replace('return "old"', 'return kept.setdefault(1, "old")'))
    local.load().build()
    with pytest.raises(kpatch.TooLateError, match=r"m\.kept already holds"):
        kpatch.apply(recipe(local))
    kpatch.apply(recipe(local, clears='["LIB.m.kept"]'))
    assert local.load().build() == "new"


def test_another_function_of_the_same_name_is_no_obstacle(cached):
    user = "import LIB.other\ndef g():\n    from LIB.other import build\n    build(1)\nX = g(), LIB.other.build(1)"
    cached.module("other", "def build(n):\n    return n")
    cached.module("user", user)
    cached.load("user")
    module = cached.load()
    kpatch.apply(recipe(cached))
    assert module.build(1) == "new"


def test_a_function_that_keeps_its_own_results_is_not_launched_patched(local):
    local.module("m", BUILD.replace('return "old"', 'return kept.setdefault(1, "old")') + "get = build")
    kpatch.apply(recipe(local, launch='{ function = "LIB.m.launch", when = "tokens < 10" }'))
    assert [local.load().launch(tokens) for tokens in (9, 10)] == ["old", "old"]


def test_to_use_a_result_is_not_to_keep_it(local):
    local.module(
        "m", BUILD + "def get():\n    out, seen = [0], {}\n    seen[1] = out[:] = [build()]\n    return out[0]"
    )
    kpatch.apply(recipe(local, launch='{ function = "LIB.m.launch", when = "tokens < 10" }'))
    assert [local.load().launch(tokens) for tokens in (9, 10, 9)] == ["new", "old", "new"]


HOLDERS = {
    **KEEPERS,
    "a default": "def get(known={}):\n    return known.setdefault(1, build())",
    "a table of functions": "TABLE = {1: [build]}\n@functools.cache\ndef get():\n    return TABLE[1][0]()",
    "a table and a dict": "TABLE = {1: build}\ndef get():\n    return kept.setdefault(1, TABLE[1]())",
    "a partial": "make = functools.partial(build)\n@functools.cache\ndef get():\n    return make()",
    "a cached partial": "get = functools.cache(functools.partial(build))",
    "a cached lambda": "get = functools.cache(lambda: build())",
    "a closure": "def get():\n    global inner\n    inner = functools.cache(lambda: build())\n    inner()",
    "a property": "class S:\n @functools.cached_property\n def v(self): return build()\ns = S()\nget = lambda: s.v",
}


@pytest.mark.parametrize("keeper", HOLDERS.values(), ids=HOLDERS)
def test_a_caller_that_holds_the_old_result_makes_it_too_late(local, keeper):
    local.module("m", BUILD + keeper)
    module = local.load()
    with kpatch.apply(recipe(local)):
        assert module.build() == "new"
    module.get()
    with pytest.raises(kpatch.TooLateError, match=r"already holds a result of .*m\.build"):
        kpatch.apply(recipe(local))
    assert (module.build(), kpatch.status()) == ("old", [])


@pytest.mark.parametrize(
    "user", ["from LIB.m import build as make\nX = make(1)", "import LIB.m\nX = list(map(LIB.m.launch, [1]))"]
)
def test_so_does_the_top_level_of_another_module(cached, user):
    cached.module("user", user)
    cached.load("user")
    with pytest.raises(kpatch.TooLateError, match=r"the top level of .*user, at `X = "):
        kpatch.apply(recipe(cached, clears='["LIB.m.build"]'))


def test_a_module_that_has_put_another_object_in_its_place(local):
    local.module("m", BUILD + "import sys, types\nsys.modules[__name__] = types.SimpleNamespace(build=build)")
    module = local.load()
    kpatch.apply(recipe(local))
    assert module.build() == "new"


def test_a_module_that_did_not_come_from_the_patched_file(cached, monkeypatch):
    monkeypatch.setitem(sys.modules, f"{cached.package}.m", types.ModuleType("compiled"))
    with pytest.raises(kpatch.TooLateError, match="already imported, but not from"):
        kpatch.apply(recipe(cached))


def test_what_torchscript_has_compiled_cannot_be_changed(project, with_torch):
    project.module("m", "import torch\ndef build():\n    return 'old'\n@torch.jit.script\ndef get(): return build()")
    recipe(project)
    program = (
        "import kpatch, lib.m\ntry:\n    kpatch.apply('r')\nexcept kpatch.TooLateError as error:\n    print(error)"
    )
    assert "TorchScript, which has compiled lib.m.build" in with_torch.python(project, program)


def test_revert_empties_a_callers_cache(cached):
    with kpatch.apply(recipe(cached)):
        assert cached.load().compiled(1) == "new"
    assert cached.load().compiled(1) == "old"


def test_a_name_that_hid_a_builtin_goes_with_its_recipe(local):
    local.module("m", "def f():\n    return len('ab')")
    module = local.load()
    adding = '[[patch]]\nmodule = "LIB.m"\nedit = [{{ after = "def len(text): return 99{}" }}]'
    with kpatch.apply(local.recipe("r", adding.format(""))):
        assert module.f() == 99
    with pytest.raises(kpatch.KpatchError, match="ZeroDivisionError"):
        kpatch.apply(local.recipe("failing", adding.format("\\nX = 1 / 0")))
    assert module.f() == 2
