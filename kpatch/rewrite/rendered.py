"""A module with its patches, as the text that Python imports. It is plain data, and needs no parser."""

from typing import NamedTuple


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
    stamp: str | None
    """A digest of the installed file; None for a new module."""
    patches: tuple[str, ...] = ()
    """The keys of the patches that are live once it runs."""
    edits: tuple[EditLines, ...] = ()
    origins: tuple[int, ...] = ()
    """For each of its lines, the line of the original that it is or that it replaces; 0 for a new one."""
    branches: tuple[range, ...] = ()
    """The lines that run only inside a guard."""
    guards: tuple[tuple[str, str], ...] = ()
    """The name of each guard's function, with the key of its patch."""

    def original_line(self, line: int) -> int | None:
        if not 1 <= line <= len(self.origins):
            return None
        return self.origins[line - 1] or None
