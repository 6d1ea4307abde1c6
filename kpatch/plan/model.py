"""What a recipe comes to against given sources."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from kpatch import cache
from kpatch.errors import AbsentError, DriftError, RecipeError
from kpatch.recipe import catalog
from kpatch.rewrite.patch import SourcePatch
from kpatch.sources.tracked import Question

if TYPE_CHECKING:
    from kpatch.changes.interface import Change

_ENGINE = (
    "recipe", "rewrite", "plan", "sources", "changes", "libraries", "libraries/aiter",
    "libraries/aiter/moe", "libraries/aiter/tuned",
)  # fmt: skip

State = Literal["drifted", "absent", "unknown", "applies", "not-needed"]
STATES: tuple[State, ...] = ("drifted", "absent", "unknown", "applies", "not-needed")
"""From worst to best. `unknown` is for a transformer that was not allowed to run."""


class Plan(NamedTuple):
    path: str
    summary: str
    includes: tuple[str, ...]
    """As the recipe names them."""
    state: State
    problems: tuple[str, ...] = ()
    """Why it does not apply: one message for each section."""
    patches: tuple[SourcePatch, ...] = ()
    changes: tuple["Change", ...] = ()
    has_drifted_patch: bool = False
    """Whether `rebase` may help."""
    answers: Mapping[tuple[Question, str], object] = {}
    """All that was asked of the sources."""
    files: Mapping[str, bytes] = {}
    """The recipe and what was read beside it, by path."""
    included: tuple[str, ...] = ()
    """The paths of `includes`, once `plan_with_includes` has found them."""

    @property
    def name(self) -> str:
        return catalog.name_of(self.path)

    @property
    def is_upstream(self) -> bool:
        """Whether it is not needed, and brings in no other recipe either."""
        return self.state == "not-needed" and not self.includes

    @property
    def reason(self) -> str:
        return "\n".join(self.problems)

    @property
    def modules(self) -> list[str]:
        """Every module that was looked for."""
        return [subject for question, subject in self.answers if question in ("find", "folder", "has")]

    def require(self) -> None:
        """Raise unless the recipe applies or is not needed."""
        if self.state == "drifted":
            advice = "nothing was changed"
            if self.has_drifted_patch:
                advice += "; `python -m kpatch rebase` carries a recipe to another revision"
            raise DriftError(f"{self.reason}\n  {advice}")
        if self.state == "absent":
            raise AbsentError(f"{self.reason}\n  nothing was changed; check that this Python can import the package")


class Shelf:
    """Where recipes are read: in a snapshot of what was applied earlier, or else on disk."""

    def __init__(
        self, files: Mapping[str, bytes] | None = None, included: Mapping[str, tuple[str, ...]] | None = None
    ) -> None:
        self.files = files or {}
        self.included = included or {}

    @classmethod
    def of(cls, plans: Iterable[Plan]) -> "Shelf":
        files: dict[str, bytes] = {}
        included = {}
        for plan in plans:
            files.update(plan.files)
            included[plan.path] = plan.included
        return cls(files, included)

    def read(self, path: str) -> bytes:
        if path in self.files:
            return self.files[path]
        return catalog.read(path)

    def has(self, files: Mapping[str, bytes]) -> bool:
        try:
            return all(self.read(path) == content for path, content in files.items())
        except RecipeError:
            return False

    def includes_of(self, plan: Plan) -> tuple[str, ...]:
        if plan.path in self.included:
            return self.included[plan.path]
        try:
            return tuple(catalog.locate(name, beside=os.path.dirname(plan.path)) for name in plan.includes)
        except RecipeError as error:
            raise RecipeError(f"recipe {plan.name!r}, include: {error}") from None


def engine_version() -> str:
    return cache.code_version(*_ENGINE)
