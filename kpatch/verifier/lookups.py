"""Notes which of a recipe's variables, JSON entries and tuned rows the target looks up. Others have no effect."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable, Collection, Hashable, ItemsView, Iterator, Mapping, Sequence, ValuesView
from pathlib import Path
from typing import Any
from unittest import mock

from kpatch.process.after_import import when_imported
from kpatch.verifier import callers
from kpatch.verifier.job import EntryLookup, Lookup, RowLookup, VariableLookup
from kpatch.verifier.tracing import real_path

Note = Callable[[Lookup], object]


@contextlib.contextmanager
def noting(lookups: Collection[Lookup], packages: Collection[str], note: Note) -> Iterator[None]:
    variables = {each.name for each in lookups if isinstance(each, VariableLookup)}
    files = {each.file for each in lookups if isinstance(each, EntryLookup)}
    rows = [each for each in lookups if isinstance(each, RowLookup)]
    with contextlib.ExitStack() as stack:
        if variables:
            stack.enter_context(_noting_variables(variables, packages, note))
        if files:
            stack.enter_context(_noting_entries(files, note))
        if rows:
            tables = _Tables(rows, packages, note)
            when_imported("pandas", lambda: stack.enter_context(tables.noting_rows()))
        yield


def _noting_variables(
    names: set[str], packages: Collection[str], note: Note
) -> contextlib.AbstractContextManager[object]:
    read = type(os.environ).__getitem__

    def read_and_note(environment: os._Environ[str], name: str) -> str:
        if name in names and _asking_package() in packages:
            note(VariableLookup(name))
        return read(environment, name)

    return mock.patch.object(type(os.environ), "__getitem__", read_and_note)


def _asking_package() -> str:
    """That of whoever has led to the caller, past the standard library."""
    return callers.package_of(callers.past_standard_library(sys._getframe(2)))


def _noting_entries(files: set[str], note: Note) -> contextlib.AbstractContextManager[object]:
    """A document is known as that of a file which has been opened, and has the same content."""
    opened: list[str] = []
    loads = json.loads

    def note_opening(event: str, arguments: tuple[Any, ...]) -> None:
        path = str(arguments[0]) if event == "open" else ""
        if path.endswith(".json") and real_path(path) in files:
            opened.append(path)

    def load_and_watch(text: str | bytes, **options: Any) -> object:
        document = loads(text, **options)
        sources = [path for path in set(opened) if loads(Path(path).read_bytes()) == document]
        opened.clear()
        if not sources:
            return document
        file = real_path(sources[0])
        note(EntryLookup(file))
        if type(document) is not dict:
            return document
        return _NotingDict(document, lambda key: note(EntryLookup(file, str(key))))

    sys.addaudithook(note_opening)
    return mock.patch.object(json, "loads", load_and_watch)


class _Tables:
    """aiter reads a table with pandas, and at once makes a dict of it, in which it looks up each call's shape."""

    def __init__(self, rows: Sequence[RowLookup], packages: Collection[str], note: Note) -> None:
        self._rows = rows
        self._packages = packages
        self._note = note
        self._last_opened: list[RowLookup] = []
        """The recipe's rows in the CSV file that was opened last."""
        sys.addaudithook(self._note_opening)

    def _note_opening(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not str(arguments[0]).endswith(".csv"):
            return
        self._last_opened = [row for row in self._rows if os.environ.get(row.variable) == str(arguments[0])]
        if _asking_package() in self._packages:  # Without pandas, it goes through all rows itself.
            for row in self._last_opened:
                self._note(row)

    def noting_rows(self) -> contextlib.AbstractContextManager[object]:
        data_frame = sys.modules["pandas"].DataFrame
        to_dict = data_frame.to_dict

        def to_watched_dict(table: Any, *args: Any, **kwargs: Any) -> object:
            result = to_dict(table, *args, **kwargs)
            if not self._last_opened or type(result) is not dict:
                return result
            return _NotingDict(result, functools.partial(self._note_row, self._last_opened, table.index.names))

        return mock.patch.object(data_frame, "to_dict", to_watched_dict)

    def _note_row(self, rows: list[RowLookup], columns: Sequence[str], key: Hashable) -> None:
        asked = dict(zip(columns, key if isinstance(key, tuple) else [key]))
        for row in rows:
            agreements = [_spelling(asked[name]) == _spelling(cell) for name, cell in row.key if name in asked]
            if agreements and all(agreements):
                self._note(row)


def _spelling(cell: object) -> str:
    """A dict takes True, 1 and 1.0 for the same key."""
    text = str(cell).removesuffix(".0")
    return {"True": "1", "False": "0"}.get(text, text)


class _NotingDict(dict[Hashable, object]):
    """Whatever takes all the values counts as having looked each up."""

    def __init__(self, items: Mapping[Hashable, object], note_key: Callable[[Hashable], object]) -> None:
        super().__init__(items)
        self._note_key = note_key

    def __getitem__(self, key: Hashable) -> object:
        self._note_key(key)
        return super().__getitem__(key)

    def get(self, key: Hashable, default: object = None) -> object:
        self._note_key(key)
        return super().get(key, default)

    def __iter__(self) -> Iterator[Hashable]:
        """With a method of its own here, `dict(entries)` and `**entries` go through `__getitem__`."""
        return super().__iter__()

    def copy(self) -> dict[Hashable, object]:
        return {key: self[key] for key in self}

    def items(self) -> ItemsView[Hashable, object]:  # type: ignore[override]
        return self.copy().items()

    def values(self) -> ValuesView[object]:  # type: ignore[override]
        return self.copy().values()

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (self.copy(),)
