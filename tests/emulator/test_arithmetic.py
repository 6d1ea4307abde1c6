"""Each operation beside a statement of its meaning in Python's integers, NumPy or ml_dtypes."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import apply, per_lane

few = settings(max_examples=15)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def signed(value, bits):
    return value - (value >> bits - 1 << bits)


def truncated(a, b):
    return math.trunc(Fraction(a, b))


# None where LLVM leaves the result undefined
INTEGERS = {
    "llvm.add": lambda a, b, n: a + b,
    "llvm.sub": lambda a, b, n: a - b,
    "llvm.mul": lambda a, b, n: a * b,
    "llvm.and": lambda a, b, n: a & b,
    "llvm.or": lambda a, b, n: a | b,
    "llvm.xor": lambda a, b, n: a ^ b,
    "llvm.shl": lambda a, b, n: a * 2**b if b < n else None,
    "llvm.lshr": lambda a, b, n: a // 2**b if b < n else None,
    "llvm.ashr": lambda a, b, n: signed(a, n) // 2**b if b < n else None,
    "llvm.udiv": lambda a, b, n: a // b if b else None,
    "llvm.urem": lambda a, b, n: a % b if b else None,
    "llvm.sdiv": lambda a, b, n: truncated(signed(a, n), signed(b, n)) if b else None,
    "llvm.srem": lambda a, b, n: signed(a, n) - truncated(signed(a, n), signed(b, n)) * signed(b, n) if b else None,
    "llvm.intr.smax": lambda a, b, n: max(signed(a, n), signed(b, n)),
    "llvm.intr.smin": lambda a, b, n: min(signed(a, n), signed(b, n)),
    "llvm.intr.umax": lambda a, b, n: max(a, b),
    "llvm.intr.umin": lambda a, b, n: min(a, b),
    "llvm.intr.abs": lambda a, b, n: abs(signed(a, n)),
    "llvm.intr.ctlz": lambda a, b, n: n - a.bit_length(),
    "llvm.intr.cttz": lambda a, b, n: n - len(f"{a:0{n}b}".rstrip("0")),
    "llvm.intr.bitreverse": lambda a, b, n: int(f"{a:0{n}b}"[::-1], 2),
    "llvm.intr.ctpop": lambda a, b, n: a.bit_count(),
    "llvm.intr.bswap": lambda a, b, n: int.from_bytes(a.to_bytes(n // 8, "little"), "big"),
}


def integer_pairs(bits):
    value = st.one_of(
        st.integers(0, 2**bits - 1),
        st.integers(0, bits),
        st.sampled_from([2**bits - 1, 2 ** (bits - 1), 2 ** (bits - 1) - 1]),
    )
    return st.lists(st.tuples(value, value), min_size=20, max_size=64)


def columns(pairs, bits):
    return [(f"i{bits}", np.array(column, f"uint{bits}")) for column in zip(*pairs)]


@pytest.mark.parametrize("bits", [16, 32, 64])
@pytest.mark.parametrize("name", INTEGERS)
@few
@given(data=st.data())
def test_integers(name, bits, data):
    pairs = data.draw(integer_pairs(bits))
    found = apply(
        name, f"i{bits}", f"uint{bits}", *columns(pairs, bits)[: 1 if name.endswith(("ctpop", "bswap")) else 2]
    )
    expected = [INTEGERS[name](a, b, bits) for a, b in pairs]
    assert [value for value, want in zip(found.tolist(), expected) if want is not None] == [
        want % 2**bits for want in expected if want is not None
    ]


def compared(name, predicate, inputs):
    return per_lane(
        lambda k, a, b: k.op("llvm.zext", "i32", k.op(name, "i1", a, b, predicate=predicate)), "i32", np.int32, inputs
    ).tolist()


@pytest.mark.parametrize("bits", [8, 32, 64])
@few
@given(data=st.data())
def test_integer_comparisons(bits, data):
    pairs = data.draw(integer_pairs(bits))
    for number, name in enumerate(["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]):
        read = (lambda value: signed(value, bits)) if name[0] == "s" else int
        assert compared("llvm.icmp", number, columns(pairs, bits)) == [
            getattr(operator, name[-2:])(read(a), read(b)) for a, b in pairs
        ]


SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, math.inf, -math.inf, math.nan, 1e-40, 3e38]
floats = st.lists(
    st.one_of(st.floats(width=32), st.floats(-8, 8, width=32), st.sampled_from(SPECIAL)), min_size=64, max_size=64
).map(np.float32)
DTYPES = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def assert_same_bits(found, expected):
    found, expected = np.asarray(found).astype(np.float64), np.asarray(expected).astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(found)].all()


@pytest.mark.parametrize("kind", DTYPES)
@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("fadd", np.add),
        ("fsub", np.subtract),
        ("fmul", np.multiply),
        ("fdiv", np.divide),
        ("intr.copysign", np.copysign),
    ],
)
@few
@given(floats, floats)
def test_basic_floats_are_exact(kind, name, rule, a, b):
    a, b = a.astype(DTYPES[kind]), b.astype(DTYPES[kind])
    b = np.where(np.isnan(b), a.dtype.type(1), b) if name == "intr.copysign" else b
    assert_same_bits(apply(f"llvm.{name}", kind, DTYPES[kind], (kind, a), (kind, b)), rule(a, b))


@few
@given(floats, floats)
def test_float_comparisons(a, b):
    unordered = np.isnan(a) | np.isnan(b)
    ordered = [a == b, a > b, a >= b, a < b, a <= b, (a != b) & ~unordered]
    expected = [a > np.inf, *ordered, ~unordered, *(each | unordered for each in ordered), unordered, ~(a > np.inf)]
    assert [compared("llvm.fcmp", number, [("f32", a), ("f32", b)]) for number in range(16)] == [
        each.tolist() for each in expected
    ]


@pytest.mark.parametrize(
    ("name", "rule"), [("maxnum", np.fmax), ("minnum", np.fmin), ("maximum", np.maximum), ("minimum", np.minimum)]
)
@few
@given(floats, floats)
def test_extremes_and_nans(name, rule, a, b):
    np.testing.assert_array_equal(apply(f"llvm.intr.{name}", "f32", np.float32, ("f32", a), ("f32", b)), rule(a, b))


def test_fma_rounds_once_and_median():
    a, b, c = (np.random.default_rng(seed).standard_normal(64).astype(np.float32) for seed in range(3))
    inputs = [("f32", each) for each in (a, b, -(a * b))]
    assert_same_bits(apply("llvm.intr.fma", "f32", np.float32, *inputs), np.float64(a) * b - a * b)
    assert_same_bits(apply("rocdl.fmed3", "f32", np.float32, *inputs[:2], ("f32", c)), np.sort([a, b, c], axis=0)[1])


MATHS = {
    **{
        name: getattr(math, name)
        for name in [
            "exp",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "sqrt",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
            "asin",
            "acos",
            "atan",
            "erf",
            "erfc",
            "floor",
            "ceil",
            "trunc",
            "fabs",
        ]
    },
    "exp2": lambda x: 2**x,
    "rsqrt": lambda x: x**-0.5,
    "pow": lambda x, y: x**y,
    "atan2": math.atan2,
}


@pytest.mark.parametrize("name", MATHS)
def test_device_library(name):
    inputs = [np.linspace(0.01, 0.99, 64, dtype=np.float32), np.linspace(-3, 3, 64, dtype=np.float32)][
        : 1 + (name in ("pow", "atan2"))
    ]
    inputs = [inputs[0] * 9 - 4] if name in ("floor", "ceil", "trunc", "fabs") else inputs
    found = apply("llvm.call", "f32", np.float32, *(("f32", each) for each in inputs), callee=f"@__ocml_{name}_f32")
    np.testing.assert_allclose(found, [MATHS[name](*map(float, each)) for each in zip(*inputs)], rtol=3e-7)


def test_rounding_remainder_and_powers():
    values = np.float32([-2.5, -0.5, 0.5, 1.5, 2.5, 7.25])
    assert apply("llvm.intr.rint", "f32", np.float32, ("f32", values)).tolist() == [-2, 0, 0, 2, 2, 7]
    assert apply("llvm.intr.round", "f32", np.float32, ("f32", values)).tolist() == [-3, -1, 1, 2, 3, 7]
    assert apply("llvm.fneg", "f32", np.float32, ("f32", values)).tolist() == (-values).tolist()
    assert apply("llvm.frem", "f32", np.float32, ("f32", values), ("f32", values * 0 + 2)).tolist() == [
        -0.5,
        -0.5,
        0.5,
        1.5,
        0.5,
        1.25,
    ]
    assert (
        apply("llvm.intr.ldexp", "f32", np.float32, ("f32", values), ("i32", np.int32([-1] * 6))).tolist()
        == (values / 2).tolist()
    )


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("exp2", 3, 8),
        ("exp2", -130, 0),
        ("log", 8, 3),
        ("rcp", 4, 0.25),
        ("rcp", 1e-40, math.inf),
        ("rsq", 4, 0.5),
        ("sqrt", 9, 3),
    ],
)
def test_hardware_maths_flushes_subnormals(name, value, expected):
    assert apply(
        "llvm.call_intrinsic", "f32", np.float32, ("f32", np.float32([value])), intrin=f'"llvm.amdgcn.{name}.f32"'
    ) == [expected]


@pytest.mark.parametrize("kind", ["f16", "bf16"])
@few
@given(floats)
def test_narrowing_and_widening(kind, values):
    narrow = values.astype(DTYPES[kind])
    assert_same_bits(apply("llvm.fptrunc", kind, DTYPES[kind], ("f32", values)), narrow)
    assert_same_bits(apply("llvm.fpext", "f32", np.float32, (kind, narrow)), narrow)


@few
@given(floats, integer_pairs(32))
def test_between_integers_and_floats(values, pairs):
    for name, dtype in (("llvm.fptosi", np.int32), ("llvm.fptoui", np.uint32)):
        expected = np.clip(np.nan_to_num(np.float64(values)), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        assert apply(name, "i32", dtype, ("f32", values)).tolist() == expected.tolist()
    (_, whole), _ = columns(pairs, 32)
    assert_same_bits(apply("llvm.sitofp", "f32", np.float32, ("i32", whole)), whole.view(np.int32).astype(np.float32))
    assert_same_bits(apply("llvm.uitofp", "f32", np.float32, ("i32", whole)), whole.astype(np.float32))
    assert apply("llvm.sext", "i64", np.int64, ("i32", whole)).tolist() == whole.view(np.int32).tolist()


EIGHT_BITS = {
    ("gfx950", "fp8"): ml_dtypes.float8_e4m3fn,
    ("gfx950", "bf8"): ml_dtypes.float8_e5m2,
    ("gfx942", "fp8"): ml_dtypes.float8_e4m3fnuz,
    ("gfx942", "bf8"): ml_dtypes.float8_e5m2fnuz,
}


@pytest.mark.parametrize(("arch", "name"), EIGHT_BITS)
@few
@given(floats, floats)
def test_to_eight_bits(arch, name, a, b):
    old, dtype = ("i32", np.full(64, 0x11223344, np.uint32)), EIGHT_BITS[arch, name]
    found = apply(f"rocdl.cvt.pk.{name}.f32", "i32", np.uint8, ("f32", a), ("f32", b), old, arch=arch, wordSel="true")
    assert (found[:, :2] == [0x44, 0x33]).all()
    assert_same_bits(found[:, 2:].view(dtype), np.stack([a, b], axis=1).astype(dtype))


@pytest.mark.parametrize(("arch", "name"), EIGHT_BITS)
def test_from_every_eight_bit_code(arch, name):
    codes = np.uint8([[0, 0, code, 255 - code] for code in range(256)])
    expected = codes.view(EIGHT_BITS[arch, name])
    assert_same_bits(
        apply(f"rocdl.cvt.pk.f32.{name}", "vector<2xf32>", np.float32, ("i32", codes), arch=arch, wordSel="true"),
        expected[:, 2:],
    )
    assert_same_bits(
        apply(f"rocdl.cvt.f32.{name}", "f32", np.float32, ("i32", codes), arch=arch, byteSel="3 : i32"), expected[:, 3]
    )


@few
@given(floats.map(np.nan_to_num), floats.map(np.nan_to_num))
def test_scaled_fp4_there_and_back(a, b):
    scale = ("f32", np.full(64, 2.75, np.float32))  # Only its exponent counts.
    old = ("i32", np.zeros(64, np.uint32))
    packed = apply(
        "rocdl.cvt.scalef32.pk.fp4.f32", "i32", np.uint8, old, ("f32", a), ("f32", b), scale, dstSelIndex="2 : i32"
    )
    expected = (np.stack([a, b], axis=1) / 2).astype(ml_dtypes.float4_e2m1fn)
    assert (packed[:, 2] == expected.view(np.uint8) @ [1, 16]).all()
    back = apply(
        "rocdl.cvt.scalef32.pk.bf16.fp4",
        "vector<2xbf16>",
        ml_dtypes.bfloat16,
        ("i32", packed),
        scale,
        srcSelIndex="2 : i32",
    )
    assert_same_bits(back, expected.astype(np.float32) * 2)


def test_byte_permute_and_sixteenths():
    selectors = np.uint32([0x07060100, 0x0C0D0809, 0x0A0B0304])
    sources = [("i32", np.full(3, each, np.uint32)) for each in (0x77668544, 0xB3221100)]
    assert apply("rocdl.perm", "i32", np.uint32, *sources, ("i32", selectors)).tolist() == [
        0x77661100,
        0x00FF00FF,
        0xFF00B344,
    ]
    assert apply("rocdl.cvt.off.f32.i4", "f32", np.float32, ("i32", np.int32([0, 7, 8, 0x1F]))).tolist() == [
        0,
        7 / 16,
        -0.5,
        -1 / 16,
    ]


@few
@given(st.permutations(range(16)), st.integers(0, 7))
def test_rearranging_bits(order, index):
    data = np.random.default_rng(0).integers(0, 256, (64, 16), np.uint8)

    def shuffled(k, value):
        halves = k.op(
            "llvm.bitcast", "vector<8xi16>", k.op("llvm.shufflevector", "vector<16xi8>", value, value, mask=list(order))
        )
        by_lane = k.op("llvm.extractelement", "i16", halves, k.op("llvm.and", "i32", k.thread(), 7))
        return k.op("llvm.insertelement", "vector<8xi16>", halves, by_lane, index)

    expected = np.ascontiguousarray(data[:, order]).view(np.uint16)
    expected[:, index] = expected[np.arange(64), np.arange(64) % 8]
    np.testing.assert_array_equal(per_lane(shuffled, "vector<8xi16>", np.uint16, [("vector<16xi8>", data)]), expected)


def test_reductions():
    values = np.arange(256, dtype=np.float32).reshape(64, 4)
    assert (
        apply("llvm.intr.vector.reduce.fmax", "f32", np.float32, ("vector<4xf32>", values)).tolist()
        == values.max(axis=1).tolist()
    )
    found = apply("llvm.intr.vector.reduce.fadd", "f32", np.float32, ("f32", values[:, 0]), ("vector<4xf32>", values))
    assert found.tolist() == (values.sum(axis=1) + values[:, 0]).tolist()
