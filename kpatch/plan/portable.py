"""A bundle in the form that an export holds it: with no path of this machine, and no unchanged line of any file."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

from kpatch import cache
from kpatch.changes.interface import DataFile
from kpatch.errors import AbsentError, DriftError
from kpatch.plan.bundle import Bundle, Part
from kpatch.rewrite.rendered import RenderedFile
from kpatch.sources.folders import Sources

T = TypeVar("T")
Old = TypeVar("Old")


class At(NamedTuple):
    """A path, given from the folder or the file of a top-level package, wherever that is installed."""

    package: str
    path: str


class Copied(NamedTuple):
    """Lines of the installed file, counted from 1."""

    first: int
    last: int
    indent: bytes = b""
    """What is put ahead of each that is not blank."""

    def taken_from(self, original: Sequence[bytes]) -> bytes:
        lines = []
        for line in original[self.first - 1 : self.last]:
            lines.append(self.indent + line if line.strip() else line)
        return b"".join(lines)


class Changed(NamedTuple):
    file: RenderedFile | DataFile
    """Without its content, or the digest of that."""
    pieces: list[Copied | bytes]

    def content(self, original: bytes) -> bytes:
        lines = original.splitlines(keepends=True)
        parts = []
        for piece in self.pieces:
            parts.append(piece.taken_from(lines) if isinstance(piece, Copied) else piece)
        return b"".join(parts)


class Portable(NamedTuple):
    """Wherever a path would be, it has an `At`."""

    changed: list[Changed]
    parts: tuple[Part, ...]
    modules: tuple[str, ...]
    stamps: Mapping[str, str | None]
    """Each file that the recipes were matched against, with its digest."""
    listings: Mapping[str, list[str]] = {}
    variables: Mapping[str, str | None] = {}
    can_patch_late: bool = True

    def bundle(self, sources: Sources) -> Bundle:
        """Raises unless the sources are those that it was made for."""
        placed = converted(self, At, lambda place: _path_of(place, sources))
        for difference in placed._differences(sources):
            recipes = ", ".join(part.name for part in self.parts if not part.includers)
            raise DriftError(
                f"the export of {recipes} {difference}\n"
                "  nothing was changed; export it again, against what is installed here"
            )
        modules, data = [], []
        for changed in placed.changed:
            file = changed.file
            original = sources.read(file.path) if sources.is_file(file.path) else b""
            content = changed.content(original)
            if isinstance(file, RenderedFile):
                modules.append(file._replace(content=content, digest=cache.digest(content)))
            else:
                data.append(file._replace(content=content))
        return Bundle(placed.parts, tuple(modules), tuple(data), placed.modules)

    def _differences(self, sources: Sources) -> Iterator[str]:
        for path, stamp in self.stamps.items():
            found = sources.stamp(path)
            if found is None and stamp:
                yield f"needs {path}, which is not there; it has moved, or is only a .pyc or inside a zip"
            elif found != stamp:
                yield f"was made for another version of {path}"
        for folder, names in self.listings.items():
            if sorted(sources.listing(folder)) != names:
                yield f"was made for another version of {folder}"
        for name, value in self.variables.items():
            if sources.variable(name) != value:
                yield f"was made for another value of ${name}"


def home_of(package: str, sources: Sources) -> str | None:
    return sources.folder(package) or sources.find(package)


def _path_of(place: At, sources: Sources) -> str:
    home = home_of(place.package, sources)
    if home is None:
        raise AbsentError(f"this export patches {place.package}, which this Python cannot find")
    return os.path.normpath(os.path.join(home, place.path))


def converted(value: T, kind: type[Old], convert: Callable[[Old], object]) -> T:
    """A copy of plain data, with every value of one class converted."""

    def visit(each: object) -> object:
        if isinstance(each, kind):
            return convert(each)
        if (fields := fields_of(each)) is not None:
            return type(each)(**{name: visit(field) for name, field in fields.items()})
        if isinstance(each, dict):
            return {visit(key): visit(item) for key, item in each.items()}
        if isinstance(each, (tuple, list, set, frozenset)):
            return type(each)(map(visit, each))
        return each

    return cast("T", visit(value))


def fields_of(record: object) -> dict[str, object] | None:
    """None unless it is a dataclass or a named tuple."""
    names = getattr(record, "_fields", None)
    if dataclasses.is_dataclass(record):
        names = [field.name for field in dataclasses.fields(record)]
    if names is None:
        return None
    return {name: getattr(record, name) for name in names}
