"""Each operation that a CPU also has, in the emulator and compiled by LLVM for the host."""

import numpy as np
import pytest
from harness import DTYPES, assert_same_floats, per_lane, proves, proves_each
from host import OnHost, floats, integers

WIDTHS = (1, 4, 8, 16, 24, 32, 48, 64)
FLOAT_BITS = {"half": 16, "float": 32, "double": 64}


def bits_in(kind):
    if kind.startswith("<"):
        count, _, element = kind.strip("<>").split()
        return int(count) * bits_in(element)
    return FLOAT_BITS.get(kind) or int(kind[1:])


def both(body, result, kinds, columns):
    """The bits that the emulator and the host give. The body has its operands in %a, %b and %c, and makes %r."""
    lines = ["define i64 @f(i64 %wide_a, i64 %wide_b, i64 %wide_c) {"]
    for letter, kind in zip("abc", kinds):
        cast = "bitcast" if bits_in(kind) == 64 else "trunc"
        lines.append(f"%bits_{letter} = {cast} i64 %wide_{letter} to i{bits_in(kind)}")
        lines.append(f"%{letter} = bitcast i{bits_in(kind)} %bits_{letter} to {kind}")
    cast = "bitcast" if bits_in(result) == 64 else "zext"
    lines += [body, f"%bits = bitcast {result} %r to i{bits_in(result)}"]
    lines += [f"%wide = {cast} i{bits_in(result)} %bits to i64", "ret i64 %wide", "}"]
    text, inputs = "\n".join(lines), [("i64", column) for column in columns]
    emulated = per_lane("%r = call i64 @f(i64 %a, i64 %b, i64 %c)", "i64", np.uint64, *inputs, top=text)
    return emulated, OnHost(text, ["f"])("f", columns)


def values(bits, kind):
    return bits.astype(f"uint{FLOAT_BITS[kind]}").view(DTYPES[kind])


def assert_agree(body, result, kinds, columns, is_defined=slice(None)):
    emulated, expected = (each[is_defined] for each in both(body, result, kinds, columns))
    if result in FLOAT_BITS:
        with np.errstate(invalid="ignore"):
            assert_same_floats(values(emulated, result), values(expected, result))
    else:
        np.testing.assert_array_equal(emulated, expected, body)


def calling(name, result, kinds, extra=""):
    operands = ", ".join(f"{kind} %{letter}" for letter, kind in zip("abc", kinds))
    return f"%r = call {result} @{name}({operands}{extra})"


@proves_each("add sub mul and or xor shl lshr ashr udiv urem sdiv srem".split())
@pytest.mark.parametrize("width", WIDTHS)
def test_integer_instructions(name, width):
    columns, kind, ones = integers(width), f"i{width}", (1 << width) - 1
    if "sh" in name:
        columns[1] %= np.uint64(width)
    if name[1:] in ("div", "rem"):
        columns[1][columns[1] == 0] = ones
        columns[0][(columns[1] == ones) & (columns[0] == 1 << (width - 1))] = 0
    assert_agree(f"%r = {name} {kind} %a, %b", kind, [kind] * 2, columns)
    for constant in {0, 1, 3, 4, 32, ones}:  # Translation has short cuts for some.
        if (
            constant <= ones
            and ("sh" not in name or constant < width)
            and (name[1:] not in ("div", "rem") or 0 < constant < ones)
        ):
            assert_agree(f"%r = {name} {kind} %a, {constant}", kind, [kind], columns)


INTEGER_INTRINSICS = {
    **dict.fromkeys("smax smin umax umin sadd.sat ssub.sat uadd.sat usub.sat expect".split(), (2, "")),
    **dict.fromkeys(["abs", "ctlz", "cttz"], (1, ", i1 false")),
    **dict.fromkeys(["ctpop", "bitreverse", "bswap"], (1, "")),
    **dict.fromkeys(["fshl", "fshr"], (3, "")),
}


@proves_each([f"llvm.{name}" for name in INTEGER_INTRINSICS])
def test_integer_intrinsics(name):
    count, extra = INTEGER_INTRINSICS[name.removeprefix("llvm.")]
    for width in WIDTHS:
        if name != "llvm.bswap" or width % 16 == 0:
            kinds = [f"i{width}"] * count
            assert_agree(calling(f"{name}.i{width}", kinds[0], kinds, extra), kinds[0], kinds, integers(width))


@proves_each([f"llvm.{name}.with.overflow" for name in ("sadd", "ssub", "uadd", "usub")])
@pytest.mark.parametrize("width", [8, 24, 32, 64])
def test_overflow(name, width):
    kind = f"i{width}"
    for index, result in enumerate([kind, "i1"]):
        body = f"%pair = call {{{kind}, i1}} @{name}.{kind}({kind} %a, {kind} %b)\n"
        assert_agree(f"{body}%r = extractvalue {{{kind}, i1}} %pair, {index}", result, [kind] * 2, integers(width))


