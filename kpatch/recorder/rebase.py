"""Carries a recipe to another revision, and keeps it working on those that it suits already."""

from __future__ import annotations

import codecs
import dataclasses
import enum
import functools
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kpatch.errors import AbsentError, DriftError, UsageError
from kpatch.plan.model import Plan, State
from kpatch.plan.planner import make_plan
from kpatch.recipe import catalog, reader
from kpatch.recipe.model import Patch, Recipe
from kpatch.recipe.rules import edits_of, numbered
from kpatch.recorder import changed_files
from kpatch.recorder.carrying import Carried, PatchedModule, applied_to, carry
from kpatch.recorder.layout import module_path
from kpatch.recorder.merge.imports import missing_imports
from kpatch.recorder.modules import is_same_code
from kpatch.recorder.recipe_text import RecipeText
from kpatch.recorder.versions import Versions
from kpatch.rewrite.resolver import Resolver
from kpatch.rewrite.source import Source, unix_lines
from kpatch.sources.git import Repository
from kpatch.sources.tracked import TrackedSources

_FITTING_STATES = ("applies", "not-needed")


@dataclass(frozen=True)
class PatchOutcome:
    """What has become of one patch."""

    where: str
    result: Literal["carried", "absorbed", "unchanged"]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Rebased:
    content: bytes
    """The recipe, which may be as it was."""
    state: State
    """At the new revision."""
    outcomes: Sequence[PatchOutcome] = ()


class _NoResult(enum.Enum):
    NOT_NEEDED = enum.auto()
    MISFIT = enum.auto()


class _TriedRevision:
    """A commit, and what patches make of it."""

    def __init__(self, repository: Repository, given: str) -> None:
        self.tree = repository.revision(given)
        self.commit = self.tree.commit
        self._resolver = Resolver(self.tree)
        tags = repository.run("tag", "--points-at", self.commit).split()
        lasting_names = [*tags, self.commit[:10]]
        self.name = given if given in tags else lasting_names[0]
        """Unlike a branch, it will still mean this commit later."""
        self._applied: dict[str, PatchedModule | None] = {}

    def applied(self, patch: Patch, where: str = "") -> PatchedModule | None:
        """None if the patch is not needed. Raises DriftError or AbsentError."""
        key = repr(patch)  # A guard may be a dict, which cannot be hashed.
        if key not in self._applied:
            self._applied[key] = applied_to(self._resolver, patch, where)
        return self._applied[key]

    def plan(self, path: str, content: bytes) -> Plan:
        return make_plan(path, content, TrackedSources(self.tree), run_code=True)

    def result_of(self, patch: Patch) -> PatchedModule | _NoResult:
        try:
            return self.applied(patch) or _NoResult.NOT_NEEDED
        except (DriftError, AbsentError):
            return _NoResult.MISFIT

    def is_sound(self, applied: PatchedModule) -> bool:
        return not self._resolver.count_faults(applied.fit)


def rebase(path: str, repository: Repository, start: str | None, goal: str) -> Rebased:
    """Nothing is written. Raises a DriftError that shows every conflict."""
    return _Rebase(path, repository, start, goal).run()


