"""Compiles a routine to object code with numba. It is imported only when the cache lacks one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from kpatch.emulator.native.primitives import Primitive

_FLOATS = ir.VectorType(ir.FloatType(), 16)
_PAIRS = ir.VectorType(ir.IntType(16), 32)
_BYTES = ir.IntType(8).as_pointer()
_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


class _Vector(types.Type):
    def __init__(self, llvm_type: Any) -> None:
        super().__init__(str(llvm_type))
        self.llvm_type = llvm_type


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type)


def object_code(routine: FunctionType, symbol: str, machine: Any) -> bytes:
    """An object file that defines `int64 symbol(int64, int64)` and needs nothing but the C library."""
    compiled = numba.njit((types.int64, types.int64), **_OPTIONS)(_resolved(routine))
    result = compiled.overloads[compiled.signatures[0]]
    module = binding.parse_assembly(compiled.inspect_llvm(compiled.signatures[0]))
    module.link_in(binding.parse_assembly(_entry_point(symbol, result.fndesc.mangled_name, module)))
    module.get_function(result.fndesc.mangled_name).add_function_attribute("alwaysinline")
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != symbol:
            each.linkage = "internal"
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _entry_point(symbol: str, inner: str, module: Any) -> str:
    """numba's functions return through a pointer, and have a second one for exceptions, which these never raise."""
    return f"""
        target triple = "{module.triple}"
        target datalayout = "{module.data_layout}"
        declare i32 @"{inner}"(ptr, ptr, i64, i64)
        define i64 @"{symbol}"(i64 %first, i64 %second) {{
            %result = alloca i64
            %exception = alloca ptr
            call i32 @"{inner}"(ptr %result, ptr %exception, i64 %first, i64 %second)
            %status = load i64, ptr %result
            ret i64 %status
        }}"""


def _resolved(function: FunctionType) -> FunctionType:
    """A copy that sees compiled helpers and primitives where the original sees plain ones."""
    names = {
        name: _native(function.__globals__[name]) for name in function.__code__.co_names if name in function.__globals__
    }
    cells = tuple(CellType(_native(cell.cell_contents)) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, {**names, "__name__": function.__module__}, function.__name__, None, cells)


def _native(value: Any) -> Any:
    if isinstance(value, Primitive):
        return _intrinsic(value)
    return _helper(value) if isinstance(value, FunctionType) else value


@functools.cache
def _helper(function: FunctionType) -> Any:
    return numba.njit(forceinline=True, **_OPTIONS)(_resolved(function))


@functools.cache
def _intrinsic(primitive: Primitive) -> Any:
    def define(context: Any, arguments: tuple[Any, ...]) -> Any:
        """Each definition returns its result's type, its operands' types and what builds it."""
        result, operands, build = _DEFINITIONS[primitive.name](primitive.detail, *arguments)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = build(builder, context.get_value_type(result), *values)
            return context.get_dummy_value() if result == types.void else value

        return result(*operands), generate

    by_arity = {
        0: lambda context: define(context, ()),
        1: lambda context, a: define(context, (a,)),
        2: lambda context, a, b: define(context, (a, b)),
        3: lambda context, a, b, c: define(context, (a, b, c)),
    }
    count = 3 if primitive.detail == "llvm.fma" else _ARITY.get(primitive.name, 1)
    return intrinsic(by_arity[count])


def _as_pointer(builder: Any, result: Any, address: Any) -> Any:
    return builder.inttoptr(address, result)


def _call(builder: Any, result: Any, routine: Any, *arguments: Any) -> Any:
    return builder.call(builder.inttoptr(routine, ir.FunctionType(result, [result, result]).as_pointer()), arguments)


def _copy_bytes(builder: Any, result: Any, to: Any, source: Any, count: Any) -> None:
    cgutils.raw_memcpy(builder, builder.inttoptr(to, _BYTES), builder.inttoptr(source, _BYTES), count, 1)


def _fill_bytes(builder: Any, result: Any, to: Any, byte: Any, count: Any) -> None:
    cgutils.memset(builder, builder.inttoptr(to, _BYTES), count, builder.trunc(byte, ir.IntType(8)))


def _reinterpret(builder: Any, result: Any, value: Any) -> Any:
    if result == ir.FloatType():
        return builder.bitcast(builder.trunc(value, ir.IntType(32)), result)
    if value.type == ir.FloatType():
        return builder.zext(builder.bitcast(value, ir.IntType(32)), result)
    return builder.bitcast(value, result)


