"""Which files of a checkout belong to the library, and under what names Python knows them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from kpatch.sources.folders import LAYOUTS, Checkout

_TOP_FOLDERS_BESIDE_THE_LIBRARY = (".github", "doc", "docs", "example", "examples", "benchmarks", "scripts")
_TEST_FOLDERS = ("test", "tests", "op_tests")
_NEVER_IMPORTED = re.compile(r".*\.(md|rst)|\.git(ignore|attributes)|conftest\.py")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST_DEFINITION = re.compile(rb"(?m)^(def test_|class Test|class \w+\(.*TestCase)")


def package_path(name: str, source: Checkout) -> str:
    """A file's path from the folder that holds its top package, which may be `src/`."""
    top, _, rest = name.partition("/")
    if top in LAYOUTS and rest and not source.is_file(os.path.join(source.root, top, "__init__.py")):
        return rest
    return name


def module_name(path: str) -> str | None:
    """None for a file that Python cannot import."""
    stem = path.removesuffix(".py").removesuffix("/__init__")
    if not path.endswith(".py") or not re.fullmatch(r"[\w/-]+", stem):
        return None
    return stem.replace("/", ".")


def module_path(module: str, file: str = "") -> str:
    """The path that `module_name` takes. The name of the module's file tells whether it is a package."""
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py" if os.path.basename(file) == "__init__.py" else f"{stem}.py"


def is_inside(name: str, path: str) -> bool:
    return path in (os.curdir, name) or name.startswith(f"{path}/")


def reason_to_leave_out(name: str, content: bytes, only: Sequence[str]) -> str | None:
    """None for a file that is to be recorded. One that `only` names is, even if it looks like a test."""
    if name in only:
        return None
    if only and not any(is_inside(name, path) for path in only):
        return "--only does not name it"
    parts = [part for part in name.split("/") if part != os.pardir]
    *folders, file = parts
    # A package's own `test_common.py` may well be imported by the rest of it.
    is_test_file = _TEST_FILE.fullmatch(file) and _TEST_DEFINITION.search(content)
    if is_test_file or set(folders).intersection(_TEST_FOLDERS):
        return "it belongs to the tests"
    if parts[0] in (*_TOP_FOLDERS_BESIDE_THE_LIBRARY, "setup.py") or _NEVER_IMPORTED.fullmatch(file):
        return "the library does not use it when it runs"
    return None
