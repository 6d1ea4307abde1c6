"""`[[env]]`: environment variables."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kpatch.changes.interface import Activation, Active, Change, DataFile, Read
from kpatch.changes.readers import require_unread
from kpatch.errors import AbsentError, ConflictError, DriftError
from kpatch.process import environment

if TYPE_CHECKING:
    from kpatch.changes.interface import Context
    from kpatch.recipe.model import Recipe, Setting


def resolve(recipe: Recipe, context: Context) -> list[Change]:
    from kpatch.rewrite.resolver import validate_evidence

    def resolve_one(setting: Setting, where: str) -> Change | None:
        validate_evidence(setting.upstream, where)
        sources, package = context.sources, setting.target
        if not (sources.folder(package) or sources.find(package)):
            raise AbsentError(f"{where}: there is no package {package}; `target` names the one that reads the variable")
        if context.resolver.upstream_has(setting.upstream, package, None):
            return None
        quoted = re.compile(rf"""["']{setting.name}["']""".encode())
        for path in sources.sources.mentions(package, setting.name):
            if quoted.search(sources.read(path)):
                return EnvironmentVariable(where, setting.name, str(setting.value), package)
        sources.depend_on_all_of(package)
        raise DriftError(f"{where}: nothing in {package} reads {setting.name}")

    return context.resolve_each(recipe.settings, "env", resolve_one)


@dataclass(frozen=True)
class EnvironmentVariable(Change):
    label: str
    name: str
    value: str
    package: str
    """The one that reads it."""

    @property
    def target(self) -> str:
        return f"${self.name}"

    def describe(self) -> list[str]:
        return [f"in the environment: {self.name}={self.value}"]

    @classmethod
    def files(cls, changes: Sequence[EnvironmentVariable], read: Read) -> list[DataFile]:
        first: dict[str, EnvironmentVariable] = {}
        for variable in changes:
            rival = first.setdefault(variable.name, variable)
            if rival.value != variable.value:
                raise ConflictError(
                    f"two recipes give {variable.name} different values:\n  {rival.label}\n  {variable.label}"
                )
        return []

    @classmethod
    def activate(
        cls, before: Sequence[Active[EnvironmentVariable]], after: Sequence[Active[EnvironmentVariable]]
    ) -> Activation:
        values = {active.change.name: active.change.value for active in after}
        for active in [*before, *after]:
            variable = active.change
            wanted = values.get(variable.name, environment.own_value(variable.name))
            if wanted != os.environ.get(variable.name):
                require_unread(variable.name, variable.package, variable.label)
        return Activation(values)
