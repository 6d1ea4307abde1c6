"""The names that pieces of code bind and read."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from kpatch.recorder.merge.outline import Piece, vocabulary_of
from kpatch.recorder.merge.words import NAME

_OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def bound_by(pieces: Iterable[Piece]) -> set[str]:
    """The names that statements bind in the scope where they stand."""
    return {name for piece in pieces for name, _ in bindings(piece)}


def bindings(piece: Piece) -> Iterator[tuple[str, Piece]]:
    """Each name that a statement binds in its scope, with the line that does it."""
    if piece.name:
        yield piece.name, piece
        return
    if piece.head:
        for name in _stored_names(piece.head):
            yield name, piece
    for child in piece.children:
        yield from bindings(child)


def _stored_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif isinstance(node, ast.alias):
        yield name_of_alias(node)
    elif isinstance(node, ast.ExceptHandler) and node.name:
        yield node.name
    elif not isinstance(node, _OWN_SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _stored_names(child)


def name_of_alias(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def locals_of(scope: Piece) -> set[str]:
    """All that a def, class or module binds, parameters included."""
    return bound_by(scope.children) | parameters_of(scope)


def parameters_of(scope: Piece) -> set[str]:
    if not isinstance(scope.head, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return set()
    return {node.arg for node in ast.walk(scope.head.args) if isinstance(node, ast.arg)}


def mentioned_by(pieces: Iterable[Piece]) -> set[str]:
    """The variables that occur in the code, at any depth."""
    return {word[1:].partition(".")[0] for word in vocabulary_of(pieces) if word[0] == NAME}
