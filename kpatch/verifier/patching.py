"""What a recipe changes and where, in the terms that the rules need. It alone knows how a plan holds that."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from kpatch import cache
from kpatch.changes.interface import Change
from kpatch.changes.json_files import JsonKeys
from kpatch.changes.json_values import parse_json
from kpatch.changes.moe import MoeChange
from kpatch.changes.tables import TableRows
from kpatch.changes.variables import EnvironmentVariable
from kpatch.emulator.outcome import Line
from kpatch.libraries.aiter.moe.rule import KernelRule
from kpatch.libraries.aiter.tuned.stock import MOE_TABLE
from kpatch.plan.bundle import bundle_of
from kpatch.plan.model import Plan
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.rendered import RenderedFile
from kpatch.sources.folders import Sources
from kpatch.verifier.guards import ParsedGuard
from kpatch.verifier.job import EntryLookup, Lookup, RowLookup, VariableLookup
from kpatch.verifier.statements import ModuleStatements
from kpatch.verifier.tracing import real_path


@dataclass(frozen=True, eq=False)
class PatchedFile:
    path: str
    rendered: RenderedFile
    original_content: bytes
    importers: list[ModuleStatements] = field(default_factory=list)
    """The other modules that may read a constant which the recipe changes here."""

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
    prescribed_names: frozenset[str] = frozenset()
    """The arguments whose values its guard prescribes."""


@dataclass(frozen=True)
class OtherChange:
    """A wrapper, a rule, a table, a file or a variable."""

    label: str
    is_counted: bool
    """Whether it counts the calls that it decides."""
    is_own: bool
    lookups: tuple[Lookup, ...] = ()
    """What the target must look up for it to have been tried."""
    is_data: bool = False
    """A table or a file, which must also change what runs."""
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

    def installed_line(self, line: Line) -> Line:
        path = real_path(line.file)
        if path not in self.files:
            return Line(cache.unmirrored(line.file), line.number)
        return Line(path, self.files[path].nearest_original_line(line.number))

    def edits_at(self, line: Line) -> list[EditSite]:
        path = real_path(line.file)
        return [edit for edit in self.edits if edit.file.path == path and line.number in edit.lines]


def patching_of(plans: Sequence[Plan], sources: Sources) -> Patching:
    """The last plan is the recipe's own, and the others are those that it includes."""
    patching = Patching()
    own_plans = plans[-1:]
    if not plans[-1].patches and not plans[-1].changes:  # It only includes others, so they are what is verified.
        own_plans = plans
    for rendered in bundle_of(plans, sources).files:
        original = b"" if rendered.stamp is None else sources.read(rendered.path)
        patching.files[real_path(rendered.path)] = PatchedFile(real_path(rendered.path), rendered, original)
    for plan in plans:
        patching.packages.update(module.partition(".")[0] for module in plan.modules)
        for patch in plan.patches:
            _add_patch(patching, patch, is_own=plan in own_plans)
        for change in plan.changes:
            _add_change(patching, change, sources, is_own=plan in own_plans)
    for file in patching.files.values():
        _add_importers(file, patching, sources)
    return patching


def _add_importers(file: PatchedFile, patching: Patching, sources: Sources) -> None:
    replaced = file.original.at({number for edit in file.rendered.edits for number in edit.original_lines})
    constants = {name for statement in replaced if not statement.is_in_def for name in statement.assigned_names}
    if not constants:
        return
    module = file.rendered.module
    for found in sources.mentions(module.partition(".")[0], module.rpartition(".")[2]):
        path = real_path(found)
        content = sources.read(found)
        if path == file.path or not path.endswith(".py") or not any(name.encode() in content for name in constants):
            continue
        if path in patching.files:
            file.importers.append(patching.files[path].patched)
        else:
            with contextlib.suppress(SyntaxError):  # Such as a template
                file.importers.append(ModuleStatements(path, content))


def _add_patch(patching: Patching, patch: SourcePatch, is_own: bool) -> None:
    prescribed: frozenset[str] = frozenset()
    if patch.when is not None and patch.function:
        guard = ParsedGuard(patch.label, patch.when, real_path(patch.path), patch.function, is_own)
        patching.guards.append(guard)
        prescribed = guard.prescribed_names
    if patch.launch:
        place = patch.launch.place
        patching.guards.append(
            ParsedGuard(patch.label, patch.launch.when, real_path(place.path), place.name, is_own, is_on_launch=True)
        )
    if not patch.is_guarded and not patch.creates:
        patching.is_all_guarded = False
    for file in patching.files.values():
        for edit in file.rendered.edits:
            if edit.patch == patch.key:
                lines, original_lines = frozenset(edit.lines), frozenset(edit.original_lines)
                patching.edits.append(EditSite(edit.label, file, lines, original_lines, is_own, prescribed))
    if patch.wrapper:
        file = patching.files[real_path(patch.wrapper.path)]
        lines = frozenset(file.patched.lines_of_def(patch.wrapper.name))
        patching.edits.append(EditSite(patch.label, file, lines, frozenset(), is_own))
        patching.others.append(OtherChange(patch.label, is_counted=True, is_own=is_own, wrapper=patch.wrapper.name))


def _lookups_of(change: Change, sources: Sources) -> tuple[Lookup, ...]:
    if isinstance(change, EnvironmentVariable):
        return (VariableLookup(change.name),)
    if isinstance(change, JsonKeys):
        return tuple(EntryLookup(real_path(change.path), key) for key in _changed_keys(change, sources) or [""])
    if isinstance(change, TableRows) and change.table.name != MOE_TABLE:  # The MoE counts the calls that rows decide.
        keys = [tuple(zip(change.key_columns, change.key(row))) for row in change.rows]
        return tuple(RowLookup(change.table.variable, key) for key in keys)
    return ()


def _changed_keys(change: JsonKeys, sources: Sources) -> list[str]:
    stock = {} if change.creates else parse_json(sources.read(change.path))
    changed = change.applied_to(stock)
    if not isinstance(stock, dict) or not isinstance(changed, dict):
        return []
    return [key for key in changed if changed[key] != stock.get(key)]


def _add_change(patching: Patching, change: Change, sources: Sources, is_own: bool) -> None:
    is_data = isinstance(change, (TableRows, JsonKeys))
    patching.others.append(OtherChange(change.label, change.is_guarded, is_own, _lookups_of(change, sources), is_data))
    if not change.is_guarded:
        patching.is_all_guarded = False
    if isinstance(change, MoeChange) and isinstance(change.steering, KernelRule):
        patching.guards.append(ParsedGuard(change.label, change.steering.guard, None, None, is_own))