@proves("icmp", "llvm.scmp", "llvm.ucmp")
@pytest.mark.parametrize("width", WIDTHS)
def test_integer_comparisons(width):
    kinds = [f"i{width}"] * 2
    for predicate in "eq ne ult ule ugt uge slt sle sgt sge".split():
        assert_agree(f"%r = icmp {predicate} i{width} %a, %b", "i1", kinds, integers(width))
    for name in ("scmp", "ucmp"):
        assert_agree(calling(f"llvm.{name}.i8.i{width}", "i8", kinds), "i8", kinds, integers(width))


@proves_each(["trunc", "zext", "sext"])
def test_changes_of_width(name):
    for narrow in WIDTHS:
        for wide in WIDTHS[WIDTHS.index(narrow) + 1 :]:
            source, target = (wide, narrow) if name == "trunc" else (narrow, wide)
            assert_agree(f"%r = {name} i{source} %a to i{target}", f"i{target}", [f"i{source}"], integers(source))


@proves_each([f"llvm.vector.reduce.{name}" for name in "add mul and or xor smax smin umax umin".split()])
def test_integer_reductions(name):
    for count, width in ((8, 8), (4, 16), (2, 32)):
        kinds = [f"<{count} x i{width}>"]
        assert_agree(calling(f"{name}.v{count}i{width}", f"i{width}", kinds), f"i{width}", kinds, integers(64))


@proves(
    "shufflevector", "extractelement", "insertelement", "extractvalue", "insertvalue", "select", "freeze", "bitcast"
)
def test_rearranging_bits():
    body = """
        %mixed = shufflevector <8 x i8> %a, <8 x i8> %b, <8 x i32> <i32 9, i32 0, i32 15, i32 3, i32 3, i32 8, i32 1, i32 7>
        %nibbles = bitcast <8 x i8> %mixed to <16 x i4>
        %index = and i32 %c, 15
        %nibble = extractelement <16 x i4> %nibbles, i32 %index
        %other = xor i32 %index, 5
        %moved = insertelement <16 x i4> %nibbles, i4 %nibble, i32 %other
        %fixed = insertelement <16 x i4> %moved, i4 -3, i64 9
        %halves = bitcast <16 x i4> %fixed to <4 x i16>
        %one = insertvalue {i32, [2 x <4 x i16>]} zeroinitializer, <4 x i16> %halves, 1, 1
        %two = insertvalue {i32, [2 x <4 x i16>]} %one, <4 x i16> splat (i16 513), 1, 0
        %is_odd = trunc i32 %c to i1
        %chosen = select i1 %is_odd, {i32, [2 x <4 x i16>]} %one, {i32, [2 x <4 x i16>]} %two
        %first = extractvalue {i32, [2 x <4 x i16>]} %chosen, 1, 0
        %second = extractvalue {i32, [2 x <4 x i16>]} %chosen, 1, 1
        %are_less = icmp slt <4 x i16> %first, %second
        %each = select <4 x i1> %are_less, <4 x i16> %first, <4 x i16> %second
        %r = freeze <4 x i16> %each"""
    assert_agree(body, "<4 x i16>", ["<8 x i8>", "<8 x i8>", "i32"], integers(64))


@proves("getelementptr", "inttoptr", "ptrtoint")
def test_pointer_arithmetic():
    body = """
        %start = inttoptr i64 %a to ptr
        %next = add i32 %b, 7
        %end = getelementptr {i8, [5 x {i16, double}], <3 x i32>}, ptr %start, i32 %next, i32 1, i16 %c, i32 1
        %last = getelementptr <{i8, i32}>, ptr %end, i64 -3, i32 1
        %r = ptrtoint ptr %last to i64"""
    assert_agree(body, "i64", ["i64", "i32", "i16"], integers(64))


@proves_each(["fadd", "fsub", "fmul", "fdiv", "frem", "fneg"])
@pytest.mark.parametrize("kind", FLOAT_BITS)
def test_float_instructions(name, kind):
    operands = "%a" if name == "fneg" else "%a, %b"
    assert_agree(f"%r = {name} {kind} {operands}", kind, [kind] * 2, floats(kind))


EXACT = {
    **dict.fromkeys(
        "floor ceil trunc round roundeven rint nearbyint sqrt fabs canonicalize arithmetic.fence".split(), 1
    ),
    **dict.fromkeys(["copysign", "maximum", "minimum", "maximumnum", "minimumnum", "maxnum", "minnum"], 2),
    "fma": 3,
}


