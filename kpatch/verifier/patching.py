"""What a recipe changes and where, in the terms that the rules need. It alone knows how a plan holds that."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from kpatch.changes.interface import Change
from kpatch.changes.moe import MoeChange
from kpatch.changes.variables import EnvironmentVariable
from kpatch.emulator.outcome import Line
from kpatch.libraries.aiter.moe.rule import KernelRule
from kpatch.plan.bundle import bundle_of
from kpatch.plan.model import Plan
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.rendered import RenderedFile
from kpatch.sources.folders import Sources
from kpatch.verifier.guards import ParsedGuard
from kpatch.verifier.statements import ModuleStatements
from kpatch.verifier.tracing import real_path


@dataclass(frozen=True, eq=False)
class PatchedFile:
    path: str
    rendered: RenderedFile
    original_content: bytes

    @functools.cached_property
    def patched(self) -> ModuleStatements:
        return ModuleStatements(self.path, self.rendered.content)

    @functools.cached_property
    def original(self) -> ModuleStatements:
        return ModuleStatements(self.path, self.original_content)

    def nearest_original_line(self, number: int) -> int:
        """For a new line, that is the one which it follows. In a new module it is the line itself."""
        for earlier in range(number, 0, -1):
            if found := self.rendered.original_line(earlier):
                return found
        return number


@dataclass(frozen=True)
class EditSite:
    label: str
    file: PatchedFile
    lines: frozenset[int]
    """In the patched text. An edit that only deletes has none."""
    original_lines: frozenset[int]
    is_own: bool
    """False for an edit of an included recipe."""


@dataclass(frozen=True)
class OtherChange:
    """A wrapper, a rule, a table, a file or a variable."""

    label: str
    is_counted: bool
    """Whether it counts the calls that it decides."""
    variable: str | None
    is_own: bool
    wrapper: str | None = None
    """The name of its function."""


@dataclass
class Patching:
    files: dict[str, PatchedFile] = field(default_factory=dict)
    edits: list[EditSite] = field(default_factory=list)
    others: list[OtherChange] = field(default_factory=list)
    guards: list[ParsedGuard] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)
    is_all_guarded: bool = True

    def origins(self, line: Line) -> set[Line]:
        """The lines of the original that a line of the patched side is, or that its edit replaced."""
        path = real_path(line.file)
        file = self.files.get(path)
        if file is None:
            return {Line(path, line.number)}
        numbers = {file.rendered.original_line(line.number) or 0}
        for edit in self.edits_at(line):
            numbers |= edit.original_lines
        return {Line(path, number) for number in numbers if number}

    def edits_at(self, line: Line) -> list[EditSite]:
        path = real_path(line.file)
        return [edit for edit in self.edits if edit.file.path == path and line.number in edit.lines]


def patching_of(plans: Sequence[Plan], sources: Sources) -> Patching:
    """The last plan is the recipe's own, and the others are those that it includes."""
    patching = Patching()
    own_plans = plans[-1:]
    if not plans[-1].patches and not plans[-1].changes:  # It only includes others, so they are what is verified.
        own_plans = plans
    own_keys = {patch.key for plan in own_plans for patch in plan.patches}
    for rendered in bundle_of(plans, sources).files:
        _add_file(patching, rendered, sources, own_keys)
    for plan in plans:
        patching.packages.update(module.partition(".")[0] for module in plan.modules)
        for patch in plan.patches:
            _add_patch(patching, patch, is_own=plan in own_plans)
        for change in plan.changes:
            _add_change(patching, change, is_own=plan in own_plans)
    return patching


def _add_file(patching: Patching, rendered: RenderedFile, sources: Sources, own_keys: set[str]) -> None:
    original = b""
    if rendered.stamp is not None:
        original = sources.read(rendered.path)
    file = PatchedFile(real_path(rendered.path), rendered, original)
    patching.files[file.path] = file
    for edit in rendered.edits:
        lines = frozenset(edit.lines)
        patching.edits.append(EditSite(edit.label, file, lines, frozenset(edit.original_lines), edit.patch in own_keys))


def _add_patch(patching: Patching, patch: SourcePatch, is_own: bool) -> None:
    if patch.wrapper:
        file = patching.files[real_path(patch.wrapper.path)]
        lines = frozenset(file.patched.lines_of_def(patch.wrapper.name))
        patching.edits.append(EditSite(patch.label, file, lines, frozenset(), is_own))
        patching.others.append(
            OtherChange(patch.label, is_counted=True, variable=None, is_own=is_own, wrapper=patch.wrapper.name)
        )
    if not patch.is_guarded and not patch.creates:
        patching.is_all_guarded = False
    if patch.when is not None and patch.function:
        patching.guards.append(ParsedGuard(patch.label, patch.when, real_path(patch.path), patch.function, is_own))
    if patch.launch:
        place = patch.launch.place
        patching.guards.append(
            ParsedGuard(patch.label, patch.launch.when, real_path(place.path), place.name, is_own, is_on_launch=True)
        )


def _add_change(patching: Patching, change: Change, is_own: bool) -> None:
    variable = None
    if isinstance(change, EnvironmentVariable):
        variable = change.name
    patching.others.append(OtherChange(change.label, change.is_guarded, variable, is_own))
    if not change.is_guarded:
        patching.is_all_guarded = False
    if isinstance(change, MoeChange) and isinstance(change.steering, KernelRule):
        patching.guards.append(ParsedGuard(change.label, change.steering.guard, None, None, is_own))
