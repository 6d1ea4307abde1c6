"""Carries one patch to another revision, as an alternative."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from kpatch.errors import DriftError, UsageError
from kpatch.recipe.model import Alternative, Evidence, Patch
from kpatch.recorder.guards import renamed_guard, require_same_arguments
from kpatch.recorder.layout import module_name, module_path
from kpatch.recorder.merge.modules import Merge, merge_module
from kpatch.recorder.merge.renames import Rename
from kpatch.recorder.modules import as_file, record_module
from kpatch.recorder.versions import Versions
from kpatch.rewrite import need
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.resolver import Fit, Resolver
from kpatch.rewrite.source import decode


@dataclass(frozen=True)
class PatchedModule:
    """What a patch makes of its module in one revision."""

    path: str
    text: str
    fit: Fit = field(compare=False)

    @property
    def patch(self) -> Patch:
        """With the overrides of the alternative that fits."""
        return self.fit.generation.patch


@dataclass(frozen=True)
class Carried:
    alternative: Alternative
    """It has no edits if the target has the change."""
    texts: dict[str, str]
    """What the target's module is to become, by its path."""
    notes: Sequence[str] = ()


def applied_to(resolver: Resolver, patch: Patch, where: str) -> PatchedModule | None:
    """None if the patch is not needed. Raises DriftError or AbsentError."""
    fit = resolver.fit(patch, where)
    if fit is None:
        return None
    matched = fit.source_patch
    text = apply_splices(decode(resolver.modules.read(matched.path)), matched.splices)
    return PatchedModule(module_path(matched.module, matched.path), text, fit)


def merged(path: str, patched_text: str, versions: Versions, local_imports: bool = False) -> Merge:
    """Raises a DriftError that shows every conflict."""
    try:
        result = merge_module(path, patched_text, versions, local_imports)
    except (SyntaxError, UnicodeDecodeError, RecursionError) as error:
        raise DriftError(f"{path}: the versions do not merge into valid Python: {error}") from None
    if result.conflicts:
        raise DriftError("\n".join(map(str, result.conflicts)))
    return result


def carry(patch: Patch, old: PatchedModule, versions: Versions) -> Carried:
    """`old` is the patch in the old one of the versions. Raises DriftError."""
    is_guarded = old.patch.when is not None or old.patch.launch is not None
    result = merged(old.path, old.text, versions, local_imports=is_guarded)
    if not result.texts:
        return Carried(_proof_of_absorption(patch, old, versions), {})
    if len(result.texts) > 1:
        raise DriftError(f"the edited code is now spread over {' and '.join(result.texts)}; give each a patch")
    ((path, text),) = result.texts.items()
    recorded = _recorded(path, versions.target_text(path) or "", text, is_guarded)
    if old.patch.when is not None and (recorded.module, recorded.function) != (old.patch.module, old.patch.function):
        require_same_arguments(old.patch, recorded, versions, result.renames)
    wanted = dataclasses.replace(
        recorded, when=renamed_guard(old.patch, result.renames), clears=_caches(old.patch, recorded, versions)
    )
    alternative = dataclasses.replace(_overrides(patch, wanted), edits=recorded.edits)
    return Carried(alternative, result.texts, _notes(old.patch, wanted, result.renames))


def _recorded(path: str, before: str, after: str, is_guarded: bool) -> Patch:
    module = module_name(path) or path
    try:
        patches = record_module(module, path, as_file(before), as_file(after), by_function=is_guarded)
    except UsageError as error:
        raise DriftError(str(error)) from None
    if not patches:
        raise DriftError(f"{path}: the merge changes nothing but layout")
    if len(patches) > 1 or (is_guarded and not patches[0].function):
        places = " and ".join(patch.function or "the top level" for patch in patches)
        raise DriftError(f"the edited code is now in {places}, and a guard confines one function; give each a patch")
    return patches[0]


def _proof_of_absorption(patch: Patch, old: PatchedModule, versions: Versions) -> Alternative:
    """Undo the change in the target, and take the tests that tell the target from the result."""
    unpatched = versions.old_text(old.path) or ""
    complaint = DriftError(f"{old.path}: upstream needs none of the change, but no `upstream` test can show that")
    try:
        undone = merged(old.path, unpatched, versions.with_old_text(old.path, old.text))
    except DriftError:
        raise complaint from None
    if len(undone.texts) != 1:
        raise complaint
    ((path, text),) = undone.texts.items()
    recorded = _recorded(path, text, versions.target_text(path) or "", is_guarded=False)
    tests: list[Evidence] = []
    for edit in recorded.edits:
        tests += need.own_tests(edit)
    place = dataclasses.replace(patch, module=recorded.module, function=recorded.function)
    return dataclasses.replace(_overrides(patch, place), upstream=tuple(dict.fromkeys(tests)))


def _overrides(patch: Patch, wanted: Patch) -> Alternative:
    """An alternative with just the keys in which the wanted patch differs."""
    alternative = Alternative()
    if wanted.module != patch.module:
        alternative = dataclasses.replace(alternative, module=wanted.module)
    if wanted.function != patch.function:
        alternative = dataclasses.replace(alternative, function=wanted.function or "")
    if wanted.when != patch.when:
        alternative = dataclasses.replace(alternative, when=wanted.when)
    if wanted.clears != patch.clears:
        alternative = dataclasses.replace(alternative, clears=wanted.clears)
    return alternative


def _caches(old: Patch, new: Patch, versions: Versions) -> tuple[str, ...]:
    """A cache on the patched function itself follows it, unless a function is left in its old place."""
    if versions.target_function(old):
        return old.clears
    return tuple(_full_name(new) if name == _full_name(old) else name for name in old.clears)


def _notes(old: Patch, new: Patch, renames: Sequence[Rename]) -> list[str]:
    written = " ".join(edit.replace or edit.before or edit.after or "" for edit in new.edits)
    written += f" {new.when}"
    notes = []
    for rename in renames:
        if re.search(rf"(?<![\w.]){re.escape(rename.new)}\b", written):
            notes.append(f"{rename.old} is now {rename.new}")
    if new.module != old.module or (old.function and new.function != old.function):
        notes.append(f"the code has moved from {_full_name(old)} to {_full_name(new)}")
    return list(dict.fromkeys(notes))


def _full_name(patch: Patch) -> str:
    return f"{patch.module}.{patch.function}" if patch.function else patch.module
