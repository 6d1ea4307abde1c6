"""What a kernel can ask about its launch, its modes, and what a launcher does on the host."""

from __future__ import annotations

import dataclasses

from kpatch.emulator.buffers import DISPATCH_SLOT, IMPLICIT_SLOT, virtual_address
from kpatch.emulator.ir.model import LAUNCH, LAUNCH_OPERANDS, Op
from kpatch.emulator.native import executor
from kpatch.emulator.native.loader import routine
from kpatch.emulator.native.state import LANES, LAUNCHING, TRAP
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.code import Given
from kpatch.emulator.translate.elements import Element, Elements, constant, immediate, resized
from kpatch.emulator.translate.table import amdgcn, handles
from kpatch.errors import UnsupportedError

_QUERIES = {
    "__ockl_get_local_id": "thread",
    "__ockl_get_group_id": "workgroup",
    "__ockl_get_local_size": "block",
    "__ockl_get_num_groups": "grid",
}
_FP16_OVERFLOW_BIT = 1 | (23 << 6)
"""As `s_setreg` names it: the register MODE, at offset 23, one bit wide."""


@handles(*amdgcn(*(f"{what}.id.{axis}" for what in ("workitem", "workgroup") for axis in "xyz")))
def coordinate(b: Builder, op: Op) -> Element:
    what = "thread" if "workitem" in op.name else "workgroup"
    return b.given(Given(what, "xyz".index(op.name[-1])))


@handles(*_QUERIES)
def library_query(b: Builder, op: Op, axis: Elements) -> Element:
    return resized(b.given(Given(_QUERIES[op.name], immediate(axis, "an axis", range(3)))), op.type.bits)


@handles(*amdgcn("wavefrontsize"))
def wave_size(b: Builder, op: Op) -> Element:
    return constant(LANES)


@handles(*amdgcn("dispatch.ptr", "implicitarg.ptr"))
def launch_description(b: Builder, op: Op) -> Element:
    return constant(virtual_address(DISPATCH_SLOT if "dispatch" in op.name else IMPLICIT_SLOT), 64)


@handles(*amdgcn("s.setreg"))
def set_mode(b: Builder, op: Op, register: Elements, value: Elements) -> None:
    immediate(register, "a hardware register", allowed=[_FP16_OVERFLOW_BIT])
    modes = dataclasses.replace(b.modes, clamps_overflow=bool(immediate(value, "a mode") & 1))
    if modes != b.modes and not b.is_in_entry_block:
        raise UnsupportedError("a change of mode after the first branch is not implemented")
    b.modes = modes


@handles("llvm.trap")
def trap(b: Builder, op: Op) -> None:
    b.emit(routine(executor.abort_if), 0, [constant(1)], TRAP, b.site(op, "reached"))


@handles(LAUNCH)
def launch_kernel(b: Builder, op: Op, *operands: Elements) -> None:
    """Hands over to Python, which finds the number of input registers after them."""
    inputs = [resized(operand[0], 64) for operand in operands[:LAUNCH_OPERANDS]]
    for operand in operands[LAUNCH_OPERANDS:]:
        inputs += operand
    count = len(b.registers(*inputs))
    b.emit(routine(executor.pause, LAUNCHING, count + 1), 0, inputs, count)


@handles("mgpuStreamCreate", "mgpuStreamSynchronize", "mgpuStreamDestroy")
def stream_call(b: Builder, op: Op, *stream: Elements) -> Elements:
    """Launches finish before they return, so streams have nothing to do."""
    return [constant(0, 64)] * len(op.type.scalars)
