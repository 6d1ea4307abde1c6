"""Finds the variables and spellings that the target has renamed, and renames them in the other two versions."""

from __future__ import annotations

import ast
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kpatch.recorder.merge import names
from kpatch.recorder.merge.conflicts import Conflict, Reason
from kpatch.recorder.merge.imports import imported_by
from kpatch.recorder.merge.outline import Piece, read_outline
from kpatch.recorder.merge.pairing import Pairing
from kpatch.recorder.merge.words import NAME, dotted_name

_LocalsOf = Callable[[Piece], set[str]]
_LABELLED_FIELD = re.compile(r"\{[^{}]*[^{}=!<>]=\s*[}!:]")


@dataclass(frozen=True)
class Rename:
    scope: tuple[str, ...]
    """The names of the defs and classes down to the one in which it holds; none for the whole module."""
    old: str
    new: str
    """Both may be dotted, as `fx.buffer_ops` against `buffer_ops`."""


@dataclass(frozen=True)
class _Guess:
    old_scope: Piece
    new_scope: Piece
    old: str
    new: str


@dataclass(frozen=True)
class Renames:
    certain: list[Rename]
    partial: list[Rename]
    """A variable is assigned under a new name, and its old name is still in use."""


def find_renames(module: Piece, to_target: Pairing) -> Renames:
    """A name counts as renamed if it has vanished, and most of its uses have become one other name."""
    locals_of = functools.cache(names.locals_of)
    votes: Counter[_Guess] = Counter()
    seen_at_assignments: set[_Guess] = set()
    for old in module.walk():
        new = to_target.counterpart(old)
        if new is None or old.words == new.words or old.shape != new.shape:
            continue
        for guess in _guesses(old, new, locals_of):
            votes[guess] += 1
            if not old.children and guess.old in names.bound_by([old]) - names.bound_by([new]):
                seen_at_assignments.add(guess)

    likely = [guess for guess, count in votes.items() if _is_rename(guess, count, locals_of)]
    new_names = Counter((guess.old_scope, guess.old) for guess in likely)
    renames = Renames(certain=[], partial=[])
    for guess, count in votes.items():
        rename = Rename(_path(guess.old_scope), guess.old, guess.new)
        if guess in likely and new_names[guess.old_scope, guess.old] == 1:
            renames.certain.append(rename)
        elif guess in seen_at_assignments and count > 1 and _uses(guess.new_scope, guess.old):
            renames.partial.append(rename)
    return renames


def _guesses(old: Piece, new: Piece, locals_of: _LocalsOf) -> Iterator[_Guess]:
    """From two lines that differ only in their variables."""
    for old_word, new_word in zip(old.words, new.words):
        if old_word != new_word and (difference := _difference(old_word[1:], new_word[1:])):
            before, after = difference
            yield _Guess(_owner(old, before, locals_of), _owner(new, after, locals_of), before, after)


def _owner(line: Piece, dotted: str, locals_of: _LocalsOf) -> Piece:
    """The def that binds a variable; the module if none does."""
    *holders, module = line.lineage()
    for holder in holders:
        if holder.is_function and _root(dotted) in locals_of(holder):
            return holder
    return module


def _root(dotted: str) -> str:
    return dotted.partition(".")[0]


def _path(scope: Piece) -> tuple[str, ...]:
    return tuple(piece.name for piece in scope.lineage() if piece.name)[::-1]


def _difference(old: str, new: str) -> tuple[str, str] | None:
    """The beginnings of two dotted names that could be two spellings of one thing."""
    before, after = old.split("."), new.split(".")
    if before[1:] == after[1:]:
        return before[0], after[0]
    if before[-1] != after[-1]:
        return None  # Another attribute is another thing.
    while before[-2:-1] == after[-2:-1]:
        before.pop()
        after.pop()
    return ".".join(before), ".".join(after)


def _uses(scope: Piece, dotted: str) -> int:
    words = _words_with(scope, dotted)
    uses = 0
    for line in _lines_with(scope, words):
        uses += sum(map(line.words.count, words))
    return uses


def _words_with(scope: Piece, dotted: str) -> set[str]:
    """The words in a scope that are a name, with or without attributes."""
    wanted = NAME + dotted
    return {word for word in scope.vocabulary if word == wanted or word.startswith(wanted + ".")}


def _lines_with(piece: Piece, words: set[str]) -> Iterator[Piece]:
    if not words.isdisjoint(piece.vocabulary):
        if not words.isdisjoint(piece.words):
            yield piece
        for child in piece.children:
            yield from _lines_with(child, words)


