"""The bundled recipes on the aiter revisions that they name."""

import ast
import json
import subprocess
from pathlib import Path

import pytest
from support import ROOT, flydsl_path
from sweep import sweep

MARCH, V14, V20 = "0d38e26fab", "v0.1.14", "v0.1.20.post1"
FLYDSL = {MARCH: "0.1.7", V14: "0.1.7", V20: "0.3.1"}
KERNEL = "aiter/ops/flydsl/kernels/mixed_moe_gemm_2stage.py"
SHARED_TABLES = Path("/tmp/aiter_configs")


@pytest.fixture
def verify(project, aiter_at):
    def run(recipe, revision):
        source = aiter_at(revision)

        def files():
            return {path: path.stat().st_mtime_ns for path in (*source.rglob("*"), *SHARED_TABLES.glob("*"))}

        before = files()
        result = project.verify(recipe, "--source", source, "--on", "cpu", path=flydsl_path(FLYDSL[revision]))
        assert files() == before
        return result

    return run


@pytest.mark.parametrize(
    ("recipe", "applies", "not_needed"),
    [
        ("stage2-args", ["aadf0a89de", MARCH], ["c9920513ff", V14, V20]),
        ("iter115", ["aadf0a89de", MARCH, V14], ["v0.1.16", "v0.1.18", V20]),
        ("opus-sorting", [MARCH], [V14, V20]),
    ],
)
def test_states(project, repository, recipe, applies, not_needed):
    done = project.kpatch("check", recipe, "--json", "--repo", repository, "--rev", *applies, *not_needed)
    states = [each["state"] for each in json.loads(done.stdout)["recipes"]]
    assert states == ["applies"] * len(applies) + ["not-needed"] * len(not_needed)


def unused_locals(text):
    names = [node for node in ast.walk(ast.parse(text)) if isinstance(node, (ast.Name, ast.FunctionDef, ast.alias))]
    used = {node.id for node in names if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    return {getattr(node, "id", None) or getattr(node, "asname", None) or node.name for node in names} - used


@pytest.mark.parametrize("revision", ["aadf0a89de", MARCH, V14])
def test_iter115_composes_and_leaves_no_dead_code(project, aiter_at, revision):
    both = project.recipe("both", 'include = ["stage2-args", "iter115"]')
    diff = project.kpatch("diff", both, "--source", aiter_at(revision)).stdout
    for name in (KERNEL, "aiter/ops/flydsl/moe_kernels.py"):
        project.write(name, (aiter_at(revision) / name).read_bytes())
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=project.folder, check=True)
    patched = (project.folder / KERNEL).read_text()
    assert "packed_row" in patched
    assert unused_locals(patched) <= unused_locals((aiter_at(revision) / KERNEL).read_text())


@pytest.mark.parametrize(("recipe", "revision"), [("iter115", V14), ("rowctx-reduce", V20)])
def test_same_output_from_less_code(verify, recipe, revision):
    status, report = verify(recipe, revision)
    assert (status, report["failures"]) == (0, [])
    assert {each["patched vs original"] for each in report["cases"]} == {"bit-identical", "compiled only"}
    instructions, registers = report["figures"]["instructions"], report["figures"]["VGPRs"]
    assert instructions["patched"] < instructions["original"]
    assert registers["patched"] <= registers["original"]


def test_iter115_is_the_patched_kernel_up_to_its_limit(project, verify):
    text = (ROOT / "patches/iter115.toml").read_text().partition("cases = [")[0]
    recipe = project.recipe("edge", text + "cases = [{ tokens = 1 }]\noutside = [{ tokens = 149796 }]")
    assert verify(recipe, V14)[1]["failures"] == ["outside: tokens=149796: the guard chose the patched side"]


def test_the_fp8_fault_is_found_and_fixed(verify):
    status, report = verify("fp8-scale-fix", V20)
    assert (status, report["cases"][0]["findings"]) == (0, "1 -> 0")
    assert any("the original side misses the reference" in note for note in report["notes"])


def test_march_cannot_be_compiled(verify):
    status, report = verify("iter115", MARCH)
    assert status == 3
    assert "the static checks hold" in report["notes"][-1]


def test_the_right_flydsl_is_named(project, aiter_at):
    status, report = project.verify("iter115", "--source", aiter_at(V14), "--on", "cpu")
    assert status == 3
    assert "pip install flydsl==0.1.7" in report["doubts"][-1]


def test_edits_that_change_nothing_across_aiter(aiter_at):
    checked, different = sweep(sorted(aiter_at(V20).rglob("*.py")))
    assert (checked > 500, different) == (True, [])


@pytest.mark.parametrize("recipe", ["stage1-drain", "hgemm-first-tile"])
def test_a_race_in_stock_aiter_is_found_and_its_fix_passes(verify, recipe):
    status, report = verify(recipe, V20)
    assert (status, report["cases"][0]["findings"]) == (0, "1 -> 0")
    assert any("the original has a finding: race" in note for note in report["notes"])
