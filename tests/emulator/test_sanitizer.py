"""Each check on a faulty FlyDSL kernel and its clean twin."""

import linecache
import re

import flydsl.compiler as flyc
import flydsl.expr as fx
import pytest
import torch

import kpatch
from kpatch.demo import hardware as hw
from kpatch.libraries.emulation import SanitizerError


def run(body, is_faulty, workgroups=1, **options):
    """Two waves to a workgroup, 512 bytes of LDS, and an output of 128 dwords for each."""

    @flyc.kernel
    def kernel(out: fx.Tensor):
        thread = fx.Int32(fx.thread_idx.x)
        own = hw.address_of(out) + fx.Int64((fx.Int32(fx.block_idx.x) * 128 + thread) * 4)
        body(is_faulty, thread, hw.lds_start(), own)

    @flyc.jit
    def launcher(out: fx.Tensor):
        kernel(out).launch(grid=(workgroups, 1, 1), block=(128, 1, 1), smem=512)

    with kpatch.emulate(**{"check": False, **options}) as emulation:
        launcher(torch.zeros(128 * workgroups, dtype=torch.int32, device="cuda"))
    return emulation.findings


def past_the_tensor(is_faulty, thread, lds, own):
    hw.store(thread, own + 4 * is_faulty)


def before_the_tensor(is_faulty, thread, lds, own):
    hw.store(hw.load(fx.Int32, own - 512 * is_faulty), lds + thread * 4)


def past_the_lds(is_faulty, thread, lds, own):
    hw.store(thread, lds + (thread + is_faulty) * 4)


def read_after_write(is_faulty, thread, lds, own):
    hw.store(thread, lds + thread * 4)
    is_faulty or fx.gpu.barrier()
    hw.store(hw.load(fx.Int32, lds + (thread ^ 64) * 4), own)


def write_after_read(is_faulty, thread, lds, own):
    hw.store(thread + 1, lds + thread * 4)
    fx.gpu.barrier()
    hw.store(hw.load(fx.Int32, lds), own)
    is_faulty or fx.gpu.barrier()
    hw.store(thread + 2, lds + thread * 4)


def two_waves_write(is_faulty, thread, lds, own):
    hw.store(thread if is_faulty else thread % 64, lds + thread % 64 * 4)


def two_lanes_write(is_faulty, thread, lds, own):
    hw.store(thread if is_faulty else thread // 2, own - fx.Int64(thread % 2 * 4))


def neighbouring_bytes(is_faulty, thread, lds, own):
    """The waves share each dword."""
    value = fx.Int16(thread // 64 + 1)
    hw.store(value if is_faulty else fx.Int8(value), lds + thread % 64 * 4 + thread // 64)


def two_workgroups_write(is_faulty, thread, lds, own):
    group = fx.Int32(fx.block_idx.x)
    hw.store(group + 1, own - fx.Int64(group * 512 * is_faulty))


def plain_beside_atomic(is_faulty, thread, lds, own):
    shared = own - fx.Int64(fx.Int32(fx.block_idx.x) * 512)
    hw.atomic_add(hw.load(fx.Float32, shared) if is_faulty else fx.Float32(1), shared)


def unwritten_lds(is_faulty, thread, lds, own):
    """The clean twin reads it too, and discards it."""
    value = hw.load(fx.Int32, lds + thread * 4)
    hw.store((thread < (1 if is_faulty else 0)).select(value, thread), own)


@flyc.jit
def skipped_barrier(is_faulty, thread, lds, own):
    if thread < (32 if is_faulty else 64):  # A whole wave may end without it.
        fx.gpu.barrier()
    hw.store(thread, own)


@flyc.jit
def endless_loop(is_faulty, thread, lds, own):
    value = thread * 2
    while value != fx.Int32(1001 if is_faulty else 1000):
        value = value + 2
    hw.store(value, own)


CHECKS = {
    past_the_tensor: ("out-of-bounds", "out"),
    before_the_tensor: ("out-of-bounds", "out"),
    past_the_lds: ("out-of-bounds", "LDS dynamic"),
    read_after_write: ("race", "LDS dynamic"),
    write_after_read: ("race", "LDS dynamic"),
    two_waves_write: ("race", "LDS dynamic"),
    two_lanes_write: ("race", "out"),
    neighbouring_bytes: ("race", "LDS dynamic"),
    two_workgroups_write: ("race", "out"),
    plain_beside_atomic: ("race", "out"),
    unwritten_lds: ("unwritten-lds", "LDS dynamic"),
    skipped_barrier: ("skipped-barrier", ""),
    endless_loop: ("never-ends", ""),
}


@pytest.mark.parametrize("body", CHECKS, ids=lambda body: getattr(body, "func", body).__name__)
def test_a_faulty_kernel_and_its_clean_twin(body, monkeypatch):
    monkeypatch.setenv("KPATCH_STEP_LIMIT", "1000000")
    assert {(each.kind, each.buffer) for each in run(body, True, workgroups=2)} == {CHECKS[body]}
    assert run(body, False, workgroups=2) == []


def test_a_race_names_both_accesses_and_repeats_collapse():
    (finding,) = run(read_after_write, True, workgroups=3)
    assert re.fullmatch(
        r"race in kernel_0: LDS dynamic \(512 bytes\), offset 256, 384 times\n"
        r"  read by workgroup \(0, 0, 0\), wave 0, lane 0 at .*\n"
        r"  write by workgroup \(0, 0, 0\), wave 1, lane 0 at .*",
        str(finding),
    )
    lines = [
        linecache.getline(__file__, int(re.search(r"test_sanitizer.py:(\d+)", each.line)[1])).strip()
        for each in finding.accesses
    ]
    assert lines == ["hw.store(hw.load(fx.Int32, lds + (thread ^ 64) * 4), own)", "hw.store(thread, lds + thread * 4)"]


def test_findings_end_the_block_with_an_error():
    with pytest.raises(SanitizerError, match="out-of-bounds"):
        run(past_the_tensor, True, check=True)
    assert not torch.cuda.is_available() or torch.version.cuda or torch.version.hip


def test_without_race_checks_bounds_are_still_checked():
    assert [len(run(body, True, races=False)) for body in (read_after_write, past_the_lds)] == [0, 1]
