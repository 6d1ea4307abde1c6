"""The files that a unified diff changes. Where it does not apply exactly, it is merged."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from kpatch.errors import DriftError, UsageError
from kpatch.recorder import changes
from kpatch.recorder.carrying import merged
from kpatch.recorder.changes import Changes, content_in
from kpatch.recorder.layout import module_name, package_path
from kpatch.recorder.modules import as_file
from kpatch.recorder.preimage import guess_old_text
from kpatch.recorder.unified import FileDiff, split_diff
from kpatch.recorder.versions import Versions
from kpatch.rewrite.source import decode
from kpatch.sources.folders import Checkout
from kpatch.sources.git import Repository, Revision, git

_MOST_VERSIONS_TRIED = 300

Files = dict[str, bytes | None]


def of_diff(diff: str, source: Checkout, repository: Repository | None) -> Changes:
    """The diff is applied to copies, so the source is never written to. `repository` holds the source's history."""
    # A pasted diff loses its last line end and gains trailing blanks, which git would take for part of a file's name.
    diff = re.sub(r"(?m)^((?:---|\+\+\+|diff --git) \S.*?) +(?=\r?$)", r"\1", diff.removesuffix("\n") + "\n")
    files: Files = {}
    notes = []

    def read(name: str) -> bytes | None:
        return files[name] if name in files else content_in(source, name)

    try:
        files.update(_applied_exactly(diff, read))
    except UsageError as error:
        parts = split_diff(diff)
        if not parts:
            raise UsageError(f"the diff does not apply to {source.root}: {error}") from None
        conflicts = []
        for part in parts:
            try:
                files.update(_applied_exactly(part.text, read))
            except UsageError as error:
                try:
                    files.update(_merged(part, source, repository, str(error), files))
                    notes.append(f"{part.name}: the diff does not apply exactly, so it was merged")
                except DriftError as conflict:
                    conflicts.append(str(conflict))
        if conflicts:
            raise DriftError("\n".join([f"the diff conflicts with {source.root}", *conflicts])) from None
    return Changes(source, files, _revision_of(files, source, repository), notes)


def _revision_of(files: Files, source: Checkout, repository: Repository | None) -> str | None:
    """HEAD, if the files that the diff changes are as they are there."""
    if repository is None:
        return None
    head = changes.revision_in(repository, "HEAD")
    return head.commit if all(content_in(head, name) == content_in(source, name) for name in files) else None


def _applied_exactly(diff: str, read: Callable[[str], bytes | None]) -> Files:
    """Raises UsageError. Paths may begin with `a/` and `b/`, or not."""
    failures = []
    for depth in ("-p1", "-p0"):
        with tempfile.TemporaryDirectory(prefix="kpatch-") as folder:
            try:
                return _apply_in(Path(folder), diff, depth, read)
            except UsageError as error:
                failures.append(str(error).replace(f" in {folder}", ""))
    raise UsageError(failures[0])


def _apply_in(folder: Path, diff: str, depth: str, read: Callable[[str], bytes | None]) -> Files:
    def apply(*options: str) -> str:
        lenient = ("--ignore-whitespace", "--whitespace=nowarn")
        return git(str(folder), "apply", depth, *lenient, *options, given=diff.encode())

    git(str(folder), "init", "--quiet")  # Otherwise a repository around the temporary folder would take over.
    # Reversed, the listing has the old names of renamed files.
    listing = apply("--numstat", "-z") + apply("--numstat", "-z", "-R")
    names = [line.split("\t", 2)[2] for line in listing.split("\0") if line]
    _require_inside(names)
    for name in names:
        content = read(name)
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    apply()
    return {name: _regular_file(folder / name) for name in names}


def _regular_file(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() and not path.is_symlink() else None


def _require_inside(names: list[str]) -> None:
    if any(os.path.isabs(name) or os.pardir in name.split("/") for name in names):
        raise UsageError("the diff names a file outside the source")


def _merged(part: FileDiff, source: Checkout, repository: Repository | None, failure: str, earlier: Files) -> Files:
    _require_inside([part.name])
    path = package_path(part.name, source)
    if not module_name(path) or not part.hunks or part.is_creation_or_deletion:
        raise DriftError(f"{part.name}: {failure}\n  only edits to Python modules can be merged; --only leaves it out")
    versions = _from_history(part, source, repository) if repository else None
    if versions is None:
        content = content_in(source, part.name)
        if content is None:
            raise UsageError(f"the diff changes {part.name}, which {source.root} does not have")
        old_text, part = guess_old_text(part, decode(content))
        versions = Versions(source, source).with_old_text(path, old_text)
    patched_text = part.apply_to(versions.old_text(path) or "")
    if patched_text is None:
        raise DriftError(f"{part.name}: {failure}")
    files: Files = {}
    for changed, text in merged(path, patched_text, versions).texts.items():
        name = _name_in(source, changed)
        if name in earlier:
            raise DriftError(f"{name}: the diff changes it twice, and does not apply exactly; record the parts apart")
        files[name] = as_file(text)
    return files


def _name_in(source: Checkout, path: str) -> str:
    file = source.find(module_name(path) or "")
    if file is None:
        raise DriftError(f"{source.root} has no {path}")
    return os.path.relpath(file, source.root)


def _from_history(part: FileDiff, source: Checkout, repository: Repository) -> Versions | None:
    """The commit with the file that the diff names by its hash, or else the latest to which the diff applies."""
    commits = repository.run("log", "--all", f"-{_MOST_VERSIONS_TRIED}", "--format=%H", "--", part.name).split()
    root = changes.revision_in(repository, "HEAD").root
    trees = [Revision(repository, commit, root) for commit in commits]
    if part.old_hash:
        named = [tree for tree in trees if (tree.stamp(os.path.join(root, part.name)) or "").startswith(part.old_hash)]
        trees = named + trees
    for tree in trees:
        content = content_in(tree, part.name)
        if content is not None and part.apply_to(content.decode(errors="replace")) is not None:
            return Versions(tree, source, functools.partial(changes.changed_names, repository, tree.commit))
    return None
