"""The matrix instructions beside NumPy's product, and the inline assembly of real kernels."""

import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from harness import LANE, amdgcn, call, per_lane, proves, proves_each

RANDOM = np.random.default_rng(0)
ELEMENTS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i8": np.int8}
ELEMENTS |= {"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2}
PLAIN = [
    *("f32.16x16x4f32", "f32.32x32x2f32", "f32.16x16x16f16", "f32.32x32x8f16", "f32.16x16x16bf16.1k", "f32.32x32x8bf16.1k"),
    *(f"f32.{shape}.{kinds}" for shape in ("16x16x32", "32x32x16") for kinds in ["f16", "bf16", "fp8.fp8", "fp8.bf8", "bf8.fp8", "bf8.bf8"]),
    *(f"i32.{shape}.i8" for shape in ("16x16x32", "32x32x16", "16x16x64", "32x32x32")),
]  # fmt: skip
SCALED = [(ml_dtypes.float8_e4m3fn, 8), (ml_dtypes.float8_e5m2, 8), (ml_dtypes.float6_e2m3fn, 6)]
SCALED += [(ml_dtypes.float6_e3m2fn, 6), (ml_dtypes.float4_e2m1fn, 4)]


def by_lanes(matrix):
    """A [size, k] operand as registers: lane l has row l % size, and the (l // size)th run of k."""
    return matrix.reshape(len(matrix), 64 // len(matrix), -1).transpose(1, 0, 2).reshape(64, -1)


def result_by_lanes(matrix):
    """Lane l has column l % size. Rows go four at a time to each group of lanes in turn."""
    size = len(matrix)
    return matrix.reshape(-1, 64 // size, 4, size).transpose(1, 3, 0, 2).reshape(64, -1)


def as_input(registers):
    return f"<{registers[0].nbytes // 4} x i32>", registers


def check_product(name, elements, arch):
    result, size, depth, left, right = re.search(
        r"mfma\.(\w+)\.(\d+)x\d+x(\d+)\.?(\w+)(?:\.([fb][pf]8))?", name
    ).groups()
    size, shape = int(size), (int(size), int(depth))
    if result == "i32":
        a, b = RANDOM.integers(-128, 128, (2, *shape), np.int8)
        start, kind = RANDOM.integers(-(2**30), 2**30, (size, size), np.int32), f"<{size * size // 64} x i32>"
    else:
        a, b = (RANDOM.standard_normal(shape).astype(elements[each]) for each in (left, right or left))
        start, kind = RANDOM.standard_normal((size, size), np.float32), f"<{size * size // 64} x float>"
    inputs = as_input(by_lanes(a)), as_input(by_lanes(b)), (kind, result_by_lanes(start))
    found = call(name, kind, start.dtype, *inputs, extra="i32 0, i32 0, i32 0", arch=arch)
    np.testing.assert_allclose(found, result_by_lanes(np.float64(a) @ np.float64(b).T + start), rtol=0, atol=1e-5)


@proves_each(amdgcn(*(f"mfma.{name}" for name in PLAIN)))
def test_mfma(name):
    check_product(name, ELEMENTS, "gfx950")


def test_gfx942_has_its_own_fp8():
    elements = {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}
    check_product("llvm.amdgcn.mfma.f32.16x16x32.fp8.bf8", elements, "gfx942")


@proves_each(amdgcn("mfma.f32.16x16x8.xf32", "mfma.f32.32x32x4.xf32"))
def test_tf32_keeps_ten_bits_of_a_mantissa(name):
    size = 16 if "16x16" in name else 32
    a, b = RANDOM.standard_normal((2, size, 128 // size), np.float32)
    kind = f"<{size * size // 64} x float>"
    inputs = [("<2 x float>", by_lanes(each)) for each in (a, b)]
    found = call(name, kind, np.float32, *inputs, extra=f"{kind} zeroinitializer, i32 0, i32 0, i32 0", arch="gfx942")
    left, right = (np.ldexp(np.trunc(np.frexp(each)[0] * 2048.0) / 2048, np.frexp(each)[1]) for each in (a, b))
    np.testing.assert_allclose(found, result_by_lanes(left @ right.T), rtol=0, atol=1e-5)


@proves(*amdgcn("mfma.f64.16x16x4f64"))
def test_mfma_of_doubles():
    (a, b), start = RANDOM.standard_normal((2, 16, 4)), RANDOM.standard_normal((16, 16))

    def in_lanes(matrix):
        return matrix.reshape(4, 64).T

    inputs = ("double", by_lanes(a)), ("double", by_lanes(b)), ("<4 x double>", in_lanes(start))
    found = call("llvm.amdgcn.mfma.f64.16x16x4f64", "<4 x double>", np.float64, *inputs, extra="i32 0, i32 0, i32 0")
    np.testing.assert_allclose(found, in_lanes(a @ b.T + start), rtol=0, atol=1e-14)


@proves_each(amdgcn("mfma.f32.4x4x1f32", "mfma.f32.4x4x4f16", "mfma.f32.4x4x4bf16.1k", "mfma.i32.4x4x4i8"))
@pytest.mark.parametrize(("cbsz", "abid"), [(0, 0), (2, 1), (4, 13)])
def test_mfma_of_sixteen_blocks(name, cbsz, abid):
    depth, element = re.search(r"4x4x(\d)(\w+)", name).groups()
    a, b = RANDOM.integers(-9, 9, (2, 16, 4, int(depth)))  # By block, row or column, and k
    kind, dtype = ("<4 x i32>", np.int32) if element == "i8" else ("<4 x float>", np.float32)
    start = RANDOM.integers(-9, 9, (64, 4)).astype(dtype)
    inputs = [as_input(each.reshape(64, -1).astype(ELEMENTS[element])) for each in (a, b)]
    found = call(name, kind, dtype, *inputs, (kind, start), extra=f"i32 {cbsz}, i32 {abid}, i32 0")
    shared = np.repeat(a[abid :: 2**cbsz], 2**cbsz, axis=0)
    np.testing.assert_array_equal(found, np.einsum("bik,bjk->bji", shared, b).reshape(64, 4) + start)


def scaled_operand(size, number):
    """Its registers, its scales in byte 2, and the values that they stand for."""
    (dtype, bits), depth = SCALED[number], 2048 // size
    values, scales = (
        (3 * RANDOM.standard_normal((size, depth))).astype(dtype),
        RANDOM.integers(124, 130, (size, depth // 32)),
    )
    codes = values.view(np.uint8)
    lanes = np.hstack([by_lanes(half) for half in np.hsplit(codes, 2)]) if bits == 8 else by_lanes(codes)
    packed = [sum(code << bits * index for index, code in enumerate(lane)) for lane in lanes.tolist()]
    registers = np.uint8([list(each.to_bytes(32, "little")) for each in packed])
    scale_input = ("i32", (by_lanes(scales)[:, 0] << 16 | 0x1100_2233).astype(np.int32))
    return as_input(registers), scale_input, np.float64(values), np.repeat(2.0 ** (scales - 127), 32, axis=1)


def check_scaled_product(size, formats, body, is_scaled=True):
    (a, a_scale, left, left_scales), (b, b_scale, right, right_scales) = (
        scaled_operand(size, each) for each in formats
    )
    if is_scaled:
        left, right = left * left_scales, right * right_scales
    start, kind = RANDOM.standard_normal((size, size), np.float32), f"<{size * size // 64} x float>"
    body = body.replace("SUMS", kind).replace("CODES", "<8 x i32>")
    found = per_lane(body, kind, np.float32, a, b, (kind, result_by_lanes(start)), a_scale, b_scale)
    np.testing.assert_allclose(found, result_by_lanes(left @ right.T + start), rtol=1e-5, atol=2e-3)


@proves_each(amdgcn("mfma.scale.f32.16x16x128.f8f6f4", "mfma.scale.f32.32x32x64.f8f6f4"))
@pytest.mark.parametrize("formats", [(4, 4), (0, 4), (1, 0), (2, 3)])
def test_scaled_mfma(name, formats):
    start = f"%r = call SUMS @{name}.v8i32.v8i32(CODES %a, CODES %b, SUMS %c, i32 {formats[0]}, i32 {formats[1]}, "
    size = 16 if "16x16" in name else 32
    check_scaled_product(size, formats, f"{start}i32 2, i32 %d, i32 2, i32 %e)")
    check_scaled_product(size, formats, f"{start}i32 0, i32 0, i32 0, i32 0)", is_scaled=False)


@proves_each([f"v_mfma{scale}_f32_{shape}_f8f6f4" for scale in ("", "_scale") for shape in ("16x16x128", "32x32x64")])
def test_mfma_in_inline_assembly(name):
    scales = ", $3, $4 op_sel:[0,0,0] op_sel_hi:[1,1,0]" if "scale" in name else ""
    text = f'"{name} $0, $1, $2, $0{scales} cbsz:4 blgp:4", "=a,v,v,v,v,0"'
    body = f"%r = call SUMS asm {text}(CODES %a, CODES %b, i32 %d, i32 %e, SUMS %c)"
    check_scaled_product(16 if "16x16" in name else 32, (4, 4), body, is_scaled=bool(scales))


@pytest.mark.parametrize("unused", ["avx512", "avx2 avx512"])
def test_the_code_for_older_cpus(unused):
    tests = "(test_mfma and (16x16x32.bf16 or 16x16x64.i8)) or (test_scaled_mfma and 16x16 and (formats0 or formats1))"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", tests]
    done = subprocess.run(command, env={**os.environ, "KPATCH_CPU_WITHOUT": unused}, capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout


def assembly(text, constraints, result, dtype, *inputs, extra=()):
    operands = ", ".join([*(f"{kind} %{letter}" for letter, (kind, _) in zip("abc", inputs)), *extra])
    escaped = text.replace("\n", r"\0A\09")
    return per_lane(
        f'%r = call {result} asm sideeffect "{escaped}", "{constraints}"({operands})', result, dtype, *inputs
    )


@proves(
    *(
        "asm",
        "s_nop",
        "s_setprio",
        "s_sleep",
        "s_mov_b32",
        "v_mov_b32",
        "v_rcp_f32",
        "v_rndne_f32",
        "v_cvt_pk_bf16_f32",
    ),
    *("v_cvt_scalef32_pk_fp4_f32", "v_cvt_off_f32_i4", "v_cvt_off_f32_i4_sdwa"),
)
def test_arithmetic_in_inline_assembly():
    a, b = RANDOM.standard_normal((2, 64), np.float32) * 3
    pair = [("float", a), ("float", b)]
    text = "s_nop 1\ns_setprio 2 ; a comment\ns_sleep 0\nv_cvt_pk_bf16_f32 $0, $1, ${2}"
    np.testing.assert_array_equal(
        assembly(text, "=v,v,v", "i32", ml_dtypes.bfloat16, *pair).T, np.stack([a, b]).astype("bfloat16")
    )
    packed = assembly("v_cvt_scalef32_pk_fp4_f32 $0, $1, $2, 2.0", "=v,v,v", "i32", np.uint8, *pair)[:, 0]
    np.testing.assert_array_equal(packed, [1, 16] @ (np.stack([a, b]) / 2).astype(SCALED[4][0]).view(np.uint8))
    np.testing.assert_array_equal(assembly("v_rcp_f32 $0, $1", "=v,v", "float", np.float32, pair[0]), 1 / a)
    np.testing.assert_array_equal(assembly("v_rndne_f32 $0, $1", "=v,v", "float", np.float32, pair[0]), np.rint(a))
    assert set(assembly("v_mov_b32 $0, 9\nv_mov_b32 $0, $1", "=v,0", "i32", np.int32, ("i32", LANE))) == {9}
    nibbles = ("i32", np.int32([0x1F3000E]))
    assert assembly("v_cvt_off_f32_i4 $0, $1", "=v,v", "float", np.float32, nibbles).tolist() == [-2 / 16]
    text = "v_cvt_off_f32_i4_sdwa $0, $1 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:BYTE_2"
    assert assembly(text, "=v,v", "float", np.float32, nibbles).tolist() == [3 / 16]
    assert set(assembly("s_mov_b32 m0, $1\nv_mov_b32 $0, m0", "=v,s", "i32", np.int32, ("i32", LANE + 9))) == {9}


COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


@proves_each(
    [f"v_cmp_{name}_i32{form}" for name in COMPARISONS for form in ("", "_e64")]
    + ["v_cndmask_b32", "v_cndmask_b32_e64"]
)
def test_comparisons_in_inline_assembly(name):
    compare, select = (name, "v_cndmask_b32") if "cmp" in name else ("v_cmp_lt_i32", name)
    values = LANE - 30
    found = assembly(
        f"{compare} vcc, $1, $2\n{select} $0, $1, -1, vcc",
        "=v,v,n,~{vcc}",
        "i32",
        np.int32,
        ("i32", values),
        extra=["i32 7"],
    )
    assert found.tolist() == np.where(COMPARISONS[compare.split("_")[2]](values, 7), -1, values).tolist()


@proves_each([f"v_{name}_f32" for name in ("add", "sub", "mul", "max", "min")])
def test_two_floats_in_inline_assembly(name):
    a, b = RANDOM.standard_normal((2, 64), np.float32)
    found = assembly(f"{name} $0, $1, $2", "=v,v,v", "float", np.float32, ("float", a), ("float", b))
    expected = {"add": a + b, "sub": a - b, "mul": a * b, "max": np.maximum(a, b), "min": np.minimum(a, b)}
    np.testing.assert_array_equal(found, expected[name[2:5]])
