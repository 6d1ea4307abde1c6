import os
import stat
import sys
from pathlib import Path

import pytest

from kpatch import cache

PROGRAM = "import kpatch; kpatch.apply('r'); from lib import m; print(m.f())"


@pytest.fixture
def lib(project, monkeypatch):
    monkeypatch.setenv("KPATCH_CACHE_DIR", str(project.folder / "cache"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    project.module("m", "def f():\n    return 'old'\n")
    project.simple("r", "'old'", "'new'")
    return project


def entries():
    """Every real file in the cache."""
    paths = [os.path.join(parent, name) for parent, _, names in os.walk(cache.root()) for name in names]
    return [path for path in paths if not os.path.islink(path) and not path.endswith("pruned")]


def test_eight_processes_on_an_empty_cache(lib):
    processes = [lib.start(sys.executable, "-c", PROGRAM) for _ in range(8)]
    assert [process.communicate()[0] for process in processes] == ["new\n"] * 8


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data.replace(b"new", b"bad")]
)
def test_a_damaged_entry_is_a_miss(lib, damage):
    lib.python(PROGRAM)
    for path in map(Path, entries()):
        path.write_bytes(damage(path.read_bytes()))
    assert lib.python(PROGRAM) == "new"


def test_a_full_disk(lib):
    limit = (
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN); "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))"
    )
    assert lib.python(f"import sys; sys.dont_write_bytecode = True; {limit}; {PROGRAM}") == "new"
    assert not [path for path in entries() if path.endswith(".partial")]


def test_a_folder_that_cannot_be_written(lib):
    assert lib.python(PROGRAM, KPATCH_CACHE_DIR="/proc/kpatch") == "new"


def test_a_kill_in_the_middle_of_a_write(lib):
    done = lib.run(
        sys.executable,
        "-c",
        f"import os; os.replace = lambda *_: os.kill(os.getpid(), 9); {PROGRAM}",
        PYTHONDONTWRITEBYTECODE="1",
    )
    assert (done.returncode, [path.endswith(".partial") for path in entries()]) == (-9, [True])
    assert lib.python(PROGRAM) == "new"


def test_the_key_covers_the_recipe_and_the_source(lib):
    assert lib.python(PROGRAM) == "new"
    lib.simple("r", "'old'", "'two'")
    assert lib.python(PROGRAM) == "two"
    path = lib.folder / "lib/m.py"
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_text("def f():\n  return 2*'old'\n")
    os.utime(path, ns=times)
    assert lib.python(PROGRAM) == "twotwo"


def test_the_key_covers_the_optimisation_level(lib):
    lib.simple("r", "'old'", "__debug__")
    assert [lib.python(PROGRAM), lib.python(PROGRAM, PYTHONOPTIMIZE="1")] == ["True", "False"]


def test_the_packages_own_pycache_never_holds_patched_code(lib):
    lib.python(PROGRAM)
    assert [path.name.split(".")[0] for path in lib.folder.glob("lib/__pycache__/*")] == ["__init__"]
    assert lib.python("from lib import m; print(m.f())") == "old"
    assert lib.python(PROGRAM) == "new"


def test_it_is_private_and_a_folder_that_others_can_write_is_not_used(lib):
    cache.store("key", 1)
    assert {stat.S_IMODE(os.stat(path).st_mode) for path in (cache.root(), *entries())} == {0o700, 0o600}
    os.chmod(cache.root(), 0o777)
    assert cache.load("key") is None


def test_its_size_is_bounded(lib, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 80_000)
    for number in range(100):
        cache.store(f"key{number}", bytes(4000))
    assert sum(map(os.path.getsize, entries())) <= 80_000 + 4100
    assert (cache.load("key0"), cache.load("key99")) == (None, bytes(4000))


def test_a_mirror_outlasts_trimming_only_while_it_is_in_use(lib, monkeypatch):
    def mirrors():
        return [name for name in os.listdir(cache.root()) if name.startswith("mirror-")]

    monkeypatch.setattr(cache, "SIZE_LIMIT", 8)
    with lib.start(sys.executable, "-uc", f"{PROGRAM}; import time; time.sleep(60)") as process:
        process.stdout.readline()
        cache.store("key", bytes(100))
        in_use = mirrors()
        process.kill()
    cache.store("key", bytes(100))
    assert (len(in_use), mirrors()) == (1, [])
    assert (lib.folder / "lib/__init__.py").exists()
