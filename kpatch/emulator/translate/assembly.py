"""Inline assembly: the instructions that aiter and FlyDSL's kernels write by hand."""

from __future__ import annotations

import re
from collections.abc import Callable

from kpatch.emulator import ir
from kpatch.emulator.native import rules
from kpatch.emulator.translate import addressing, ordering
from kpatch.emulator.translate.arithmetic import compare_integers, convert
from kpatch.emulator.translate.builder import Builder, Element, constant, joined, resized, split, width_of
from kpatch.emulator.translate.crosslane import transposed
from kpatch.emulator.translate.mfma import scaled_product
from kpatch.emulator.translate.table import Elements, as_type, handles
from kpatch.errors import UnsupportedError

_RUNS = "runs"
"""Between a branch and its label: whether the lines run. Only a barrier may stand there."""
_INTEGER_PREDICATES = {"eq": 0, "ne": 1, "lt": 2, "le": 3, "gt": 4, "ge": 5}


class Statement:
    """One line, with access to the operands of the whole block."""

    def __init__(self, b: Builder, op: ir.Op, line: str, values: dict[str, Element]) -> None:
        self.b, self.op, self.line, self.values = b, op, line, values
        self.mnemonic, _, rest = line.partition(" ")
        self.words = [word for word in re.split(r"[,\s]+", re.sub(r"\w+:\[[^]]*\]|\w+:\S+", "", rest)) if word]

    def __getitem__(self, index: int) -> Element:
        word = self.words[index]
        if word in self.values:
            return self.values[word]
        if re.fullmatch(r"-?\d+|0x[\da-fA-F]+", word):
            return constant(int(word, 0))
        raise UnsupportedError(f"the operand {word} in `{self.line}` is not implemented")

    def modifier(self, name: str, default: int = 0) -> int:
        found = re.search(rf"\b{name}(?::|\()(?:BYTE_)?(-?\w+)", self.line)
        return int(found[1], 0) if found else default

    def flags(self, name: str) -> list[int]:
        found = re.search(rf"\b{name}:\[([^]]*)\]", self.line)
        return [int(flag) for flag in found[1].split(",")] if found else [0, 0]

    @property
    def size(self) -> int:
        """The bytes that a memory instruction moves for each lane."""
        found = re.search(r"dword(?:x(\d))?|_b(\d+)", self.mnemonic)
        assert found
        return int(found[2]) // 8 if found[2] else 4 * int(found[1] or 1)

    def address(self, index: int) -> addressing.Address:
        pointer = resized(self[index], 32) if self.mnemonic.startswith("ds_") else self[index]
        if self.mnemonic.startswith("global_") and self.words[2] != "off":
            raise UnsupportedError(f"the scalar base in `{self.line}` is not implemented")
        return addressing.address_of(self.b, pointer).advanced(self.b, self.modifier("offset"))


def _wait(s: Statement) -> None:
    everything = s.words == ["0"]
    ordering.wait(
        s.b,
        s.modifier("vmcnt", 0 if everything else ordering.NO_VECTOR_WAIT),
        s.modifier("lgkmcnt", 0 if everything else ordering.NO_LDS_WAIT),
    )


def _load(s: Statement) -> Element:
    address = s.address(1)
    if "sc1" in s.words:
        addressing.watch_others(s.b, address)
    loaded = addressing.load(s.b, s.op, address, 8 * s.size)
    return transposed(s.b, loaded, int(s.mnemonic.rpartition("_b")[2])) if "_tr_" in s.mnemonic else loaded


def _transfer(s: Statement) -> None:
    if "lds" not in s.words or "offen" not in s.words:
        raise UnsupportedError(f"the addressing in `{s.line}` is not implemented")
    source = addressing.in_resource(s.b, s[1], s[0], s[2])
    addressing.transfer(s.b, s.op, source, resized(s.values["m0"], 32), s.size, s.modifier("offset"))


def _flush_cache(s: Statement) -> None:
    s.b.facts.synchronises = True