@proves_each([f"llvm.{name}" for name in EXACT])
@pytest.mark.parametrize("kind", FLOAT_BITS)
def test_exact_float_intrinsics(name, kind):
    kinds, columns = [kind] * EXACT[name.removeprefix("llvm.")], floats(kind)
    is_defined = slice(None)
    if name.endswith(("maxnum", "minnum")):  # LLVM's versions differ on two zeros, and on a signalling NaN.
        with np.errstate(invalid="ignore"):
            a, b = values(columns[0], kind), values(columns[1], kind)
            quiet_bit = np.uint64(1 << (np.finfo(a.dtype).nmant - 1))
            columns[:2] |= np.where(np.isnan([a, b]), quiet_bit, np.uint64(0))
            is_defined = (a != 0) | (b != 0)
    assert_agree(calling(f"{name}.f{FLOAT_BITS[kind]}", kind, kinds), kind, kinds, columns, is_defined)


@proves("llvm.fmuladd")
def test_a_multiply_add_is_fused_as_on_the_gpu():
    fused, _ = both(calling("llvm.fmuladd.f32", "float", ["float"] * 3), "float", ["float"] * 3, floats("float"))
    _, expected = both(calling("llvm.fma.f32", "float", ["float"] * 3), "float", ["float"] * 3, floats("float"))
    assert_same_floats(values(fused, "float"), values(expected, "float"))


@proves_each(
    [f"llvm.{name}" for name in "exp exp2 log log2 log10 sin cos tan sinh cosh tanh asin acos atan atan2 pow".split()]
)
@pytest.mark.parametrize("kind", FLOAT_BITS)
def test_approximate_float_intrinsics(name, kind):
    """LLVM does not define their last bit."""
    kinds = [kind] * (2 if name.endswith(("atan2", "pow")) else 1)
    columns = floats(kind)
    columns[0, -400:] = np.linspace(-150, 130, 400).astype(DTYPES[kind]).view(f"uint{FLOAT_BITS[kind]}")
    emulated, expected = both(calling(f"{name}.f{FLOAT_BITS[kind]}", kind, kinds), kind, kinds, columns)
    with np.errstate(invalid="ignore"):
        are_nan = np.isnan(values(emulated, kind)) & np.isnan(values(expected, kind))
    assert (are_nan | (np.abs(emulated.view(np.int64) - expected.view(np.int64)) <= 1)).all()


@proves("fcmp", "llvm.is.fpclass", "llvm.ldexp", "llvm.frexp")
@pytest.mark.parametrize("kind", FLOAT_BITS)
def test_comparing_and_taking_floats_apart(kind):
    columns, suffix = floats(kind), f"f{FLOAT_BITS[kind]}"
    for predicate in "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split():
        assert_agree(f"%r = fcmp {predicate} {kind} %a, %b", "i1", [kind] * 2, columns)
    for bit in range(10):
        assert_agree(calling(f"llvm.is.fpclass.{suffix}", "i1", [kind], f", i32 {1 << bit}"), "i1", [kind], columns)
    parts = (
        f"%parts = call {{{kind}, i32}} @llvm.frexp.{suffix}.i32({kind} %a)\n%r = extractvalue {{{kind}, i32}} %parts"
    )
    assert_agree(f"{parts}, 0", kind, [kind], columns)
    assert_agree(f"{parts}, 1", "i32", [kind], columns, np.isfinite(values(columns[0], kind)))
    columns[1] = np.random.default_rng(0).integers(-40, 40, 1024) ** 2 * np.tile([1, -1], 512) % 2**32
    assert_agree(calling(f"llvm.ldexp.{suffix}.i32", kind, [kind, "i32"]), kind, [kind, "i32"], columns)


@proves_each([f"llvm.vector.reduce.{name}" for name in ["fadd", "fmul", "fmax", "fmin", "fmaximum", "fminimum"]])
def test_float_reductions(name):
    columns = np.random.default_rng(0).standard_normal((3, 1024, 2), np.float32)
    columns[0, ::9, 1] = np.nan
    kinds = ["float", "<2 x float>"] if name.endswith(("fadd", "fmul")) else ["<2 x float>"]
    assert_agree(calling(f"{name}.v2f32", "float", kinds), "float", kinds, columns.view(np.uint64)[..., 0])


