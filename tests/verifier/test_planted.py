"""Faults and harmless edits in the demo kernel. tests/upstream has more, in aiter's stage 2."""

import pytest
from support import FLYDSL_VERSIONS, ROOT, Project, edit, flydsl_path

HEADER = 'module = "kpatch.demo.routed_gemm"\nfunction = "compile_routed_gemm"'
CHECK = 'workload = "routed-gemm"\ncases = [{ tokens = 21, n = 128 }]'
DIFFERS = "outputs differ"
RACE = "new finding: race"
BOUNDS = "new finding: out-of-bounds"

FAULTS = {
    "missing barrier": (RACE, edit("fx.gpu.barrier()")),
    "dropped store mask": (BOUNDS, edit("token < tokens", "token <= tokens")),
    "one ulp": (DIFFERS, edit("value.to(fx.BFloat16)", "(value * (1 + 2**-8)).to(fx.BFloat16)")),
    "input overwritten": (
        "changes its input row_weights",
        edit("stage_row(thread)", after="hw.store(fx.Float32(0), hw.address_of(row_weights))"),
    ),
}
UNSETTLED = {
    "no effect": ("the original's code", edit("fx.gpu.barrier()", after="unused = 1")),
    "a branch that no lane takes": (
        "no case ran",
        edit("fx.gpu.barrier()", after="if tokens > 1000:\n    hw.store(thread, hw.address_of(out))"),
    ),
    "a missing operation": (
        "s_sethalt",
        edit("fx.gpu.barrier()", after='hw.llvm.inline_asm(None, [], "s_sethalt 1", "", has_side_effects=True)'),
    ),
}
HARMLESS = {
    "padded LDS": edit("tile_bytes = $SIZE", "tile_bytes = $SIZE + 64"),
    "another wave stages": edit(
        "if thread < TILE_M:\n    stage_row(thread)", "if thread >= 240:\n    stage_row(thread - 240)"
    ),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One for all, so that the original side runs once."""
    return Project(tmp_path_factory.mktemp("planted"))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails(project, verify, name):
    message, fault = FAULTS[name]
    report = verify(project.planted(HEADER, [fault], CHECK), source=None)
    assert report.state == "applies"
    assert message in "\n".join(report.failures)


@pytest.mark.parametrize("name", UNSETTLED)
def test_an_edit_without_evidence_is_inconclusive(project, verify, name):
    message, change = UNSETTLED[name]
    report = verify(project.planted(HEADER, [change], CHECK), source=None)
    assert report.verdict == "inconclusive"
    assert message in report.doubts[0]


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_edit_passes(project, verify, name):
    report = verify(project.planted(HEADER, [HARMLESS[name]], CHECK), source=None)
    assert (report.verdict, report.rows[0].code) == ("pass", "changed")


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (edit("thread % 32 * 2", "(31 - thread % 32) * 2"), "pass"),
        (edit("fx.Int64(token) * n", "fx.Int64(token % 512) * n"), "fail"),
        (edit("fx.Int32(fx.block_idx.x)", "n // TILE_N - 1 - fx.Int32(fx.block_idx.x)"), "inconclusive"),
    ],
    ids=["harmless", "wrong only when large", "workgroups swap tiles"],
)
def test_a_sample_of_workgroups(project, verify, change, verdict):
    check = CHECK.replace("}]", "}, { tokens = 2000, n = 128, sample = 8 }]")
    report = verify(project.planted(HEADER, [change], check), source=None)
    assert report.verdict == verdict
    assert "in a sample of 8 of" in report.rows[1].agreement
    assert report.rows[1].errors == "not checked"


@pytest.mark.parametrize("version", FLYDSL_VERSIONS)
def test_the_demo(project, version):
    status, report = project.verify("demo", "--on", "cpu", "--asm", version, path=flydsl_path(version))
    assert (status, report["verdict"]) == (0, "pass")
    assert [each["code"] for each in report["cases"]] == ["changed"] * 4 + ["original's"] * 2 + [
        "changed",
        "original's",
    ]
    assert report["figures"]["instructions"]["patched"] < report["figures"]["instructions"]["original"]
    diff = (project.folder / version / "demo-1-routed_gemm_kernel_0.diff").read_text()
    assert "+\tbuffer_atomic_pk_add_bf16" in diff


def test_no_pass_for_a_card_that_cannot_compile_it(project, verify):
    report = verify(project.planted(HEADER, [HARMLESS["padded LDS"]], f'{CHECK}\narch = "gfx942"'), source=None)
    assert report.verdict == "inconclusive"
    assert "neither side runs" in report.doubts[0]


def test_the_example_that_patches_flydsl(verify):
    assert verify(ROOT / "examples" / "flydsl-o3.toml", source=None).verdict == "pass"
