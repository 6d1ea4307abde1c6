"""Writes a JSON document over the text of an earlier version, so that all that is unchanged stays as it was typed."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from kpatch.changes.json_values import Json

_MEMBER_UP_TO_ITS_VALUE = re.compile(r'(?P<space>\s*)(?P<key>"(?:[^"\\]|\\.)*")(?P<colon>\s*:\s*)')
_COMMA_OR_END = re.compile(r"\s*[,}]")
_INDENT = re.compile(r"\n([ \t]+)\S")


class _Member(NamedTuple):
    """The text of one key of an object, with its value."""

    space: str
    key: str
    colon: str
    value: str


def written_like(document: Json, original: bytes) -> bytes:
    """`original` is empty for a new file."""
    if not original:
        return (json.dumps(document, indent=2) + "\n").encode()
    text = original.decode()
    old_value = text.removeprefix("\ufeff").strip()
    before, _, after = text.partition(old_value)
    new_value = _JsonStyle(text).rewritten(old_value, document, margin="\n" if "\n" in old_value else "")
    return (before + new_value + after).encode(errors="backslashreplace")


class _JsonStyle:
    """Knows how a file is laid out."""

    def __init__(self, text: str) -> None:
        indented = _INDENT.search(text)
        self._indent = indented[1] if indented else "  "
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._separators = (", ", ": ") if '": ' in text else (",", ":")
        self._is_ascii = text.isascii()

    def rewritten(self, text: str, value: Json, margin: str) -> str:
        """The text of one value, changed to another. `margin` is the white space before it, or before its key."""
        old = json.loads(text)
        if json.dumps(old) == json.dumps(value):
            return text
        if isinstance(old, dict) and isinstance(value, dict) and old and value:
            return self._rewritten_object(text, value)
        was_on_one_line = isinstance(old, list) and "\n" not in text
        return self._spelt(value, "" if was_on_one_line else margin)

    def _rewritten_object(self, text: str, value: dict[str, Json]) -> str:
        members = list(_members_of(text))
        by_key = {json.loads(member.key): member for member in members}
        first, last = members[0], members[-1]
        usual_space = last.space
        if len(members) == 1 and "\n" not in usual_space:
            usual_space = self._separators[0].removeprefix(",")

        parts: list[str] = []
        for key, item in value.items():
            member = by_key.get(key)
            space = usual_space
            if not parts:
                space = first.space
            elif member and member is not first:
                space = member.space
            if member:
                parts.append(space + member.key + member.colon + self.rewritten(member.value, item, space))
            else:
                parts.append(space + self._spelt(key, "") + last.colon + self._spelt(item, space))
        closing = text[len(text[:-1].rstrip()) :]
        return "{" + ",".join(parts) + closing

    def _spelt(self, value: Json, margin: str) -> str:
        """On lines of its own only where its key is."""
        if "\n" not in margin:
            return json.dumps(value, separators=self._separators, ensure_ascii=self._is_ascii)
        lines = json.dumps(value, indent=self._indent, ensure_ascii=self._is_ascii)
        return lines.replace("\n", self._newline + margin.rpartition("\n")[2])


def _members_of(text: str) -> Iterator[_Member]:
    """`text` is a valid object."""
    decoder = json.JSONDecoder()
    position = 1
    while lead := _MEMBER_UP_TO_ITS_VALUE.match(text, position):
        _, end = decoder.raw_decode(text, lead.end())
        yield _Member(lead["space"], lead["key"], lead["colon"], text[lead.end() : end])
        separator = _COMMA_OR_END.match(text, end)
        assert separator
        position = separator.end()
