"""The recipe format. The reader and the JSON Schema are both derived from these classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from kpatch.recipe.check import Check
from kpatch.recipe.keys import Guard, Row, key
from kpatch.recipe.moe import MoeRule


@dataclass(frozen=True)
class Search:
    """Where to look, and for what."""

    scope: str | None = key("A def or class nested at any depth; dotted to tell two apart.", None, name="in")
    find: str | None = key("Python with holes. Without it, an edit acts on the whole def or module.", None)
    within: str | None = key("Count only matches inside a match of this pattern.", None)
    follows: str | None = key("Count only matches that are, or are inside, what comes right after this pattern.", None)
    position: Literal["first", "last"] | None = key("Count only matches at this end of their block or list.", None)


@dataclass(frozen=True)
class Evidence(Search):
    """Code whose presence shows that upstream already has a change."""

    count: int | None = key("How many matches there must be; by default, any number but zero.", None)
    module: str | None = key("The module to look in, if not the patch's own. Its `function` is then ignored.", None)
    depth: int | None = key("How many blocks of its def, such as an `if` or a loop, must hold each match.", None)


@dataclass(frozen=True)
class Edit(Search):
    """One change to source text."""

    replace: str | None = key("What takes the place of the match.", None)
    before: str | None = key("What goes before the match.", None)
    after: str | None = key("What goes after the match.", None)
    delete: bool = key("Remove the match.", False)
    body: str | None = key("A new body for the def.", None)
    count: int = key("How many matches there must be.", 1)
    nth: int | None = key("Edit only this one of the matches, counted from 1.", None)
    depth: int | None = key("How many blocks of its def, such as an `if` or a loop, must hold each match.", None)
    signatures: tuple[str, ...] = key("The parameters that new positional arguments are meant for: f(_, _, tile).", ())
    upstream: tuple[Evidence, ...] = key("If all hold, upstream has this edit. `find` defaults to the new code.", ())
    unless: tuple[Search, ...] = key("If one matches, upstream has its own version of this edit, which is drift.", ())


@dataclass(frozen=True)
class Alternative:
    """The edits for one generation of the source."""

    name: str | None = key("What to call it in messages.", None)
    revision: str | None = key("The commit that it was written for, from which `rebase` can start.", None)
    module: str | None = key("Overrides the patch's module.", None)
    function: str | None = key("Overrides the patch's function. An empty string means the whole module.", None)
    when: Guard | None = key("Overrides the patch's guard.", None)
    clears: tuple[str, ...] | None = key("Overrides the patch's caches.", None)
    edits: tuple[Edit, ...] = key("Edits that are made along with the patch's own.", (), name="edit")
    upstream: tuple[Evidence, ...] = key("If all of these hold, the patch is not needed.", ())


@dataclass(frozen=True)
class LaunchSection:
    """A guard on the function that calls the patched one."""

    function: str = key("Its full dotted name.")
    when: Guard = key("A table of conditions on its arguments, or a Python expression.")


@dataclass(frozen=True)
class Patch:
    """Changes to one module, or to one function in it."""

    module: str = key("The module's dotted name.")
    function: str | None = key("A function in it, or Class.method.", None)
    when: Guard | None = key("A table of conditions on the function's arguments, or a Python expression.", None)
    launch: LaunchSection | None = key("A second guard, on the public wrapper that calls the function.", None)
    clears: tuple[str, ...] = key("Dotted names of caches above the function.", ())
    host_only: bool = key("The code has no part in building a FlyDSL kernel, so FlyDSL's cache stays valid.", False)
    edits: tuple[Edit, ...] = key("Edits; all are matched against the unpatched text.", (), name="edit")
    alternatives: tuple[Alternative, ...] = key("Tried in order.", (), name="alternative")
    upstream: tuple[Evidence, ...] = key("If all of these hold, the patch is not needed.", ())
    wrap: str | None = key("file.py:name of a function that is called as name(original, *args, **kwargs).", None)
    transformer: str | None = key("file.py:name of a libcst transformer class.", None)
    create: str | None = key("The source of a module that does not exist yet.", None)
    package: bool = key("With `create`: the new module is a package.", False)
    unchecked: tuple[str, ...] = key("Names that are exempt from the checks for undefined names and calls.", ())


@dataclass(frozen=True)
class Table:
    """Changes to one of aiter's tuned CSVs."""

    name: str = key("The CSV's name, such as tuned_fmoe.")
    common: Row | None = key("Cells that all of `rows`, `file` and `nearest` share.", None)
    rows: tuple[Row, ...] = key("Rows to add, or to update by their key columns.", ())
    file: str | None = key("A CSV beside the recipe with more such rows.", None)
    nearest: tuple[Row, ...] = key("Shapes to add, each as a copy of the nearest row.", ())
    where: Guard | None = key("Selects the rows that `set` changes.", None)
    changes: Row | None = key("New cell values for the rows that `where` selects.", None, name="set")


@dataclass(frozen=True)
class JsonFile:
    """Changes to a JSON file of a package, or a new one."""

    path: str = key("The file, beginning with its package's folder, such as aiter/ops/triton/configs/x.json.")
    changes: dict[str, Any] | str | None = key("Keys to set, as a table or as JSON text.", None, name="set")
    file: str | None = key("A JSON file beside the recipe with keys to set.", None)
    removals: tuple[tuple[str, ...], ...] = key("Keys to remove, each as its path of keys.", (), name="remove")
    remains: tuple[str, ...] = key("If only these keys stand where one to remove is missing, upstream removed it.", ())
    create: bool = key("The package has no such file, and gets one.", False)


@dataclass(frozen=True)
class Setting:
    """An environment variable."""

    name: str = key("The variable.")
    value: str | int = key("Its value.")
    target: str = key("The package that reads it.", "aiter")
    upstream: tuple[Evidence, ...] = key("If all of these hold, the setting is not needed.", ())


@dataclass(frozen=True)
class Recipe:
    """A kpatch recipe."""

    summary: str = key("One line on what it does.", "")
    revision: str | None = key("The commit that it was written for, from which `rebase` starts.", None)
    include: tuple[str, ...] = key("Other recipes to apply with this one, by name or path.", ())
    patches: tuple[Patch, ...] = key("Changes to Python modules.", (), name="patch")
    tables: tuple[Table, ...] = key("Changes to aiter's tuned tables.", (), name="table")
    json_files: tuple[JsonFile, ...] = key("Changes to JSON files of a package.", (), name="json")
    moe_rules: tuple[MoeRule, ...] = key("Dispatch rules for aiter's fused MoE.", (), name="moe")
    settings: tuple[Setting, ...] = key("Environment variables.", (), name="env")
    check: Check | tuple[Check, ...] | None = key("How `verify` tests the recipe.", None)
