"""The host's CPU, and the few operations that LLVM compiles well only when it is given the CPU's own instruction."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence

from llvmlite import binding

from kpatch.emulator.native.staging import (
    F32,
    S8,
    S16,
    S32,
    U8,
    U32,
    Value,
    call_named,
    choose,
    concatenated,
    current,
    define,
    intrinsic,
    like,
    vector,
)


@functools.cache
def _available() -> dict[str, bool]:
    """KPATCH_CPU_WITHOUT lists prefixes of features to leave unused, so that tests reach the code for older CPUs."""
    unused = tuple(os.environ.get("KPATCH_CPU_WITHOUT", "").split())
    found = binding.get_host_cpu_features()
    return {feature: is_present and not feature.startswith(unused) for feature, is_present in found.items()}


def name() -> str:
    return binding.get_host_cpu_name()


@functools.cache
def features() -> str:
    return ",".join(("+" if is_present else "-") + feature for feature, is_present in sorted(_available().items()))


def has(feature: str) -> bool:
    return _available().get(feature, False)


def add_products(sums: Value, left: Value, right: Value) -> Value:
    """Sixteen floats, each plus the product of two others. The operands are dwords."""
    return intrinsic("fmuladd", left.view(F32), right.view(F32), sums)


def add_bf16_products(sums: Value, left: Value, right: Value) -> Value:
    """The same with two bf16 in each dword. It needs the feature `avx512bf16`."""
    pairs, instruction = "<32 x bfloat>", "@llvm.x86.avx512bf16.dpbf16ps.512"
    first, second = (define(sums.type, f"bitcast {each} to {pairs}").name for each in (left, right))
    current.get().declarations.add(f"declare {sums.type} {instruction}({sums.type}, {pairs}, {pairs})")
    return define(sums.type, f"call {sums.type} {instruction}({sums}, {pairs} {first}, {pairs} {second})")


def add_byte_products(sums: Value, unsigned: Value, signed: Value) -> Value:
    """The same in integers, with four small bytes in each dword."""
    if has("avx512vnni"):
        return call_named("llvm.x86.avx512.vpdpbusd.512", sums.type, sums, unsigned.view(U32), signed.view(U32))
    if has("avx2"):
        return sums + _in_halves(_byte_products_avx2, unsigned.view(U8), signed.view(S8))
    products = unsigned.view(U8).to(S32) * signed.view(S8).to(S32)
    for start in range(4):
        sums += products.pick(range(start, 64, 4))
    return sums


def _byte_products_avx2(unsigned: Value, signed: Value) -> Value:
    pairs = call_named("llvm.x86.avx2.pmadd.ub.sw", S16.times(16), unsigned, signed)
    return call_named("llvm.x86.avx2.pmadd.wd", S32.times(8), pairs, like(1, pairs.type))


def look_up(table: Sequence[int], indices: Value) -> Value:
    """64 bytes from a table of 16."""
    if has("avx512bw"):
        return call_named("llvm.x86.avx512.pshuf.b.512", indices.type, vector([*table] * 4, U8), indices)
    if has("avx2"):
        entries = vector([*table] * 2, U8)
        return _in_halves(lambda half: call_named("llvm.x86.avx2.pshuf.b", half.type, entries, half), indices)
    result = like(0, indices.type)
    for index, entry in enumerate(table):
        result = choose(indices == index, entry, result)
    return result


def look_up_bytes(table: Value, indices: Value) -> Value:
    """64 bytes from a table of 256. It needs the feature `avx512vbmi`."""
    quarters = [table.pick(range(start, start + 64)) for start in range(0, 256, 64)]
    halves = []
    for first, second in (quarters[:2], quarters[2:]):
        halves.append(call_named("llvm.x86.avx512.vpermi2var.qi.512", indices.type, first, indices, second))
    return choose(indices < 128, *halves)


def _in_halves(compute: Callable[..., Value], *operands: Value) -> Value:
    halves = []
    for start in (0, 32):
        halves.append(compute(*(each.pick(range(start, start + 32)) for each in operands)))
    return concatenated(halves)
