"""Adds to a recipe's TOML while keeping what the author typed, comments above all."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from kpatch.recipe import writer
from kpatch.recipe.model import Alternative

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_STRING_OR_COMMENT = re.compile(
    r"""\#.* | '{3}[\s\S]*?'{3,5} | "{3}(?:\\[\s\S]|[^\\])*?"{3,5} | '[^'\n]*' | "(?:\\.|[^"\\\n])*" """, re.VERBOSE
)
_PATCH = ("patch",)
_EDIT = ("patch", "edit")
_ALTERNATIVE = ("patch", "alternative")


@dataclass(eq=False)
class _TomlEntry:
    """A header, or a key with its value."""

    above: str
    """The comments and blank lines before it."""
    text: str

    @property
    def is_header(self) -> bool:
        return self.text.lstrip().startswith("[")

    @property
    def keys(self) -> tuple[str, ...]:
        """A header's path."""
        keys: list[str] = []
        level = tomllib.loads(self.text)
        while isinstance(level, dict) and level:
            ((key, level),) = level.items()
            keys.append(key)
        return tuple(keys)


@dataclass(eq=False)
class _Section:
    header: _TomlEntry
    entries: list[_TomlEntry] = field(default_factory=list)

    @property
    def path(self) -> tuple[str, ...]:
        return self.header.keys

    def take(self, key: str) -> _TomlEntry | None:
        """Remove a key's entry, and return it."""
        for entry in self.entries:
            if key in tomllib.loads(entry.text):
                self.entries.remove(entry)
                return entry
        return None

    def __str__(self) -> str:
        return "".join(entry.above + entry.text for entry in (self.header, *self.entries))


class RecipeText:
    """The text must be a valid recipe, with plain line ends. Patches are counted from 0."""

    def __init__(self, text: str) -> None:
        self._sections = _sections_of(text)
        self._sections += _expanded(self._sections[0], _PATCH)

    def __str__(self) -> str:
        return "".join(map(str, self._sections))

    def add_alternative(self, patch: int, alternative: Alternative) -> None:
        """After all others."""
        self._expand(patch, _ALTERNATIVE)
        position = self._sections.index(self._of_patch(patch)[-1]) + 1
        self._sections[position:position] = _written(writer.as_table(alternative), _ALTERNATIVE)

    def make_edits_an_alternative(self, patch: int, name: str, revision: str) -> None:
        """For a patch that has no alternative yet."""
        own, *below = self._of_patch(patch)
        (alternative,) = _written({"name": name, "revision": revision}, _ALTERNATIVE)
        if inline := own.take("edit"):
            alternative.entries.append(inline)
        position = self._sections.index(below[-1] if below else own) + 1
        edits = [section for section in below if section.path[:2] == _EDIT]
        self._sections[position:position] = [alternative, *map(_moved_to_alternative, edits)]
        self._remove(edits)

    def hand_edits_to_alternatives(self, patch: int) -> None:
        """Copy the edits that a patch's alternatives share into each of them that has edits."""
        self._expand(patch, _EDIT)
        self._expand(patch, _ALTERNATIVE)
        shared = [section for section in self._of_patch(patch) if section.path[:2] == _EDIT]
        self._remove(shared)
        for alternative in [section for section in self._of_patch(patch) if section.path == _ALTERNATIVE]:
            position = self._sections.index(alternative) + 1
            self._sections[position:position] = _expanded(alternative, (*_ALTERNATIVE, "edit"))
            below = list(self._below(alternative))
            if any(section.path == (*_ALTERNATIVE, "edit") for section in below):
                self._sections[position:position] = map(_moved_to_alternative, shared)

    def _of_patch(self, patch: int) -> list[_Section]:
        own = [section for section in self._sections if section.path == _PATCH][patch]
        return [own, *self._below(own)]

    def _below(self, outer: _Section) -> Iterator[_Section]:
        """Other sections may stand between a table and those that belong to it."""
        depth = len(outer.path)
        for section in self._sections[self._sections.index(outer) + 1 :]:
            if section.path == outer.path or section.path == _PATCH:
                return
            if section.path[:depth] == outer.path:
                yield section

    def _expand(self, patch: int, path: tuple[str, ...]) -> None:
        sections = self._of_patch(patch)
        position = self._sections.index(sections[-1]) + 1
        self._sections[position:position] = _expanded(sections[0], path)

    def _remove(self, unwanted: list[_Section]) -> None:
        self._sections = [section for section in self._sections if section not in unwanted]


def _sections_of(text: str) -> list[_Section]:
    """The first has no header, and holds the keys at the top."""
    text = text.removesuffix("\n") + "\n"
    masked = _STRING_OR_COMMENT.sub(_blanked_out, text)
    sections = [_Section(_TomlEntry("", ""))]
    above = ""
    start = depth = 0
    for line in re.finditer(r".*\n", masked):
        depth += line[0].count("[") + line[0].count("{")
        depth -= line[0].count("]") + line[0].count("}")
        if depth:
            continue
        if masked[start : line.end()].strip():
            entry = _TomlEntry(above, text[start : line.end()])
            above = ""
            if entry.is_header:
                sections.append(_Section(entry))
            else:
                sections[-1].entries.append(entry)
        else:
            above += text[start : line.end()]
        start = line.end()
    sections[-1].entries.append(_TomlEntry(above, ""))
    return sections


def _blanked_out(string_or_comment: re.Match[str]) -> str:
    filler = " " if string_or_comment[0].startswith("#") else '"'
    return filler * len(string_or_comment[0])


def _written(table: dict[str, object], path: tuple[str, ...]) -> list[_Section]:
    return _sections_of(writer.section(table, path))[1:]


def _expanded(section: _Section, path: tuple[str, ...]) -> list[_Section]:
    """An inline list of tables cannot be added to. Take it out of a section, as sections under its comments."""
    entry = section.take(path[-1])
    if entry is None:
        return []
    sections = []
    for table in tomllib.loads(entry.text)[path[-1]]:
        sections += _written(table, path)
    comments = [found for found in _STRING_OR_COMMENT.findall(entry.above + entry.text) if found.startswith("#")]
    for first in sections[:1]:
        first.header.above += "".join(f"{comment}\n" for comment in comments)
    return sections


def _moved_to_alternative(edit: _Section) -> _Section:
    moved = copy.deepcopy(edit)
    moved.header.text = re.sub(r"""(patch["']?\s*\.)""", r"\1alternative.", moved.header.text, count=1)
    return moved