class _Rebase:
    def __init__(self, path: str, repository: Repository, start: str | None, goal: str) -> None:
        self._path = path
        self._content = catalog.read(path)
        self._repository = repository
        self._revision = functools.cache(functools.partial(_TriedRevision, repository))
        self._start = self._revision(start) if start else None
        self._target = self._revision(goal)
        self._recipe = reader.parse(self._content, path)
        self._where = f"recipe {catalog.name_of(path)!r}"
        self._text = RecipeText(unix_lines(catalog.text_of(self._content, path)))
        self._expected: dict[int, Carried] = {}
        """What each patch that has gained an alternative is to do at the target, by the patch's index."""

    def run(self) -> Rebased:
        plan = self._target.plan(self._path, self._content)
        if plan.state == "absent":
            raise AbsentError(plan.reason)
        outcomes = []
        if plan.state not in _FITTING_STATES or not all(map(_has_own_tests, self._recipe.patches)):
            outcomes = self._rebase_patches()
        if plan.state in _FITTING_STATES and not self._expected:
            self._require_imports(self._recipe)
            return Rebased(self._content, plan.state)

        content = self._saved_like_the_original(str(self._text))
        plan = self._target.plan(self._path, content)
        if plan.state not in _FITTING_STATES:
            raise DriftError(f"{self._where} would not fit {self._target.name} even after the merge\n{plan.reason}")
        rebased = reader.parse(content, self._path)
        self._require_expected_results(rebased)
        self._require_imports(rebased)
        return Rebased(content, plan.state, outcomes)

    def _rebase_patches(self) -> list[PatchOutcome]:
        outcomes, conflicts = [], []
        for index, (patch, where) in enumerate(numbered(self._recipe.patches, self._where, "patch")):
            try:
                outcomes.append(self._rebase_patch(index, patch, where))
            except DriftError as error:
                conflicts.append(f"{where} conflicts with {self._target.name}\n{textwrap.indent(str(error), '  ')}")
        if conflicts:
            raise DriftError("\n".join(conflicts))
        return outcomes

    def _rebase_patch(self, index: int, patch: Patch, where: str) -> PatchOutcome:
        unchanged = PatchOutcome(where, "unchanged")
        if not _has_edits(patch):
            return unchanged
        as_it_is = self._target.result_of(patch)
        is_sound = isinstance(as_it_is, PatchedModule) and self._target.is_sound(as_it_is)
        if as_it_is is _NoResult.NOT_NEEDED or (is_sound and _has_own_tests(patch)):
            return unchanged
        # Even one that fits may use a name that is gone, or be upstream already without a test to tell.
        try:
            start, carried = self._carry_from_any_start(patch, where)
        except (DriftError, UsageError):
            if as_it_is is _NoResult.MISFIT:
                raise
            return unchanged
        if carried.texts and (is_sound or _is_as_merged(as_it_is, carried)):
            return unchanged
        self._add(index, patch, start, carried)
        return PatchOutcome(where, "carried" if carried.texts else "absorbed", carried.notes)

    def _starts(self, patch: Patch) -> Iterator[_TriedRevision]:
        """The latest that the patch was carried to comes first."""
        if self._start:
            yield self._start
        known = [self._recipe.revision, *(alternative.revision for alternative in patch.alternatives)]
        for revision in dict.fromkeys(filter(None, reversed(known))):
            try:
                yield self._revision(revision)
            except UsageError:
                continue  # A shallow clone may still have one of the others.

    def _carry_from_any_start(self, patch: Patch, where: str) -> tuple[_TriedRevision, Carried]:
        starts = [self._start] if self._start else list(self._starts(patch))
        if not starts:
            reason = "it does not say which revision it was written for"
            if self._recipe.revision:
                reason = f"{self._repository.path} lacks {self._recipe.revision}, which it was written for"
            raise UsageError(f"{self._where}: {reason}; name one that it applies to with --from")
        conflicts, misfits = [], []
        for start in starts:
            try:
                applied = start.applied(patch, where)
            except (DriftError, AbsentError) as error:
                misfits.append(f"it does not apply to {start.name}:\n{error}")
                continue
            if applied is None:
                misfits.append(f"it is not needed at {start.name}")
                continue
            try:
                return start, carry(patch, applied, self._versions(start))
            except DriftError as error:
                conflicts.append(error)
        if conflicts:
            raise conflicts[0]
        raise UsageError(f"{where}: {misfits[0]}\n  name a revision that it applies to with --from")

    def _versions(self, start: _TriedRevision) -> Versions:
        names = functools.partial(changed_files.changed_names, self._repository, start.commit, self._target.commit)
        return Versions(start.tree, self._target.tree, names)

    def _add(self, index: int, patch: Patch, start: _TriedRevision, carried: Carried) -> None:
        alternative = dataclasses.replace(carried.alternative, name=self._target.name, revision=self._target.commit)
        if not patch.alternatives:
            self._text.make_edits_an_alternative(index, start.name, start.commit)
        elif patch.edits and alternative.edits:
            if own := self._beside_shared_edits(patch, start, carried):
                alternative = dataclasses.replace(alternative, edits=own.alternative.edits)
            else:
                self._text.hand_edits_to_alternatives(index)
        self._text.add_alternative(index, alternative)
        self._expected[index] = carried

    def _beside_shared_edits(self, patch: Patch, start: _TriedRevision, whole: Carried) -> Carried | None:
        """An alternative that needs no copy of the patch's own edits, if those still fit."""
        try:
            applied = start.applied(dataclasses.replace(patch, edits=()))
            own = carry(patch, applied, self._versions(start)) if applied else None
        except (DriftError, AbsentError):
            return None
        if own is None or not own.texts:
            return None
        alternative = dataclasses.replace(whole.alternative, edits=own.alternative.edits)
        result = self._target.result_of(dataclasses.replace(patch, alternatives=(alternative,)))
        return own if _is_as_merged(result, whole) else None

    def _saved_like_the_original(self, text: str) -> bytes:
        if b"\r\n" in self._content:
            text = text.replace("\n", "\r\n")
        return text.encode("utf-8-sig" if self._content.startswith(codecs.BOM_UTF8) else "utf-8")

    def _require_expected_results(self, rebased: Recipe) -> None:
        """Each revision must still choose the alternative that is meant for it."""
        for index, carried in self._expected.items():
            before, after = self._recipe.patches[index], rebased.patches[index]
            misled = []
            if not _is_as_merged(self._target.result_of(after), carried):
                misled.append(self._target.name)
            for start in self._starts(before):
                as_it_was = start.result_of(before)
                had_a_result = start.commit != self._target.commit and as_it_was is not _NoResult.MISFIT
                if had_a_result and start.result_of(after) != as_it_was:
                    misled.append(start.name)
            if misled:
                raise DriftError(
                    f"{self._where}, patch {index + 1}: the merge is clean, but at {misled[0]} another alternative "
                    "would be chosen than the one for it; narrow down the edits of the existing ones"
                )

    def _require_imports(self, rebased: Recipe) -> None:
        """A name that new code imports from the library may have moved as well."""
        texts: dict[str, list[str]] = {}
        for patch in rebased.patches:
            if patch.create is not None:
                texts[module_path(patch.module, "__init__.py" if patch.package else "")] = [patch.create]
            elif _has_edits(patch) and (applied := self._target.applied(patch)):
                texts.setdefault(applied.path, []).append(applied.text)
        target_text = self._versions(self._target).target_text

        def read(path: str) -> str | None:
            """Several patches of one module each give a text, and between them they bind all its names."""
            return "\n".join(texts[path]) if path in texts else target_text(path)

        complaints = []
        for path in texts:
            for imported in missing_imports(path, target_text(path) or "", read):
                complaints.append(f"{path}: the recipe needs `{imported.statement}`, which {self._target.name} lacks")
        if complaints:
            raise DriftError("\n".join([*complaints, "  the recipe must add that too, or import it from elsewhere"]))


def _has_edits(patch: Patch) -> bool:
    return bool(patch.edits or patch.alternatives)


def _has_own_tests(patch: Patch) -> bool:
    """Whether each edit can tell by itself that upstream has it."""
    return all(edit.upstream for edit in edits_of(patch))


def _is_as_merged(result: PatchedModule | _NoResult, carried: Carried) -> bool:
    if not isinstance(result, PatchedModule):
        return result is _NoResult.NOT_NEEDED and not carried.texts
    return result.path in carried.texts and is_same_code(Source(carried.texts[result.path]), Source(result.text))
