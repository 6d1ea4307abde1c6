"""Inline assembly: the instructions that aiter's and FlyDSL's kernels write by hand."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from kpatch.emulator.ir.model import Op
from kpatch.emulator.native.locating import LDS
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.elements import (
    Element,
    Elements,
    as_type,
    constant,
    joined,
    resized,
    signed,
    split,
    width_of,
)
from kpatch.emulator.translate.operations import accesses, conversions, crosslane, floats, integers, mfma, ordering
from kpatch.emulator.translate.operations.pointers import Address, address_of, in_resource
from kpatch.emulator.translate.operations.statements import AssemblyLine
from kpatch.emulator.translate.table import FAST_MATH, handles
from kpatch.emulator.waits import NO_LDS_WAIT, NO_VECTOR_WAIT, unpack_counts
from kpatch.errors import UnsupportedError

_CONSTRAINT = re.compile(r"=?&?([vsar]|\{[vsa][\d\[\]:]+\})|[ni]|\d+")
_LDS_BYTES = {"b32": 4, "b64": 8, "b96": 12, "b128": 16}
_GLOBAL_BYTES = {"dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}
_PREDICATES = {"eq": "eq", "ne": "ne", "lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge"}
_BINARY = {
    "v_add_f32": "fadd",
    "v_sub_f32": "fsub",
    "v_mul_f32": "fmul",
    "v_max_f32": "llvm.maxnum",
    "v_min_f32": "llvm.minnum",
}
_SDWA_BYTES = ["DWORD", "BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3"]


class Assembly:
    """One block of it, as far as it has been read."""

    def __init__(self, b: Builder, op: Op) -> None:
        self.b, self.op = b, op
        self.values: dict[str, Element] = {}
        self.output_widths: dict[str, int] = {}
        self.condition: Element | None = None
        """Between a branch and its label: whether the lines run."""
        self.awaited_label = ""

    def read(self, line: str) -> None:
        if line.endswith(":"):
            if line == self.awaited_label:
                self.condition = None
            return
        statement = AssemblyLine(line, self.values)
        if statement.mnemonic not in INSTRUCTIONS:
            raise UnsupportedError(f"the instruction `{line}` is not implemented")
        if self.condition and line != "s_barrier":
            raise statement.refusal("a branch over anything but a barrier")
        INSTRUCTIONS[statement.mnemonic](self, statement)
        statement.finish()


Reader = TypeVar("Reader", bound=Callable[[Assembly, AssemblyLine], None])
INSTRUCTIONS: dict[str, Callable[[Assembly, AssemblyLine], None]] = {}


def _reads(*mnemonics: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        for mnemonic in mnemonics:
            if mnemonic in INSTRUCTIONS:
                raise ValueError(f"{INSTRUCTIONS[mnemonic].__name__} and {reader.__name__} both read {mnemonic}")
            INSTRUCTIONS[mnemonic] = reader
        return reader

    return register


@handles("asm", flags=("sideeffect", "alignstack", *FAST_MATH))
def inline_assembly(b: Builder, op: Op, *operands: Elements) -> Elements:
    constraints = [each for each in op.constraints.split(",") if each and not each.startswith("~")]
    for constraint in constraints:
        if not _CONSTRAINT.fullmatch(constraint):
            raise UnsupportedError(f"the constraint `{constraint}` is not implemented")
    count = sum(each.startswith("=") for each in constraints)
    outputs = [op.type] if count == 1 else op.type.members
    assembly = Assembly(b, op)
    assembly.output_widths = {f"${index}": output.bits for index, output in enumerate(outputs)}
    text = re.sub(r"\$\{(\d+)\}", r"$\1", op.assembly)
    for index, (constraint, operand) in enumerate(zip(constraints[count:], operands), count):
        value = crosslane.first_lane(b, joined(operand)) if constraint == "s" else joined(operand)
        assembly.values[f"${index}"] = value
        if constraint.isdigit():  # It is the very register of an output.
            text = re.sub(rf"\${index}\b", f"${constraint}", text)
            assembly.values[f"${constraint}"] = value
    for line in text.splitlines():
        if code := " ".join(re.split(r";|//", line)[0].split()):
            assembly.read(code)
    if assembly.condition:
        raise UnsupportedError("a branch to a label in another block of assembly is not implemented")
    results = []
    for name, output in zip(assembly.output_widths, outputs):
        if name not in assembly.values:
            raise UnsupportedError(f"an output such as {name}, which no instruction writes, is not implemented")
        results += as_type(resized(assembly.values[name], output.bits), output)
    return results


def _dword(s: AssemblyLine) -> Element:
    return resized(s.value(), 32)


@_reads("s_nop", "s_setprio", "s_sleep")
def _hint(a: Assembly, s: AssemblyLine) -> None:
    s.value()


@_reads("s_waitcnt")
def _wait(a: Assembly, s: AssemblyLine) -> None:
    if s.has_operand:
        ordering.wait(a.b, *unpack_counts(s.number_of(s.word())))
        return
    s.number("expcnt")  # Compute kernels export nothing.
    ordering.wait(a.b, s.number("vmcnt", NO_VECTOR_WAIT), s.number("lgkmcnt", NO_LDS_WAIT))


@_reads("s_barrier")
def _barrier(a: Assembly, s: AssemblyLine) -> None:
    ordering.barrier(a.b, a.op, a.condition or constant(1, 1))


@_reads("s_cmp_eq_u32")
def _scalar_compare(a: Assembly, s: AssemblyLine) -> None:
    a.values["scc"] = integers.compare(a.b, "eq", _dword(s), _dword(s))


@_reads("s_cbranch_scc0")
def _branch(a: Assembly, s: AssemblyLine) -> None:
    target = s.word()
    if not re.fullmatch(r"\d+f", target):
        raise s.refusal("a branch to anything but a numbered label ahead")
    a.condition, a.awaited_label = s.value_of("scc"), f"{target[:-1]}:"


@_reads("buffer_inv", "buffer_wbl2")
def _flush_cache(a: Assembly, s: AssemblyLine) -> None:
    _take_cache_policy(s)


@_reads("s_mov_b32", "v_mov_b32")
def _move(a: Assembly, s: AssemblyLine) -> None:
    target = s.word()
    a.values[target] = _dword(s)


@_reads("v_rcp_f32", "v_rndne_f32")
def _unary(a: Assembly, s: AssemblyLine) -> None:
    target, value = s.word(), _dword(s)
    if s.mnemonic == "v_rcp_f32":
        a.values[target] = floats.hardware_math(a.b, "rcp", "f32", value)
    else:
        a.values[target] = floats.floating(a.b, floats.RULES["llvm.roundeven"], "f32", value)


@_reads(*_BINARY)
def _binary(a: Assembly, s: AssemblyLine) -> None:
    target, rule = s.word(), floats.RULES[_BINARY[s.mnemonic]]
    a.values[target] = floats.floating(a.b, rule, "f32", _dword(s), _dword(s))


@_reads("v_cvt_pk_bf16_f32")
def _pack_bf16(a: Assembly, s: AssemblyLine) -> None:
    target = s.word()
    a.values[target] = joined([floats.convert(a.b, _dword(s), "f32", "bf16") for _ in range(2)])


@_reads("v_cvt_scalef32_pk_fp4_f32")
def _pack_fp4(a: Assembly, s: AssemblyLine) -> None:
    """It writes the low byte. The rest of a register that nothing has written is undefined."""
    target, pair, scale = s.word(), [_dword(s), _dword(s)], _dword(s)
    old = resized(a.values.get(target, constant(0)), 32)
    a.values[target] = conversions.narrow_pair(a.b, pair, "e2m1", scale, old, 0)


@_reads("v_cvt_off_f32_i4", "v_cvt_off_f32_i4_sdwa")
def _from_nibble(a: Assembly, s: AssemblyLine) -> None:
    target, value = s.word(), _dword(s)
    s.choice("dst_sel", ["DWORD"])
    s.choice("dst_unused", ["UNUSED_PRESERVE", "UNUSED_PAD", "UNUSED_SEXT"])  # A whole dword leaves nothing unused.
    byte = max(s.choice("src0_sel", _SDWA_BYTES) - 1, 0)
    a.values[target] = conversions.sixteenths(a.b, split(value, 8)[byte])


@_reads(*(f"v_cmp_{name}_i32{form}" for name in _PREDICATES for form in ("", "_e64")))
def _compare(a: Assembly, s: AssemblyLine) -> None:
    target = s.word()
    condition = integers.compare(a.b, _PREDICATES[s.mnemonic.split("_")[2]], _dword(s), _dword(s))
    a.values[target] = crosslane.lane_mask(a.b, condition)


@_reads("v_cndmask_b32", "v_cndmask_b32_e64")
def _select(a: Assembly, s: AssemblyLine) -> None:
    target, if_false, if_true = s.word(), _dword(s), _dword(s)
    a.values[target] = a.b.select(crosslane.own_bit(a.b, resized(s.value(), 64)), if_true, if_false)


@_reads(*(f"v_mfma{scale}_f32_{shape}_f8f6f4" for scale in ("", "_scale") for shape in ("16x16x128", "32x32x64")))
def _scaled_product(a: Assembly, s: AssemblyLine) -> None:
    target, left, right, start = s.word(), s.value(), s.value(), s.value()
    width = 128 if "16x16" in s.mnemonic else 512
    if width_of(start) != width:  # A literal stands for each element.
        start = joined([resized(start, 32)] * (width // 32))
    scales = [mfma.UNIT_SCALE] * 2
    if "scale" in s.mnemonic:
        low, high = s.numbers("op_sel", 3), s.numbers("op_sel_hi", 3)
        scales = [split(_dword(s), 8)[low[side] + 2 * high[side]] for side in (0, 1)]
    formats = [str(number) for number in range(len(mfma.SCALED_KINDS))]
    first = mfma.Scaled(left, mfma.SCALED_KINDS[s.choice("cbsz", formats)], scales[0])
    second = mfma.Scaled(right, mfma.SCALED_KINDS[s.choice("blgp", formats)], scales[1])
    a.values[target] = mfma.scaled_product(a.b, first, second, start)


def _take_cache_policy(s: AssemblyLine) -> bool:
    """Returns whether a load is meant to see what other workgroups store."""
    for hint in ("sc0", "nt"):
        s.switch(hint)
    return s.switch("sc1")


def _size(s: AssemblyLine) -> int:
    return (_LDS_BYTES | _GLOBAL_BYTES)[s.mnemonic.split("_")[2]]


def _address(a: Assembly, s: AssemblyLine, pointer: Element) -> Address:
    """Takes what follows the other operands."""
    if s.mnemonic.startswith("ds_"):
        return Address(LDS, resized(pointer, 32)).advanced(a.b, s.number("offset"))
    if s.word() != "off":
        raise s.refusal("a scalar base")
    return address_of(a.b, a.op, pointer).advanced(a.b, signed(s.number("offset"), 32))


@_reads(*(f"ds_read_{size}" for size in _LDS_BYTES), *(f"ds_read_b64_tr_b{bits}" for bits in (4, 8, 16)))
def _read_lds(a: Assembly, s: AssemblyLine) -> None:
    target = s.word()
    loaded = accesses.load(a.b, a.op, _address(a, s, s.value()), 8 * _size(s))
    if "_tr_" in s.mnemonic:
        loaded = crosslane.transposed(a.b, loaded, int(s.mnemonic.rpartition("_b")[2]))
    a.values[target] = loaded


@_reads(*(f"global_load_{size}" for size in _GLOBAL_BYTES))
def _read_tensor(a: Assembly, s: AssemblyLine) -> None:
    target = s.word()
    if _take_cache_policy(s):
        ordering.watch_others(a.b, is_lds=False)
    a.values[target] = accesses.load(a.b, a.op, _address(a, s, s.value()), 8 * _size(s))


@_reads(*(f"ds_write_{size}" for size in _LDS_BYTES), *(f"global_store_{size}" for size in _GLOBAL_BYTES))
def _write(a: Assembly, s: AssemblyLine) -> None:
    pointer, value = s.value(), s.value()
    if s.mnemonic.startswith("global_"):
        _take_cache_policy(s)
    accesses.store(a.b, a.op, _address(a, s, pointer), resized(value, 8 * _size(s)))


@_reads("buffer_load_dword", "buffer_load_dwordx4")
def _transfer(a: Assembly, s: AssemblyLine) -> None:
    if not (s.switch("lds") and s.switch("offen")):
        raise s.refusal("a form without `offen` and `lds`")
    _take_cache_policy(s)
    offset, resource = _dword(s), s.value()
    source = in_resource(a.b, a.op, resource, offset, _dword(s))
    accesses.transfer(a.b, a.op, source, s.value_of("m0"), _size(s), s.number("offset"))
