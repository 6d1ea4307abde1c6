"""Notes every question that is asked of the sources. What was worked out holds while the answers stay the same."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from kpatch.errors import AbsentError, DriftError
from kpatch.sources.folders import Sources

Question = Literal["find", "folder", "has", "stamp", "listing", "version", "variable"]
"""The name of a method of `Sources`."""

Answers = dict[tuple[Question, str], Any]
"""By question and subject."""


class TrackedSources:
    """Passes each question on to some sources, and keeps the answer."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.answers: Answers = {}
        self.is_complete = True
        """False once a result depends on something that no question covers, so that it must not be cached."""

    def ask(self, question: Question, subject: str) -> Any:
        if (question, subject) not in self.answers:
            self.answers[question, subject] = getattr(self.sources, question)(subject)
        return self.answers[question, subject]

    def confirms(self, answers: Mapping[tuple[Question, str], object]) -> bool:
        return all(self.ask(question, subject) == answer for (question, subject), answer in answers.items())

    def find(self, module: str) -> str | None:
        return self.ask("find", module)

    def require(self, module: str, where: str) -> str:
        """The file of a module that a recipe cannot do without."""
        if path := self.find(module):
            return path
        complaint = f"{where}: there is no Python source for the module {module}"
        if self.has(module.partition(".")[0]):
            raise DriftError(complaint)
        raise AbsentError(complaint)

    def folder(self, package: str) -> str | None:
        return self.ask("folder", package)

    def has(self, package: str) -> bool:
        return self.ask("has", package)

    def stamp(self, path: str) -> str | None:
        return self.ask("stamp", path)

    def listing(self, folder: str) -> list[str]:
        return self.ask("listing", folder)

    def variable(self, name: str) -> str | None:
        return self.ask("variable", name)

    def depend_on_all_of(self, package: str) -> None:
        """For a result that rests on what no file of a package says."""
        if self.ask("version", package) is None:
            self.is_complete = False

    def read(self, path: str) -> bytes:
        self.stamp(path)
        return self.sources.read(path)
