import threading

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
