"""The rules of the format that span several keys."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

from kpatch.recipe.check import validate_checks
from kpatch.recipe.keys import require
from kpatch.recipe.model import Alternative, Edit, Evidence, JsonFile, Patch, Recipe, Setting, Table
from kpatch.recipe.moe import validate_moe_rule

MAX_EDITS = 2000

T = TypeVar("T")


def numbered(items: Iterable[T], where: str, noun: str) -> Iterator[tuple[T, str]]:
    """Each item with its place, as messages give it."""
    for number, item in enumerate(items, 1):
        yield item, f"{where}, {noun} {number}"


def variants(patch: Patch, where: str) -> list[tuple[Patch | Alternative, str]]:
    return [(patch, where), *numbered(patch.alternatives, where, "alternative")]


def edits_of(patch: Patch) -> list[Edit]:
    """Its own, and those of all its alternatives."""
    edits = list(patch.edits)
    for alternative in patch.alternatives:
        edits += alternative.edits
    return edits


def function_of(part: Patch | Alternative, patch: Patch) -> str | None:
    """The function that a patch's own edits, or those of an alternative, are made in."""
    if part.function is None:
        return patch.function
    return part.function or None


def check_rules(recipe: Recipe, where: str) -> None:
    parts = (recipe.include, recipe.patches, recipe.tables, recipe.json_files, recipe.moe_rules, recipe.settings)
    sections = "[[patch]], [[table]], [[json]], [[moe]], [[env]]"
    require(any(parts), where, f"it changes nothing; add a {sections} or `include`")
    edits = sum(len(edits_of(patch)) for patch in recipe.patches)
    require(edits <= MAX_EDITS, where, f"it has {edits} edits, and the limit is {MAX_EDITS}")
    for patch, place in numbered(recipe.patches, where, "patch"):
        _check_patch(patch, place)
    for table, place in numbered(recipe.tables, where, "table"):
        _check_table(table, place)
    for section, place in numbered(recipe.json_files, where, "json"):
        _check_json(section, place)
    for rule, place in numbered(recipe.moe_rules, where, "moe"):
        validate_moe_rule(rule, place)
    for setting, place in numbered(recipe.settings, where, "env"):
        _check_setting(setting, place)
    validate_checks(recipe.check, where)


def _check_setting(setting: Setting, where: str) -> None:
    require(re.fullmatch(r"[A-Za-z_]\w*", setting.name), where, f"{setting.name!r} is not a variable's name")
    require("\0" not in str(setting.value), where, "a value cannot hold a NUL character")
    _check_names(where, setting.target)
    _check_evidence(setting.upstream, where)
    require(all(test.module for test in setting.upstream), where, "each `upstream` test needs a `module`")


def _is_exactly_one(options: Iterable[object]) -> bool:
    return len(list(filter(None, options))) == 1


def _check_names(where: str, *names: str | None) -> None:
    for name in names:
        is_dotted = name is None or re.fullmatch(r"[\w-]+(\.[\w-]+)*", name)
        require(is_dotted, where, f"{name!r} is not a dotted name such as 'pkg.kernels.gemm'")


def _check_patch(patch: Patch, where: str) -> None:
    _check_names(where, patch.module, patch.function)
    if patch.launch:
        _check_names(where, patch.launch.function)
    changes = [patch.edits or patch.alternatives, patch.wrap, patch.transformer, patch.create is not None]
    require(_is_exactly_one(changes), where, "it needs exactly one of `edit`, `wrap`, `transformer` and `create`")
    require(patch.create is None or not patch.function, where, "`create` makes a module, so it takes no `function`")
    require(patch.create is not None or not patch.package, where, "`package` goes with `create`")
    if patch.when is not None or patch.launch or patch.wrap:
        require(patch.function, where, "`when`, `launch` and `wrap` need a `function`")
    for reference in filter(None, (patch.wrap, patch.transformer)):
        require(re.fullmatch(r".+\.py:\w+", reference), where, f"{reference!r} must look like 'file.py:name'")
    for part, place in variants(patch, where):
        _check_names(place, part.module, part.function or None, *(part.clears or ()))
        _check_evidence(part.upstream, place)
        for edit, edit_place in numbered(part.edits, place, "edit"):
            _check_edit(edit, edit_place, in_function=bool(function_of(part, patch)))
    for alternative, place in numbered(patch.alternatives, where, "alternative"):
        require(alternative.edits or alternative.upstream, place, "it needs an `edit` or an `upstream` test")
        if alternative.edits and (alternative.when is not None or patch.when is not None or patch.launch):
            require(function_of(alternative, patch), place, "`when` and `launch` need a `function`")
    if patch.alternatives:
        require(any(part.edits for part in patch.alternatives), where, "no alternative has an `edit`")


