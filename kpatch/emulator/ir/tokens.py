"""Reads the types and constants in one line of LLVM IR."""

from __future__ import annotations

import re
import struct

from kpatch.emulator.ir.model import Constant
from kpatch.emulator.ir.types import FLOAT_BITS, POINTER_BITS, VOID, IrType, bits_of, scalar_type, vector_type
from kpatch.errors import UnsupportedError

_TOKEN = re.compile(r'[%@!c]?"[^"]*"|[%@!#]?[-+\w.$]+|\S')
_FLOAT_NAMES = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
_MANTISSA_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}
_ZEROS = ("zeroinitializer", "null", "undef", "poison", "false")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}


def unquoted(token: str) -> str:
    """The text of a name or a string."""
    if not token.endswith('"'):
        return token[1:]
    return re.sub(r"\\(\\|[0-9A-Fa-f]{2})", _unescaped, token[token.index('"') + 1 : -1])


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1] == "\\":
        return "\\"
    return chr(int(escape[1], 16))


class Tokens:
    def __init__(self, line: str, named_types: dict[str, str]) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(line))]
        self._named_types = named_types

    @property
    def next(self) -> str:
        """Empty at the end of the line."""
        return self._tokens[-1]

    def take(self) -> str:
        if not self.next:
            raise UnsupportedError("the line ends early")
        return self._tokens.pop()

    def accept(self, token: str) -> bool:
        if self._tokens[-1] != token:
            return False
        self._tokens.pop()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise UnsupportedError(f"`{self.next}` is not understood")

    def accept_comma(self) -> bool:
        """Takes a comma before another operand, and leaves one before an alignment or metadata."""
        if self.next != "," or self._tokens[-2].startswith("!") or self._tokens[-2] in ("align", "addrspace"):
            return False
        return self.accept(",")

    def skip_brackets(self) -> None:
        closer = _CLOSERS[self.take()]
        while not self.accept(closer):
            if self.next in _CLOSERS:
                self.skip_brackets()
            else:
                self.take()

    @property
    def is_at_type(self) -> bool:
        token = self.next
        if token in _FLOAT_NAMES or token in ("ptr", "void", "label", "metadata", "<", "[", "{"):
            return True
        return token.startswith("%") or (token.startswith("i") and token[1:].isdigit())

    def type(self) -> IrType:
        token = self.take()
        if token in _FLOAT_NAMES:
            return scalar_type(_FLOAT_NAMES[token])
        if token[0] == "i" and token[1:].isdigit():
            return scalar_type(token)
        if token == "ptr":
            return self.pointer_type()
        if token == "<" and self.accept("{"):
            members = self._member_types()
            self.expect(">")
            return IrType(members=members, is_packed=True)
        if token in ("<", "["):
            count = int(self.take())
            self.expect("x")
            element = self.type()
            self.expect(_CLOSERS[token])
            if token == "<":
                return vector_type(element.name, count)
            return IrType(members=(element,), repeats=count)
        if token == "{":
            return IrType(members=self._member_types())
        if token == "void":
            return VOID
        if token in self._named_types:
            return Tokens(self._named_types[token], self._named_types).type()
        raise UnsupportedError(f"the type `{token}` is not implemented")

    def pointer_type(self) -> IrType:
        """The pointer that `addrspace(N)` describes, or without that a generic one."""
        space = "0"
        if self.accept("addrspace"):
            self.expect("(")
            space = self.take()
            self.expect(")")
        if f"ptr{space}" not in POINTER_BITS:
            raise UnsupportedError(f"the address space {space} is not implemented")
        return scalar_type(f"ptr{space}")

    def _member_types(self) -> tuple[IrType, ...]:
        members = []
        while not self.accept("}"):
            members.append(self.type())
            self.accept(",")
        return tuple(members)

    def constant(self, kind: IrType) -> Constant:
        token = self.take()
        if token in _ZEROS:
            return Constant(kind, (0,) * len(kind.scalars))
        if kind.name:
            return Constant(kind, (self._scalar_bits(token, kind.name),))
        if token.startswith('c"'):
            return Constant(kind, tuple(map(ord, unquoted(token))))
        if token == "splat":
            self.expect("(")
            return Constant(kind, self._members(")") * kind.repeats)
        if kind.is_packed:
            self.expect("{")
            scalars = self._members("}")
            self.expect(">")
            return Constant(kind, scalars)
        if token not in _CLOSERS:
            raise UnsupportedError(f"the constant `{token}` is not implemented")
        return Constant(kind, self._members(_CLOSERS[token]))

    def _members(self, closer: str) -> tuple[int, ...]:
        scalars: list[int] = []
        while not self.accept(closer):
            scalars += self.constant(self.type()).scalars
            self.accept(",")
        return tuple(scalars)

    def _scalar_bits(self, token: str, scalar: str) -> int:
        if token == "true":
            return 1
        try:
            if scalar not in FLOAT_BITS:
                return int(token) % (1 << bits_of(scalar))
            if token.lstrip("+-") in ("qnan", "nan", "snan"):
                return self._nan_bits(token, scalar)
            return _float_bits(token, scalar)
        except ValueError:
            raise UnsupportedError(f"the constant `{token}` is not implemented") from None

    def _nan_bits(self, token: str, scalar: str) -> int:
        bits = _float_bits("-inf" if token.startswith("-") else "inf", scalar)
        if self.accept("("):
            bits |= int(self.take(), 16)
            self.expect(")")
        if not token.endswith("snan"):
            bits |= 1 << (_MANTISSA_BITS[scalar] - 1)
        return bits


def _float_bits(token: str, scalar: str) -> int:
    if token.startswith(("f0x", "0xH", "0xR")):
        return int(token[3:], 16)
    if token.startswith("0x"):  # Older versions of LLVM print a float as the bits of the same double.
        if scalar == "f64":
            return int(token, 16)
        (number,) = struct.unpack("<d", int(token, 16).to_bytes(8, "little"))
    else:
        number = float(token)
    if scalar == "bf16":  # LLVM prints enough digits to land next to the exact value.
        return (int.from_bytes(struct.pack("<f", number), "little") + 0x8000) >> 16
    layout = {"f16": "<e", "f32": "<f", "f64": "<d"}[scalar]
    return int.from_bytes(struct.pack(layout, number), "little")
