"""Faults and harmless edits in the demo kernel. tests/upstream has more, in aiter's stage 2."""

import pytest
from support import FLYDSL_VERSIONS, ROOT, edit, flydsl_path

HEADER = 'module = "kpatch.demo.routed_gemm"\nfunction = "compile_routed_gemm"'
CHECK = 'workload = "routed-gemm"\ncases = [{ tokens = 21, n = 128 }]'
DIFFERS, RACE, BOUNDS, SAME = "outputs differ", "finding: race", "finding: out-of-bounds", "the original's code"

FAULTS = {
    "missing barrier": (RACE, edit("fx.gpu.barrier()")),
    "barrier in one wave": ("skips a barrier", edit("fx.gpu.barrier()", after="if wave == 0:\n    fx.gpu.barrier()")),
    "overlapping LDS slot": (RACE, edit("lds_tile + tile_bytes", "lds_tile + tile_bytes - 4")),
    "overrunning LDS slot": (BOUNDS, edit("lds_tile + tile_bytes", "lds_tile + tile_bytes + 4")),
    "LDS too small": (BOUNDS, edit("smem=lds_bytes,", "smem=lds_bytes - 4")),
    "dropped store mask": (BOUNDS, edit("token < tokens", "token <= tokens")),
    "dropped load mask": (BOUNDS, edit("$_.select($ROW, $_)", "$ROW")),
    "wrong scale byte": (DIFFERS, edit("element($T, w_scales, w_block)", "element($T, w_scales, w_block ^ 1)")),
    "last row tile missing": (DIFFERS, edit("(n // TILE_N, blocks, 1)", "(n // TILE_N, blocks // 2, 1)")),
    "one column tile too many": (BOUNDS, edit("n // TILE_N", "n // TILE_N + 1")),
    "last k step missing": (DIFFERS, edit("k // TILE_K", "k // TILE_K - 1")),
    "one ulp": (DIFFERS, edit("value.to(fx.BFloat16)", "(value * (1 + 2**-8)).to(fx.BFloat16)")),
    "no effect": (SAME, edit("fx.gpu.barrier()", after="unused = 1")),
    "dead branch": (SAME, edit("fx.gpu.barrier()", after="k < 0 and fx.gpu.barrier()")),
    "store for atomic": (RACE, edit("hw.atomic_add", "hw.store")),
    "unwritten LDS": ("nothing wrote", edit("thread < TILE_M", "thread < TILE_M // 4")),
    "two writers of one slot": (RACE, edit("stage_row(thread)", after="hw.store(thread, lds_tile)")),
    "wrong expert": (DIFFERS, edit("element($T, block_experts, $_)", "element($T, block_experts, 0)")),
    "weights left out": (DIFFERS, edit("sums[index] * $_", "sums[index]")),
    "slot ignored": (DIFFERS, edit("row_id >> 24", "row_id >> 30")),
    "input overwritten": (
        "changes its input row_weights",
        edit("stage_row(thread)", after="hw.store(fx.Float32(0), hw.address_of(row_weights))"),
    ),
    "too few threads": (DIFFERS, edit("(THREADS, 1, 1)", "(THREADS - 64, 1, 1)")),
    "cannot be traced": ("the patched side fails", edit("sums[index]", "sums.no_such_thing")),
}
HARMLESS = {
    "second barrier": edit("sums = fx.Vector.filled($$$)", before="fx.gpu.barrier()"),
    "padded LDS": edit("tile_bytes = $SIZE", "tile_bytes = $SIZE + 64"),
    "shift for division": edit("thread // 32", "thread >> 5"),
    "factors swapped": edit("sums[index] * $WEIGHT", "$WEIGHT * sums[index]"),
    "halves swapped": edit("half * 8", "(1 - half) * 8"),
    "another wave stages": edit(
        "if thread < TILE_M:\n    stage_row(thread)", "if thread >= 240:\n    stage_row(thread - 240)"
    ),
    "columns reversed": edit("fx.Int32(fx.block_idx.x)", "n // TILE_N - 1 - fx.Int32(fx.block_idx.x)"),
    "padding reads another row": edit("fx.Int32(0)", "fx.Int32(1)"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails(project, name):
    message, *edits = FAULTS[name]
    status, report = project.verify(project.planted(HEADER, edits, CHECK), "--on", "cpu")
    assert (status, report["state"]) == (1, "applies")
    assert message in "\n".join(report["failures"])


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_edit_passes(project, name):
    status, report = project.verify(project.planted(HEADER, [HARMLESS[name]], CHECK), "--on", "cpu")
    assert (status, report["failures"], report["cases"][0]["code"]) == (0, [], "changed")


def test_a_barrier_without_its_wait_does_not_pass(project):
    bare = edit("fx.gpu.barrier()", "fx.rocdl.s_barrier()")
    status, report = project.verify(project.planted(HEADER, [bare], CHECK), "--on", "cpu")
    assert status == 3
    assert "s_waitcnt" in report["doubts"][0]


def test_a_missing_operation_is_named(project):
    assembly = edit("fx.gpu.barrier()", after='hw.llvm.inline_asm(None, [], "s_trap 2", "", has_side_effects=True)')
    status, report = project.verify(project.planted(HEADER, [assembly], CHECK), "--on", "cpu")
    assert status == 3
    assert "s_trap" in report["doubts"][0]


@pytest.mark.parametrize("version", FLYDSL_VERSIONS)
def test_the_demo(project, version):
    status, report = project.verify("demo", "--on", "cpu", path=flydsl_path(version))
    assert (status, report["verdict"]) == (0, "pass")
    assert [each["code"] for each in report["cases"]] == ["changed"] * 4 + ["original's"] * 2
    assert report["figures"]["instructions"]["patched"] < report["figures"]["instructions"]["original"]


def test_the_example_that_patches_flydsl(project):
    status, report = project.verify(ROOT / "examples" / "flydsl-o3.toml", "--on", "cpu")
    assert (status, report["cases"][0]["code"]) == (0, "changed")
