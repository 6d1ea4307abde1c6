"""A bundle as a unified diff. It holds the very text that `apply` has Python import."""

from __future__ import annotations

import difflib
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import NamedTuple

from kpatch.errors import KpatchError, printable
from kpatch.plan.bundle import Bundle, bundle_of
from kpatch.plan.model import Plan
from kpatch.rewrite.rendered import import_root, path_beside, support_of
from kpatch.sources.folders import Checkout, Sources

_SUPPORT_NEEDS = {"launches": ("keeping", "routing")}


class _NewContent(NamedTuple):
    root: str
    """The folder that holds its package."""
    content: bytes


def unified_diff(plans: Sequence[Plan], sources: Sources) -> bytes:
    """Paths start at the top of a checkout, or else at the folder that holds the package."""
    _require_only_files(plans)
    parts = []
    for plan in plans:  # `git apply` skips comments.
        summary = "not needed" if plan.is_upstream else plan.summary
        parts.append(f"# {printable(' '.join(f'{plan.name}: {summary}'.split()))}\n".encode())
    for path, (root, after) in _files_of(bundle_of(plans, sources), sources).items():
        if isinstance(sources, Checkout) and path.startswith(sources.root + os.sep):
            root = sources.root
        before = sources.read(path) if sources.is_file(path) else None
        parts += _file_diff(os.fsencode(os.path.relpath(path, root)), before, after)
    return b"".join(parts)


def _require_only_files(plans: Sequence[Plan]) -> None:
    lines = []
    for plan in plans:
        for change in plan.changes:
            if not change.fits_in_a_diff:
                lines += [f"{change.label}:", *(f"  {line}" for line in change.describe())]
    if lines:
        advice = f"`python -m kpatch export {plans[-1].name} -o FILE.py` writes a file that applies all of it"
        raise KpatchError("\n  ".join(["a diff cannot hold what acts only at run time:", *lines, advice]))


def _files_of(bundle: Bundle, sources: Sources) -> dict[str, _NewContent]:
    files = {}
    for file in bundle.files:
        files[file.path] = _NewContent(import_root(file.module, file.path), file.content)
    aliases = [alias for file in bundle.files for alias in file.support]
    for alias in dict.fromkeys(aliases):
        package, _, name = alias.rpartition(".")
        owner = next(file for file in bundle.files if support_of(file.module) == package)
        folder = path_beside(owner.module, owner.path, package.rpartition(".")[2])
        for each in ("__init__", name, *_SUPPORT_NEEDS.get(name, ())):
            content = resources.files("kpatch.support").joinpath(f"{each}.py").read_bytes()
            files[os.path.join(folder, f"{each}.py")] = _NewContent(import_root(owner.module, owner.path), content)
    for data in bundle.data:
        files[data.path] = _NewContent(os.path.dirname(sources.folder(data.package) or ""), data.content)
    return files


def _file_diff(name: bytes, before: bytes | None, after: bytes) -> Iterator[bytes]:
    if before == after:
        return
    yield b"diff --git a/%s b/%s\n" % (name, name)
    old_name = b"a/" + name
    if before is None:
        old_name = b"/dev/null"
        yield b"new file mode 100644\n"
    if before is None and not after:  # Git has no hunk for an empty file.
        return
    yield b"--- %s\n+++ b/%s\n" % (old_name, name)
    yield from hunks(before or b"", after)


def hunks(before: bytes, after: bytes, context: int = 3) -> Iterator[bytes]:
    """The lines of a unified diff, without its header."""
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    for line in itertools.islice(difflib.diff_bytes(difflib.unified_diff, old, new, n=context), 2, None):
        yield line
        if not line.endswith(b"\n"):
            yield b"\n\\ No newline at end of file\n"
