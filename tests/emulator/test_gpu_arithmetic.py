"""Arithmetic that only the GPU has, each beside its meaning in NumPy, `math` or ml_dtypes."""

import math

import ml_dtypes
import mpmath
import numpy as np
import pytest
from harness import DTYPES, amdgcn, assert_same_floats, call, per_lane, proves, proves_each
from host import floats, integers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SINGLES = floats("float").astype(np.uint32).view(np.float32)
DWORDS = integers(32).astype(np.uint32)
KINDS = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"}
SMALL = {"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2, "fp4": ml_dtypes.float4_e2m1fn}
SMALL_ON_GFX942 = {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}


def test_bf16():
    """The host's LLVM needs a library call for it that many systems lack, so ml_dtypes is the oracle."""
    a, b, _ = floats("bfloat").astype(np.uint16).view(ml_dtypes.bfloat16)
    for name, expected in {"fadd": a + b, "fsub": a - b, "fmul": a * b, "fdiv": a / b}.items():
        assert_same_floats(
            per_lane(f"%r = {name} bfloat %a, %b", "bfloat", a.dtype, ("bfloat", a), ("bfloat", b)), expected
        )
    assert_same_floats(per_lane("%r = fpext bfloat %a to float", "float", np.float32, ("bfloat", a)), a)
    narrowed = per_lane("%r = fptrunc float %a to bfloat", "bfloat", a.dtype, ("float", SINGLES[0]))
    assert_same_floats(narrowed, SINGLES[0].astype(a.dtype))
    beside_a_tie = np.float64([1 + 2**-8 + 2**-40, 1 + 3 * 2**-8 - 2**-40])
    assert (
        per_lane("%r = fptrunc double %a to bfloat", "bfloat", a.dtype, ("double", beside_a_tie)).tolist()
        == [1 + 2**-7] * 2
    )


LIBRARY = {
    **{
        name: getattr(math, name)
        for name in "exp expm1 log log2 log10 log1p sqrt erf erfc floor ceil trunc fabs".split()
    },
    **{name: getattr(math, name) for name in "sin cos tan sinh cosh tanh asin acos atan atan2 pow fmod".split()},
    "cbrt": lambda x: x ** (1 / 3),
    "exp2": lambda x: 2**x,
    "rsqrt": lambda x: x**-0.5,
    "rint": round,
    "round": lambda x: math.floor(x + 0.5),
    "fmax": max,
    "fmin": min,
    "fma": lambda x, y, z: x * y + z,
}


@proves_each([f"__ocml_{name}_{kind}" for name in LIBRARY for kind in ("f16", "f32", "f64")])
def test_device_library(name):
    function, kind = name.split("_")[-2], KINDS[name[-3:]]
    count = {"atan2": 2, "pow": 2, "fmod": 2, "fmax": 2, "fmin": 2, "fma": 3}.get(function, 1)
    first = np.arange(1, 65) / (64 if function in ("asin", "acos") else 16)
    columns = [each.astype(DTYPES[kind]) for each in (first, np.linspace(0.3, 3, 64), first[::-1])[:count]]
    found = call(name, kind, DTYPES[kind], *((kind, each) for each in columns))
    expected = [LIBRARY[function](*map(float, each)) for each in zip(*columns)]
    precision = np.finfo(DTYPES[kind])
    np.testing.assert_allclose(np.float64(found), expected, rtol=2 * precision.eps, atol=precision.smallest_subnormal)


HARDWARE = {
    "exp2": {3: 8, -130: 0, 0.5: 2**0.5, -math.inf: 0},
    "log": {8: 3, 1e-40: -math.inf},
    "rcp": {4: 0.25, 1e-40: math.inf, 2.0**127: 0},
    "rsq": {4: 0.5, 1e-40: math.inf},
    "sqrt": {9: 3, 1e-40: 0},
    "sin": {0.25: 1, 1 / 12: 0.5},
    "cos": {0.5: -1, 1: 1},
    "fract": {2.25: 0.25, -0.25: 0.75, -1e-20: 1 - 2**-24},
}


@proves_each(amdgcn(*HARDWARE))
def test_hardware_maths_flushes_subnormals(name):
    table = HARDWARE[name.rpartition(".")[2]]
    found = call(f"{name}.f32", "float", np.float32, ("float", np.float32(list(table))))
    np.testing.assert_array_equal(found, np.float32(list(table.values())))


@proves(*amdgcn("fmed3", "class", "fdot2", "fdot2.f32.bf16"))
def test_median_classes_and_dot_products():
    a, b, c = np.random.default_rng(0).integers(-9, 9, (3, 64, 2)).astype(np.float32)
    inputs = [("float", each[:, 0]) for each in (a, b, c)]
    assert (
        call("llvm.amdgcn.fmed3.f32", "float", np.float32, *inputs).tolist() == np.median([a, b, c], 0)[:, 0].tolist()
    )
    in_order = np.float32([-np.inf, -1, -1e-40, -0.0, 0, 1e-40, 1, np.inf])
    for bit in range(8):
        found = call("llvm.amdgcn.class.f32", "i1", np.uint8, ("float", in_order), ("i32", np.int32([4 << bit] * 8)))
        assert np.flatnonzero(found).tolist() == [bit]
    for name, kind in (("fdot2", "half"), ("fdot2.f32.bf16", "bfloat")):
        pairs = [(f"<2 x {kind}>", each.astype(DTYPES[kind])) for each in (a, b)]
        found = call(f"llvm.amdgcn.{name}", "float", np.float32, *pairs, inputs[2], extra="i1 false")
        assert found.tolist() == ((a * b).sum(1) + c[:, 0]).tolist()


@proves(*amdgcn("ubfe", "sbfe", "perm", "sdot4", "udot4"))
def test_bit_fields_and_bytes():
    inputs = [("i32", each) for each in DWORDS]
    for name, dtype in (("ubfe", np.uint32), ("sbfe", np.int32)):
        expected = []
        for value, offset, width in zip(DWORDS[0].view(dtype).tolist(), *(DWORDS[1:] % 32).tolist()):
            field = (value >> offset) % 2**width
            expected.append(field - 2**width if name == "sbfe" and width and field >> (width - 1) else field)
        assert call(f"llvm.amdgcn.{name}.i32", "i32", dtype, *inputs).tolist() == expected
    sources = [("i32", np.full(3, each, np.uint32)) for each in (0x77668544, 0xB3221100)]
    selectors = ("i32", np.uint32([0x07060100, 0x0C0D0809, 0x0A0B0304]))
    assert call("llvm.amdgcn.perm", "i32", np.uint32, *sources, selectors).tolist() == [
        0x77661100,
        0xFF00FF,
        0xFF00B344,
    ]
    assert call("llvm.amdgcn.perm", "i32", np.uint32, *sources, extra=f"i32 {0x07060100}")[0] == 0x77661100
    for name, byte, dtype in (("sdot4", np.int8, np.int32), ("udot4", np.uint8, np.uint32)):
        exact = (np.int64(DWORDS[0].view(byte)) * DWORDS[1].view(byte)).reshape(-1, 4).sum(1) + DWORDS[2].view(dtype)
        for clamps, expected in (("false", exact), ("true", exact.clip(np.iinfo(dtype).min, np.iinfo(dtype).max))):
            found = call(f"llvm.amdgcn.{name}", "i32", dtype, *inputs, extra=f"i1 {clamps}")
            np.testing.assert_array_equal(found, expected.astype(dtype))


def small_type(name, arch):
    return (SMALL_ON_GFX942 if arch == "gfx942" else SMALL)[name]


@proves_each(amdgcn("cvt.pk.fp8.f32", "cvt.pk.bf8.f32"))
@pytest.mark.parametrize("arch", ["gfx950", "gfx942"])
def test_to_eight_bits(name, arch):
    dtype, inputs = small_type(name.split(".")[-2], arch), [("float", each) for each in SINGLES[:2]]
    found = call(name, "i32", np.uint8, *inputs, extra=f"i32 {0x11223344}, i1 true", arch=arch)
    assert (found[:, :2] == [0x44, 0x33]).all()
    assert_same_floats(found[:, 2:].view(dtype), SINGLES[:2].T.astype(dtype))


@proves_each(amdgcn("cvt.pk.f32.fp8", "cvt.pk.f32.bf8", "cvt.f32.fp8", "cvt.f32.bf8"))
@pytest.mark.parametrize("arch", ["gfx950", "gfx942"])
def test_from_every_eight_bit_code(name, arch):
    codes = np.uint8([[0, 0, code, 255 - code] for code in range(256)])
    expected = codes.view(small_type(name[-3:], arch))
    if ".pk." in name:
        assert_same_floats(
            call(name, "<2 x float>", np.float32, ("i32", codes), extra="i1 true", arch=arch), expected[:, 2:]
        )
    else:
        assert_same_floats(call(name, "float", np.float32, ("i32", codes), extra="i32 3", arch=arch), expected[:, 3])


SCALE = "float 2.75"  # Only its exponent counts.


@proves_each(amdgcn(*(f"cvt.scalef32.pk.{small}.{wide}" for small in SMALL for wide in ("f32", "f16", "bf16"))))
def test_scaled_narrowing(name):
    *_, small, wide = name.split(".")
    kind = KINDS[wide]
    pairs = np.nan_to_num(SINGLES[:2].T.astype(DTYPES[kind]).astype(np.float32)).clip(-6e4, 6e4).astype(DTYPES[kind])
    inputs = [("float", each) for each in pairs.T] if wide == "f32" else [(f"<2 x {kind}>", pairs)]
    old = ("i32", np.full(1024, 0x11223344, np.uint32))
    found = call(name, "i32", np.uint8, old, *inputs, extra=f"{SCALE}, " + ("i32 2" if small == "fp4" else "i1 true"))
    expected = (np.float32(pairs) / 2).astype(SMALL[small])
    assert (found[:, :2] == [0x44, 0x33]).all()
    if small == "fp4":
        np.testing.assert_array_equal(found[:, 2:], [[each, 0x11] for each in expected.view(np.uint8) @ [1, 16]])
    else:
        assert_same_floats(found[:, 2:].view(SMALL[small]), expected)


@proves_each(
    amdgcn(
        *(f"cvt.scalef32.pk.{wide}.{small}" for small in SMALL for wide in ("f32", "f16", "bf16")),
        *("cvt.scalef32.f32.fp8", "cvt.scalef32.f32.bf8"),
    )
)
def test_scaled_widening(name):
    *_, wide, small = name.split(".")
    kind, codes = KINDS[wide], np.uint8([[0, 0, code, 255 - code] for code in range(256)])
    if small == "fp4":
        selector, selected = "i32 2", np.stack([codes[:, 2] % 16, codes[:, 2] // 16], axis=1)
    elif ".pk." in name:
        selector, selected = "i1 true", codes[:, 2:]
    else:
        selector, selected = "i32 3", codes[:, 3]
    found = call(
        name, f"<2 x {kind}>" if ".pk." in name else kind, DTYPES[kind], ("i32", codes), extra=f"{SCALE}, {selector}"
    )
    assert_same_floats(found, (np.float32(selected.view(SMALL[small])) * 2).astype(DTYPES[kind]))


@proves(*amdgcn("cvt.pkrtz", "cvt.off.f32.i4"))
def test_toward_zero_and_sixteenths():
    nearest = SINGLES[:2].T.astype(np.float16)
    expected = np.where(abs(nearest) > abs(SINGLES[:2].T), np.nextafter(nearest, np.float16(0)), nearest)
    inputs = [("float", each) for each in SINGLES[:2]]
    assert_same_floats(call("llvm.amdgcn.cvt.pkrtz", "<2 x half>", np.float16, *inputs), expected)
    found = call("llvm.amdgcn.cvt.off.f32.i4", "float", np.float32, ("i32", np.int32([0, 7, 8, 0x1F])))
    assert found.tolist() == [0, 7 / 16, -0.5, -1 / 16]


@proves("llvm.amdgcn.s.setreg")
def test_the_mode_that_clamps_overflow():
    mode, values = "call void @llvm.amdgcn.s.setreg(i32 1473, i32 1)\n", ("float", np.float32([1, -1e9, np.inf]))
    assert per_lane(f"{mode}%r = fptrunc float %a to half", "half", np.float16, values).tolist() == [
        1,
        -65504,
        math.inf,
    ]
    narrow = f"{mode}%r = call i32 @llvm.amdgcn.cvt.pk.fp8.f32(float %a, float %a, i32 0, i1 false)"
    assert_same_floats(per_lane(narrow, "i32", SMALL["fp8"], values)[:, 0], [1, -448, np.nan])


def test_the_mode_that_flushes_subnormals():
    values = ("float", np.float32([1e-40, 2e-38, 1]))
    for mode, expected in (("3", values[1] / 4), ("0", [0, 0, 0.25])):
        found = per_lane(
            "%r = fmul float %a, 0.25", "float", np.float32, values, settings={"float_denorm_mode_32": mode}
        )
        assert_same_floats(found, expected)


@proves(*amdgcn("trig.preop"))
def test_the_segments_of_two_over_pi():
    exponents, segments = np.linspace(0, 1023, 64).astype(int).tolist(), np.arange(64, dtype=np.int32) % 3
    inputs = ("double", np.ldexp(1.5, exponents)), ("i32", segments)
    found = call("llvm.amdgcn.trig.preop.f64", "double", np.float64, *inputs)
    with mpmath.workprec(1400):
        for value, exponent, segment in zip(found, exponents, segments.tolist()):
            end = max(exponent - 54, 0) + 53 * (segment + 1)
            bits = int(mpmath.ldexp(2 / mpmath.pi, end)) % 2**53
            assert value == math.ldexp(bits, -end + (128 if exponent >= 945 else 0))
