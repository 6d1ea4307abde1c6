"""`[[json]]`: sets keys in a package's JSON file, or adds one. The package sees a changed copy."""

from __future__ import annotations

import functools
import itertools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kpatch.changes.interface import Change, Context, DataFile, Read
from kpatch.changes.json_text import written_like
from kpatch.changes.json_values import (
    Json,
    KeyPath,
    change_of_type,
    is_same,
    leaves,
    merged,
    parse_json,
    spelt,
    without,
)
from kpatch.errors import AbsentError, ConflictError, DriftError, RecipeError, suggestion

if TYPE_CHECKING:
    from kpatch.recipe.model import JsonFile, Recipe
    from kpatch.sources.tracked import TrackedSources


@dataclass(frozen=True)
class JsonKeys(Change):
    label: str
    name: str
    """The file's path from the folder that holds its package."""
    path: str
    settings_text: str
    """The keys to set, as JSON."""
    removals: tuple[KeyPath, ...]
    creates: bool

    fits_in_a_diff = True

    @property
    def target(self) -> str:
        return self.name

    @property
    def settings(self) -> Json:
        return parse_json(self.settings_text)

    def applied_to(self, document: Json) -> Json:
        return merged(functools.reduce(without, self.removals, document), self.settings)

    def describe(self) -> list[str]:
        lines = [f"a new file {self.name}:" if self.creates else f"in a copy of {self.name}:"]
        lines += [f"-{spelt(path)}" for path in self.removals]
        lines += [f"+{spelt(path)} = {json.dumps(value)}" for path, value in leaves(self.settings)]
        return lines

    @classmethod
    def files(cls, changes: Sequence[JsonKeys], read: Read) -> list[DataFile]:
        groups: dict[str, list[JsonKeys]] = {}
        for change in changes:
            groups.setdefault(change.path, []).append(change)
        files = []
        for path, group in groups.items():
            for one, other in itertools.permutations(group, 2):
                _require_agreement(one, other)
            stock = b"" if group[0].creates else read(path)
            document = parse_json(stock or "{}")
            for change in group:
                document = change.applied_to(document)
            files.append(DataFile(group[0].name.partition("/")[0], path, written_like(document, stock)))
        return files


def _require_agreement(one: JsonKeys, other: JsonKeys) -> None:
    """What one sets must survive the other."""
    survivors = dict(leaves(other.applied_to(one.settings)))
    for path, value in leaves(one.settings):
        if path not in survivors or not is_same(survivors[path], value):
            raise ConflictError(
                f"two sections set {spelt(path)} in {one.name} differently:\n  {one.label}\n  {other.label}"
            )


def resolve(recipe: Recipe, context: Context) -> list[Change]:
    def resolve_section(section: JsonFile, where: str) -> Change | None:
        settings = _settings_of(section, context, where)
        path = _locate(section, context.sources, where)
        change = JsonKeys(where, section.path, path, json.dumps(settings), section.removals, section.create)
        if not context.sources.stamp(path):
            return change
        try:
            stock = parse_json(context.sources.read(path))
        except ValueError as error:
            raise DriftError(f"{where}: {path} is not valid JSON: {error}") from None
        for removal in section.removals:
            _require_removable(stock, removal, section.remains, where)
        if is_same(change.applied_to(stock), stock):
            return None
        if section.create:
            raise DriftError(f"{where}: {section.path} already exists, with other values; remove `create` to set them")
        _require_fit(functools.reduce(without, section.removals, stock), settings, (), where)
        return change

    return context.resolve_each(recipe.json_files, "json", resolve_section)


def _settings_of(section: JsonFile, context: Context, where: str) -> Json:
    settings: Json = {}
    try:
        if section.file is not None:
            origin = section.file
            settings = parse_json(context.read_beside(section.file).content)
        origin = "`set`"
        if isinstance(section.changes, str):
            settings = merged(settings, parse_json(section.changes))
        elif section.changes is not None:
            settings = merged(settings, parse_json(json.dumps(section.changes)))
    except TypeError:
        raise RecipeError(f"{where}: JSON has no dates or times; write them in quotes") from None
    except ValueError as error:
        raise RecipeError(f"{where}: {origin} is not valid JSON: {error}") from None
    return settings


def _locate(section: JsonFile, sources: TrackedSources, where: str) -> str:
    package, _, inside = section.path.partition("/")
    folder = sources.folder(package)
    if folder is None:
        if sources.has(package):
            raise DriftError(f"{where}: {package} is no folder, so it has no file {inside}")
        raise AbsentError(f"{where}: there is no package {package}")
    path = os.path.join(folder, inside)
    if not section.create and not sources.stamp(path):
        neighbours = sources.listing(os.path.dirname(path))
        advice = suggestion(os.path.basename(path), neighbours) or "; its folder is missing or empty"
        raise DriftError(f"{where}: there is no file {section.path}{advice}\n  `create = true` adds a new file")
    return path


def _require_removable(stock: Json, path: KeyPath, remains: Sequence[str], where: str) -> None:
    """A missing key may be misspelt or renamed. It counts as removed only if no unknown key stands in its object."""
    holder = stock
    for depth, key in enumerate(path, 1):
        if not isinstance(holder, dict):
            raise DriftError(f"{where}: there is no key {spelt(path[:depth])} to remove")
        if key in holder:
            holder = holder[key]
        elif depth < len(path) or not holder.keys() <= set(remains):
            raise DriftError(
                f"{where}: there is no key {spelt(path[:depth])} to remove{suggestion(key, holder)}\n"
                "  if upstream has removed it, list the keys that are left beside it in `remains`"
            )


def _require_fit(stock: Json, settings: Json, path: KeyPath, where: str) -> None:
    """A key that the reader does not know would be ignored, and half of a new entry would break it."""
    if change := change_of_type(stock, settings):
        raise DriftError(f"{where}: {spelt(path)} would change {change}; if that is meant, `remove` it as well")
    if not isinstance(stock, dict) or not isinstance(settings, dict):
        return
    by_folded_name = {key.lower(): key for key in stock}
    for key, value in settings.items():
        if key in stock:
            _require_fit(stock[key], value, (*path, key), where)
        elif key.lower() in by_folded_name:
            known = by_folded_name[key.lower()]
            raise DriftError(f"{where}: there is no key {spelt((*path, key))}; did you mean {known!r}?")
        elif lacking := _lacking_keys(value, list(stock.values())):
            raise DriftError(
                f"{where}: there is no entry {spelt((*path, key))}, and as a new one it lacks {', '.join(lacking)}"
            )


def _lacking_keys(entry: Json, siblings: list[Json]) -> list[str]:
    """The keys that all siblings have and a new entry lacks, if those are most of them."""
    objects = [sibling for sibling in siblings if isinstance(sibling, dict)]
    if not isinstance(entry, dict) or not objects or len(objects) < len(siblings):
        return []
    shared = [key for key in objects[0] if all(key in sibling for sibling in objects)]
    lacking = [key for key in shared if key not in entry]
    has_keys_of_its_own = not entry.keys() <= set(shared)
    if has_keys_of_its_own or 2 * len(lacking) < len(shared):
        return []
    return lacking
