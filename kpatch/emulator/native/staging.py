"""Symbolic scalars and vectors. Computing with them writes LLVM IR into the current routine."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

_FLOAT_NAMES = {16: "half", 32: "float", 64: "double"}


class Type(NamedTuple):
    family: str
    """`u` for unsigned, `s` for signed and `f` for float."""
    bits: int
    length: int = 0
    """0 for a scalar."""

    def __str__(self) -> str:
        element = _FLOAT_NAMES[self.bits] if self.is_float else f"i{self.bits}"
        return f"<{self.length} x {element}>" if self.length else element

    @property
    def is_float(self) -> bool:
        return self.family == "f"

    @property
    def suffix(self) -> str:
        """As the name of an intrinsic spells it."""
        element = f"f{self.bits}" if self.is_float else f"i{self.bits}"
        return f"v{self.length}{element}" if self.length else element

    def times(self, length: int) -> Type:
        return self._replace(length=length)


BOOL, U8, U16, U32, U64 = (Type("u", bits) for bits in (1, 8, 16, 32, 64))
S8, S16, S32, WORD = (Type("s", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("f", bits) for bits in (16, 32, 64))


class Body:
    """The text of the routine that is being written."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self.variables: list[str] = []
        self.lines: list[str] = []
        self._count = 0

    def new_name(self) -> str:
        self._count += 1
        return f"n{self._count}"


current: ContextVar[Body] = ContextVar("the routine that is being written")
Operand: TypeAlias = "Value | int | float"


def emit(line: str) -> None:
    current.get().lines.append(line)


def define(kind: Type, instruction: str) -> Value:
    name = f"%{current.get().new_name()}"
    emit(f"{name} = {instruction}")
    return Value(kind, name)


