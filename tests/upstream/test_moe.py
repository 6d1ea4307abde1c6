"""The bundled MoE recipes on the aiter revisions that they name, with `fused_moe` run whole."""

import json
import sys

import pytest
from support import ROOT, flydsl_path

MARCH, V14, V20 = "0d38e26fab", "v0.1.14", "v0.1.20.post1"
FLYDSL = {V14: "0.1.7", V20: "0.3.1"}
RECIPES = sorted(path.stem for path in ROOT.glob("patches/moe-*.toml"))
SMALL = "tokens = 20, model_dim = 1024, inter_dim = 256, experts = 12"
CHECK = f'[check]\nworkload = "fused-moe"\ntolerance = 0.03\ncases = [{{ {SMALL} }}]\n'
CK_TILE = '[[moe]]\nwhen = { model_dim = 1024 }\nmxfp4 = true\nbackend = "cktile"\nblock_m = 32\nksplit = 2\n'


@pytest.fixture(params=[V14, V20])
def verify(request, project, aiter_at):
    def run(recipe):
        source = aiter_at(request.param)
        return project.verify(recipe, "--source", source, "--on", "cpu", path=flydsl_path(FLYDSL[request.param]))

    return run


def test_the_recipes_apply(project, repository):
    done = project.kpatch("check", *RECIPES, "--json", "--repo", repository, "--rev", MARCH, V14, V20)
    assert [each["state"] for each in json.loads(done.stdout)["recipes"]] == ["applies"] * 3 * len(RECIPES)


@pytest.mark.parametrize("revision", [V14, V20])
def test_every_recipe_is_right_with_every_option(project, aiter_at, revision):
    command = [sys.executable, ROOT / "benchmarks/moe_errors.py", aiter_at(revision)]
    done = project.run(*command, path=flydsl_path(FLYDSL[revision]))
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split("|") for line in done.stdout.splitlines() if line.startswith("| moe-")]
    assert {row[1].strip() for row in rows} == set(RECIPES)
    assert not any("left to aiter" in row[6] for row in rows if "block-m" in row[1] or "picked" in row[1])
    if revision == V14:
        assert "ran iter115" in rows[-1][3]
    else:
        assert "aiter drops it" not in done.stdout


def test_only_the_stand_ins_keep_ck_tile_from_passing(project, verify):
    status, report = verify(project.recipe("rule", CK_TILE + CHECK))
    assert (status, report["failures"]) == (3, [])
    assert report["missing"] == ["no stand-in hides the change"], report["doubts"]


def test_the_wrong_gate_layout_fails(project, verify):
    wrong_layout = """
        [[patch]]
        module = "aiter.fused_moe"
        function = "cktile_moe_stage1"
        edit = [{ find = "needs_post_activation = $_", after = "post_activation_layout = 'auto'" }]
    """
    assert verify(project.recipe("rule", CK_TILE + wrong_layout + CHECK))[0] == 1


def test_dropping_each_tokens_lightest_expert_fails(project, verify):
    dropping = """
        [[patch]]
        module = "aiter.fused_moe"
        function = "fused_moe"
        [[patch.edit]]
        find = "if not block_size_M:\\n    $$$"
        before = "topk_weight = topk_weight.scatter(1, topk_weight.argmin(1, keepdim=True), 1e-9)"
    """
    status, report = verify(project.recipe("drop", dropping + CHECK.replace("0.03", "0.5")))
    assert status == 1
    assert "reference" in report["failures"][0]


def test_a_rule_that_selects_only_flydsl_kernels_passes(project, verify):
    rule = """
        [[moe]]
        when = { model_dim = 1024 }
        mxfp4 = true
        kernel1 = "flydsl_moe1_afp4_wfp4_bf16_t32x64x256_w3"
        kernel2 = "flydsl_moe2_afp4_wfp4_bf16_t32x256x256_atomic"
    """
    status, report = verify(project.recipe("rule", rule + CHECK))
    assert (status, report["doubts"]) == (0, [])
