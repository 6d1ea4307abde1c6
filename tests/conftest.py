import itertools
import os
import sys

import hypothesis
import pytest
from forking import Forker
from support import ROOT, Project

import kpatch

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("quick")

# One cache for all tests, so that the emulator's routines are compiled once.
os.environ["KPATCH_CACHE_DIR"] = str(ROOT / ".pytest_cache" / "kpatch")
for name in ("KPATCH", "KPATCH_PATH"):
    os.environ.pop(name, None)

_numbers = itertools.count()


def pytest_collection_modifyitems(items):
    """A late apply looks at every live object, so its tests go before those that fill the heap."""
    items.sort(key=lambda item: "local" not in item.fixturenames)


@pytest.fixture
def project(tmp_path):
    """A folder for a package named `lib` and its recipes, to be used from other processes."""
    return Project(tmp_path)


@pytest.fixture(scope="session")
def with_torch():
    """Runs scripts in processes that have torch imported already."""
    pytest.importorskip("torch")
    forker = Forker()
    yield forker
    forker.close()


@pytest.fixture
def local(tmp_path, monkeypatch):
    """The same for this process: the package has a name of its own, and all recipes are reverted afterwards."""
    project = Project(tmp_path, f"lib{next(_numbers)}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield project
    kpatch.revert()
