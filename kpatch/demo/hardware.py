"""The few GPU operations that the demo needs, spelt so that every flydsl from 0.1.7 on takes them.

Addresses are plain integers in bytes: 64 bits wide in global memory, and 32 in LDS.
"""

from __future__ import annotations

from typing import Any

import flydsl.expr as fx
from flydsl._mlir import ir
from flydsl._mlir.dialects import llvm, rocdl

_FP4 = 4
_RAW_BUFFER_FLAGS = 0x27000


def _raw(value: Any) -> Any:
    return (fx.Int32(value) if isinstance(value, int) else value).ir_value()


def _pointer(address: Any) -> Any:
    return llvm.inttoptr(ir.Type.parse("!llvm.ptr<3>" if address.width == 32 else "!llvm.ptr<1>"), _raw(address))


def address_of(tensor: Any) -> Any:
    return fx.Int64(fx.ptrtoint(fx.get_iter(tensor)))


def lds_start() -> Any:
    return fx.Int32(fx.ptrtoint(fx.get_dyn_shared()))


def load(dtype: Any, address: Any, count: int = 1) -> Any:
    if count == 1:
        return dtype(llvm.load(dtype.ir_type, _pointer(address)))
    return fx.Vector(llvm.load(ir.VectorType.get([count], dtype.ir_type), _pointer(address), alignment=4), count, dtype)


def store(value: Any, address: Any) -> None:
    llvm.store(_raw(value), _pointer(address), alignment=2)


def scaled_mfma(a: Any, a_scale: Any, b: Any, b_scale: Any, accumulator: Any) -> Any:
    """A 16 x 16 x 128 product of fp4. Lane l holds 32 values of row or column l % 16, and their scale byte."""
    operands = [_raw(a), _raw(b), _raw(accumulator), _FP4, _FP4, 0, _raw(fx.Int32(a_scale)), 0, _raw(fx.Int32(b_scale))]
    return fx.Vector(fx.rocdl.mfma_scale_f32_16x16x128_f8f6f4(_raw(accumulator).type, operands), 4, fx.Float32)


def atomic_add(value: Any, address: Any) -> None:
    order = llvm.AtomicOrdering.monotonic
    llvm.AtomicRMWOp(llvm.AtomicBinOp.fadd, _pointer(address), _raw(value), order, syncscope="agent", alignment=4)


def buffer_atomic_add(value: Any, base: Any, size: Any, offset: Any) -> None:
    """The hardware drops what lies at or past `size` bytes."""
    fields = _pointer(base), _raw(fx.Int16(0)), _raw(fx.Int64(size)), _raw(_RAW_BUFFER_FLAGS)
    resource = rocdl.MakeBufferRsrcOp(ir.Type.parse("!llvm.ptr<8>"), *fields).result
    fx.rocdl.raw_ptr_buffer_atomic_fadd(_raw(value), resource, _raw(offset), _raw(0), _raw(0))
