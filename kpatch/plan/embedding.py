"""Finds the modules of kpatch that an export needs, by following their imports."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def needed_files(modules: Iterable[str]) -> dict[str, str]:
    """The text of each file, by its path inside the package."""
    files = {}
    pending = list(modules)
    for module in pending:
        path = _file_of(module)
        if path is None or path in files:
            continue
        with open(os.path.join(_ROOT, path), encoding="utf-8") as file:
            files[path] = file.read()
        package = module.rpartition(".")[0]
        if package:
            pending.append(package)
            pending += _imports_in(ast.parse(files[path]), package, _planning_functions(module))
    files["kpatch/__init__.py"] = '"""The part of kpatch that an export runs."""\n'
    return {path.removeprefix("kpatch/"): text for path, text in sorted(files.items())}


def renamed(text: str, package: str) -> str:
    """A module's text for a package of another name."""
    return re.sub(r"(?m)^(\s*from )kpatch\b", rf"\g<1>{package}", text)


def _file_of(module: str) -> str | None:
    stem = module.replace(".", "/")
    for path in (f"{stem}.py", f"{stem}/__init__.py"):
        if module.partition(".")[0] == "kpatch" and os.path.isfile(os.path.join(_ROOT, path)):
            return path
    return None


def _planning_functions(module: str) -> tuple[str, ...]:
    """These need a recipe or a parser. An export never calls them, so their imports are not followed."""
    if module.startswith("kpatch.changes."):
        return ("resolve",)
    return ("bundle_of",) if module == "kpatch.plan.bundle" else ()


def _imports_in(node: ast.AST, package: str, skipped: tuple[str, ...]) -> Iterator[str]:
    """Names that may be modules."""
    if isinstance(node, ast.ImportFrom):
        home = package if node.level else node.module or ""
        yield home
        yield from (f"{home}.{alias.name}" for alias in node.names)
    is_planning = isinstance(node, ast.FunctionDef) and node.name in skipped
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    if not is_planning and not is_for_types:
        for child in ast.iter_child_nodes(node):
            yield from _imports_in(child, package, skipped)
