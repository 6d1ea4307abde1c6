"""Spells out a patch for each generation of the source that it has an alternative for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kpatch.recipe.model import Alternative, Edit, Evidence, Patch
from kpatch.recipe.rules import function_of, numbered
from kpatch.rewrite.need import PlacedEdit


@dataclass(frozen=True)
class Generation:
    patch: Patch
    """With the alternative's overrides."""
    where: str
    edits: Sequence[PlacedEdit]
    """The patch's own, and then the alternative's."""
    upstream: Sequence[Evidence] = ()
    """The alternative's own tests."""

    @property
    def is_only_a_test(self) -> bool:
        """Whether it is an alternative that just tells when upstream has the change."""
        return bool(self.upstream) and not self.edits


def generations_of(patch: Patch, where: str) -> list[Generation]:
    shared_edits = _placed(patch.edits, where)
    if not patch.alternatives:
        return [Generation(patch, where, shared_edits)]
    generations = []
    for alternative, place in numbered(patch.alternatives, where, "alternative"):
        if alternative.name:
            place += f" ({alternative.name})"
        edits = shared_edits + _placed(alternative.edits, place) if alternative.edits else []
        generations.append(Generation(_overridden(patch, alternative), place, edits, alternative.upstream))
    return generations


def _placed(edits: Sequence[Edit], where: str) -> list[PlacedEdit]:
    return [PlacedEdit(edit, place) for edit, place in numbered(edits, where, "edit")]


def _overridden(patch: Patch, alternative: Alternative) -> Patch:
    patch = replace(patch, module=alternative.module or patch.module, function=function_of(alternative, patch))
    if alternative.when is not None:
        patch = replace(patch, when=alternative.when)
    if alternative.clears is not None:
        patch = replace(patch, clears=alternative.clears)
    return patch
