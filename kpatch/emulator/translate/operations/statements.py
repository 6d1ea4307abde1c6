"""Parses a line of inline assembly. A handler must take every operand and modifier, or the line is refused."""

from __future__ import annotations

import re
import struct

from kpatch.emulator.translate.elements import Element, constant, constant_of
from kpatch.errors import UnsupportedError

_WORD = re.compile(r"\w+:\[[^]]*\]|\w+\([^)]*\)|[^\s,&]+")
_MODIFIER = re.compile(r"([a-z]\w*)(?::(.+)|\((.*)\))")
_SWITCHES = ("offen", "lds", "sc0", "sc1", "nt", "glc", "slc", "clamp")


class AssemblyLine:
    def __init__(self, line: str, values: dict[str, Element]) -> None:
        """`values` has the operands of the whole block, and the registers that it has written by name."""
        self.line, self._values = line, values
        self.mnemonic, _, rest = line.partition(" ")
        self._operands: list[str] = []
        self._modifiers: dict[str, str] = {}
        self._next = 0
        for word in _WORD.findall(rest):
            if found := _MODIFIER.fullmatch(word):
                self._modifiers[found[1]] = found[2] or found[3]
            elif word in _SWITCHES:
                self._modifiers[word] = ""
            else:
                self._operands.append(word)

    def refusal(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{what} in `{self.line}` is not implemented")

    @property
    def has_operand(self) -> bool:
        return self._next < len(self._operands)

    def word(self) -> str:
        """The next operand as it is written."""
        if not self.has_operand:
            raise self.refusal("the form with so few operands")
        self._next += 1
        return self._operands[self._next - 1]

    def value(self) -> Element:
        return self.value_of(self.word())

    def value_of(self, word: str) -> Element:
        if word in self._values:
            return self._values[word]
        if re.fullmatch(r"-?(0|[1-9]\d*|0x[\da-fA-F]+)", word):
            return constant(int(word, 0))
        if re.fullmatch(r"-?\d+\.\d+", word):
            return constant(int.from_bytes(struct.pack("<f", float(word)), "little"))
        raise self.refusal(f"the operand `{word}`")

    def number_of(self, word: str) -> int:
        number = constant_of(self.value_of(word.strip()))
        if number is None:
            raise self.refusal(f"a value of `{word}` that is not a constant")
        return number

    def switch(self, name: str) -> bool:
        return self._modifiers.pop(name, None) is not None

    def number(self, name: str, default: int = 0) -> int:
        if name not in self._modifiers:
            return default
        return self.number_of(self._modifiers.pop(name))

    def numbers(self, name: str, count: int) -> list[int]:
        listed = self._modifiers.pop(name, "").strip("[]")
        numbers = [self.number_of(word) for word in listed.split(",") if word]
        return numbers + [0] * (count - len(numbers))

    def choice(self, name: str, allowed: list[str]) -> int:
        """The position of a modifier's value among the allowed ones, the first being the default."""
        text = self._modifiers.pop(name, allowed[0])
        if text not in allowed:
            raise self.refusal(f"`{name}:{text}`")
        return allowed.index(text)

    def finish(self) -> None:
        if self.has_operand:
            raise self.refusal(f"the operand `{self.word()}`")
        for name in self._modifiers:
            raise self.refusal(f"the modifier `{name}`")
