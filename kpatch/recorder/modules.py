"""Records the change to one Python module as patches, and replays them."""

from __future__ import annotations

import ast
import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from kpatch.errors import DriftError, KpatchError, UsageError
from kpatch.recipe.model import Patch
from kpatch.recorder.anchoring import Unspellable, edits_for
from kpatch.recorder.evidence import Prover
from kpatch.recorder.hunks import GRAINS, Hunk, find_hunks
from kpatch.recorder.merge.outline import IMPORTS
from kpatch.recorder.searches import Searcher
from kpatch.rewrite import difference
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.resolver import Resolver, read_root
from kpatch.rewrite.source import Source, decode, encoding_of
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import Node


class OneFile:
    """Stands for a tree of sources that holds one module."""

    def __init__(self, module: str, path: str, content: bytes) -> None:
        self._module = module
        self._path = path
        self._content = content

    def find(self, module: str) -> str | None:
        return self._path if module == self._module else None

    def folder(self, package: str) -> str | None:
        return None

    def has(self, package: str) -> bool:
        return False

    def read(self, path: str) -> bytes:
        return self._content


def replay(patches: Sequence[Patch], path: str, content: bytes) -> str | None:
    """A module's text with the patches, or None if none of them is needed. Raises DriftError."""
    resolver = Resolver(OneFile(patches[0].module, path, content))
    splices: list[Splice] = []
    for patch in patches:
        if needed := resolver.resolve(patch, path):
            splices += needed.splices
    return apply_splices(decode(content), splices) if splices else None


def read_module(content: bytes, path: str) -> Node:
    try:
        return read_root(decode(content), path)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None


def as_file(text: str) -> bytes:
    """A module's text in the encoding that it declares."""
    return text.encode(encoding_of(text.encode()))


def is_same_code(one: Source, other: Source) -> bool:
    """Statements with the same text, which most are, are not looked into."""
    pending: list[tuple[object, object]] = [(one.tree, other.tree)]
    for mine, theirs in pending:
        if type(mine) is not type(theirs):
            return False
        if isinstance(mine, ast.stmt) and isinstance(theirs, ast.stmt) and one.code(mine) == other.code(theirs):
            continue
        if isinstance(mine, ast.AST):
            pending += [(value, getattr(theirs, field)) for field, value in ast.iter_fields(mine)]
        elif isinstance(mine, list) and isinstance(theirs, list) and len(mine) == len(theirs):
            pending += zip(mine, theirs)
        elif mine != theirs:
            return False
    return True


def record_module(module: str, path: str, before: bytes, after: bytes, by_function: bool = False) -> list[Patch]:
    """Empty if only comments or layout changed. Where small edits do not replay exactly, larger ones are tried.

    With `by_function`, each edited function gets a patch of its own, which a guard can confine.
    """
    old, new = read_module(before, path), read_module(after, path)
    if is_same_code(old.source, new.source):
        return []
    if by_function and (other_change := difference.compare(old.source, new.source).other_change):
        raise UsageError(
            f"a guard can confine only edits inside functions, and {path} changes its top level\n  at  {other_change}"
        )
    for grain in GRAINS:
        try:
            patches = _patches(module, old, new, find_hunks(old, new, grain), by_function)
            text = replay(patches, path, before)
            if text is not None and is_same_code(Source(text), new.source) and replay(patches, path, after) is None:
                return patches
        except (Unspellable, KpatchError, SyntaxError):
            continue
    raise DriftError(
        f"no recipe was found that replays the change to {path} exactly; write it by hand, or with a transformer"
    )


def with_guard(patches: Sequence[Patch], when: str) -> list[Patch]:
    """What stands outside functions only adds names, and needs no guard."""
    return [dataclasses.replace(patch, when=when) if patch.function else patch for patch in patches]


def _patches(module: str, old: Node, new: Node, hunks: list[Hunk], by_function: bool) -> list[Patch]:
    functions = difference.functions_of(old.source).keys() & difference.functions_of(new.source).keys()
    groups: dict[tuple[str, ...], list[Hunk]] = defaultdict(list)
    for hunk in hunks:
        groups[_function_of(hunk, functions)].append(hunk)
    if by_function and not all(map(_only_adds_names, groups.get((), ()))):
        raise Unspellable  # A function would be replaced outside the guard.
    if not by_function and len(groups) > 1:
        groups = {(): hunks}
    patches = []
    for function, own_hunks in groups.items():
        before = Searcher(old, function)
        prover = Prover(before, Searcher(new, function))
        edits = [prover.with_tests(edit, made) for edit, made in edits_for(own_hunks, before).items()]
        patches.append(Patch(module, ".".join(function) or None, edits=tuple(edits)))
    return patches


def _function_of(hunk: Hunk, functions: set[str]) -> tuple[str, ...]:
    """The path of the outermost function that holds a hunk; empty if there is none."""
    path = hunk.old.nodes[0].path if hunk.shape == "header" else hunk.old.parent.path
    for length in range(1, len(path) + 1):
        if ".".join(path[:length]) in functions:
            return path[:length]
    return ()


def _only_adds_names(hunk: Hunk) -> bool:
    return hunk.old.group.sort == "import" or all(node.kind in IMPORTS for node in hunk.old.nodes)
