"""Triton and Gluon kernels, compiled by Triton's own AMD back end and run in the emulator."""

import linecache
import os
import runpy
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from support import required
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language.extra import libdevice

import kpatch
from kpatch.emulator.outcome import EVERYTHING
from kpatch.libraries import launches


@pytest.fixture
def emulation():
    with kpatch.emulate() as emulation:
        torch.manual_seed(0)
        yield emulation


class Watcher:
    def before(self, launch):
        return EVERYTHING

    def after(self, launch, outcome):
        self.launch, self.outcome = launch, outcome


@triton.jit
def product(a, b, out, depth, SIZE: tl.constexpr):
    index = tl.arange(0, SIZE)
    sums = tl.zeros((SIZE, SIZE), out.dtype.element_ty)
    for start in range(0, depth, SIZE):
        places = index[:, None] * depth + start + index[None, :]
        is_inside = start + index[None, :] < depth
        left, right = tl.load(a + places, is_inside, other=0.0), tl.load(b + places, is_inside, other=0.0)
        sums += tl.dot(left, right.T)
    tl.store(out + index[:, None] * SIZE + index[None, :], sums)


def check_product(dtype):
    a, b = (torch.randint(-4, 5, (32, 112), device="cuda").to(dtype) for _ in range(2))
    out = torch.empty(32, 32, device="cuda", dtype=torch.int32 if dtype == torch.int8 else torch.float32)
    compiled = product[(1,)](a, b, out, 112, 32)
    assert torch.equal(out.float(), a.float() @ b.float().T)
    return compiled


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn, torch.int8], ids=str
)
def test_a_pipelined_product(emulation, dtype):
    compiled = check_product(dtype)
    assert compiled.hash and compiled.n_regs > 0
    assert emulation.unproven == []


def test_a_kernel_is_compiled_again_for_another_card():
    for arch in ("gfx950", "gfx942"):
        with kpatch.emulate(arch):
            assert arch in check_product(torch.float16).asm["amdgcn"]
    with kpatch.emulate("gfx942"):
        check_product(torch.float8_e4m3fnuz)


