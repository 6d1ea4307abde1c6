"""Writes plain data as readable Python."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from kpatch.plan.portable import fields_of

_WIDTH = 116
_ESCAPES = {"\\": "\\\\", "\n": "\n", "\t": "\t"}


class Writer:
    def __init__(self) -> None:
        self.classes: dict[str, type] = {}
        """Those that the written code names."""

    def code(self, value: Any, indent: str = "") -> str:
        if isinstance(value, (str, bytes)):
            return text_literal(value)
        inner = indent + "    "
        if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
            defaults = getattr(value, "_field_defaults", {})
            fields = {name: field for name, field in fields_of(value).items() if defaults.get(name, ...) != field}
            items = [f"{name}={self.code(field, inner)}" for name, field in fields.items()]
            return _bracketed(f"{self._name_of(type(value))}(", items, ")", indent)
        if isinstance(value, dict):
            items = [f"{self.code(key, inner)}: {self.code(item, inner)}" for key, item in value.items()]
            return _bracketed("{", items, "}", indent)
        if isinstance(value, (tuple, list)):
            items = [self.code(item, inner) for item in value]
            return _bracketed("[", items, "]", indent) if isinstance(value, list) else _tuple(items, indent)
        if isinstance(value, (set, frozenset)):
            items = sorted(self.code(item, inner) for item in value)
            return _bracketed(f"{type(value).__name__}([", items, "])", indent)
        if isinstance(value, float):
            return f"float({str(value)!r})"  # It may be infinite.
        assert value is None or isinstance(value, (int, range)), value
        return repr(value)

    def _name_of(self, kind: type) -> str:
        name = kind.__name__
        while self.classes.setdefault(name, kind) is not kind:
            name += "_"
        return name


def _tuple(items: list[str], indent: str) -> str:
    code = _bracketed("(", items, ")", indent)
    if len(items) == 1 and "\n" not in code:
        return f"({items[0]},)"
    return code


def _bracketed(opening: str, items: list[str], closing: str, indent: str) -> str:
    line = opening + ", ".join(items) + closing
    if len(indent + line) <= _WIDTH and "\n" not in line:
        return line
    lines = [f"{indent}    {item},\n" for item in items]
    return f"{opening}\n{''.join(lines)}{indent}{closing}"


def text_literal(value: str | bytes) -> str:
    """Text of several lines is written as it reads, as far as it can be."""
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    if "\n" not in text:
        return repr(value)
    prefix = "b" if isinstance(value, bytes) else ""

    def spelt(character: str) -> str:
        is_plain = character.isprintable() and (character.isascii() or not prefix)
        return _ESCAPES.get(character) or (character if is_plain else ascii(character)[1:-1])

    is_plain = all(spelt(character) == character for character in set(text) - {"\\"})
    if is_plain and "'''" not in text and text.endswith("\n"):
        return f"{prefix}r'''{text}'''"
    escaped = re.sub(r"'(?=''|\Z)", r"\\'", "".join(map(spelt, text)))
    return f"{prefix}'''{escaped}'''"
