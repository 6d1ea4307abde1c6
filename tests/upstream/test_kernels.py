"""aiter's own kernels under the sanitizer: stock, and with planted faults."""

import pytest
from support import ROOT, Project, edit, flydsl_path

V14, V20 = ("v0.1.14", "0.1.7"), ("v0.1.20.post1", "0.3.1")
SMALL = {"tokens": 40, "model_dim": 1024, "inter_dim": 512}
MODES = {
    "stage 1": ("moe-stage1", {}),
    "stage 1, weighted": ("moe-stage1", {"doweight_stage1": True, "tile_m": 64}),
    "stage 1, fp8 input": ("moe-stage1", {"a_dtype": "fp8"}),
    "atomic": ("moe-stage2", {}),
    "reduce": ("moe-stage2", {"accumulate": False}),
    "persistent": ("moe-stage2", {"persist_m": -1}),
    "fp8 input": ("moe-stage2", {"a_dtype": "fp8", "tile_m": 32}),
    "fp8 output": ("moe-stage2", {"accumulate": False, "out_dtype": "fp8", "tile_n": 256}),
}


@pytest.mark.parametrize(
    ("versions", "mode"), [(each, mode) for each in (V14, V20) for mode in MODES if (each, mode) != (V14, "fp8 output")]
)
def test_stock_aiter_meets_the_reference_with_no_finding(project, aiter_at, versions, mode):
    name, case = MODES[mode]
    program = f"""
        import kpatch
        from kpatch.verifier.workload import Workload

        with kpatch.emulate():
            workload, case = Workload({str(ROOT / "verify" / name)!r} + ".py"), {SMALL | case}
            inputs = workload.inputs(case)
            out, reference = workload.call(inputs).float(), workload.reference(inputs)
        print(bool((out - reference).norm() < workload.tolerance(case) * reference.norm()))
    """
    path = f"{aiter_at(versions[0])}:{flydsl_path(versions[1])}"
    assert project.python(program, path=path, PYTHONDONTWRITEBYTECODE="1").endswith("True")


def test_aiters_own_test_of_both_stages(project, aiter_at):
    """Unchanged, with torch in place of the two HIP helpers that make its inputs."""
    program = """
        import sys
        import kpatch, torch
        from kpatch.recipe import catalog

        sys.path.append(catalog.bundled("verify"))
        with kpatch.emulate():
            import mxfp4
            from aiter.ops.flydsl import test_flydsl_moe_a4w4 as upstream

            def topk(hidden, scores, count, renormalize):
                weights, ids = scores.float().softmax(dim=1).topk(count)
                return weights / weights.sum(dim=1, keepdim=True), ids.int()

            def sorting(ids, weights, experts, model_dim, dtype, block):
                return *mxfp4.sort_rows(ids, weights, experts, block), None

            upstream.fused_topk, upstream.moe_sorting = topk, sorting
            shape = {"token": 16, "model_dim": 1024, "E": 8, "topk": 2}
            results = [upstream.test_flydsl_stage1_a4w4(**shape)]
            results += [upstream.test_flydsl_stage2_a4w4_return_per_slot(**shape)]
            for test in (upstream.test_flydsl_stage2_a4w4, upstream.test_flydsl_e2e_a4w4):
                results += [test(**shape, mode=mode) for mode in ("atomic", "reduce")]
        print([passed for passed, *_ in results])
    """
    path = f"{aiter_at(V20[0])}:{flydsl_path(V20[1])}"
    assert project.python(program, path=path, PYTHONDONTWRITEBYTECODE="1").endswith(str([True] * 6))


STAGE_2 = 'module = "aiter.ops.flydsl.kernels.mixed_moe_gemm_2stage"\nfunction = "compile_mixed_moe_gemm2"'
EPILOGUE = 'module = "aiter.ops.flydsl.kernels.mfma_epilogues"\nfunction = "c_shuffle_epilog"'
DIFFERS = "outputs differ"
RACE = "new finding: race"
BOUNDS = "new finding: out-of-bounds"
FAULTS = {
    "no barrier in the k loop": (RACE, STAGE_2, edit("gpu.barrier()", count=7, nth=4)),
    "no barrier in the epilogue": (RACE, EPILOGUE, edit("gpu.barrier()", count=4, nth=4)),
    "overlapping row slots": (
        DIFFERS,
        STAGE_2,
        edit("SmemPtr($BASE, _lds_tid_offset_pong, $$$R)", "SmemPtr($BASE, _lds_tid_offset_pong - 4, $$$R)"),
    ),
    "overrunning row slots": (BOUNDS, STAGE_2, edit("lds_tid_bytes = $_", "lds_tid_bytes = 4")),
    "dropped row mask": (BOUNDS, STAGE_2, edit("row_valid = $_", "row_valid = row_valid0", "precompute_row")),
    "last token lost": (DIFFERS, STAGE_2, edit("tokens_i32", "tokens_i32 - 1", "precompute_row")),
    "neighbour's weight": (DIFFERS, STAGE_2, edit("tw_pf[tw_idx]", "tw_pf[tw_idx ^ 1]", "write_row_to_lds")),
    "one ulp": (DIFFERS, STAGE_2, edit("v * tw", "v * tw * (1 + 2**-8)", "write_row_to_lds")),
    "column one too far": (DIFFERS, STAGE_2, edit("col_idx = col_g0", "col_idx = col_g0 + 2", "store_pair", count=2)),
}
HARMLESS = {
    "second barrier": edit("_tid_in_range = $_", before="gpu.barrier()"),
    "padded row slots": edit("_lds_tid_offset_pong = $AT", "_lds_tid_offset_pong = $AT + 16"),
    # The assembly shows a wait of the compiler's own between the last transfer and this barrier.
    "a wait that is not needed": edit("rocdl.s_waitcnt(0)", count=3, nth=2),
}


@pytest.fixture(scope="module")
def verify(tmp_path_factory, aiter_at):
    """All share one folder, so that the original side runs once."""
    project = Project(tmp_path_factory.mktemp("planted"))

    def run(header, change):
        check = 'workload = "moe-stage2"\ncases = [{ tokens = 40, model_dim = 256, inter_dim = 1024 }]'
        recipe = project.planted(header, [change], check)
        return project.verify(recipe, "--source", aiter_at(V14[0]), "--on", "cpu", path=flydsl_path(V14[1]))

    return run


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails(verify, name):
    message, *planted = FAULTS[name]
    status, report = verify(*planted)
    assert (status, report["state"]) == (1, "applies"), report
    assert message in "\n".join(report["failures"])


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_edit_passes(verify, name):
    status, report = verify(STAGE_2, HARMLESS[name])
    assert status == 0, report


def test_an_edit_without_effect_is_inconclusive(verify):
    status, report = verify(STAGE_2, edit("t2_safe * topk_i32_v + s2_safe", scope="write_row_to_lds"))
    assert status == 3
    assert "the code is real" in report["missing"]


def test_a_barrier_without_any_wait_fails(verify):
    bare = edit("rocdl.s_waitcnt(0)\ngpu.barrier()", "rocdl.s_barrier()", count=3, nth=1)
    status, report = verify(STAGE_2, bare)
    assert status == 1
    assert RACE in "\n".join(report["failures"])