def _origins(scope: Piece, variable: str) -> set[str]:
    """What a variable is imported as."""
    origins = set()
    for piece in scope.walk():
        for imported in imported_by(piece):
            if imported.variable == variable:
                origins.add(imported.origin)
    return origins


def _is_rename(guess: _Guess, votes: int, locals_of: _LocalsOf) -> bool:
    if _uses(guess.new_scope, guess.old) or 2 * votes < _uses(guess.old_scope, guess.old):
        return False
    old_origins = _origins(guess.old_scope, _root(guess.old))
    new_origins = _origins(guess.new_scope, _root(guess.new))
    if "." in guess.old or "." in guess.new:
        return bool(old_origins and new_origins)
    if old_origins and new_origins:
        return old_origins == new_origins
    was_bound = guess.old in locals_of(guess.old_scope)
    is_still_bound = guess.old in locals_of(guess.new_scope)
    return was_bound and not is_still_bound and not _uses(guess.old_scope, guess.new)


def collides(rename: Rename, patched: Piece) -> bool:
    """Whether the patch uses the new name for something of its own."""
    if "." in rename.old or "." in rename.new:
        return False
    return any(_uses(scope, rename.old) and _uses(scope, rename.new) for scope in _scopes(patched, rename.scope))


def uses_in_doubt(partial: Sequence[Rename], patched: Piece, to_patched: Pairing) -> list[Conflict]:
    """The lines in which the patch makes a new use of a name that is renamed in part."""
    lines = []
    for rename in partial:
        for scope in _scopes(patched, rename.scope):
            words = _words_with(scope, rename.old)
            for line in _lines_with(scope, words):
                origin = to_patched.origin(line)
                if origin is None or words.isdisjoint(origin.words):
                    lines.append(line)
    return [Conflict(Reason.RENAMED_IN_PART, line, [], [line], []) for line in dict.fromkeys(lines)]


def _scopes(module: Piece, path: tuple[str, ...]) -> list[Piece]:
    if not path:
        return [module]
    return [piece for piece in module.walk() if piece.name == path[-1] and _path(piece) == path]


def with_fixed_labels(patched: Piece, old: Piece) -> Piece:
    """`f"{rows=}"` prints the variable's name. The patch's own are spelt out, so that a rename keeps their text."""
    source = patched.source
    text = source.text
    strings = []
    if _LABELLED_FIELD.search(text):
        strings = _outermost_fstrings(source.tree)
    for string in sorted(strings, key=source.span, reverse=True):
        code = source.code(string)
        if _LABELLED_FIELD.search(code) and code not in old.source.text:
            start, end = source.span(string)
            text = text[:start] + ast.unparse(string) + text[end:]
    return patched if text == source.text else read_outline(text, source.name)


def _outermost_fstrings(node: ast.AST) -> list[ast.JoinedStr]:
    if isinstance(node, ast.JoinedStr):
        return [node]
    found = []
    for child in ast.iter_child_nodes(node):
        found += _outermost_fstrings(child)
    return found


def renamed(module: Piece, renames: Sequence[Rename]) -> Piece:
    text = module.source.text
    changes: dict[int, Rename] = {}
    for rename in renames:
        for scope in _scopes(module, rename.scope):
            for piece in _lines_with(scope, _words_with(scope, rename.old)):
                changes.update(dict.fromkeys(_occurrences(piece, rename.old), rename))
    parts = []
    position = 0
    for start, rename in sorted(changes.items()):
        # Before Python 3.12, `ast` can be wrong about where a name stands in an f-string.
        if start >= position and text.startswith(rename.old, start):
            parts += [text[position:start], rename.new]
            position = start + len(rename.old)
    return read_outline("".join([*parts, text[position:]]), module.source.name)


def _occurrences(piece: Piece, dotted: str) -> Iterator[int]:
    assert piece.head
    source = piece.source
    for node in ast.walk(piece.head):
        if dotted_name(node) == dotted or (isinstance(node, ast.arg) and node.arg == dotted):
            yield source.span(node)[0]
        elif isinstance(node, (ast.Global, ast.Nonlocal)) or piece.name == dotted == getattr(node, "name", None):
            start = source.offset(node.lineno, node.col_offset)  # type: ignore[attr-defined]
            line = source.masked[start : source.next_line_start(start)]
            if found := re.search(rf"\b{re.escape(dotted)}\b", line):
                yield start + found.start()
