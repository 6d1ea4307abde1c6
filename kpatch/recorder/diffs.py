"""The files that a unified diff changes. Where it does not apply exactly, it is merged."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from kpatch.errors import DriftError, UsageError
from kpatch.recorder.carrying import merged
from kpatch.recorder.changed_files import ChangedFiles, changed_names, content_in
from kpatch.recorder.layout import module_name, package_path, reason_to_leave_out
from kpatch.recorder.modules import as_file, read_module
from kpatch.recorder.preimage import guess_preimage
from kpatch.recorder.unified import FileDiff, split_diff
from kpatch.recorder.versions import Versions
from kpatch.sources.folders import Checkout
from kpatch.sources.git import Repository, Revision, git

_MOST_VERSIONS_TRIED = 300
_PADDED_FILE_NAME = re.compile(r"(?m)^((?:---|\+\+\+|diff --git) \S.*?) +(?=\r?$)")

Files = dict[str, bytes | None]


def of_diff(diff: str, source: Checkout, repository: Repository | None, only: Sequence[str]) -> ChangedFiles:
    """The diff is applied to copies, so the source is never written to. `repository` holds the source's history."""
    # A pasted diff loses its last line end and gains trailing blanks, which git would take for part of a file's name.
    diff = _PADDED_FILE_NAME.sub(r"\1", diff.removesuffix("\n") + "\n")
    try:
        files = _applied_exactly(diff, functools.partial(content_in, source))
    except UsageError as error:
        parts = split_diff(diff)
        if not parts:
            raise UsageError(f"the diff does not apply to {source.root}: {error}") from None
        return _Merger(source, repository, only).changes(parts)
    return ChangedFiles(source, files, _revision_of(files, source, repository))


class _Merger:
    """Takes a diff file by file."""

    def __init__(self, source: Checkout, repository: Repository | None, only: Sequence[str]) -> None:
        self._source = source
        self._repository = repository
        self._only = only
        self._files: Files = {}
        self._other_bases: dict[str, bytes] = {}
        self._notes: list[str] = []

    def changes(self, parts: Sequence[FileDiff]) -> ChangedFiles:
        _require_inside([part.name for part in parts])
        conflicts = []
        for part in parts:
            try:
                self._add(part)
            except DriftError as conflict:
                conflicts.append(str(conflict))
        if conflicts:
            raise DriftError("\n".join([f"the diff conflicts with {self._source.root}", *conflicts]))
        revision = _revision_of(self._files, self._source, self._repository)
        return ChangedFiles(self._source, self._files, revision, self._notes, self._other_bases)

    def _read(self, name: str) -> bytes | None:
        return self._files[name] if name in self._files else content_in(self._source, name)

    def _add(self, part: FileDiff) -> None:
        try:
            self._files.update(_applied_exactly(part.text, self._read))
            return
        except UsageError as error:
            failure = DriftError(f"{part.name}: {error}\n  --only can leave the file out")
        content = self._read(part.name)
        if reason_to_leave_out(part.name, content or part.text.encode(), self._only):
            self._files[part.name] = content  # It gets its note along with the others.
            return
        if not part.hunks or part.is_creation_or_deletion:
            raise failure
        # Line ends and trailing blanks may differ. Indentation may not, since in Python it is meaning.
        text = part.apply_to((content or b"").decode("utf-8-sig", errors="surrogateescape"))
        if text is not None:
            self._files[part.name] = text.encode(errors="surrogateescape")
            return
        if module_name(package_path(part.name, self._source)):
            self._merge_module(part)
        elif not (part.name.endswith((".csv", ".json")) and self._take_values(part)):
            raise failure
        self._notes.append(f"{part.name}: the diff does not apply exactly, so it was merged")

    def _merge_module(self, part: FileDiff) -> None:
        source = self._source
        path = package_path(part.name, source)
        old_tree = self._base_in_history(part)
        if self._repository and old_tree:
            versions = Versions(old_tree, source, functools.partial(changed_names, self._repository, old_tree.commit))
        else:
            content = content_in(source, part.name)
            if content is None:
                raise UsageError(f"the diff changes {part.name}, which {source.root} does not have")
            preimage = guess_preimage(part, read_module(content, part.name).source.text)
            versions = Versions(source, source).with_old_text(path, preimage.text)
            part = preimage.diff
        patched_text = part.apply_to(versions.old_text(path) or "")
        if patched_text is None:
            raise DriftError(f"{part.name}: the diff's hunks overlap here")
        texts = merged(path, patched_text, versions).texts
        if not texts:
            self._notes.append(f"{part.name}: it has the change already")
        for changed, text in texts.items():
            name = _name_in(source, changed)
            if name in self._files:
                raise DriftError(f"{name}: the diff changes it twice, and does not apply exactly; record it in parts")
            self._files[name] = as_file(text)

    def _take_values(self, part: FileDiff) -> bool:
        """Rows and keys do not depend on their neighbours, so any version to which the diff applies shows them."""
        old_tree = self._base_in_history(part)
        if old_tree:
            before = (content_in(old_tree, part.name) or b"").decode(errors="replace")
        elif part.name.endswith(".csv"):
            before = _rows_around(part, self._read(part.name) or b"")
        else:
            return False
        after = part.apply_to(before)
        if after is None or part.name in self._files:
            return False
        self._other_bases[part.name] = before.encode()
        self._files[part.name] = after.encode()
        return True

    def _base_in_history(self, part: FileDiff) -> Revision | None:
        """The commit with the file that the diff names by its hash, or else the latest to which the diff applies."""
        repository = self._repository
        if repository is None:
            return None
        commits = repository.run("log", "--all", f"-{_MOST_VERSIONS_TRIED}", "--format=%H", "--", part.name).split()
        trees = [Revision(repository, commit) for commit in commits]
        if part.old_hash:
            path = os.path.join(repository.prefix, part.name)
            named = [tree for tree in trees if (tree.stamp(path) or "").startswith(part.old_hash)]
            trees = named + trees
        for tree in trees:
            content = content_in(tree, part.name)
            if content is not None and part.apply_to(content.decode(errors="replace")) is not None:
                return tree
        return None


def _rows_around(part: FileDiff, table: bytes) -> str:
    """The diff's old rows under the table's header. One must be in the table, to show that the columns are the same."""
    lines = table.decode("utf-8-sig", errors="replace").splitlines()
    rows = [row for hunk in part.hunks for row in hunk.before]
    if set(lines).isdisjoint(filter(None, rows)):
        return ""
    header = lines[0]
    if rows[0] != header:
        rows.insert(0, header)
    return "\n".join(rows) + "\n"


def _revision_of(files: Files, source: Checkout, repository: Repository | None) -> str | None:
    """HEAD, if the files that the diff changes are as they are there."""
    if repository is None:
        return None
    head = repository.revision("HEAD")
    if any(content_in(head, name) != content_in(source, name) for name in files):
        return None
    return head.commit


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
        return git(str(folder), "apply", depth, "--whitespace=nowarn", *options, given=diff.encode())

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


def _name_in(source: Checkout, path: str) -> str:
    file = source.find(module_name(path) or "")
    if file is None:
        raise DriftError(f"{source.root} has no {path}")
    return os.path.relpath(file, source.root)
