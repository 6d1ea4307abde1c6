"""The emulator's input: a module in MLIR's `llvm` and `rocdl` dialects, as plain objects."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from kpatch.errors import UnsupportedError

POINTER_BITS = {0: 64, 1: 64, 3: 32, 4: 64, 5: 32, 7: 160, 8: 128}
"""By address space. A buffer resource (8) is a base, a size and flags; a fat pointer (7) adds an offset."""


@dataclass(frozen=True)
class Type:
    """A scalar has a `name`, such as i32, bf16 or ptr3. Anything else is a sequence of `members`."""

    name: str = ""
    members: tuple[Type, ...] = ()
    is_vector: bool = False
    is_packed: bool = False

    @functools.cached_property
    def scalars(self) -> tuple[str, ...]:
        return (self.name,) if self.name else tuple(name for member in self.members for name in member.scalars)

    @functools.cached_property
    def alignment(self) -> int:
        if self.name or self.is_vector:
            return 1 << ((sum(map(bits_of, self.scalars)) + 7) // 8 - 1).bit_length()
        return 1 if self.is_packed else max((member.alignment for member in self.members), default=1)

    @functools.cached_property
    def offsets(self) -> tuple[int, ...]:
        """The byte offset of each member in memory, and last the size."""
        offsets, end = [], 0
        for member in self.members:
            offsets.append(end if self.is_packed else _round_up(end, member.alignment))
            end = offsets[-1] + member.size
        return (*offsets, _round_up(end, self.alignment))

    @functools.cached_property
    def size(self) -> int:
        return self.alignment if self.name or self.is_vector else self.offsets[-1]


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


@functools.cache
def bits_of(scalar: str) -> int:
    return POINTER_BITS[int(scalar[3:])] if scalar.startswith("ptr") else int(re.findall(r"\d+", scalar)[0])


@functools.cache
def parse_type(text: str) -> Type:
    text = text.strip().removeprefix("!llvm.")
    if re.fullmatch(r"[su]?i\d+|b?f\d+\w*", text):
        return Type(text.removeprefix("u").removeprefix("s"))
    if found := re.fullmatch(r"ptr(?:<(\d+)>)?", text):
        return Type(f"ptr{found[1] or 0}")
    if found := re.fullmatch(r"(vector|array)<(\d+) ?x ?(.*)>", text):
        return Type(members=(parse_type(found[3]),) * int(found[2]), is_vector=found[1] == "vector")
    if found := re.fullmatch(r'struct<(?:"[^"]*", )?(packed )?\((.*)\)>', text):
        return Type(members=tuple(map(parse_type, _split(found[2]))), is_packed=bool(found[1]))
    if text in ("index", "!gpu.async.token"):
        return Type("i64")
    if text == "void":
        return Type()
    raise UnsupportedError(f"the emulator does not implement the type {text}")


def _split(members: str) -> list[str]:
    parts, depth = [""], 0
    for character in members:
        depth += (character in "<(") - (character in ">)")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part for part in parts if part]


@dataclass(eq=False, slots=True)
class Value:
    type: Type


@dataclass(eq=False, slots=True)
class Op:
    name: str
    operands: list[Value]
    results: list[Value]
    attributes: Mapping[str, str]
    """As MLIR prints them."""
    successors: list[Block]
    location: Callable[[], str]
    """`file:line` of the Python that made it. Only some are ever needed."""

    def integers(self, attribute: str) -> list[int]:
        """The numbers in an attribute such as `4 : i32`, `true` or `array<i64: 0, 1>`."""
        text = self.attributes.get(attribute, "").replace("true", "1").replace("false", "0")
        return [int(number) for number in re.findall(r"(?<![\w<])-?\d+\b", text)]

    def integer(self, attribute: str) -> int:
        """An absent attribute has MLIR's usual default, 0."""
        return (self.integers(attribute) or [0])[0]

    def string(self, attribute: str) -> str:
        quoted = self.attributes.get(attribute, "").removeprefix("@").strip('"')
        return re.sub(r"\\([0-9A-F]{2})", lambda escape: chr(int(escape[1], 16)), quoted)


@dataclass(eq=False)
class Block:
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


@dataclass(eq=False)
class Function:
    name: str
    blocks: list[Block]


@dataclass
class Module:
    functions: dict[str, Function]
    """Launchers and kernels."""
    lds: dict[str, int]
    """The bytes of each LDS allocation; 0 for the one that is sized at the launch."""
    arch: str
