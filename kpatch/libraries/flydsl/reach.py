"""Works out whether patched code has a part in a FlyDSL launcher.

It starts at the top-level statement that holds the launcher, and at what its builder was given, and follows names:
to the statements that bind or change them, and through imports into other modules.
"""

from __future__ import annotations

import ast
import functools
import gc
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from kpatch import cache
from kpatch.errors import KpatchError
from kpatch.libraries.interface import Patched
from kpatch.process.modules import attributes_of
from kpatch.rewrite import difference
from kpatch.rewrite.rendered import RenderedFile
from kpatch.rewrite.source import Source, decode
from kpatch.sources.folders import Sources
from kpatch.support import routing

_NOT_FOLLOWED = {"flydsl", "torch", "triton", "numpy", "pandas", *sys.stdlib_module_names}
_PLAIN = (int, float, str, bytes, type(None))
_MOST_VALUES = 2000


class _Position(NamedTuple):
    file: str
    line: int
    module: str


class _Origin(NamedTuple):
    """How a launcher came to be."""

    builder: list[_Position]
    callers: list[_Position]
    """Empty if the builder was given only plain values, which are FlyDSL's to tell apart."""


class _Name(NamedTuple):
    module: str
    name: str


class _ModuleText(NamedTuple):
    path: str
    statements: _Index
    patched_names: tuple[str, ...]


def note_origin(launcher: Any, frame: FrameType | None) -> None:
    positions: list[_Position] = []
    is_plain = True
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] != "flydsl":
            if not positions:
                code = frame.f_code
                parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
                is_plain = all(_is_plain(frame.f_locals.get(name)) for name in parameters)
            positions.append(_Position(frame.f_code.co_filename, frame.f_lineno, module))
            if is_plain or frame.f_code.co_name == "<module>":
                break
        frame = frame.f_back
    launcher._kpatch_origin = _Origin(positions[:1], positions[1:])


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, _PLAIN)


def _changes_meaning(file: RenderedFile) -> bool:
    return bool(file.changed_names or file.guarded_names)


class PatchReach:
    def __init__(self, patched: Patched) -> None:
        self._patched = patched
        self._by_module = {file.module: file for file in patched.files.values()}
        self._is_flydsl_patched = any(module.partition(".")[0] == "flydsl" for module in self._by_module)
        self._changes_anything = any(map(_changes_meaning, patched.files.values()))
        self._is_reached = functools.cache(self._search)

    @property
    def is_any_kernel_patched(self) -> bool:
        """Whether a module that uses FlyDSL is, so that kernels whose launchers are gone may be."""
        return any(b"flydsl" in file.content and _changes_meaning(file) for file in self._by_module.values())

    def salt_of(self, launcher: Any) -> str:
        """Empty if no patch has a part in it."""
        origin = vars(launcher).get("_kpatch_origin", _Origin([], []))
        positions = dict.fromkeys([*origin.builder, *_positions_in(launcher)])
        # Code from a rendering stays what it is, whatever is applied by now.
        in_patches = filter(self._is_in_patch, [*positions, *origin.callers])
        own = [self._patched.served[position.file].digest for position in in_patches]
        if own or self._is_flydsl_patched or (self._changes_anything and any(map(self._is_reached, positions))):
            return cache.digest([*own, self._patched.digest])
        return ""

    def _is_in_patch(self, position: _Position) -> bool:
        file = self._patched.served.get(position.file)
        if file is None or not _changes_meaning(file):
            return False
        if any(position.line in branch for branch in file.branches):
            return True
        statement = _index_of(file.content).statement_at(position.line)
        return statement is not None and not set(file.changed_names).isdisjoint(difference.names_affected_by(statement))

    def _search(self, start: _Position) -> bool:
        """Whether the names in the statement at a position lead to one that a patch changes."""
        served = self._patched.served.get(start.file)
        index = _index_of(served.content) if served else _index_of_file(start.file)
        statement = index and index.statement_at(start.line)
        if not index or not statement:
            return True  # With no source, anything may be in it.
        # A guarded builder's own name stands for its branch, which `_is_in_patch` has dealt with.
        seen = {_Name(start.module, name) for name in difference.bound_names([statement])}
        pending = list(self._uses(index, statement, start, served.branches if served else ()))
        read = functools.cache(self._read)
        for used in pending:
            if used in seen or used.module.partition(".")[0] in _NOT_FOLLOWED:
                continue
            seen.add(used)
            module = read(used.module)
            if module is None:
                continue
            if used.name in module.patched_names:
                return True
            pending += self._meanings(module.statements, used, _Position(module.path, 0, used.module))
        return False

    def _read(self, module: str) -> _ModuleText | None:
        path = self._file_of(module)
        if path is None:
            return None
        if file := self._patched.files.get(os.path.realpath(path)):
            return _ModuleText(path, _index_of(file.content), (*file.changed_names, *file.guarded_names))
        index = _index_of_file(path)
        return _ModuleText(path, index, ()) if index else None

    def _file_of(self, module: str) -> str | None:
        if module in self._by_module:
            return self._by_module[module].path
        path = attributes_of(sys.modules.get(module)).get("__file__") or Sources().find(module)
        if path is None or not path.endswith(".py"):
            return None
        return cache.unmirrored(path)

    def _meanings(self, index: _Index, used: _Name, place: _Position) -> Iterator[_Name]:
        """The names that give a module's name its meaning."""
        for statement in index.affecting.get(used.name, ()):
            if not isinstance(statement, (ast.Import, ast.ImportFrom)):
                yield from self._uses(index, statement, place, ())
        for node, alias in index.imports.get(used.name, ()):
            yield from _imported(node, alias, place, ())
        if used.name not in index.affecting:
            for node, _ in index.imports.get("*", ()):
                yield _Name(_home_of(node, place), used.name)

    def _uses(
        self, index: _Index, statement: ast.stmt, place: _Position, skipped: tuple[range, ...]
    ) -> Iterator[_Name]:
        imports = difference.imports_in(statement)
        for chain in _dotted_names(statement, skipped):
            first, *attributes = chain
            yield _Name(place.module, first)
            for node, alias in [*imports.get(first, ()), *index.imports.get(first, ())]:
                yield from _imported(node, alias, place, tuple(attributes))


