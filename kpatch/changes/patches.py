"""`[[patch]]`: changes to a module's source. They take effect through its rendering, so they have no `activate`."""

from __future__ import annotations

import re

from kpatch import cache
from kpatch.changes.interface import Companion, Context
from kpatch.errors import RecipeError, suggestion
from kpatch.libraries import compilers
from kpatch.process.companions import load_companion
from kpatch.recipe import catalog
from kpatch.recipe.model import Patch, Recipe
from kpatch.recipe.rules import numbered
from kpatch.rewrite import difference, resolver
from kpatch.rewrite.patch import SourcePatch, Wrapper, key_of
from kpatch.rewrite.rendered import PREFIX, beside, path_beside
from kpatch.rewrite.source import parse


def validate(recipe: Recipe, context: Context) -> None:
    """Check what can be checked without the source, so that an invalid recipe is one wherever it is read."""
    for patch, where in numbered(recipe.patches, context.where, "patch"):
        resolver.validate(patch, where)
        for reference in filter(None, (patch.wrap, patch.transformer)):
            _companion(reference, where, context)


def resolve(recipe: Recipe, context: Context) -> list[SourcePatch]:
    def resolve_one(section: Patch, where: str) -> SourcePatch | None:
        patch = context.resolver.resolve(section, where)
        if patch is None:
            return None
        patch = patch._replace(recipe=context.path, key=key_of(context.path, where), host_only=section.host_only)
        if section.wrap:
            patch = patch._replace(wrapper=_wrapper(section.wrap, patch, context))
        if patch.creates:
            return patch
        return compilers.reviewed(patch, context.resolver, context.sources)

    return context.resolve_each(recipe.patches, "patch", resolve_one)


def load_transformer(reference: str, context: Context) -> object:
    path, content = _companion(reference, context.where, context)
    return load_companion(path, reference.rpartition(":")[2], content)


def _wrapper(reference: str, patch: SourcePatch, context: Context) -> Wrapper:
    path, content = _companion(reference, patch.label, context)
    stem = re.sub(r"\W", "_", catalog.name_of(path), flags=re.ASCII)
    name = f"{PREFIX}{stem}_{cache.digest((context.where, content))[:8]}"  # Two recipes' diffs never share it.
    new_path = path_beside(patch.module, patch.path, f"{name}.py")
    return Wrapper(beside(patch.module, name), new_path, reference.rpartition(":")[2], content)


def _companion(reference: str, where: str, context: Context) -> Companion:
    """Check `file.py:name` without running the file."""
    file, _, name = reference.rpartition(":")
    try:
        companion = context.read_beside(file)
        names = difference.bound_names(parse(catalog.text_of(companion.content, companion.path)).body)
    except (SyntaxError, RecipeError) as error:
        raise RecipeError(f"{where}: {file}: {error}") from None
    if name not in names:
        raise RecipeError(f"{where}: {file} has no {name!r}{suggestion(name, names)}")
    return companion
