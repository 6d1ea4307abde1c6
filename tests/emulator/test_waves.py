"""Operations across lanes, matrix instructions and inline assembly, each beside its meaning as whole arrays."""

import re

import ml_dtypes
import numpy as np
import pytest
from kernels import apply, per_lane

from kpatch import UnsupportedError

LANE = np.arange(64, dtype=np.int32)
VALUES = LANE + 100
ROWS = VALUES.reshape(4, 16)
OLD = -1
RANDOM = np.random.default_rng(0)


def shifted(rows, by):
    padded = np.pad(rows, [(0, 0), (abs(by), abs(by))], constant_values=OLD)
    return padded[:, abs(by) - by :][:, : rows.shape[1]]


DPP = {
    0b00011011: VALUES.reshape(16, 4)[:, ::-1],
    0x103: shifted(ROWS, -3),
    0x112: shifted(ROWS, 2),
    0x121: np.roll(ROWS, 1, axis=1),
    0x130: shifted(VALUES[None], -1),
    0x134: np.roll(VALUES, -1),
    0x138: shifted(VALUES[None], 1),
    0x13C: np.roll(VALUES, 1),
    0x140: ROWS[:, ::-1],
    0x141: VALUES.reshape(8, 8)[:, ::-1],
    0x142: np.repeat([OLD, *ROWS[:3, 15]], 16),
    0x143: np.repeat([OLD, VALUES[31]], 32),
    0x155: np.repeat(ROWS[:, 5], 16),
}


def dpp(control, rows=15, banks=15, bound="false"):
    inputs = ("i32", np.full(64, OLD, np.int32)), ("i32", VALUES)
    return apply(
        "rocdl.update.dpp", "i32", np.int32, *inputs, dppCtrl=control, rowMask=rows, bankMask=banks, boundCtrl=bound
    ).tolist()


@pytest.mark.parametrize("control", DPP, ids=hex)
def test_dpp(control):
    assert dpp(control) == DPP[control].flatten().tolist()


def test_dpp_masks_and_bound_control():
    expected = np.full((4, 16), OLD)
    expected[1, :4] = [0, 0, *ROWS[1, :2]]
    assert dpp(0x112, rows=0b0010, banks=0b0001, bound="true") == expected.flatten().tolist()


def test_permutes_and_swizzles():
    order = RANDOM.permutation(64).astype(np.int32)
    assert (
        apply("rocdl.ds_bpermute", "i32", np.int32, ("i32", order * 4 + 256), ("i32", VALUES)).tolist()
        == VALUES[order].tolist()
    )
    assert (
        apply("rocdl.ds.permute", "i32", np.int32, ("i32", order * 4), ("i32", VALUES))[order].tolist()
        == VALUES.tolist()
    )
    assert (
        apply("rocdl.ds_swizzle", "i32", np.int32, ("i32", VALUES), extra=[0x041F]).tolist()
        == VALUES[LANE ^ 1].tolist()
    )
    assert (
        apply("rocdl.ds_swizzle", "i32", np.int32, ("i32", VALUES), extra=[0x8000]).tolist()
        == VALUES[LANE & ~3].tolist()
    )


@pytest.mark.parametrize("half", [16, 32])
def test_swapping_halves(half):
    expected = np.stack([VALUES, -VALUES]).reshape(2, -1, 2, half).transpose(2, 1, 0, 3).reshape(2, 64)

    def swap(k, a, b):
        pair = k.op(f"rocdl.permlane{half}.swap", "struct<(i32, i32)>", a, b)
        return k.op("llvm.extractvalue", "i32", pair, position=[index])

    for index in (0, 1):
        found = per_lane(swap, "i32", np.int32, [("i32", VALUES), ("i32", -VALUES)])
        assert found.tolist() == expected[index].tolist()


def in_upper_lanes(compute, kind="i32"):
    """What `compute` gives in a branch that only lanes 40 and up take."""

    def branch(k, value):
        inside, after = k.new_block(), k.new_block(kind)
        k.op(
            "llvm.cond_br",
            None,
            k.op("llvm.icmp", "i1", k.thread(), 40, predicate=5),
            k.constant(0, kind),
            to=[inside, after],
        )
        k.block = inside
        k.op("llvm.br", None, compute(k, value), to=[after])
        k.block = after
        return after.arguments[0]

    return set(per_lane(branch, kind, f"uint{kind[1:]}", [("i32", VALUES)])[40:].tolist())


