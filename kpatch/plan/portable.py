"""A bundle in the form that an export holds it: with no path of this machine, and each file as a diff."""

from __future__ import annotations

import dataclasses
import io
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kpatch.changes.interface import DataFile
from kpatch.errors import AbsentError, DriftError
from kpatch.plan.bundle import Bundle, Part
from kpatch.rewrite.rendered import RenderedFile
from kpatch.sources.folders import Sources

_HUNK_HEADER = re.compile(rb"@@ -(\d+)(?:,(\d+))? ")


class At(NamedTuple):
    """A path, given from the folder or the file of a top-level package, wherever that is installed."""

    package: str
    path: str


class Changed(NamedTuple):
    file: RenderedFile | DataFile
    """Without its content."""
    diff: bytes


class Portable(NamedTuple):
    """Wherever a path would be, it has an `At`."""

    changed: tuple[Changed, ...]
    parts: tuple[Part, ...]
    stamps: tuple[tuple[Any, str | None], ...]
    """Each file that the recipes were matched against, with its digest."""
    listings: tuple[tuple[Any, tuple[str, ...]], ...]
    variables: tuple[tuple[str, str | None], ...]
    modules: tuple[str, ...]

    def bundle(self, sources: Sources) -> Bundle:
        """Raises unless the sources are those that it was made for."""
        placed: Portable = converted(self, At, lambda place: _path_of(place, sources))
        placed._require_same(sources)
        files = []
        for file, diff in placed.changed:
            original = sources.read(file.path) if sources.is_file(file.path) else b""
            files.append(file._replace(content=patched(original, diff)))
        modules = tuple(file for file in files if isinstance(file, RenderedFile))
        data = tuple(file for file in files if isinstance(file, DataFile))
        return Bundle(placed.parts, modules, data, placed.modules)

    def _require_same(self, sources: Sources) -> None:
        others = [path for path, stamp in self.stamps if sources.stamp(path) != stamp]
        others += [folder for folder, names in self.listings if tuple(sorted(sources.listing(folder))) != names]
        others += [f"${name}" for name, value in self.variables if sources.variable(name) != value]
        if others:
            recipes = ", ".join(part.name for part in self.parts if not part.includers)
            raise DriftError(
                f"the export of {recipes} was made for another version of {others[0]}\n"
                "  nothing was changed; export it again, against what is installed here"
            )


def home_of(package: str, sources: Sources) -> str | None:
    return sources.folder(package) or sources.find(package)


def _path_of(place: At, sources: Sources) -> str:
    home = home_of(place.package, sources)
    if home is None:
        raise AbsentError(f"this export patches {place.package}, which this Python cannot find")
    return os.path.normpath(os.path.join(home, place.path))


def converted(value: Any, kind: type, convert: Callable[[Any], object]) -> Any:
    """A copy of plain data, with every value of one class converted."""

    def visit(each: Any) -> Any:
        if isinstance(each, kind):
            return convert(each)
        if dataclasses.is_dataclass(each) and not isinstance(each, type):
            return dataclasses.replace(each, **{name: visit(field) for name, field in fields_of(each).items()})
        if isinstance(each, dict):
            return {visit(key): visit(item) for key, item in each.items()}
        if hasattr(each, "_make"):
            return each._make(map(visit, each))
        if isinstance(each, (tuple, list, set, frozenset)):
            return type(each)(map(visit, each))
        return each

    return visit(value)


def fields_of(record: Any) -> dict[str, Any]:
    """Of a dataclass or a named tuple."""
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return record._asdict()


def patched(original: bytes, diff: bytes) -> bytes:
    """The content after a unified diff that is known to fit it."""
    old = io.BytesIO(original).readlines()
    new: list[bytes] = []
    position = 0
    sign = b""
    for line in io.BytesIO(diff):
        header = _HUNK_HEADER.match(line)
        if header:
            first = int(header[1]) if header[2] == b"0" else int(header[1]) - 1
            new += old[position:first]
            position = first
        elif line.startswith(b"\\"):  # "No newline at end of file", of the line before
            if sign != b"-":
                new[-1] = new[-1].removesuffix(b"\n")
        else:
            sign = line[:1]
            if sign != b"-":
                new.append(line[1:])
            if sign != b"+":
                position += 1
    return b"".join([*new, *old[position:]])
