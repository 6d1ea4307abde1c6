"""Writes one Python file that applies recipes when it is imported, with the standard library alone."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

from kpatch import cache
from kpatch.changes.interface import DataFile
from kpatch.errors import printable
from kpatch.plan import embedding, literals
from kpatch.plan.bundle import Bundle, Part, bundle_of
from kpatch.plan.diff import hunks
from kpatch.plan.model import Plan
from kpatch.plan.portable import At, Changed, Portable, converted, home_of
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.rendered import RenderedFile
from kpatch.sources.folders import Sources

MARK = "# Written by `python -m kpatch export`."

_TEMPLATE = '''\
{mark} To change it, change the recipes and export them again.
{summary}
"""Import this file to apply the recipes that are named above. It needs only Python's standard library.

It raises if the installed packages are not those that it was made for, and it never writes to them. `status()` tells
what is live. `_recipes` holds the changes, and `_RUNTIME` the part of kpatch that puts them into effect.
"""


def _recipes():
{imports}

    return {recipes}


def _start():
    import importlib.util
    import os
    import sys

    name = {package!r}
    if name not in sys.modules:
        # Compilers and child processes need real files, so the runtime is written to kpatch's cache folder.
        cache = {{"__file__": name}}
        exec(_RUNTIME["cache.py"], cache)

        def unpack(folder):
            for path, text in _RUNTIME.items():
                cache["ensure_file"](os.path.join(folder, name, path), text.encode())

        folder = cache["filled_folder"](name, unpack)
        spec = importlib.util.spec_from_file_location(name, os.path.join(folder, name, "__init__.py"))
        sys.modules[name] = importlib.util.module_from_spec(spec)
    runtime = importlib.import_module(name + ".runtime.exported")
    runtime.apply(_recipes())
    return runtime.status


_RUNTIME = {runtime}

status = _start()
'''


def exported(plans: Sequence[Plan], sources: Sources) -> str:
    bundle = bundle_of(plans, sources)
    writer = literals.Writer()
    recipes = writer.code(_portable(plans, bundle, sources), "    ")
    modules = ["kpatch.runtime.exported", "kpatch.runtime.bootstrap.sitecustomize"]
    modules += [kind.__module__ for kind in writer.classes.values()]
    modules += [f"kpatch.support.{alias.rpartition('.')[2]}" for file in bundle.files for alias in file.support]
    files = embedding.needed_files(modules)
    package = f"_kpatch_export_{cache.digest((recipes, files))[:12]}"
    imports = []
    for name, kind in sorted(writer.classes.items(), key=lambda item: (item[1].__module__, item[0])):
        alias = "" if name == kind.__name__ else f" as {name}"
        imports.append(f"    from {kind.__module__} import {kind.__name__}{alias}")
    return _TEMPLATE.format(
        mark=MARK,
        summary=_summary(plans),
        imports=embedding.renamed("\n".join(imports), package),
        recipes=recipes,
        package=package,
        runtime=writer.code({path: embedding.renamed(text, package) for path, text in files.items()}),
    )


def _summary(plans: Sequence[Plan]) -> str:
    lines = []
    for plan in plans:
        is_needed = plan.state == "applies" or plan.includes
        lines += ["", f"{plan.name}: {plan.summary if is_needed else 'not needed'}"]
        targets = [patch.target for patch in plan.patches]
        lines += [f"  in {target}: see the diff below" for target in dict.fromkeys(targets)]
        lines += [f"  {line}" for change in plan.changes for line in change.describe()]
    return "\n".join(f"# {printable(line)}".replace("\n", " ").rstrip() for line in lines)


def _portable(plans: Sequence[Plan], bundle: Bundle, sources: Sources) -> Portable:
    changed = []
    files: list[RenderedFile | DataFile] = [*bundle.files, *bundle.data]
    for file in files:
        original = sources.read(file.path) if sources.is_file(file.path) else b""
        bare = file._replace(content=b"")
        if isinstance(bare, RenderedFile):  # Only `verify` needs these.
            bare = bare._replace(edits=(), origins=())
        changed.append(Changed(bare, b"".join(hunks(original, file.content))))
    parts = list(map(_without_paths, bundle.parts))
    homes = _homes(bundle, sources)
    at = functools.partial(_at, homes=homes)
    stamps: dict[str, str | None] = {file.path: None for file in bundle.files if file.stamp is None}
    listings, variables = {}, {}
    for (question, subject), answer in (pair for plan in plans for pair in plan.answers.items()):
        # Where a file was looked for in vain outside the packages, another layout may well have it.
        if question == "stamp" and (answer or isinstance(at(subject), At)):
            stamps[subject] = sources.stamp(subject)
        elif question == "listing" and isinstance(at(subject), At):
            listings[subject] = tuple(sorted(sources.listing(subject)))
        elif question == "variable":
            variables[subject] = sources.variable(subject)
    portable = Portable(
        tuple(changed), tuple(parts), tuple(stamps.items()), tuple(listings.items()), tuple(variables.items()),
        bundle.modules,
    )  # fmt: skip
    beside = {file.path: file.module for file in bundle.files if not isinstance(at(file.path), At)}
    return converted(portable, str, lambda text: _beside(text, homes) if text in beside else at(text))


def _without_paths(part: Part) -> Part:
    includers = tuple(map(os.path.basename, part.includers))
    patches = tuple(map(_without_text, part.patches))
    return part._replace(path=os.path.basename(part.path), includers=includers, patches=patches)


def _without_text(patch: SourcePatch) -> SourcePatch:
    """The diffs have all of that."""
    wrapper = patch.wrapper and patch.wrapper._replace(content=b"")
    return patch._replace(splices=(), wrapper=wrapper, recipe=os.path.basename(patch.recipe))


def _homes(bundle: Bundle, sources: Sources) -> dict[str, str]:
    """The top-level packages, by their folder or file."""
    packages = [module.partition(".")[0] for module in bundle.modules]
    if "aiter" in packages:
        packages.append("csrc")
    homes = {home_of(package, sources): package for package in dict.fromkeys(packages)}
    return {home: package for home, package in homes.items() if home}


def _at(text: str, homes: dict[str, str]) -> At | str:
    for home, package in homes.items():
        if text == home or text.startswith(home + os.sep):
            return At(package, os.path.relpath(text, home))
    return text


def _beside(path: str, homes: dict[str, str]) -> At:
    """For the file of a wrapper of a module that is in no package."""
    home = next(home for home in homes if os.path.dirname(home) == os.path.dirname(path))
    return At(homes[home], os.path.relpath(path, home))
