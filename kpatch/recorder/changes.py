"""The files that a checkout's edits, a commit or a diff change, each as it is before and after."""

from __future__ import annotations

import os
import re
import tempfile
from typing import NamedTuple

from kpatch.errors import UsageError
from kpatch.sources.folders import Checkout, Sources
from kpatch.sources.git import Repository, Revision, git


class Changes(NamedTuple):
    base: Checkout
    """The tree before."""
    files: dict[str, bytes | None]
    """What each changed file becomes, by its path from the source's root; None if it is deleted."""

    def before(self, name: str) -> bytes | None:
        return _content(self.base, os.path.normpath(os.path.join(self.base.root, name)))


def _content(sources: Sources, path: str) -> bytes | None:
    return sources.read(path) if sources.is_file(path) else None


def _names(repository: Repository, *command: str) -> list[str]:
    """git names files from the repository's top, which may lie above the source's root."""
    prefix = repository.run("rev-parse", "--show-prefix").strip()
    return [os.path.relpath(name, prefix or ".") for name in repository.run(*command).split("\0") if name]


def _revision(repository: Repository, name: str) -> Revision:
    return Revision(
        repository, repository.commit(name), repository.run("rev-parse", "--show-prefix").strip().rstrip("/")
    )


def uncommitted(repository: Repository) -> Changes:
    names = _names(repository, "diff", "--name-only", "--no-renames", "--no-relative", "-z", "HEAD", "--")
    names += _names(repository, "ls-files", "--others", "--exclude-standard", "--full-name", "-z")
    return Changes(
        _revision(repository, "HEAD"),
        {name: _content(Sources(), os.path.join(repository.path, name)) for name in names},
    )


def of_commit(repository: Repository, name: str) -> Changes:
    after = Changes(_revision(repository, name), {})
    before = _revision(repository, f"{name}^")
    names = _names(
        repository,
        "diff",
        "--name-only",
        "--no-renames",
        "--no-relative",
        "-z",
        before.commit,
        repository.commit(name),
        "--",
    )
    return Changes(before, {name: after.before(name) for name in names})


def of_diff(diff: str, base: Checkout) -> Changes:
    """The diff is applied to copies, so the source is never written to."""
    # A pasted diff loses its last line end and gains trailing blanks, which git would take for part of a file's name.
    diff = re.sub(r"(?m)^((?:---|\+\+\+|diff --git) \S.*?) +(?=\r?$)", r"\1", diff.removesuffix("\n") + "\n")
    failures = []
    for depth in ("-p1", "-p0"):
        with tempfile.TemporaryDirectory(prefix="kpatch-") as folder:
            git(folder, "init", "--quiet")  # Otherwise a repository around the temporary folder would take over.

            def apply(*options: str, depth: str = depth, folder: str = folder) -> str:
                return git(
                    folder, "apply", depth, "--ignore-whitespace", "--whitespace=nowarn", *options, given=diff.encode()
                )

            try:
                # Reversed, the listing has the old names of renamed files.
                names = [
                    line.split("\t", 2)[2]
                    for way in ((), ("-R",))
                    for line in apply("--numstat", "-z", *way).split("\0")
                    if line
                ]
                if any(os.path.isabs(name) or os.pardir in name.split("/") for name in names):
                    raise UsageError("the diff names a file outside the source")
                for name in names:
                    if (content := Changes(base, {}).before(name)) is not None:
                        os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
                        with open(os.path.join(folder, name), "wb") as file:
                            file.write(content)
                apply()
            except UsageError as error:
                failures.append(str(error).replace(f" in {folder}", ""))
                continue
            return Changes(base, {name: _content(Sources(), os.path.join(folder, name)) for name in names})
    raise UsageError(f"the diff does not apply to {base.root}: {failures[0]}")
