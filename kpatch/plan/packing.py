"""Turns a bundle into the form that an export holds."""

from __future__ import annotations

import difflib
import os
from collections.abc import Sequence

from kpatch.changes.interface import DataFile
from kpatch.plan.bundle import Bundle, Part
from kpatch.plan.model import Plan
from kpatch.plan.portable import At, Changed, Copied, Portable, converted, home_of
from kpatch.rewrite.rendered import RenderedFile
from kpatch.sources.folders import Sources


def portable_of(plans: Sequence[Plan], bundle: Bundle, sources: Sources) -> Portable:
    homes = _Homes(bundle, sources)
    stamps: dict[str, str | None] = {file.path: None for file in bundle.files if file.stamp is None}
    listings = {}
    variables = {}
    for plan in plans:
        for (question, subject), answer in plan.answers.items():
            # Where a file was looked for in vain outside the packages, another layout may well have it.
            if question == "stamp" and (answer or homes.holds(subject)):
                stamps[subject] = sources.stamp(subject)
            elif question == "listing" and homes.holds(subject):
                listings[subject] = sorted(sources.listing(subject))
            elif question == "variable":
                variables[subject] = sources.variable(subject)
    changed = [_changed(file, sources) for file in bundle.files]
    changed += [_changed(file, sources) for file in bundle.data]
    parts = tuple(map(_without_text, bundle.parts))
    portable = Portable(changed, parts, bundle.modules, stamps, listings, variables)
    return converted(portable, str, homes.placed)


def _changed(file: RenderedFile | DataFile, sources: Sources) -> Changed:
    original = sources.read(file.path) if sources.is_file(file.path) else b""
    old, new = original.splitlines(keepends=True), file.content.splitlines(keepends=True)
    if isinstance(file, RenderedFile):
        origins = [file.original_line(number) for number in range(1, len(new) + 1)]
        file = file._replace(digest="", edits=(), origins=b"")  # Only `verify` needs the last two.
    else:
        origins = _origins_by_comparison(old, new)
    return Changed(file._replace(content=b""), _pieces(old, new, origins))


def _origins_by_comparison(old: Sequence[bytes], new: Sequence[bytes]) -> list[int | None]:
    origins: list[int | None] = [None] * len(new)
    for old_start, new_start, size in difflib.SequenceMatcher(None, old, new).get_matching_blocks():
        origins[new_start : new_start + size] = range(old_start + 1, old_start + size + 1)
    return origins


def _pieces(old: Sequence[bytes], new: Sequence[bytes], origins: Sequence[int | None]) -> list[Copied | bytes]:
    """The new lines, as stretches of the old ones and the text in between. Each has the number of the line it was."""
    pieces: list[Copied | bytes] = []
    for line, origin in zip(new, origins):
        last = pieces[-1] if pieces else None
        if isinstance(last, Copied) and _line_after(last, old) == line:
            pieces[-1] = last._replace(last=last.last + 1)
        elif copied := _as_copied(line, origin, old):
            pieces.append(copied)
        elif isinstance(last, bytes):
            pieces[-1] = last + line
        else:
            pieces.append(line)
    return pieces


def _line_after(copied: Copied, old: Sequence[bytes]) -> bytes:
    return copied._replace(first=copied.last + 1, last=copied.last + 1).taken_from(old)


def _as_copied(line: bytes, origin: int | None, old: Sequence[bytes]) -> Copied | None:
    if origin is None or origin > len(old) or not line.strip():
        return None
    indent = line.removesuffix(old[origin - 1])
    return None if indent.strip() else Copied(origin, origin, indent)


def _without_text(part: Part) -> Part:
    """Without what the files have, and with only the file names of recipes."""
    patches = []
    for patch in part.patches:
        if patch.wrapper:
            patch = patch._replace(wrapper=patch.wrapper._replace(content=b""))
        patches.append(patch._replace(splices=(), recipe=os.path.basename(patch.recipe)))
    includers = tuple(map(os.path.basename, part.includers))
    return part._replace(path=os.path.basename(part.path), includers=includers, patches=tuple(patches))


class _Homes:
    """The folders or files of the top-level packages that a bundle concerns."""

    def __init__(self, bundle: Bundle, sources: Sources) -> None:
        packages = [module.partition(".")[0] for module in bundle.modules]
        if "aiter" in packages:
            packages.append("csrc")
        self._packages: dict[str, str] = {}
        for package in dict.fromkeys(packages):
            if home := home_of(package, sources):
                self._packages[home] = package
        self._rendered = {file.path for file in bundle.files}

    def holds(self, path: str) -> bool:
        return isinstance(self.placed(path), At)

    def placed(self, text: str) -> At | str:
        """A path as it is found from a package. Any other text is returned as it is."""
        for home, package in self._packages.items():
            if text == home or text.startswith(home + os.sep):
                return At(package, os.path.relpath(text, home))
        if text in self._rendered:  # The file of a wrapper, beside a module that is in no package
            for home, package in self._packages.items():
                if os.path.dirname(home) == os.path.dirname(text):
                    return At(package, os.path.relpath(text, home))
        return text