class Value:
    """Operators act as in C. A Python number or a scalar takes the type of the vector that it meets."""

    def __init__(self, kind: Type, name: str) -> None:
        self.type, self.name = kind, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a symbolic value has no truth; use `when` or `choose`")

    def __add__(self, other: Operand) -> Value:
        return _binary(self, other, u="add", s="add", f="fadd")

    def __radd__(self, other: Operand) -> Value:
        return self + other

    def __sub__(self, other: Operand) -> Value:
        return _binary(self, other, u="sub", s="sub", f="fsub")

    def __rsub__(self, other: Operand) -> Value:
        return like(other, self.type) - self

    def __mul__(self, other: Operand) -> Value:
        return _binary(self, other, u="mul", s="mul", f="fmul")

    def __rmul__(self, other: Operand) -> Value:
        return self * other

    def __truediv__(self, other: Operand) -> Value:
        return _binary(self, other, f="fdiv")

    def __floordiv__(self, other: Operand) -> Value:
        return _binary(self, other, u="udiv", s="sdiv")

    def __mod__(self, other: Operand) -> Value:
        return _binary(self, other, u="urem", s="srem", f="frem")

    def __and__(self, other: Operand) -> Value:
        return _binary(self, other, u="and", s="and")

    def __or__(self, other: Operand) -> Value:
        return _binary(self, other, u="or", s="or")

    def __xor__(self, other: Operand) -> Value:
        return _binary(self, other, u="xor", s="xor")

    def __lshift__(self, other: Operand) -> Value:
        return _binary(self, other, u="shl", s="shl")

    def __rlshift__(self, other: Operand) -> Value:
        return like(other, self.type) << self

    def __rshift__(self, other: Operand) -> Value:
        return _binary(self, other, u="lshr", s="ashr")

    def __neg__(self) -> Value:
        if self.type.is_float:
            return define(self.type, f"fneg {self}")
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _binary(self, other, u="icmp eq", s="icmp eq", f="fcmp oeq")

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _binary(self, other, u="icmp ne", s="icmp ne", f="fcmp une")

    def __lt__(self, other: Operand) -> Value:
        return _binary(self, other, u="icmp ult", s="icmp slt", f="fcmp olt")

    def __le__(self, other: Operand) -> Value:
        return _binary(self, other, u="icmp ule", s="icmp sle", f="fcmp ole")

    def __gt__(self, other: Operand) -> Value:
        return _binary(self, other, u="icmp ugt", s="icmp sgt", f="fcmp ogt")

    def __ge__(self, other: Operand) -> Value:
        return _binary(self, other, u="icmp uge", s="icmp sge", f="fcmp oge")

    def __getitem__(self, index: Value | int) -> Value:
        return define(self.type.times(0), f"extractelement {self}, {like(index, WORD)}")

    def replaced(self, index: int, element: Value) -> Value:
        return define(self.type, f"insertelement {self}, {element}, i32 {index}")

    def to(self, element: Type) -> Value:
        """The same numbers in another type."""
        source, target = self.type, element.times(self.type.length)
        is_signed = source.family == "s"
        if str(source) == str(target):
            return Value(target, self.name)
        if source.is_float and target.is_float:
            name = "fpext" if target.bits > source.bits else "fptrunc"
        elif source.is_float:
            name = "fptosi" if target.family == "s" else "fptoui"
        elif target.is_float:
            name = "sitofp" if is_signed else "uitofp"
        elif target.bits < source.bits:
            name = "trunc"
        else:
            name = "sext" if is_signed else "zext"
        return define(target, f"{name} {self} to {target}")

    def view(self, element: Type) -> Value:
        """The same bits in another type. A vector gives as many elements as its bits fill."""
        return self.cast(element.times(self.type.length * self.type.bits // element.bits))

    def cast(self, kind: Type) -> Value:
        return define(kind, f"bitcast {self} to {kind}")

    def pick(self, indices: Iterable[int], other: Value | None = None) -> Value:
        """The elements of this vector, followed by those of another, at fixed indices."""
        mask = vector(list(indices), U32)
        second = f"{self.type} poison" if other is None else str(other)
        return define(self.type.times(mask.type.length), f"shufflevector {self}, {second}, {mask}")


def _literal(number: float, kind: Type) -> str:
    if not kind.is_float:
        return str(int(number) % (1 << kind.bits))
    if kind.bits == 32:
        (number,) = struct.unpack("f", struct.pack("f", number))
    return f"0x{struct.pack('>d', number).hex()}"


def vector(numbers: Sequence[float], element: Type) -> Value:
    listed = ", ".join(f"{element} {_literal(number, element)}" for number in numbers)
    return Value(element.times(len(numbers)), f"<{listed}>")


def like(operand: Operand, kind: Type) -> Value:
    """An operand in a type: a number becomes a constant, and a scalar fills a vector."""
    element = kind.times(0)
    if not isinstance(operand, Value):
        literal = _literal(operand, kind)
        return Value(kind, f"splat ({element} {literal})" if kind.length else literal)
    if kind.length and not operand.type.length:
        first = define(kind, f"insertelement {kind} poison, {operand.to(element)}, i32 0")
        return define(kind, f"shufflevector {first}, {kind} poison, {U32.times(kind.length)} zeroinitializer")
    if str(operand.type) != str(kind):
        raise TypeError(f"{operand.type} is not {kind}")
    return Value(kind, operand.name)


def common_type(*operands: Operand) -> Type:
    """That of the first vector, or else of the first scalar."""
    types = [each.type for each in operands if isinstance(each, Value)]
    return max(types, key=lambda each: each.length, default=WORD)


def _binary(left: Value, right: Operand, **by_family: str) -> Value:
    kind = common_type(left, right)
    name = by_family[kind.family]
    result = BOOL.times(kind.length) if "cmp" in name else kind
    return define(result, f"{name} {like(left, kind)}, {like(right, kind).name}")


def choose(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    kind = common_type(if_true, if_false)
    kind = kind.times(kind.length or condition.type.length)
    return define(kind, f"select {condition}, {like(if_true, kind)}, {like(if_false, kind)}")


def call_named(name: str, result: Type, *arguments: Value) -> Value:
    """Calls an intrinsic of LLVM by its full name, or a function of the C library."""
    current.get().declarations.add(f"declare {result} @{name}({', '.join(str(each.type) for each in arguments)})")
    return define(result, f"call {result} @{name}({', '.join(map(str, arguments))})")


def intrinsic(name: str, *operands: Operand) -> Value:
    """An intrinsic whose operands and result all have one type."""
    kind = common_type(*operands)
    return call_named(f"llvm.{name}.{kind.suffix}", kind, *(like(each, kind) for each in operands))


def smaller(first: Operand, second: Operand) -> Value:
    return intrinsic(f"{common_type(first, second).family}min", first, second)


def larger(first: Operand, second: Operand) -> Value:
    return intrinsic(f"{common_type(first, second).family}max", first, second)


def concatenated(parts: Sequence[Value]) -> Value:
    """One vector of several of the same type."""
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    first, second = concatenated(parts[:half]), concatenated(parts[half:])
    total = first.type.length + second.type.length
    if second.type.length < first.type.length:
        second = second.pick(index % second.type.length for index in range(first.type.length))
    return first.pick(range(total), second)


def as_mask(conditions: Value) -> Value:
    """A word with a bit for each element."""
    return conditions.cast(Type("u", conditions.type.length)).to(WORD)


def as_conditions(mask: Value) -> Value:
    return mask.cast(BOOL.times(64))


def any_of(conditions: Value) -> Value:
    return as_mask(conditions) != 0


def lowest_bit(mask: Value) -> Value:
    """Its position; 64 if there is none."""
    return call_named("llvm.cttz.i64", WORD, mask, like(0, BOOL))


def reduced(name: str, elements: Value) -> Value:
    return call_named(f"llvm.vector.reduce.{name}.{elements.type.suffix}", elements.type.times(0), elements)
