"""Records the change to one Python module as patches, and replays them."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Sequence

from kpatch.errors import DriftError, KpatchError, UsageError
from kpatch.recipe.model import Patch
from kpatch.recorder.anchoring import Anchoring, Unspellable, scope_of
from kpatch.recorder.hunks import GRAINS, Hunk, find_hunks
from kpatch.rewrite import difference
from kpatch.rewrite.resolver import Resolver
from kpatch.rewrite.source import Source, decode, parse, read_source
from kpatch.rewrite.splice import apply_splices
from kpatch.rewrite.tree import Node, root_of


class OneFile:
    """Stands for a tree of sources that holds one module."""

    def __init__(self, module: str, path: str, content: bytes) -> None:
        self._module, self._path, self._content = module, path, content

    def find(self, module: str) -> str | None:
        return self._path if module == self._module else None

    def folder(self, package: str) -> str | None:
        return None

    def read(self, path: str) -> bytes:
        return self._content


def replay(patches: Sequence[Patch], path: str, content: bytes) -> str | None:
    """A module's text with the patches, or None if none of them is needed."""
    resolver = Resolver(OneFile(patches[0].module, path, content), lambda reference: None)
    changes = [change for patch in patches if (change := resolver.resolve(patch, path))]
    return (
        apply_splices(decode(content), [splice for change in changes for splice in change.splices]) if changes else None
    )


def read_module(content: bytes, path: str) -> Source:
    try:
        return read_source(decode(content), path)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None


def record_module(module: str, path: str, before: bytes, after: bytes, when: str | None = None) -> list[Patch]:
    """Empty if only comments or layout changed. Where small edits do not replay exactly, larger ones are tried."""
    old, new = root_of(read_module(before, path)), root_of(read_module(after, path))
    wanted = ast.dump(new.source.tree)
    if ast.dump(old.source.tree) == wanted:
        return []
    if when and (obstacle := difference.compare(old.source, new.source).obstacle):
        raise UsageError(
            f"--when can confine only edits inside functions, and {path} changes its top level\n  at  {obstacle}"
        )
    for grain in GRAINS:
        try:
            patches = _patches(module, old, new, find_hunks(old, new, grain), by_function=bool(when))
            text = replay(patches, path, before)
            if text is not None and ast.dump(parse(text)) == wanted and replay(patches, path, after) is None:
                return [dataclasses.replace(patch, when=when) if patch.function else patch for patch in patches]
        except (Unspellable, KpatchError, SyntaxError):
            continue
    raise DriftError(
        f"no recipe was found that replays the change to {path} exactly; write it by hand, or with a transformer"
    )


def _patches(module: str, old: Node, new: Node, hunks: list[Hunk], by_function: bool) -> list[Patch]:
    functions = difference.functions_of(old.source).keys() & difference.functions_of(new.source).keys()

    def function_of(hunk: Hunk) -> tuple[str, ...]:
        path = hunk.old.nodes[0].path if hunk.shape == "header" else scope_of(hunk.old)
        return next((path[:length] for length in range(1, len(path) + 1) if ".".join(path[:length]) in functions), ())

    groups: dict[tuple[str, ...], list[Hunk]] = {}
    for hunk in hunks:
        groups.setdefault(function_of(hunk), []).append(hunk)
    if not by_function and len(groups) > 1:
        groups = {(): hunks}
    if (
        by_function
        and any(hunk.old.nodes for hunk in groups.get((), ()))
        and () in groups
        and not all(
            each.old.group.sort == "import" or each.old.nodes[0].kind.startswith("Import")
            for each in groups[()]
            if each.old.nodes
        )
    ):
        raise Unspellable  # A function would be replaced outside the guard.
    patches = []
    for base, own in groups.items():
        anchoring = Anchoring(old, new, base)
        tests = [*dict.fromkeys(test for hunk in own for test in anchoring.evidence_for(hunk))]
        patches.append(
            Patch(module, ".".join(base) or None, edits=tuple(anchoring.edits_for(own)), upstream=tuple(tests))
        )
    return patches