def _llvm(name: str, suffix: str = "") -> Callable[..., Any]:
    def build(builder: Any, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"{name}.{suffix or result.intrinsic_name}"), values
        )

    return build


def _load16(builder: Any, result: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, _FLOATS.as_pointer()), align=4)


def _splat16(builder: Any, result: Any, address: Any) -> Any:
    value = builder.load(builder.inttoptr(address, ir.FloatType().as_pointer()))
    vector = builder.insert_element(_FLOATS(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), 16)(None))


def _store16(builder: Any, result: Any, address: Any, values: Any) -> None:
    builder.store(values, builder.inttoptr(address, _FLOATS.as_pointer()), align=4)


def _pick(builder: Any, first: Any, second: Any, indices: range) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(indices))(list(indices)))


def _add_products(builder: Any, result: Any, pairs: Any, a: Any, b: Any) -> Any:
    bytes64 = ir.VectorType(ir.IntType(8), 64)
    unsigned = builder.bitcast(_splat16(builder, None, a), bytes64)
    signed = builder.load(builder.inttoptr(b, bytes64.as_pointer()), align=4)
    if binding.get_host_cpu_features().get("avx2"):  # LLVM does not find this instruction by itself.
        half = ir.VectorType(ir.IntType(16), 16)
        operands = (
            [_pick(builder, each, each, range(start, start + 32)) for each in (unsigned, signed)] for start in (0, 32)
        )
        low, high = (_llvm("llvm.x86.avx2.pmadd.ub", "sw")(builder, half, *each) for each in operands)
        return builder.add(pairs, _pick(builder, low, high, range(32)))
    wide = ir.VectorType(ir.IntType(16), 64)
    products = builder.mul(builder.zext(unsigned, wide), builder.sext(signed, wide))
    return builder.add(
        pairs, builder.add(*(_pick(builder, products, products, range(start, 64, 2)) for start in (0, 1)))
    )


def _subtract_pairs(builder: Any, result: Any, first: Any, second: Any) -> Any:
    dwords = ir.VectorType(ir.IntType(32), 16)
    both, sixteen = builder.bitcast(builder.sub(first, second), dwords), dwords([16] * 16)
    return builder.sitofp(builder.ashr(builder.add(both, builder.shl(both, sixteen)), sixteen), result)


_INT, _VECTOR, _SUMS = types.int64, _Vector(_FLOATS), _Vector(_PAIRS)
_ARITY = {
    "zero_pairs": 0,
    "add_products": 3,
    "subtract_pairs": 2,
    "call": 3,
    "copy_bytes": 3,
    "fill_bytes": 3,
    "zeros16": 0,
    "store16": 2,
    "multiply_add16": 3,
}
_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "pointer": lambda name, _: (types.CPointer(getattr(types, name)), [_INT], _as_pointer),
    "record": lambda layout, _: (numba.from_dtype(np.dtype(layout)), [_INT], _as_pointer),
    "call": lambda *_: (_INT, [_INT] * 3, _call),
    "copy_bytes": lambda *_: (types.void, [_INT] * 3, _copy_bytes),
    "fill_bytes": lambda *_: (types.void, [_INT] * 3, _fill_bytes),
    "reinterpret": lambda names, _: (getattr(types, names[1]), [getattr(types, names[0])], _reinterpret),
    "llvm": lambda name, first, *rest: (first, [first] * (1 + len(rest)), _llvm(name)),
    "zero_pairs": lambda _: (_SUMS, [], lambda *_: _PAIRS(None)),
    "add_products": lambda *_: (_SUMS, [_SUMS, _INT, _INT], _add_products),
    "subtract_pairs": lambda *_: (_VECTOR, [_SUMS, _SUMS], _subtract_pairs),
    "zeros16": lambda _: (_VECTOR, [], lambda *_: _FLOATS(None)),
    "load16": lambda *_: (_VECTOR, [_INT], _load16),
    "splat16": lambda *_: (_VECTOR, [_INT], _splat16),
    "store16": lambda *_: (types.void, [_INT, _VECTOR], _store16),
    "multiply_add16": lambda *_: (_VECTOR, [_VECTOR] * 3, _llvm("llvm.fmuladd", "v16f32")),
}
