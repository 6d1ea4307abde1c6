"""Every kind of change. A new one is a module with a `resolve` function, and a line here."""

from collections.abc import Callable, Sequence

from kpatch.changes import json_files, moe, patches, tables, variables
from kpatch.changes.interface import Change, Context
from kpatch.recipe.model import Recipe
from kpatch.rewrite.patch import SourcePatch

Resolve = Callable[[Recipe, Context], Sequence[Change | SourcePatch]]

KINDS: tuple[Resolve, ...] = (
    patches.resolve,
    moe.resolve,
    tables.resolve,
    json_files.resolve,
    variables.resolve,
)
