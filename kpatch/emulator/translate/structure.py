"""Operations that only name or rearrange bits."""

from __future__ import annotations

import operator
import re
import struct

from kpatch.emulator import ir
from kpatch.emulator.native.kinds import FORMATS
from kpatch.emulator.translate.builder import Builder, Element, constant, constant_of, joined, resized, split
from kpatch.emulator.translate.table import Elements, as_type, handles
from kpatch.errors import UnsupportedError


@handles(r"llvm\.mlir\.(undef|poison|zero)", r"ub\.poison")
def zeros(b: Builder, op: ir.Op) -> Elements:
    return [constant(0, ir.bits_of(scalar)) for scalar in op.results[0].type.scalars]


@handles(r"llvm\.mlir\.constant", r"arith\.constant")
def literal(b: Builder, op: ir.Op) -> Elements:
    scalars, text = op.results[0].type.scalars, op.attributes["value"].partition(" : ")[0]
    width = ir.bits_of(scalars[0])
    if found := re.fullmatch(r'dense<"0x(\w+)">', text):
        raw = bytes.fromhex(found[1])
        values = split(constant(int.from_bytes(raw, "little"), 8 * len(raw)), width)
    else:
        words = re.sub(r"dense|[<>\[\] ]", "", text).split(",")
        values = [constant(_literal_bits(word, scalars[0]), width) for word in words]
    return values * len(scalars) if len(values) == 1 else values[: len(scalars)]


def _literal_bits(word: str, scalar: str) -> int:
    if word in ("true", "false"):
        return int(word == "true")
    if scalar[0] == "i" or word.startswith("0x"):
        return int(word, 0)
    if scalar in ("f16", "f32", "f64"):
        return int.from_bytes(struct.pack({"f16": "<e", "f32": "<f", "f64": "<d"}[scalar], float(word)), "little")
    if scalar in FORMATS:  # bf16; MLIR prints enough digits to land next to the exact value
        return _literal_bits(word, "f32") + 0x8000 >> 16
    raise UnsupportedError(f"constants of type {scalar} are not implemented")


@handles(r"llvm\.(bitcast|freeze)", r"llvm\.intr\.(expect|ssa\.copy)")
def reinterpret(b: Builder, op: ir.Op, value: Elements, *_: Elements) -> Elements:
    return as_type(joined(value), op.results[0].type)


@handles(r"llvm\.(trunc|zext|ptrtoint|inttoptr)", r"builtin\.unrealized_conversion_cast")
def resize(b: Builder, op: ir.Op, value: Elements) -> Elements:
    return [resized(element, ir.bits_of(scalar)) for element, scalar in zip(value, op.results[0].type.scalars)]


@handles(r"llvm\.addrspacecast")
def change_space(b: Builder, op: ir.Op, value: Elements) -> Elements:
    spaces = {op.operands[0].type.name, op.results[0].type.name}
    if len(spaces) > 1 and spaces & {"ptr3", "ptr5"}:
        raise UnsupportedError("generic pointers to LDS or private memory are not implemented")
    return resize(b, op, value)


@handles(r"llvm\.shufflevector")
def shuffle(b: Builder, op: ir.Op, first: Elements, second: Elements) -> Elements:
    both = first + second
    return [both[max(index, 0)] for index in op.integers("mask")]


def _is_index(b: Builder, position: Element, index: int) -> Element:
    return b.compute(operator.eq, "i1 i32 i32", resized(position, 32), constant(index))


@handles(r"llvm\.extractelement")
def extract_element(b: Builder, op: ir.Op, vector: Elements, position: Elements) -> Element:
    if (index := constant_of(position[0])) is not None:
        return vector[index % len(vector)]
    result = vector[0]
    for index, element in enumerate(vector[1:], 1):
        result = b.select(_is_index(b, position[0], index), element, result)
    return result


@handles(r"llvm\.insertelement")
def insert_element(b: Builder, op: ir.Op, vector: Elements, value: Elements, position: Elements) -> Elements:
    if (index := constant_of(position[0])) is not None:
        return [*vector[:index], *value, *vector[index + 1 :]][: len(vector)]
    return [b.select(_is_index(b, position[0], index), value[0], old) for index, old in enumerate(vector)]


def _member(op: ir.Op) -> slice:
    aggregate, start = op.operands[0].type, 0
    for index in op.integers("position"):
        start += sum(len(member.scalars) for member in aggregate.members[:index])
        aggregate = aggregate.members[index]
    return slice(start, start + len(aggregate.scalars))


@handles(r"llvm\.extractvalue")
def extract_value(b: Builder, op: ir.Op, aggregate: Elements) -> Elements:
    return aggregate[_member(op)]


@handles(r"llvm\.insertvalue")
def insert_value(b: Builder, op: ir.Op, aggregate: Elements, value: Elements) -> Elements:
    result = aggregate.copy()
    result[_member(op)] = value
    return result


@handles(r"llvm\.select")
def select(b: Builder, op: ir.Op, conditions: Elements, if_true: Elements, if_false: Elements) -> Elements:
    if len(conditions) == 1 and op.results[0].type.is_vector:
        return as_type(b.select(conditions[0], joined(if_true), joined(if_false)), op.results[0].type)
    return [b.select(*each) for each in zip(conditions * len(if_true), if_true, if_false)]


@handles(
    r"rocdl\.(sched\.barrier|sched\.group\.barrier|iglp\.opt|s\.setprio|s\.nop|s\.sleep|wave\.barrier)",
    r"llvm\.intr\.(assume|lifetime\.\w+|dbg\.\w+)",
)
def hint(b: Builder, op: ir.Op, *_: Elements) -> None:
    """Only the schedule depends on these."""
