"""Import statements, which merge name by name."""

from __future__ import annotations

import ast
import builtins
import copy
import symtable
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from kpatch.recorder.layout import module_path
from kpatch.recorder.merge.names import locals_of, name_of_alias
from kpatch.recorder.merge.outline import Piece, read_outline

ReadText = Callable[[str], str | None]
"""Gives a module's text by its path."""


@dataclass(frozen=True)
class Imported:
    """One name of an import statement."""

    module: str
    """Absolute; empty for a plain `import`."""
    name: str
    alias: str | None

    @property
    def origin(self) -> str:
        return f"{self.module}.{self.name}".lstrip(".")

    @property
    def variable(self) -> str:
        return name_of_alias(ast.alias(self.name, self.alias))

    @property
    def statement(self) -> str:
        text = f"import {self.name}"
        if self.module:
            text = f"from {self.module} {text}"
        if self.alias:
            text += f" as {self.alias}"
        return text


def imported_by(piece: Piece) -> list[Imported]:
    """Empty for a piece that is no import."""
    head = piece.head
    if not isinstance(head, (ast.Import, ast.ImportFrom)):
        return []
    parts = []
    if isinstance(head, ast.ImportFrom):
        if head.level:
            parts = piece.source.name.split("/")[: -head.level]
        if head.module:
            parts.append(head.module)
    return [Imported(".".join(parts), alias.name, alias.asname) for alias in head.names]


def all_imported_by(pieces: Iterable[Piece]) -> set[Imported]:
    return {imported for piece in pieces for imported in imported_by(piece)}


def without(statement: Piece, *others: Piece) -> Piece | None:
    """An import statement less the names that others import too; None if none is left."""
    taken = all_imported_by(others)
    head = copy.copy(statement.head)
    assert isinstance(head, (ast.Import, ast.ImportFrom))
    kept = [alias for alias, imported in zip(head.names, imported_by(statement)) if imported not in taken]
    if len(kept) == len(head.names):
        return statement
    if not kept:
        return None
    head.names = kept
    return statement.with_head(head, ast.unparse(head))


def unconditional_imports(module: Piece) -> Iterator[Imported]:
    """Those at the top level first, and then those that stand directly in a def."""
    for scope in module.walk():
        if scope is module or scope.name:
            for piece in scope.children:
                yield from imported_by(piece)


def is_provided(imported: Imported, package: str, read: ReadText) -> bool:
    """Whether an import from a package would succeed. What comes from another package is taken to be there."""
    if imported.origin.partition(".")[0] != package or _module_text(imported.origin, read) is not None:
        return True
    text = _module_text(imported.module, read)
    if text is None:
        return False
    bound = locals_of(read_outline(text, imported.module))
    may_have_any_name = "*" in bound or "__getattr__" in bound
    return imported.name in (*bound, "*") or may_have_any_name


def _module_text(module: str, read: ReadText) -> str | None:
    text = read(module_path(module))
    return read(module_path(module, "__init__.py")) if text is None else text


def missing_imports(path: str, text_before: str, read: ReadText) -> list[Imported]:
    """What a module now imports from its own package in vain."""
    package = path.partition("/")[0]
    known = all_imported_by(read_outline(text_before, path).walk())
    missing = []
    for imported in unconditional_imports(read_outline(read(path) or "", path)):
        if imported not in known and not is_provided(imported, package, read):
            missing.append(imported)
    return missing


def missing_globals(text: str) -> set[str]:
    """The global names that a module reads and does not bind. Raises SyntaxError."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tables = [symtable.symtable(text, "<merged>", "exec")]
    read, bound = set(), set(vars(builtins))
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_global() and (symbol.is_assigned() or symbol.is_imported()):
                bound.add(symbol.get_name())
            elif symbol.is_global() and symbol.is_referenced():
                read.add(symbol.get_name())
    return read - bound
