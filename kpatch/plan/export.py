"""Writes one Python file that applies recipes when it is imported, with the standard library alone."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kpatch import cache
from kpatch.errors import printable
from kpatch.plan import embedding
from kpatch.plan.bundle import Bundle, bundle_of
from kpatch.plan.diff import hunks
from kpatch.plan.embedding import EVERYTHING, Use
from kpatch.plan.literals import LiteralWriter
from kpatch.plan.model import Plan
from kpatch.plan.packing import portable_of
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.source import decode
from kpatch.sources.folders import Sources

MARK = "# Written by `python -m kpatch export`."

_TEMPLATE = '''\
{mark} To change it, change the recipes and export them again.
{summary}
"""Import this file to apply the recipes above. It needs only Python's standard library.

It raises if the installed packages are not those that it was made for, and it never writes to them. `status()` tells
what is live. `_recipes` holds the changes exactly as they are made, with the code that guards add. `_RUNTIME` is the
part of kpatch that puts them into effect, and knows nothing of these recipes.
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

_STARTING_POINTS = (
    Use("kpatch.runtime.exported", EVERYTHING),
    Use("kpatch.runtime.bootstrap.sitecustomize", EVERYTHING),
    Use("kpatch.cache", "ensure_file"),
    Use("kpatch.cache", "filled_folder"),
)


def exported(plans: Sequence[Plan], sources: Sources, can_patch_late: bool = True) -> str:
    bundle = bundle_of(plans, sources)
    writer = LiteralWriter()
    recipes = writer.code(portable_of(plans, bundle, sources)._replace(can_patch_late=can_patch_late), "    ")
    uses = list(_STARTING_POINTS)
    uses += [Use(kind.__module__, kind.__name__) for kind in writer.classes.values()]
    for file in bundle.files:
        uses += [Use(f"kpatch.support.{alias.rpartition('.')[2]}", EVERYTHING) for alias in file.support]
    files = embedding.needed_files(uses, _needless_modules(bundle, can_patch_late))
    package = f"_kpatch_export_{cache.digest((recipes, files))[:12]}"
    runtime = {path: embedding.renamed(text, package) for path, text in files.items()}
    return _TEMPLATE.format(
        mark=MARK,
        summary=_summary(plans, sources),
        imports=embedding.renamed(_imports_of(writer.classes), package),
        recipes=recipes,
        package=package,
        runtime=writer.code(runtime),
    )


def _needless_modules(bundle: Bundle, can_patch_late: bool) -> list[str]:
    """Each of these is imported only by a function that this export never calls."""
    modules = ["kpatch.libraries.*.seam"]
    if not bundle.files:
        modules.append("kpatch.libraries.*.cache")
    if not bundle.files or not can_patch_late:
        modules.append("kpatch.runtime.late*")
    if not any(file.guards for file in bundle.files):
        modules.append("kpatch.runtime.counting")
    if not any(part.changes for part in bundle.parts):
        modules.append("kpatch.runtime.activation")
    return modules


def _imports_of(classes: Mapping[str, type]) -> str:
    by_module = defaultdict(list)
    for name, kind in sorted(classes.items()):
        if name != kind.__name__:
            name = f"{kind.__name__} as {name}"
        by_module[kind.__module__].append(name)
    return "\n".join(f"    from {module} import {', '.join(names)}" for module, names in sorted(by_module.items()))


def _summary(plans: Sequence[Plan], sources: Sources) -> str:
    """A comment that shows each change by itself."""
    lines = []
    for plan in plans:
        lines += ["", f"{plan.name}: {'not needed' if plan.is_upstream else plan.summary}"]
        for patch in plan.patches:
            lines += [f"  {line}" for line in _described(patch, sources)]
        for change in plan.changes:
            lines += [f"  {line}" for line in change.describe()]
    comments = []
    for line in lines:
        comments.append(f"# {printable(line)}".replace("\n", " ").rstrip())
    return "\n".join(comments)


def _described(patch: SourcePatch, sources: Sources) -> Iterator[str]:
    yield f"in {patch.target}"
    if patch.when:
        yield f"when {patch.when}"
    if patch.launch:
        yield f"when {patch.launch.place.name} is called with {patch.launch.when}"
    if patch.wrapper:
        yield f"wrapped by {patch.wrapper.name}, of the new {os.path.basename(patch.wrapper.path)}"
    before = "" if patch.creates else decode(sources.read(patch.path))
    after = apply_splices(before, patch.splices)
    for line in b"".join(hunks(before.encode(), after.encode(), context=1)).splitlines():
        yield f"  {line.decode()}"
