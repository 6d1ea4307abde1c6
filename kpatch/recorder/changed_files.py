"""The files that a checkout's edits or a commit change, each as it is before and after."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from kpatch.sources.folders import Checkout, Sources
from kpatch.sources.git import Repository

_NAMES_ONLY = ("diff", "--name-only", "--no-renames", "--no-relative", "-z")
_UNTRACKED = ("ls-files", "--others", "--exclude-standard", "--full-name", "-z")


@dataclass(frozen=True)
class ChangedFiles:
    base: Checkout
    """The tree before."""
    files: dict[str, bytes | None]
    """What each changed file becomes, by its path from the source's root; None if it is deleted."""
    revision: str | None = None
    """The commit that `base` is, if it is one."""
    notes: Sequence[str] = ()
    other_bases: dict[str, bytes] = field(default_factory=dict)
    """What a table or JSON file was before, if the change was made to another version than `base` has."""

    def before(self, name: str) -> bytes | None:
        if name in self.other_bases:
            return self.other_bases[name]
        return content_in(self.base, name)


def content_in(source: Checkout, name: str) -> bytes | None:
    """A file by its path from the source's root; None if there is none."""
    return _content(source, os.path.normpath(os.path.join(source.root, name)))


def _content(sources: Sources, path: str) -> bytes | None:
    return sources.read(path) if sources.is_file(path) else None


def changed_names(repository: Repository, *revisions: str) -> list[str]:
    """The files that differ between two commits, or between one and the working tree."""
    return _names(repository, *_NAMES_ONLY, *revisions, "--")


def _names(repository: Repository, *command: str) -> list[str]:
    """git names files from the repository's top, which may lie above the source's root."""
    root = repository.prefix or os.curdir
    return [os.path.relpath(name, root) for name in repository.run(*command).split("\0") if name]


def uncommitted(repository: Repository) -> ChangedFiles:
    base = repository.revision("HEAD")
    names = changed_names(repository, base.commit) + _names(repository, *_UNTRACKED)
    files = {name: _content(Sources(), os.path.join(repository.path, name)) for name in names}
    notes = []
    for name in _names(repository, *_UNTRACKED, "--ignored", "--directory"):
        if "/" in name and name.endswith((".py", ".json", ".csv")):
            notes.append(f"{name} is left out: git ignores it; `git add --force` brings it in")
    return ChangedFiles(base, files, base.commit, notes)


def of_commit(repository: Repository, name: str) -> ChangedFiles:
    after = repository.revision(name)
    base = repository.revision(f"{name}^")
    names = changed_names(repository, base.commit, after.commit)
    return ChangedFiles(base, {name: content_in(after, name) for name in names}, base.commit)
