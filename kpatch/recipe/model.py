"""The recipe format. The reader and the JSON Schema are both derived from these classes."""

from __future__ import annotations

from dataclasses import MISSING, dataclass, field
from typing import Any, Literal

Guard = str | dict[str, Any]
Row = dict[str, str | int | float | bool]


def key(doc: str, default: Any = MISSING, *, name: str | None = None) -> Any:
    """A TOML key. `name` is its spelling, where that differs from the field's."""
    return field(default=default, metadata={"doc": doc, "name": name})


@dataclass(frozen=True)
class Search:
    """Where to look, and for what."""

    scope: str | None = key("A def or class nested at any depth; dotted to tell two apart.", None, name="in")
    find: str | None = key("Python with holes. Without it, an edit acts on the whole def or module.", None)
    within: str | None = key("Count only matches inside a match of this pattern.", None)
    follows: str | None = key("Count only matches that are, or are inside, what comes right after this pattern.", None)
    position: Literal["first", "last"] | None = key("Count only matches at this end of their block or list.", None)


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


@dataclass(frozen=True)
class Evidence(Search):
    """Code whose presence shows that upstream already has a change."""

    count: int | None = key("How many matches there must be; by default, any number but zero.", None)
    module: str | None = key("The module to look in, if not the patch's own. Its `function` is then ignored.", None)


@dataclass(frozen=True)
class Alternative:
    """The edits for one generation of the source."""

    name: str | None = key("What to call it in messages.", None)
    module: str | None = key("Overrides the patch's module.", None)
    function: str | None = key("Overrides the patch's function.", None)
    clears: tuple[str, ...] | None = key("Overrides the patch's caches.", None)
    edits: tuple[Edit, ...] = key("Edits that are made along with the patch's own.", (), name="edit")
    upstream: tuple[Evidence, ...] = key("If all of these hold, the patch is not needed.", ())


@dataclass(frozen=True)
class Launch:
    """A guard on the function that calls the patched one."""

    function: str = key("Its full dotted name.")
    when: Guard = key("A table of conditions on its arguments, or a Python expression.")


@dataclass(frozen=True)
class Patch:
    """Changes to one module, or to one function in it."""

    module: str = key("The module's dotted name.")
    function: str | None = key("A function in it, or Class.method.", None)
    when: Guard | None = key("A table of conditions on the function's arguments, or a Python expression.", None)
    launch: Launch | None = key("A second guard, on the public wrapper that calls the function.", None)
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
class MoeRule:
    """What aiter's fused MoE runs for some shapes. The first rule that holds decides."""

    when: Guard = key("Conditions on the arguments of get_2stage_cfgs, where `token` is the padded count.")
    backend: Literal["ck", "cktile"] = key("The library for stage 1, and for stage 2 unless `kernel2` is FlyDSL's.")
    mxfp4: bool = key("Hold only for shuffled MXFP4 with SiLU, in the usual gate and up layout.", False)
    block_m: int = key("Rows per sorted block; by default, as aiter chose.", 0)
    max_block_m: int = key("A limit on aiter's own choice of `block_m`.", 0)
    kernel1: str = key("The stage-1 kernel of `ck`; by default CK chooses.", "")
    kernel2: str = key("The stage-2 kernel of `ck`, or a name that starts with flydsl_ and may hold {block_m}.", "")
    ksplit: int = key("Split-K.", 0)
    non_temporal: bool | None = key("Non-temporal loads; by default, as aiter chose.", None)
    untuned_only: bool = key("Leave shapes alone for which aiter has a tuned stage-2 kernel.", False)


@dataclass(frozen=True)
class Setting:
    """An environment variable."""

    name: str = key("The variable.")
    value: str | int = key("Its value.")
    target: str = key("The package that reads it.", "aiter")
    upstream: tuple[Evidence, ...] = key("If all of these hold, the setting is not needed.", ())


@dataclass(frozen=True)
class Check:
    """How `verify` tests the recipe."""

    workload: str = key("A bundled workload, or a .py file beside the recipe.")
    expect: Literal["same", "fixes"] = key("Whether the patch keeps the output or corrects it.", "same")
    cases: tuple[dict[str, Any], ...] = key("Arguments for the workload, inside the guard.", ({},))
    full: tuple[dict[str, Any], ...] = key("More cases, for --full.", ())
    outside: tuple[dict[str, Any], ...] = key("Changes to the first case that leave the guard.", ())
    tolerance: float = key("The relative error allowed between the two sides; 0 means bit for bit.", 0.0)
    arch: Literal["gfx950", "gfx942"] = key("The GPU to emulate.", "gfx950")


@dataclass(frozen=True)
class Recipe:
    """A kpatch recipe."""

    summary: str = key("One line on what it does.", "")
    include: tuple[str, ...] = key("Other recipes to apply with this one, by name or path.", ())
    patches: tuple[Patch, ...] = key("Changes to Python modules.", (), name="patch")
    tables: tuple[Table, ...] = key("Changes to aiter's tuned tables.", (), name="table")
    moe_rules: tuple[MoeRule, ...] = key("Dispatch rules for aiter's fused MoE.", (), name="moe")
    settings: tuple[Setting, ...] = key("Environment variables.", (), name="env")
    check: Check | None = key("How `verify` tests the recipe.", None)
