"""Several plans, rendered together: all that a process, a diff or an export needs to carry them out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kpatch import cache
from kpatch.errors import DriftError
from kpatch.plan.model import Plan, engine_version
from kpatch.rewrite.patch import FileToRender, SourcePatch, key_of
from kpatch.rewrite.rendered import RenderedFile, support_of

if TYPE_CHECKING:
    from kpatch.changes.interface import Change, DataFile
    from kpatch.sources.folders import Sources


class Part(NamedTuple):
    """A recipe in a bundle."""

    name: str
    path: str
    state: str
    includers: tuple[str, ...] = ()
    """The paths of the recipes that bring it in."""
    is_upstream: bool = False
    """Whether it is not needed, and brings in no other recipe either."""
    patches: tuple[SourcePatch, ...] = ()
    changes: Mapping[str, "Change"] = {}
    """By key."""

    @property
    def by_key(self) -> "dict[str, SourcePatch | Change]":
        patches = {patch.key: patch for patch in self.patches}
        return {**patches, **self.changes}


class Bundle(NamedTuple):
    parts: tuple[Part, ...] = ()
    files: tuple[RenderedFile, ...] = ()
    data: tuple["DataFile", ...] = ()
    modules: tuple[str, ...] = ()
    """Every module that the plans looked for."""


def files_to_render(patches: Iterable[SourcePatch]) -> list[FileToRender]:
    """Each file once, under whatever names the patches know it."""
    files: dict[str, FileToRender] = {}
    for patch in patches:
        modules = {patch.path: patch.module}
        if patch.launch:
            modules |= {place.path: place.module for place in (patch.launch.place, *patch.clears)}
        supports = set()
        for path, module in modules.items():
            real = os.path.realpath(path) if os.path.isabs(path) else path
            file = files.get(real) or FileToRender(module, path, (), support_of(module))
            own = patch._replace(path=file.path) if patch.path == path else patch
            files[real] = file._replace(patches=(*file.patches, own))
            supports.add(file.support)
        if len(supports) > 1:
            _share_support(files, supports)
    return list(files.values())


def _share_support(files: dict[str, FileToRender], supports: set[str]) -> None:
    """The files of one launch guard must share its state."""
    for real, file in files.items():
        if file.support in supports:
            files[real] = file._replace(support=min(supports))


def by_kind(changes: Iterable["Change"]) -> dict[type["Change"], list["Change"]]:
    kinds: dict[type[Change], list[Change]] = {}
    for change in changes:
        kinds.setdefault(type(change), []).append(change)
    return kinds


def bundle_of(plans: Sequence[Plan], sources: "Sources") -> Bundle:
    """The plans are in the order of `plan_with_includes`. Raises ConflictError if they do not go together."""
    stamps = _stamps_of(plans)
    patches = [patch for plan in plans for patch in plan.patches]

    def read(path: str) -> bytes:
        content = sources.read(path)
        if sources.kind == "disk" and stamps.get(path) not in (None, cache.digest(content)):
            raise _changed_on_disk(path)
        return content

    def rendered(file: FileToRender) -> RenderedFile:
        def compute() -> RenderedFile:
            from kpatch.rewrite.rendering import render

            return render(file, None if file.is_new else read(file.path))

        return cache.cached(("rendering", file, stamps.get(file.path), engine_version()), compute)

    def data_of(kind: type["Change"], changes: list["Change"]) -> list["DataFile"]:
        return cache.cached(("data", changes, stamps, engine_version()), lambda: kind.files(changes, read))

    files = [*map(rendered, files_to_render(patches)), *_wrapper_files(patches)]
    data = []
    for kind, changes in by_kind(change for plan in plans for change in plan.changes).items():
        data += data_of(kind, changes)
    modules = dict.fromkeys(module for plan in plans for module in plan.modules)
    return Bundle(_parts_of(plans), tuple(files), tuple(data), tuple(modules))


def _stamps_of(plans: Sequence[Plan]) -> dict[str, object]:
    stamps: dict[str, object] = {}
    for plan in plans:
        for (question, path), stamp in plan.answers.items():
            if question == "stamp" and stamps.setdefault(path, stamp) != stamp:
                raise _changed_on_disk(path)
    return stamps


def _changed_on_disk(path: str) -> DriftError:
    return DriftError(f"{path} has changed on disk since another recipe was applied to it")


def _wrapper_files(patches: Sequence[SourcePatch]) -> list[RenderedFile]:
    """Each wrapper's file is a new module of the package that it wraps."""
    files = {}
    for patch in patches:
        if patch.wrapper:
            wrapper = patch.wrapper
            digest = cache.digest(wrapper.content)
            files[wrapper.module] = RenderedFile(wrapper.module, wrapper.path, wrapper.content, digest, stamp=None)
    return list(files.values())


def _parts_of(plans: Sequence[Plan]) -> tuple[Part, ...]:
    includers: dict[str, list[str]] = {plan.path: [] for plan in plans}
    for plan in reversed(plans):
        for path in plan.included:
            includers[path] += [plan.path, *includers[plan.path]]
            includers[path] = list(dict.fromkeys(includers[path]))
    parts = []
    for plan in plans:
        changes = {key_of(plan.path, f"{change.label}, {change.target}"): change for change in plan.changes}
        brought_in_by = tuple(includers[plan.path])
        parts.append(Part(plan.name, plan.path, plan.state, brought_in_by, plan.is_upstream, plan.patches, changes))
    return tuple(parts)
