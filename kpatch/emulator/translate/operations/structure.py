"""Operations that only name or rearrange bits, and hints."""

from __future__ import annotations

from kpatch.emulator.ir.model import Op
from kpatch.emulator.ir.types import bits_of
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.elements import (
    Element,
    Elements,
    constant,
    constant_of,
    immediate,
    joined,
    resized,
    width_of,
)
from kpatch.emulator.translate.operations.integers import compare
from kpatch.emulator.translate.table import FAST_MATH, amdgcn, handles


@handles("bitcast")
def reinterpret(b: Builder, op: Op, value: Elements) -> Element:
    return joined(value)


@handles("freeze", "llvm.arithmetic.fence", flags=FAST_MATH)
def unchanged(b: Builder, op: Op, value: Elements) -> Elements:
    return value


@handles("llvm.expect")
def expect(b: Builder, op: Op, value: Elements, likely: Elements) -> Elements:
    return value


@handles("trunc", "zext", "ptrtoint", "ptrtoaddr", "inttoptr", flags=("nuw", "nsw", "nneg"))
def resize(b: Builder, op: Op, value: Elements) -> Elements:
    return [resized(element, bits_of(op.type.scalar)) for element in value]


@handles("shufflevector")
def shuffle(b: Builder, op: Op, first: Elements, second: Elements, mask: Elements) -> Elements:
    both = first + second
    return [both[immediate([index], "an index")] for index in mask]


def _is_index(b: Builder, position: Element, index: int) -> Element:
    width = max(width_of(position), 32)
    return compare(b, "eq", resized(position, width), constant(index, width))


@handles("extractelement")
def extract_element(b: Builder, op: Op, vector: Elements, position: Elements) -> Elements:
    if (known := constant_of(position[0])) is not None:
        return [vector[known % len(vector)]]
    result = vector[0]
    for index in range(1, len(vector)):
        result = b.select(_is_index(b, position[0], index), vector[index], result)
    return [result]


@handles("insertelement")
def insert_element(b: Builder, op: Op, vector: Elements, value: Elements, position: Elements) -> Elements:
    if (known := constant_of(position[0])) is not None:
        result = vector.copy()
        result[known % len(vector)] = value[0]
        return result
    return [b.select(_is_index(b, position[0], index), value[0], old) for index, old in enumerate(vector)]


def _member(op: Op) -> slice:
    aggregate, start = op.operands[0].type, 0
    for index in op.indices:
        start += sum(len(aggregate.member(earlier).scalars) for earlier in range(index))
        aggregate = aggregate.member(index)
    return slice(start, start + len(aggregate.scalars))


@handles("extractvalue")
def extract_value(b: Builder, op: Op, aggregate: Elements) -> Elements:
    return aggregate[_member(op)]


@handles("insertvalue")
def insert_value(b: Builder, op: Op, aggregate: Elements, value: Elements) -> Elements:
    result = aggregate.copy()
    result[_member(op)] = value
    return result


@handles("select", flags=FAST_MATH)
def select(b: Builder, op: Op, conditions: Elements, if_true: Elements, if_false: Elements) -> Elements | Element:
    if len(conditions) > 1:
        return [b.select(*each) for each in zip(conditions, if_true, if_false)]
    if op.type.is_vector:
        return b.select(conditions[0], joined(if_true), joined(if_false))
    return [b.select(conditions[0], *each) for each in zip(if_true, if_false)]


@handles(
    *amdgcn("sched.barrier", "sched.group.barrier", "iglp.opt", "s.setprio", "s.nop", "s.sleep", "wave.barrier"),
    *("llvm.assume", "llvm.lifetime.start", "llvm.lifetime.end", "llvm.experimental.noalias.scope.decl"),
)
def hint(b: Builder, op: Op, *ignored: Elements) -> None:
    """Whatever their operands, these only steer the compiler or the schedule."""