def test_a_scaled_product(emulation):
    @triton.jit
    def scaled(a, b, scales, out):
        rows, columns, groups = tl.arange(0, 32), tl.arange(0, 64), tl.arange(0, 4)
        left, right = tl.load(a + rows[:, None] * 64 + columns), tl.load(b + rows[:, None] * 64 + columns)
        factors = tl.load(scales + rows[:, None] * 4 + groups)
        tl.store(out + rows[:, None] * 32 + rows, tl.dot_scaled(left, factors, "e2m1", right.T, factors, "e2m1"))

    codes = torch.randint(0, 256, (2, 32, 64), dtype=torch.uint8, device="cuda")
    scales, out = torch.randint(126, 129, (32, 4), dtype=torch.uint8, device="cuda"), torch.empty(32, 32, device="cuda")
    scaled[(1,)](*codes, scales, out)
    table = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], device="cuda")
    values = table[torch.stack([codes % 16, codes // 16], -1).flatten(-2).long()]
    a, b = values * (2.0 ** (scales.float() - 127)).repeat_interleave(32, 1)
    assert torch.equal(out, a @ b.T)


@triton.jit(noinline=True)
def halved(number):
    return number / 2


def test_device_maths_reductions_atomics_tuples_and_calls(emulation):
    @triton.jit
    def kernel(tensors, numbers, MODE: tl.constexpr):
        index = tl.program_id(0) * 256 + tl.arange(0, 256)
        x = tl.load(tensors[0] + index)
        y = libdevice.tanh(x) + tl.sin(x * 100) + tl.log(tl.abs(x)) + tl.erf(x) + tl.cumsum(x, 0) * halved(numbers[0])
        tl.store(tensors[1] + index, tl.where(not (x > MODE), y, tl.num_programs(0) + numbers[1]))
        tl.atomic_add(tensors[2], tl.sum((x > 0).to(tl.int32)), sem="relaxed")

    x, out, count = (
        torch.randn(3, 256, device="cuda"),
        torch.empty(3, 256, device="cuda"),
        torch.zeros(1, device="cuda").int(),
    )
    kernel[(3,)]((x, out, count), (0.5, 2**33), 1)
    y = x.tanh() + (x * 100).sin() + x.abs().log() + x.erf() + x.cumsum(1) / 4
    torch.testing.assert_close(out, torch.where(x <= 1, y, 2.0**33), atol=1e-5, rtol=1e-5)
    assert count == (x > 0).sum()


def test_a_table_of_pointers(emulation):
    @triton.jit
    def fill(table):
        start = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        tl.store(start + tl.arange(0, 64), tl.program_id(0) + 1.0)

    tensors = [torch.zeros(64, device="cuda") for _ in range(3)]
    fill[(3,)](torch.tensor([each.data_ptr() for each in tensors], device="cuda"))
    assert [each.sum().item() for each in tensors] == [64, 128, 192]


def test_the_autotuner_takes_the_first_configuration_that_works(emulation):
    @triton.autotune([triton.Config({"SIZE": size}) for size in (32, 64, 128)], key=["count"])
    @triton.heuristics({"IS_EVEN": lambda arguments: arguments["count"] % 2 == 0})
    @triton.jit
    def increment(x, count, SIZE: tl.constexpr, IS_EVEN: tl.constexpr):
        tl.static_assert(SIZE > 32)
        index = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
        tl.store(x + index, tl.load(x + index, index < count) + 1 + IS_EVEN, index < count)

    x = torch.zeros(100, device="cuda")
    increment[lambda meta: (triton.cdiv(100, meta["SIZE"]),)](x, count=100)
    assert (increment.best_config.kwargs, x.unique().tolist()) == ({"SIZE": 64}, [2])

    with launches.watched_by(watcher := Watcher()), launches.preferring(str(increment.configs[2])):
        increment[(1,)](x, count=100)
    assert (increment.best_config.kwargs, x.unique().tolist()) == ({"SIZE": 128}, [4])
    assert watcher.launch.tuning == launches.Tuning(str(increment.configs[2]), tuple(map(str, increment.configs)))


def test_a_finding_names_the_argument_and_the_python_line():
    @triton.jit
    def copy(source, target):
        values = tl.load(source + tl.arange(0, 128))
        tl.store(target + tl.arange(0, 128), values + tl.program_id(0))

    with kpatch.emulate(check=False) as emulation:
        copy[(2,)](torch.ones(100, device="cuda"), torch.zeros(128, device="cuda"))
    found = {
        (each.kind, each.buffer, linecache.getline(*each.accesses[0].lines[0]).split("(")[0].strip())
        for each in emulation.findings
    }
    assert found == {("out-of-bounds", "source", "values = tl.load"), ("race", "target", "tl.store")}


def test_an_unmasked_access_before_the_start_is_not_dropped_in_silence():
    @triton.jit
    def shift(x, out, IS_MASKED: tl.constexpr):
        index = tl.arange(0, 256)
        tl.store(out + index, tl.load(x + (index - 1), index > 0 if IS_MASKED else None))

    for is_masked, expected in ((True, []), (False, [("x", -4)])):
        with kpatch.emulate(check=False) as emulation:
            shift[(1,)](torch.ones(256, device="cuda"), torch.ones(256, device="cuda"), is_masked)
        assert [(each.buffer, each.offset) for each in emulation.findings] == expected


def test_gluon_with_lds(emulation):
    @gluon.jit
    def transpose(source, target):
        layout: gl.constexpr = gl.BlockedLayout([1, 1], [2, 32], [4, 1], [1, 0])
        rows, columns = gl.arange(0, 32, gl.SliceLayout(1, layout)), gl.arange(0, 32, gl.SliceLayout(0, layout))
        places = rows[:, None] * 32 + columns[None, :]
        shared = gl.allocate_shared_memory(gl.float32, [32, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
        shared.store(gl.load(source + places))
        gl.store(target + places, shared.permute([1, 0]).load(layout))

    x, out = torch.randn(32, 32, device="cuda"), torch.empty(32, 32, device="cuda")
    transpose[(1,)](x, out)
    assert torch.equal(out, x.T)


def test_a_watcher_sees_the_code_the_memory_and_the_lines_that_ran(emulation):
    @triton.jit
    def kernel(source, target, flag):
        if flag > 5:
            tl.store(target + 1, 7.0)
        tl.store(target, tl.load(source))

    watcher, tensors = Watcher(), torch.ones(2, 4, device="cuda").unbind()
    with launches.watched_by(watcher):
        kernel[(1,)](*tensors, 3)
    assert [(each.name, each.may_write, each.tensor.shape) for each in watcher.launch.memory] == [
        ("source", False, (4,)),
        ("target", True, (4,)),
    ]
    assert [linecache.getline(*each).strip() for each in watcher.outcome.lines - watcher.outcome.lines_run] == [
        "tl.store(target + 1, 7.0)"
    ]
    assert watcher.launch.code.machine_code().counts["VGPRs"] > 0


def test_a_branch_that_became_a_select_has_run_only_if_it_was_taken(emulation):
    @triton.jit
    def kernel(x, count):
        values = tl.load(x + tl.arange(0, 256))
        if count > 1000:
            values += 999
        tl.store(x + tl.arange(0, 256), values)

    for count in (100, 2000):
        with launches.watched_by(watcher := Watcher()):
            kernel[(1,)](torch.ones(256, device="cuda"), count)
        taken = [arm.has_work for arm in watcher.outcome.arms_run if "if count" in linecache.getline(*arm.line)]
        assert taken == [count > 1000]


def test_a_line_whose_result_no_lane_selects_has_not_run(emulation):
    @triton.jit
    def kernel(x):
        values = tl.load(x + tl.arange(0, 64))
        other = values * values + 999
        tl.store(x + tl.arange(0, 64), tl.where(values > 1, other, values))

    for value in (1.0, 2.0):
        with launches.watched_by(watcher := Watcher()):
            kernel[(1,)](torch.full((64,), value, device="cuda"))
        assert any("999" in linecache.getline(*each) for each in watcher.outcome.lines_run) == (value > 1)


def test_an_assertion_traps_only_if_it_fails_and_printing_is_refused_by_name():
    @triton.jit(debug=True)
    def kernel(x, PRINTS: tl.constexpr):
        values = tl.load(x + tl.arange(0, 64))
        tl.device_assert(values < 2, "too large")
        if PRINTS:
            tl.device_print("values", values)

    with kpatch.emulate(check=False) as emulation:
        kernel[(1,)](torch.ones(64, device="cuda"), False)
        assert emulation.findings == emulation.unproven == []
        kernel[(1,)](torch.full((64,), 2.0, device="cuda"), False)
        with pytest.raises(kpatch.UnsupportedError, match="device_print"):
            kernel[(1,)](torch.ones(64, device="cuda"), True)
    (finding,) = emulation.findings
    assert finding.kind == "trap" and "too large" in linecache.getline(*finding.accesses[0].lines[0])


def test_zeroing_an_output_that_others_add_to_is_a_race():
    @triton.jit
    def kernel(out):
        if tl.program_id(0) == 0:
            tl.store(out + tl.arange(0, 256), 0.0)
        tl.atomic_add(out + tl.arange(0, 256), 1.0)

    with kpatch.emulate(check=False) as emulation:
        kernel[(3,)](torch.ones(256, device="cuda"))
    assert [each.kind for each in emulation.findings] == ["race"]


@pytest.mark.parametrize(
    ("source", "target", "instruction"),
    [
        (torch.float32, torch.uint8, "i32"),
        (torch.float32, torch.uint16, "u32"),
        (torch.float16, torch.uint8, "i16"),
        (torch.float16, torch.int16, "i16"),
    ],
    ids=str,
)
def test_a_float_out_of_range_converts_as_the_chosen_instruction_does(emulation, source, target, instruction):
    @triton.jit
    def convert(x, out):
        tl.store(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)))

    numbers, out = [-3, -200, 300, 40000], torch.empty(4, dtype=target, device="cuda")
    compiled = convert[(1,)](torch.tensor(numbers, dtype=source, device="cuda"), out)
    assert f"v_cvt_{instruction}_f" in compiled.asm["amdgcn"]
    limits = torch.iinfo({"i32": torch.int32, "u32": torch.uint32, "i16": torch.int16}[instruction])
    assert out.tolist() == torch.tensor(numbers).clamp(limits.min, limits.max).to(target).tolist()


@pytest.mark.parametrize(("dtype", "rows"), [(torch.float16, 4), (torch.bfloat16, 8), (torch.float64, 16)], ids=str)
def test_products_with_few_rows_and_of_doubles(emulation, dtype, rows):
    @triton.jit
    def kernel(a, b, out, ROWS: tl.constexpr):
        places = tl.arange(0, ROWS)[:, None] * 64 + tl.arange(0, 64)
        square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        left, right = tl.load(a + places), tl.load(b + square)
        tl.store(out + places, tl.dot(left, right))
        tl.store(out + ROWS * 64 + places, tl.dot(right, left.T).T)

    a, b = (torch.randint(-4, 5, (count, 64), device="cuda").to(dtype) for count in (rows, 64))
    out = torch.empty(2, rows, 64, dtype=torch.float64, device="cuda")
    kernel[(1,)](a, b, out, rows)
    assert torch.equal(out, torch.stack([a.double() @ b.double(), a.double() @ b.double().T]))


def test_device_maths_of_doubles(emulation):
    @triton.jit
    def kernel(x, out):
        values = tl.load(x + tl.arange(0, 64))
        tl.store(out + tl.arange(0, 64), tl.sin(values) + tl.log(values) + tl.sqrt(1 / values))

    x = torch.logspace(-1, 308, 64, dtype=torch.float64, device="cuda")
    kernel[(1,)](x, out := torch.empty_like(x))
    torch.testing.assert_close(out, x.sin() + x.log() + (1 / x).sqrt(), rtol=1e-14, atol=0)


def test_lines_name_their_own_file_even_if_triton_has_cached_a_copy(emulation, tmp_path):
    for name in ("first.py", "second.py"):
        path = tmp_path / name
        path.write_text("import triton, triton.language as tl\n@triton.jit\ndef fill(x):\n    tl.store(x, 1)\n")
        with launches.watched_by(watcher := Watcher()):
            runpy.run_path(str(path))["fill"][(1,)](torch.zeros(1, device="cuda"))
        assert {line.file for line in watcher.outcome.lines} == {str(path)}


def test_a_view_is_its_own_bound_even_if_its_base_is_known():
    @triton.jit
    def fill(target):
        tl.store(target + tl.arange(0, 128), 1.0)

    with kpatch.emulate(check=False) as emulation:
        base = torch.zeros(128, device="cuda")
        assert base.data_ptr() % 16 == 0
        fill[(1,)](base[:100])
    assert [(each.kind, each.offset) for each in emulation.findings] == [("out-of-bounds", 400)]


def test_the_triton_that_aiter_pins():
    folder = required("KPATCH_PINNED_TRITON", "a folder with a `pip install --target` of triton 3.7")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "not aiter_pins"]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": folder}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