def _scaled_product(s: Statement) -> Element:
    scales = [constant(127, 8)] * 2
    if "scale" in s.mnemonic:
        scales = [split(s[4 + side], 8)[s.flags("op_sel")[side] + 2 * s.flags("op_sel_hi")[side]] for side in (0, 1)]
    start = resized(s[3], width_of(s[0]))
    return scaled_product(s.b, (s[1], s[2]), start, (s.modifier("cbsz"), s.modifier("blgp")), scales)


def _compare(s: Statement) -> Element:
    """A lane's own bit stands for the mask, which is all that v_cndmask reads of it."""
    return compare_integers(s.b, _INTEGER_PREDICATES[s.mnemonic.split("_")[2]], s[1], s[2])


_INSTRUCTIONS: dict[str, Callable[[Statement], Element | None]] = {
    r"s_(nop|setprio|sleep)": lambda s: None,
    r"s_waitcnt": _wait,
    r"s_barrier": lambda s: ordering.bare_barrier(s.b, s.op, s.values.get(_RUNS)),
    r"s_cmp_eq_u32": lambda s: s.values.update(scc=compare_integers(s.b, 0, s[0], s[1])),
    r"s_cbranch_scc0": lambda s: s.values.update({_RUNS: s.values["scc"]}),
    r"buffer_(inv|wbl2)": _flush_cache,
    r"[sv]_mov_b32": lambda s: s[1],
    r"v_cvt_pk_bf16_f32": lambda s: joined(convert(s.b, s[index], "f32", "bf16") for index in (1, 2)),
    r"v_cvt_off_f32_i4(_sdwa)?": lambda s: s.b.compute(
        rules.sixteenths, "f32 s4", split(s[1], 4)[2 * s.modifier("src0_sel")]
    ),
    r"v_cmp_(eq|ne|lt|le|gt|ge)_i32(_e64)?": _compare,
    r"v_cndmask_b32(_e64)?": lambda s: s.b.select(resized(s[3], 1), s[2], s[1]),
    r"v_mfma(_scale)?_f32_(16x16x128|32x32x64)_f8f6f4": _scaled_product,
    r"ds_read_b(32|64|128)|ds_read_b64_tr_b(4|8|16)|global_load_dword(x[234])?": _load,
    r"ds_write_b(32|64|128)|global_store_dword(x[234])?": lambda s: addressing.store(s.b, s.op, s.address(0), s[1]),
    r"buffer_load_dword(x4)?": _transfer,
}


@handles(r"llvm\.inline_asm")
def inline_assembly(b: Builder, op: ir.Op, *operands: Elements) -> Elements | None:
    constraints = [each for each in op.string("constraints").split(",") if each and not each.startswith("~")]
    count = sum(each.startswith("=") for each in constraints)
    outputs = [op.results[0].type] if count == 1 else op.results[0].type.members if count else []
    values = {f"${index}": constant(0, sum(map(ir.bits_of, output.scalars))) for index, output in enumerate(outputs)}
    widths = list(map(width_of, values.values()))
    for index, (constraint, operand) in enumerate(zip(constraints[count:], operands), count):
        values[f"${index}"] = joined(operand)
        if constraint.isdigit():  # Tied to an output
            values[f"${constraint}"] = joined(operand)
    for line in filter(None, (" ".join(line.split()) for line in op.string("asm_string").splitlines())):
        if line.endswith(":"):
            values.pop(_RUNS, None)
            continue
        statement = Statement(b, op, line, values)
        handler = next(
            (each for pattern, each in _INSTRUCTIONS.items() if re.fullmatch(pattern, statement.mnemonic)), None
        )
        if handler is None or (_RUNS in values and line != "s_barrier"):
            raise UnsupportedError(f"the instruction `{line}` is not implemented")
        if result := handler(statement):
            values[statement.words[0]] = result
    return [
        each
        for index, output in enumerate(outputs)
        for each in as_type(resized(values[f"${index}"], widths[index]), output)
    ]
