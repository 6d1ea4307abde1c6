"""Writes plain data as readable Python."""

from __future__ import annotations

import re

from kpatch.plan.portable import fields_of

_WIDTH = 116
_INDENT = "    "


class LiteralWriter:
    def __init__(self) -> None:
        self.classes: dict[str, type] = {}
        """Those that the written code names."""

    def code(self, value: object, indent: str = "") -> str:
        """An expression for a value, for a line that has this indentation."""
        inner = indent + _INDENT
        if isinstance(value, (str, bytes)):
            return text_literal(value)
        if (fields := fields_of(value)) is not None:
            return self._record(type(value), fields, indent)
        if isinstance(value, dict):
            entries = []
            for key, item in value.items():
                entries.append(f"{self.code(key, inner)}: {self.code(item, inner)}")
            return _bracketed("{", entries, "}", indent)
        if isinstance(value, (tuple, list, set, frozenset)):
            return _collection(type(value), [self.code(item, inner) for item in value], indent)
        if isinstance(value, float):
            return f"float({str(value)!r})"  # It may be infinite.
        assert value is None or isinstance(value, (int, range)), value
        return repr(value)

    def _record(self, kind: type, fields: dict[str, object], indent: str) -> str:
        """A call of its class, without the fields that have their defaults."""
        defaults = getattr(kind, "_field_defaults", {})
        arguments = []
        for field, value in fields.items():
            if field not in defaults or defaults[field] != value:
                arguments.append(f"{field}={self.code(value, indent + _INDENT)}")
        name = kind.__name__
        while self.classes.setdefault(name, kind) is not kind:
            name += "_"
        return _bracketed(f"{name}(", arguments, ")", indent)


def _collection(kind: type, items: list[str], indent: str) -> str:
    if kind is list:
        return _bracketed("[", items, "]", indent)
    if kind is not tuple:
        return _bracketed(f"{kind.__name__}([", sorted(items), "])", indent)
    code = _bracketed("(", items, ")", indent)
    if len(items) == 1 and "\n" not in code:
        return f"({items[0]},)"
    return code


def _bracketed(opening: str, items: list[str], closing: str, indent: str) -> str:
    """On one line if that fits, and otherwise with a line for each item."""
    line = opening + ", ".join(items) + closing
    if len(indent + line) <= _WIDTH and "\n" not in line:
        return line
    lines = [opening]
    for item in items:
        lines.append(f"{indent}{_INDENT}{item},")
    lines.append(indent + closing)
    return "\n".join(lines)


def text_literal(value: str | bytes) -> str:
    """Text of several lines is written as it reads, as far as it can be."""
    if isinstance(value, bytes):
        prefix, text = "b", value.decode("latin-1")
    else:
        prefix, text = "", value
    if "\n" not in text:
        return repr(value)
    escapes = {}
    for character in set(text) - {"\n", "\t"}:
        if not character.isprintable() or (prefix and not character.isascii()):
            escapes[ord(character)] = ascii(character)[1:-1]
    if not escapes and "'''" not in text and text.endswith("\n"):
        return f"{prefix}r'''{text}'''"
    escaped = text.replace("\\", "\\\\").translate(escapes)
    escaped = re.sub(r"'(?=''|\Z)", r"\\'", escaped)  # A quote that would end the literal
    return f"{prefix}'''{escaped}'''"
