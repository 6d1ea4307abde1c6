"""Notes which of a recipe's variables and JSON entries the target looks up. Setting any other has done nothing."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Collection, ItemsView, Iterator, Mapping, ValuesView
from pathlib import Path
from typing import Any
from unittest import mock

from kpatch.verifier.job import Setting
from kpatch.verifier.tracing import real_path

Note = Callable[[Setting], object]


@contextlib.contextmanager
def noting(settings: Collection[Setting], packages: Collection[str], note: Note) -> Iterator[None]:
    variables = {setting.key for setting in settings if not setting.file}
    files = {setting.file for setting in settings if setting.file}
    with contextlib.ExitStack() as stack:
        if variables:
            stack.enter_context(_noting_variables(variables, packages, note))
        if files:
            stack.enter_context(_noting_entries(files, note))
        yield


def _noting_variables(
    names: set[str], packages: Collection[str], note: Note
) -> contextlib.AbstractContextManager[object]:
    read = type(os.environ).__getitem__

    def read_and_note(environment: os._Environ[str], name: str) -> str:
        if name in names and _asking_package() in packages:
            note(Setting(name))
        return read(environment, name)

    return mock.patch.object(type(os.environ), "__getitem__", read_and_note)


def _asking_package() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name in ("get", "getenv", "__contains__"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _noting_entries(files: set[str], note: Note) -> contextlib.AbstractContextManager[object]:
    """A document is known as that of a file which has been opened, and has the same content."""
    opened: list[str] = []
    loads = json.loads

    def note_opening(event: str, arguments: tuple[Any, ...]) -> None:
        path = str(arguments[0]) if event == "open" else ""
        if path.endswith(".json") and real_path(path) in files:
            opened.append(path)

    def load_and_watch(text: str | bytes, **options: Any) -> Any:
        document = loads(text, **options)
        for path in list(opened):
            is_this_file = loads(Path(path).read_bytes()) == document
            opened.clear()
            if is_this_file:
                note(Setting("", real_path(path)))
                return _Entries(document, real_path(path), note) if type(document) is dict else document
        return document

    sys.addaudithook(note_opening)
    return mock.patch.object(json, "loads", load_and_watch)


class _Entries(dict[str, object]):
    """Whatever takes all the values counts as having looked each up."""

    def __init__(self, document: Mapping[str, object], file: str, note: Note) -> None:
        super().__init__(document)
        self._note_key = lambda key: note(Setting(key, file))

    def __getitem__(self, key: str) -> object:
        self._note_key(key)
        return super().__getitem__(key)

    def get(self, key: str, default: object = None) -> object:
        self._note_key(key)
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        """With a method of its own here, `dict(entries)` and `**entries` go through `__getitem__`."""
        return super().__iter__()

    def copy(self) -> dict[str, object]:
        return {key: self[key] for key in self}

    def items(self) -> ItemsView[str, object]:  # type: ignore[override]
        return self.copy().items()

    def values(self) -> ValuesView[object]:  # type: ignore[override]
        return self.copy().values()

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (self.copy(),)
