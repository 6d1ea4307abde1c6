"""A recipe as TOML that reads as if typed: keys in the model's order, and code in literal strings."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence

from kpatch.recipe.model import Recipe
from kpatch.recipe.reader import keys_of

Path = tuple[str, ...]

_LISTS_OF_SECTIONS: set[Path] = {
    ("patch",),
    ("patch", "edit"),
    ("patch", "alternative"),
    ("patch", "alternative", "edit"),
    ("table",),
    ("json",),
    ("moe",),
    ("env",),
    ("check",),
}
"""Every other list of tables is written inline."""
_LONGEST_INLINE_LIST = 100


def dumps(recipe: Recipe) -> str:
    return "\n".join(_body(as_table(recipe), ())).lstrip() + "\n"


def section(table: Mapping[str, object], path: Path) -> str:
    """One `[[...]]` section, with those below it and a blank line above."""
    return "\n".join(_section(table, path)) + "\n"


def as_table(part: object) -> dict[str, object]:
    """A part of the model by its TOML keys, without those that have their default."""
    model: type = type(part)
    table = {}
    for name, key in keys_of(model).items():
        value = getattr(part, key.field.name)
        if value != key.field.default:
            table[name] = _plain(value)
    return table


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return as_table(value)
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value


def _section(table: Mapping[str, object], path: Path) -> Iterator[str]:
    yield f"\n[[{'.'.join(path)}]]"
    yield from _body(table, path)


def _body(table: Mapping[str, object], path: Path) -> Iterator[str]:
    below: list[str] = []
    for name, value in table.items():
        if (*path, name) not in _LISTS_OF_SECTIONS:
            yield f"{_key(name)} = {_value(value)}"
        elif isinstance(value, Mapping):
            below += [f"\n[{name}]", *_body(value, (name,))]
        elif isinstance(value, Sequence):
            for child in value:
                below += _section(child, (*path, name))
    yield from below


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _value(value: object) -> str:
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, Mapping):
        entries = ", ".join(f"{_key(name)} = {_value(item)}" for name, item in value.items())
        return f"{{ {entries} }}" if entries else "{}"
    if isinstance(value, Sequence):
        items = [_value(item) for item in value]
        one_line = f"[{', '.join(items)}]"
        if len(one_line) < _LONGEST_INLINE_LIST:
            return one_line
        return "[\n" + "".join(f"  {item},\n" for item in items) + "]"
    return str(value).lower()  # A number, or True or False


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _string(text: str) -> str:
    """A literal string where that spares escapes."""
    needs_escapes = re.search(r'["\\\n]', text)
    cannot_be_literal = re.search(r"[\x00-\x08\x0b-\x1f\x7f]|'''|'\Z", text)
    if cannot_be_literal or not needs_escapes:
        return _quoted(text)
    if "\n" in text:
        return f"'''\n{text}'''"
    if "'" in text:
        return f"'''{text}'''"
    return f"'{text}'"
