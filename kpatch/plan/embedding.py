"""Finds the code of kpatch that an export can run, by following names from where it starts.

A module is embedded as it is written, less the top-level statements that nothing leads to. Annotations lead nowhere,
because each embedded module postpones them.
"""

from __future__ import annotations

import ast
import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kpatch.rewrite import difference
from kpatch.rewrite.source import Source, is_docstring, preamble_length, split_lines

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_POSTPONING = "from __future__ import annotations\n"
_DECLARATIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)

EVERYTHING = "*"


class Use(NamedTuple):
    module: str
    name: str
    """One at its top level, or EVERYTHING."""


def needed_files(uses: Iterable[Use], left_out: Sequence[str]) -> dict[str, str]:
    """The text of each file, by its path inside the package. `left_out` has patterns of module names."""
    modules: dict[str, _Module] = {}
    pending = list(uses)
    for module, name in pending:
        if not _file_of(module) or any(fnmatch.fnmatchcase(module, pattern) for pattern in left_out):
            continue
        if module not in modules:
            modules[module] = _Module(module)
            pending += modules[module].keep_effects()
            pending.append(Use(module.rpartition(".")[0], ""))
        pending += modules[module].keep(name)
    files = {module.path.removeprefix("kpatch/"): module.text() for module in modules.values()}
    files["__init__.py"] = '"""The part of kpatch that an export runs."""\n'
    return dict(sorted(files.items()))


def renamed(text: str, package: str) -> str:
    """A module's text for a package of another name."""
    return re.sub(r"(?m)^(\s*from )kpatch\b", rf"\g<1>{package}", text)


def _file_of(module: str) -> str:
    """Empty unless it is a module inside kpatch."""
    stem = module.replace(".", "/")
    for path in (f"{stem}.py", f"{stem}/__init__.py"):
        if module.startswith("kpatch.") and os.path.isfile(os.path.join(_ROOT, path)):
            return path
    return ""


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name
        self.path = _file_of(name)
        with open(os.path.join(_ROOT, self.path), encoding="utf-8") as file:
            self._source = Source(file.read())
        self._statements = self._source.tree.body
        self._kept_names: set[str] = set()
        self._kept: set[ast.stmt] = set(self._statements[: preamble_length(self._source.tree)])
        self._binders: dict[str, list[ast.stmt]] = defaultdict(list)
        for statement in self._statements:
            if isinstance(statement, _DECLARATIONS):
                for bound in difference.bound_names([statement]):
                    self._binders[bound].append(statement)

    def keep_effects(self) -> Iterator[Use]:
        """The statements that do more than bind a name."""
        for statement in self._statements:
            is_for_types = isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"
            is_a_binding = isinstance(statement, _DECLARATIONS) and difference.bound_names([statement])
            if not (is_for_types or is_a_binding or is_docstring(statement)):
                self._kept.add(statement)
                yield from self._uses_in(statement)

    def keep(self, name: str) -> Iterator[Use]:
        """Keep what binds a name, and yield what that uses in turn."""
        if name in self._kept_names:
            return
        self._kept_names.add(name)
        if name == EVERYTHING:
            yield from (Use(self._name, bound) for bound in self._binders)
        for statement in self._binders.get(name, ()):
            self._kept.add(statement)
            if isinstance(statement, ast.Import | ast.ImportFrom):
                yield from self._imported([statement], name, attribute="")
            else:
                yield from self._uses_in(statement)

    def _uses_in(self, statement: ast.stmt) -> Iterator[Use]:
        inner_imports = [each for each in difference.statements_below(statement) if isinstance(each, ast.ImportFrom)]
        for name, attribute in _names_in(statement):
            yield Use(self._name, name)
            yield from self._imported([*inner_imports, *self._binders.get(name, ())], name, attribute)
        for inner in inner_imports:
            for alias in inner.names:
                yield from self._imported([inner], alias.asname or alias.name, attribute="")

    def _imported(self, statements: Sequence[ast.stmt], name: str, attribute: str) -> Iterator[Use]:
        """What a name means where some statements import it. It may be a module, or a name in one."""
        for statement in statements:
            if not isinstance(statement, ast.ImportFrom):
                continue
            home = difference.module_of(statement, self._name.rpartition(".")[0])
            for alias in statement.names:
                if name == (alias.asname or alias.name):
                    yield Use(home, alias.name)
                    yield Use(f"{home}.{alias.name}", attribute)

    def text(self) -> str:
        lines = split_lines(self._source.text)
        preamble = preamble_length(self._source.tree)
        parts = []
        start = 0
        is_kept = True
        for index, statement in enumerate(self._statements):
            if index == preamble and _POSTPONING not in lines:
                parts.append(f"\n{_POSTPONING}")
            is_kept = statement in self._kept or (is_kept and is_docstring(statement))  # That of a constant
            code = "".join(lines[start : statement.end_lineno])
            if is_kept and isinstance(statement, ast.ImportFrom) and index >= preamble:
                code = "".join(lines[start : statement.lineno - 1]) + self._narrowed(statement)
            if is_kept:
                parts.append(code)
            start = statement.end_lineno or start
        return "".join(parts)

    def _narrowed(self, statement: ast.ImportFrom) -> str:
        aliases = [alias for alias in statement.names if (alias.asname or alias.name) in self._kept_names]
        return ast.unparse(ast.ImportFrom(statement.module, aliases, statement.level)) + "\n"


def _names_in(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name outside annotations, with the attribute that is taken of it, or else with EVERYTHING."""
    if isinstance(node, ast.Name):
        yield node.id, EVERYTHING
    elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        yield node.value.id, node.attr
    else:
        annotations = (getattr(node, "annotation", None), getattr(node, "returns", None))
        for child in ast.iter_child_nodes(node):
            if child not in annotations:
                yield from _names_in(child)