def _check_edit(edit: Edit, where: str, in_function: bool) -> None:
    _check_names(where, edit.scope)
    inserts = edit.before is not None or edit.after is not None
    actions = [edit.replace is not None, inserts, edit.delete, edit.body is not None]
    require(_is_exactly_one(actions), where, "it needs exactly one of `replace`, `before`/`after`, `delete` and `body`")
    require(edit.count >= 1, where, "`count` must be at least 1")
    require(edit.nth is None or 1 <= edit.nth <= edit.count, where, "`nth` must be from 1 to `count`")
    narrows = edit.within or edit.follows or edit.position
    require(edit.find is not None or not narrows, where, "`within`, `follows` and `position` narrow down a `find`")
    require(edit.body is None or edit.find is None, where, "`body` replaces a def's whole body, so it takes no `find`")
    require(edit.find is not None or edit.scope or in_function or inserts, where, "it needs a `find` or an `in`")
    require(edit.depth is None or edit.find is not None, where, "`depth` goes with `find`")
    require((edit.depth or 0) >= 0, where, "`depth` cannot be negative")
    for signature in edit.signatures:
        is_valid = re.fullmatch(r"\w+\(\s*\w+(\s*,\s*\w+)*\s*\)", signature)
        require(is_valid, where, f"{signature!r} is not a signature such as 'store(_, _, width)'")
    _check_evidence(edit.upstream, where, needs_find=edit.delete)
    for wanted, place in numbered(edit.unless, where, "unless"):
        _check_names(place, wanted.scope)
        require(wanted.find is not None, place, "the key 'find' is missing")


def _check_evidence(tests: tuple[Evidence, ...], where: str, needs_find: bool = True) -> None:
    for test, place in numbered(tests, where, "upstream"):
        _check_names(place, test.scope, test.module)
        require(test.find is not None or not needs_find, place, "the key 'find' is missing")
        require(test.count is None or test.count >= 0, place, "`count` cannot be negative")
        require((test.depth or 0) >= 0, place, "`depth` cannot be negative")
    proves_something = not tests or any(test.count != 0 for test in tests)
    require(proves_something, where, "missing code may just have moved, so one `upstream` test must find something")


def _check_table(table: Table, where: str) -> None:
    require((table.where is None) == (not table.changes), where, "`where` and `set` go together")
    changes = (table.rows, table.file, table.nearest, table.changes)
    require(any(changes), where, "it needs `rows`, `file`, `nearest`, or `where` with `set`")


def _check_json(section: JsonFile, where: str) -> None:
    package, *inside = section.path.split("/")
    is_in_package = package.isidentifier() and inside and not {"", ".", ".."} & set(inside)
    is_path = is_in_package and section.path.isprintable() and section.path.lower().endswith(".json")
    require(is_path, where, f"{section.path!r} is not a path such as 'pkg/configs/gemm.json'")
    has_settings = section.changes is not None or section.file is not None
    require(has_settings or section.removals, where, "it needs `set`, `file` or `remove`")
    require(all(section.removals), where, "each item of `remove` is a list of keys, and cannot be empty")
    require(not (section.create and section.removals), where, "a new file has nothing to `remove`")
    require(section.removals or not section.remains, where, "`remains` goes with `remove`")