def test_inactive_lanes():
    assert in_upper_lanes(lambda k, value: k.op("rocdl.readfirstlane", "i32", value)) == {140}
    assert in_upper_lanes(lambda k, value: k.op("rocdl.readlane", "i32", value, 3)) == {103}
    assert in_upper_lanes(lambda k, value: k.op("rocdl.ds_bpermute", "i32", 12, value)) == {0}
    odd = in_upper_lanes(lambda k, value: k.op("rocdl.ballot", "i64", k.op("llvm.trunc", "i1", value)), "i64")
    assert odd == {sum(1 << lane for lane in range(41, 64, 2))}


def test_counting_lower_lanes():
    found = per_lane(
        lambda k: k.op("rocdl.mbcnt.hi", "i32", 0xFF, k.op("rocdl.mbcnt.lo", "i32", -1, 5)), "i32", np.int32
    )
    assert found.tolist() == (5 + np.minimum(LANE, 40)).tolist()


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_transposed_reads(bits):
    """Each group of 16 lanes points into a row-major matrix of 16 columns, and lane i gets column i."""
    matrices = RANDOM.integers(0, 2**bits, (4, 64 // bits, 16))

    def packed(elements):
        return np.uint64(
            [sum(int(value) << bits * index for index, value in enumerate(row)) for row in elements.reshape(64, -1)]
        )

    def through_lds(k, value):
        place = k.element(k.op("llvm.mlir.addressof", "ptr<3>", global_name="@tile"), k.thread(), "i64")
        k.op("llvm.store", None, value, place)
        return k.op(f"rocdl.ds.read.tr{bits}.b64", "i64", place)

    found = per_lane(through_lds, "i64", np.uint64, [("i64", packed(matrices))], lds={"tile": 512})
    assert found.tolist() == packed(matrices.transpose(0, 2, 1)).tolist()


def by_lanes(matrix):
    """A [size, k] operand as registers: lane l has row l % size, and the (l // size)th run of k."""
    return matrix.reshape(len(matrix), 64 // len(matrix), -1).transpose(1, 0, 2).reshape(64, -1)


def result_by_lanes(matrix):
    """Lane l has column l % size. Rows go four at a time to each group of lanes in turn."""
    size = len(matrix)
    return matrix.reshape(-1, 64 // size, 4, size).transpose(1, 3, 0, 2).reshape(64, -1)


PLAIN = {
    "f32.16x16x4f32": (np.float32,) * 2,
    "f32.32x32x2f32": (np.float32,) * 2,
    "f32.16x16x16f16": (np.float16,) * 2,
    "f32.32x32x8f16": (np.float16,) * 2,
    "f32.16x16x16bf16.1k": (ml_dtypes.bfloat16,) * 2,
    "f32.32x32x8bf16.1k": (ml_dtypes.bfloat16,) * 2,
    "f32.16x16x32.f16": (np.float16,) * 2,
    "f32.16x16x32.bf16": (ml_dtypes.bfloat16,) * 2,
    "f32.32x32x16.bf16": (ml_dtypes.bfloat16,) * 2,
    "f32.16x16x32.fp8.fp8": (ml_dtypes.float8_e4m3fn,) * 2,
    "f32.32x32x16.bf8.fp8": (ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn),
    "f32.16x16x32.fp8.bf8": (ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz),
    "i32.16x16x32.i8": (np.int8,) * 2,
    "i32.16x16x64.i8": (np.int8,) * 2,
    "i32.32x32x16.i8": (np.int8,) * 2,
}


def as_input(registers):
    registers = np.ascontiguousarray(registers)
    return f"vector<{registers[0].nbytes // 4}xi32>", registers


@pytest.mark.parametrize("name", PLAIN)
def test_mfma(name):
    size, _, depth = map(int, re.findall(r"\d+", name[4:])[:3])
    is_integer = name[0] == "i"
    a, b = (
        RANDOM.integers(-128, 128, (size, depth)).astype(dtype)
        if is_integer
        else RANDOM.standard_normal((size, depth)).astype(dtype)
        for dtype in PLAIN[name]
    )
    start = (
        RANDOM.integers(-(2**30), 2**30, (size, size), np.int32)
        if is_integer
        else RANDOM.standard_normal((size, size), np.float32)
    )
    kind = f"vector<{size * size // 64}x{name[:3]}>"
    inputs = as_input(by_lanes(a)), as_input(by_lanes(b)), (kind, result_by_lanes(start))
    found = apply(
        f"rocdl.mfma.{name}",
        kind,
        start.dtype,
        *inputs,
        extra=[0, 0, 0],
        arch="gfx942" if "fnuz" in str(a.dtype) else "gfx950",
    )
    np.testing.assert_allclose(
        found, result_by_lanes(np.float64(a) @ np.float64(b).T + start), rtol=0, atol=0 if is_integer else 1e-5
    )


FORMATS = [
    (ml_dtypes.float8_e4m3fn, 8),
    (ml_dtypes.float8_e5m2, 8),
    (ml_dtypes.float6_e2m3fn, 6),
    (ml_dtypes.float6_e3m2fn, 6),
    (ml_dtypes.float4_e2m1fn, 4),
]


def scaled_operand(size, number):
    """Its registers, its scales in byte 2, and the values that they stand for."""
    (dtype, bits), depth = FORMATS[number], 2048 // size
    values = (3 * RANDOM.standard_normal((size, depth))).astype(dtype)
    scales = RANDOM.integers(124, 130, (size, depth // 32))
    codes = values.view(np.uint8)
    lanes = np.hstack([by_lanes(half) for half in np.hsplit(codes, 2)]) if bits == 8 else by_lanes(codes)
    raw = b"".join(
        sum(int(code) << bits * index for index, code in enumerate(lane)).to_bytes(32, "little") for lane in lanes
    )
    scale_input = ("i32", (by_lanes(scales)[:, 0] << 16 | 0x1100_2233).astype(np.int32))
    return (
        as_input(np.frombuffer(raw, np.uint8).reshape(64, 32)),
        scale_input,
        np.float64(values) * np.repeat(2.0 ** (scales - 127), 32, axis=1),
    )


@pytest.mark.parametrize("size", [16, 32])
@pytest.mark.parametrize("formats", [(4, 4), (0, 4), (4, 1), (0, 0), (2, 3)])
def test_scaled_mfma(size, formats):
    (a, a_scale, left), (b, b_scale, right) = (scaled_operand(size, number) for number in formats)
    start, kind = RANDOM.standard_normal((size, size), np.float32), f"vector<{size * size // 64}xf32>"
    name = f"rocdl.mfma.scale.f32.{size}x{size}x{2048 // size}.f8f6f4"
    found = apply(
        name,
        kind,
        np.float32,
        a,
        b,
        (kind, result_by_lanes(start)),
        a_scale,
        b_scale,
        cbsz=formats[0],
        blgp=formats[1],
        opselA=2,
        opselB=2,
    )
    np.testing.assert_allclose(found, result_by_lanes(left @ right.T + start), rtol=1e-5, atol=2e-3)


def assembly(text, constraints, result, dtype, *inputs):
    return apply(
        "llvm.inline_asm", result, dtype, *inputs, asm_string=text.replace("\n", r"\0A"), constraints=constraints
    )


def test_inline_assembly():
    a, b = RANDOM.standard_normal((2, 64), np.float32)
    packed = assembly(
        "s_nop 1\nv_cvt_pk_bf16_f32 $0, $1, $2", "=v,v,v", "i32", ml_dtypes.bfloat16, ("f32", a), ("f32", b)
    )
    np.testing.assert_array_equal(packed, np.stack([a, b], axis=1).astype(ml_dtypes.bfloat16))
    nibble = assembly(
        "v_cvt_off_f32_i4_sdwa $0, $1 dst_sel:DWORD src0_sel:BYTE_2",
        "=v,v",
        "f32",
        np.float32,
        ("i32", np.int32([0x1F30000])),
    )
    assert nibble.tolist() == [3 / 16]
    chosen = assembly(
        "v_cmp_lt_i32_e64 $0, $1, 110\nv_cndmask_b32_e64 $0, $1, -1, $0", "=v,v", "i32", np.int32, ("i32", VALUES)
    )
    assert chosen.tolist() == np.where(VALUES < 110, -1, VALUES).tolist()


def test_mfma_in_inline_assembly():
    (a, a_scale, left), (b, b_scale, right) = scaled_operand(16, 4), scaled_operand(16, 4)
    text = "v_mfma_scale_f32_16x16x128_f8f6f4 $0, $1, $2, $0, $3, $4 op_sel:[0,0,0] op_sel_hi:[1,1,0] cbsz:4 blgp:4"
    found = assembly(
        text,
        "=a,v,v,v,v,0",
        "vector<4xf32>",
        np.float32,
        a,
        b,
        a_scale,
        b_scale,
        ("vector<4xf32>", np.ones((64, 4), np.float32)),
    )
    np.testing.assert_allclose(found, result_by_lanes(left @ right.T + 1), rtol=1e-5)


def test_what_is_missing_is_named():
    with pytest.raises(UnsupportedError, match=r"cannot run rocdl\.wmma\.f32 in kernel"):
        apply("rocdl.wmma.f32", "i32", np.int32, ("i32", VALUES))
    with pytest.raises(UnsupportedError, match=r"`v_dot8_i32_i4 \$0, \$1` is not implemented"):
        assembly("v_dot8_i32_i4 $0, $1", "=v,v", "i32", np.int32, ("i32", VALUES))
