"""Reads a target straight from a git repository."""

from __future__ import annotations

import functools
import os
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from kpatch.errors import DriftError, UsageError
from kpatch.sources.folders import Checkout, Sources

_FOLDER_MODE = b"40000"


class TreeEntry(NamedTuple):
    is_folder: bool
    id: str


class Commit(NamedTuple):
    label: str
    """What the user called it, or else the beginning of its id."""
    id: str
    subject: str


def is_range(revision: str) -> bool:
    return ".." in revision


class Repository:
    def __init__(self, path: str) -> None:
        self.path = path
        self.run("rev-parse", "--git-dir")
        self._reader = subprocess.Popen(
            ["git", "-C", path, "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.entries = functools.cache(self._entries)

    def __enter__(self) -> Repository:
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.communicate()

    def run(self, *arguments: str) -> str:
        return git(self.path, *arguments)

    def commit(self, revision: str) -> str:
        try:
            return self.run("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
        except UsageError:
            raise UsageError(f"{self.path} has no revision {revision!r}") from None

    @functools.cached_property
    def prefix(self) -> str:
        """The path from the repository's top to the folder that the user named; empty if they are the same."""
        return self.run("rev-parse", "--show-prefix").strip().rstrip("/")

    def revision(self, name: str) -> Revision:
        return Revision(self, self.commit(name))

    def commits(self, given: str) -> list[Commit]:
        """That of a revision, or each first-parent commit of a range `A..B`, the oldest first."""
        if not is_range(given):
            return [self._described(given, self.commit(given))]
        ids = self.run("rev-list", "--first-parent", "--reverse", "--end-of-options", given, "--").split()
        if not ids:
            raise UsageError(f"the range {given!r} holds no commit")
        return [self._described(commit_id[:10], commit_id) for commit_id in ids]

    def _described(self, label: str, commit_id: str) -> Commit:
        message = self.content(commit_id).decode(errors="replace").partition("\n\n")[2]
        return Commit(label, commit_id, subject=message.partition("\n")[0])

    def content(self, name: str) -> bytes:
        assert self._reader.stdin and self._reader.stdout
        self._reader.stdin.write(f"{name}\n".encode())
        self._reader.stdin.flush()
        size = self._reader.stdout.readline().split()[-1]
        if not size.isdigit():
            raise DriftError(f"{self.path} lacks the object {name}")
        return self._reader.stdout.read(int(size) + 1)[:-1]

    def _entries(self, tree: str) -> dict[str, TreeEntry]:
        """A tree is a list of a mode, a space, a name, a NUL and an object's id in binary."""
        content = self.content(f"{tree}^{{tree}}")
        id_length = len(tree) // 2
        entries = {}
        position = 0
        while position < len(content):
            name_end = content.index(b"\0", position)
            mode, _, name = content[position:name_end].partition(b" ")
            position = name_end + 1 + id_length
            entries[os.fsdecode(name)] = TreeEntry(mode == _FOLDER_MODE, content[name_end + 1 : position].hex())
        return entries


class Revision(Checkout):
    """Paths are relative to the repository, so that equal files in two revisions share their cache entries."""

    kind = "git"

    def __init__(self, repository: Repository, commit: str) -> None:
        self.repository = repository
        self.commit = commit
        self.root = repository.prefix

    def _entry(self, path: str) -> TreeEntry | None:
        entry: TreeEntry | None = TreeEntry(True, self.commit)
        for name in path.split("/"):
            if entry is None or not entry.is_folder:
                return None
            entry = self.repository.entries(entry.id).get(name)
        return entry

    def _is_folder(self, path: str) -> bool:
        entry = self._entry(path)
        return entry is not None and entry.is_folder

    def is_file(self, path: str) -> bool:
        return self.stamp(path) is not None

    def read(self, path: str) -> bytes:
        if os.path.isabs(path):  # Such as kpatch's own demo
            return super().read(path)
        return self.repository.content(self.stamp(path) or "missing")

    def stamp(self, path: str) -> str | None:
        if os.path.isabs(path):
            return Sources().stamp(path)
        entry = self._entry(path)
        if entry is None or entry.is_folder:
            return None
        return entry.id

    def listing(self, folder: str) -> list[str]:
        tree = self._entry(folder)
        if tree is None or not tree.is_folder:
            return []
        return [name for name, entry in self.repository.entries(tree.id).items() if not entry.is_folder]

    def mentions(self, package: str, word: str) -> Iterator[str]:
        places = [f":(top){place}" for place in self._places_of(package)]
        command = ["grep", "-lzF", "--full-name", "-e", word, self.commit, "--", *places]
        found = git(self.repository.path, *command, accepted=(0, 1))
        return (line.partition(":")[2] for line in found.split("\0") if line)

    def version(self, package: str) -> str | None:
        return str([self._entry(place) for place in self._places_of(package)])

    def _places_of(self, package: str) -> list[str]:
        return [self.folder(package) or self.find(package) or package, os.path.join(self.root, "csrc")]

    def variable(self, name: str) -> str | None:
        return None


def git(folder: str, *arguments: str, accepted: tuple[int, ...] = (0,), given: bytes = b"") -> str:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], input=given, capture_output=True, check=False)
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from None
    if done.returncode not in accepted:
        raise UsageError(f"git {arguments[0]} failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
