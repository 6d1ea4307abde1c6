"""Prepares the changes that are not to source, such as variables and tables, each kind by its own rules."""

from __future__ import annotations

from collections.abc import Mapping

from kpatch.changes.interface import Active, Change
from kpatch.errors import ConflictError
from kpatch.libraries.interface import Commit
from kpatch.plan.bundle import Bundle
from kpatch.runtime.live import LivePatch


class ActiveChanges:
    """Those of one bundle. To make it changes nothing yet. Raises ConflictError or TooLateError."""

    def __init__(self, bundle: Bundle, patches: Mapping[str, LivePatch], previous: ActiveChanges | None) -> None:
        before = previous._by_key if previous else {}
        self._by_key: dict[str, Active[Change]] = {}
        for part in bundle.parts:
            for key, change in part.changes.items():
                stays = key in before and before[key].tally is patches[key]
                self._by_key[key] = before[key] if stays else Active(change, patches[key])
        self.variables: dict[str, str] = {}
        self._commits: list[Commit] = []
        kinds = [type(active.change) for active in [*self._by_key.values(), *before.values()]]
        for kind in dict.fromkeys(kinds):
            self._prepare(kind, _of_kind(kind, before), _of_kind(kind, self._by_key))

    def _prepare(self, kind: type[Change], before: list[Active[Change]], after: list[Active[Change]]) -> None:
        activation = kind.activate(before, after)
        for name, value in activation.variables.items():
            if self.variables.setdefault(name, value) != value:
                raise ConflictError(f"{after[0].change.label} and another change both set {name}")
        if activation.commit:
            self._commits.append(activation.commit)

    def commit(self) -> None:
        """Call it once the variables are set."""
        for commit in self._commits:
            commit()
        for active in self._by_key.values():
            if not active.change.waits_for_import:
                active.tally.go_live()


def _of_kind(kind: type[Change], changes: Mapping[str, Active[Change]]) -> list[Active[Change]]:
    return [active for active in changes.values() if type(active.change) is kind]