@proves("fpext", "fptrunc")
@pytest.mark.parametrize(("narrow", "wide"), [("half", "float"), ("half", "double"), ("float", "double")])
def test_changes_of_precision(narrow, wide):
    assert_agree(f"%r = fpext {narrow} %a to {wide}", wide, [narrow], floats(narrow))
    columns = floats(wide)
    with np.errstate(all="ignore"):  # Just beside the ties, where rounding twice goes wrong
        lower = values(floats(narrow)[0, -300:], narrow)
        ties = (DTYPES[wide](lower) + DTYPES[wide](np.nextafter(lower, DTYPES[narrow](np.inf)))) / 2
    columns[0, -300:] = ties.view(f"uint{FLOAT_BITS[wide]}") + np.tile([-1.0, 0, 1], 100).astype(np.int64).view(
        np.uint64
    )
    assert_agree(f"%r = fptrunc {wide} %a to {narrow}", narrow, [wide], columns)


@proves_each(["sitofp", "uitofp", "fptosi", "fptoui", "llvm.fptosi.sat", "llvm.fptoui.sat"])
@pytest.mark.parametrize("kind", FLOAT_BITS)
def test_between_integers_and_floats(name, kind):
    for width in WIDTHS:
        if name.endswith("tofp"):
            assert_agree(f"%r = {name} i{width} %a to {kind}", kind, [f"i{width}"], integers(width))
            continue
        columns = floats(kind)
        with np.errstate(all="ignore"):
            columns[0, -200:] = DTYPES[kind](integers(width)[0, -200:]).view(f"uint{FLOAT_BITS[kind]}")
            whole = np.trunc(np.float64(values(columns[0], kind)))
        if name.endswith(".sat"):
            assert_agree(
                calling(f"{name}.i{width}.f{FLOAT_BITS[kind]}", f"i{width}", [kind]), f"i{width}", [kind], columns
            )
        else:
            lowest = -(2.0 ** (width - 1)) if name == "fptosi" else 0
            is_defined = (whole >= lowest) & (whole < lowest + 2.0**width)
            assert_agree(f"%r = {name} {kind} %a to i{width}", f"i{width}", [kind], columns, is_defined)


@proves(
    "alloca", "load", "store", "llvm.memset", "llvm.memcpy", "llvm.memmove", "llvm.lifetime.start", "llvm.lifetime.end"
)
def test_private_memory():
    space = "ptr addrspace(5)"
    body = f"""
        %array = alloca [40 x i8], addrspace(5)
        call void @llvm.lifetime.start.p5({space} %array)
        call void @llvm.memset.p5.i32({space} %array, i8 7, i32 40, i1 false)
        %pair = insertvalue <{{i8, i16}}> <{{i8 1, i16 2}}>, i16 %b, 1
        store <{{i8, i16}}> %pair, {space} %array
        %index = and i32 %c, 15
        %place = getelementptr i8, {space} %array, i32 %index
        store i48 %a, {space} %place, align 1
        %later = getelementptr i8, {space} %array, i32 3
        call void @llvm.memmove.p5.p5.i32({space} %later, {space} %array, i32 17, i1 false)
        %end = getelementptr i8, {space} %array, i32 21
        call void @llvm.memcpy.p5.p5.i32({space} %end, {space} %array, i32 19, i1 false)
        %some = getelementptr i8, {space} %place, i32 17
        %r = load i64, {space} %some, align 1
        call void @llvm.lifetime.end.p5({space} %array)"""
    assert_agree(body, "i64", ["i48", "i16", "i32"], integers(64))


ATOMICS = "xchg add sub and nand or xor max min umax umin uinc_wrap udec_wrap".split()


@proves("atomicrmw", "cmpxchg")
def test_atomics():
    for kind in ("i8", "i16", "i32", "i64", "float", "double"):
        check_atomics(kind)


def check_atomics(kind):
    cell = "ptr addrspace(5) %cell"
    start = f"%cell = alloca {kind}, addrspace(5)\nstore {kind} %a, {cell}\n"
    is_float = kind in FLOAT_BITS
    columns = floats(kind) if is_float else integers(int(kind[1:]))
    for name in ["fadd", "fsub"] if is_float else ATOMICS:
        update = f"atomicrmw {name} {cell}, {kind} %b monotonic"
        assert_agree(f"{start}%old = {update}\n%r = load {kind}, {cell}", kind, [kind] * 2, columns)
    assert_agree(f"{start}%r = atomicrmw xchg {cell}, {kind} %b seq_cst", kind, [kind] * 2, columns)
    if not is_float:
        exchange = f"{start}%pair = cmpxchg {cell}, {kind} %b, {kind} %c acq_rel monotonic\n"
        assert_agree(f"{exchange}%r = extractvalue {{{kind}, i1}} %pair, 1", "i1", [kind] * 3, columns)
        assert_agree(f"{exchange}%r = load {kind}, {cell}", kind, [kind] * 3, columns)
