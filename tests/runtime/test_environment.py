import os

import pytest

import kpatch

SOURCE = """
    import functools, os

    AT_IMPORT = os.environ.get("LIB_EARLY", "unset")

    @functools.cache
    def cached():
        return os.environ.get("LIB_CACHED", "unset")

    def each_time():
        return os.environ.get("LIB_FRESH", "unset")
"""


def setting(project, name, value="1", recipe="env"):
    project.module("m", SOURCE)
    return project.recipe(recipe, f'[[env]]\nname = "LIB_{name}"\nvalue = "{value}"\ntarget = "LIB"')


def test_a_setting_is_made_and_the_users_value_comes_back(local, monkeypatch):
    monkeypatch.setenv(f"{local.package}_FRESH", "mine")
    with kpatch.apply(setting(local, "FRESH")):
        assert local.load().each_time() == "1"
        assert [each.state for each in kpatch.status()] == ["live"]
    assert local.load().each_time() == "mine"
    assert not [name for name in os.environ if name.startswith("KPATCH_SAVED")]


def test_a_variable_that_was_read_on_import_is_refused(local):
    recipe = setting(local, "EARLY")
    local.load()
    with pytest.raises(kpatch.TooLateError, match=r"has already read .*EARLY, on import"):
        kpatch.apply(recipe)
    assert f"{local.package}_EARLY" not in os.environ


def test_a_variable_behind_a_cache_is_refused_once_that_was_called(local):
    recipe = setting(local, "CACHED")
    module = local.load()
    with kpatch.apply(recipe):
        pass
    module.cached()
    with pytest.raises(kpatch.TooLateError, match=r"in cached\(\), which is cached"):
        kpatch.apply(recipe)


def test_check_finds_a_variable_that_nothing_reads(project):
    done = project.kpatch("check", setting(project, "USE_NT"))
    assert (done.returncode, "nothing in lib reads lib_USE_NT" in done.stdout) == (1, True)


def test_two_values_for_one_variable_conflict(local):
    with pytest.raises(kpatch.ConflictError, match="different values"):
        kpatch.apply(setting(local, "FRESH", "1", "one"), setting(local, "FRESH", "2", "two"))
