"""A module with its patches, as the text that Python imports. It is plain data, and needs no parser."""

import os
from collections.abc import Mapping
from typing import NamedTuple

PREFIX = "_kpatch_"
"""Of every name that a rendering adds."""


def support_of(module: str) -> str:
    """The package under which a module's rendering imports `kpatch.support`, and which a diff adds.

    Each module has its own, so that diffs of different modules can be applied one after the other.
    """
    return beside(module, f"{PREFIX}for_{module.replace('.', '_')}")


def beside(module: str, name: str) -> str:
    """The full name of a module that kpatch adds to the top-level package of another."""
    package, dot, _ = module.partition(".")
    return f"{package}.{name}" if dot else name


def path_beside(module: str, path: str, file_name: str) -> str:
    """The file of such a module, given that of the other."""
    if "." not in module:
        return os.path.join(import_root(module, path), file_name)
    return os.path.join(import_root(module, path), module.partition(".")[0], file_name)


def import_root(module: str, path: str) -> str:
    """The folder that holds a module's top-level package."""
    root = os.path.dirname(path)
    if os.path.basename(path) == "__init__.py":
        root = os.path.dirname(root)
    for _ in range(module.count(".")):
        root = os.path.dirname(root)
    return root


class GuardFunction(NamedTuple):
    name: str
    patch: str
    """The key of its patch."""
    parameters: tuple[str, ...]
    test: str
    is_counted: bool
    """False for a launch guard: the choice is counted where the patched function makes it."""


class EditLines(NamedTuple):
    """Where one edit is. Under a guard a def is there more than once, and so may the edit be."""

    patch: str
    """The key of its patch."""
    label: str
    lines: tuple[int, ...]
    """The lines of the rendered file that hold its code."""
    gaps: tuple[int, ...]
    """Where it only removed whole lines: the line of the rendered file that now follows."""
    original_lines: tuple[int, ...]
    """The lines of the original that it changed or removed."""


class RenderedFile(NamedTuple):
    module: str
    path: str
    """The installed file that it stands for."""
    content: bytes
    digest: str
    """Of the content."""
    stamp: str | None
    """A digest of the installed file; None for a new module."""
    patches: tuple[str, ...] = ()
    """The keys of the patches that are live once it has run."""
    doubtful_defs: Mapping[str, str] = {}
    """For some of those, a def that the module may replace or never define. Without it the patch is not live."""
    edits: tuple[EditLines, ...] = ()
    origins: bytes = b""
    """What `original_line` gives, with 0 for None, as an array of unsigned ints. That loads faster than a tuple."""
    branches: tuple[range, ...] = ()
    """The lines that run only inside a guard."""
    guards: tuple[GuardFunction, ...] = ()
    support: tuple[str, ...] = ()
    """The modules of `kpatch.support` that it imports, by the names that it gives them."""
    changed_names: tuple[str, ...] = ()
    """The top-level names that now mean something else, apart from those of `host_only` patches."""
    guarded_names: tuple[str, ...] = ()
    """The same for those that do so only in `branches`."""

    def original_line(self, line: int) -> int | None:
        """The line of the original that one of its lines is, or replaces."""
        origins = memoryview(self.origins).cast("I")
        if not 1 <= line <= len(origins):
            return None
        return origins[line - 1] or None