class _Index:
    """The top-level statements of a module, by the names that they affect."""

    def __init__(self, content: bytes) -> None:
        self._statements = Source(decode(content)).tree.body
        self.affecting: dict[str, list[ast.stmt]] = {}
        self.imports: dict[str, list[difference.Import]] = {}
        for statement in self._statements:
            if difference.is_main_block(statement):
                continue
            for name in difference.names_affected_by(statement):
                self.affecting.setdefault(name, []).append(statement)
            if not isinstance(statement, difference.SCOPES):
                for name, imports in difference.imports_in(statement).items():
                    self.imports.setdefault(name, []).extend(imports)

    def statement_at(self, line: int) -> ast.stmt | None:
        return next((each for each in self._statements if line <= (each.end_lineno or 0)), None)


_index_of = functools.lru_cache(maxsize=256)(_Index)


def _index_of_file(path: str) -> _Index | None:
    try:
        return _index_of(Sources().read(path))
    except (KpatchError, SyntaxError):
        return None


def _dotted_names(statement: ast.stmt, skipped: tuple[range, ...]) -> set[tuple[str, ...]]:
    """Such as `("helpers", "Shared", "bias")`."""
    chains = set()
    pending: list[ast.AST] = [statement]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt) and any(node.lineno in lines for lines in skipped):
            continue
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            chains.add((node.id, *attributes))
        else:
            pending += ast.iter_child_nodes(node)
    return chains


def _imported(
    node: ast.Import | ast.ImportFrom, alias: ast.alias, place: _Position, attributes: tuple[str, ...]
) -> Iterator[_Name]:
    """What an imported name and its attributes may mean. Any part of the chain may be the last module."""
    if isinstance(node, ast.ImportFrom):
        module, chain = _home_of(node, place), (alias.name, *attributes)
    elif alias.asname:
        module, chain = alias.name, attributes
    else:  # `import a.b` binds `a`.
        module, chain = alias.name.partition(".")[0], attributes
    for name in chain:
        yield _Name(module, name)
        module = f"{module}.{name}"


def _home_of(node: ast.Import | ast.ImportFrom, place: _Position) -> str:
    assert isinstance(node, ast.ImportFrom)
    package = place.module if place.file.endswith("__init__.py") else place.module.rpartition(".")[0]
    return difference.module_of(node, package)


def _positions_in(launcher: Any) -> Iterator[_Position]:
    """The code of a launcher, and that of the functions and objects that it holds."""
    values = [launcher]
    seen: set[int] = set()
    for value in values:
        if id(value) in seen or len(seen) > _MOST_VALUES:
            continue
        seen.add(id(value))
        if routing.kernel_form(type(value)):
            values += [routing.function_of(value), vars(value).get("_original_func")]
        elif isinstance(value, FunctionType):
            module = str(value.__globals__.get("__name__"))
            if module.partition(".")[0] not in _NOT_FOLLOWED:
                code: CodeType = value.__code__
                yield _Position(code.co_filename, code.co_firstlineno, module)
            values += gc.get_referents(*(value.__closure__ or ()))
        elif isinstance(value, functools._lru_cache_wrapper):
            values.append(value.__wrapped__)
        elif isinstance(value, (tuple, list, dict, functools.partial, MethodType)):
            values += gc.get_referents(value)
        elif isinstance(value, type) and value.__module__.partition(".")[0] not in _NOT_FOLLOWED:
            values += [getattr(member, "__func__", member) for member in vars(value).values()]
        elif not isinstance(value, type):
            values.append(type(value))
