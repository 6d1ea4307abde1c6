"""Rules and rows in front of `get_2stage_cfgs`, on a small package with the outline of aiter's."""

import csv
import importlib
import sys

import pytest
import small_aiter
from small_aiter import CK1, CK2

from kpatch.errors import DriftError, RecipeError
from kpatch.libraries.aiter.moe.dispatch import steer
from kpatch.libraries.aiter.moe.resolve import resolve_rows, resolve_rule
from kpatch.libraries.aiter.moe.rows import IgnoredRowError
from kpatch.recipe.moe import MoeRule, validate_moe_rule
from kpatch.sources.folders import Checkout
from kpatch.sources.tracked import TrackedSources

FP4 = "torch.float4_e2m1fn_x2"
STOCK = ("flydsl_moe1_t32", "flydsl_moe2_t32_atomic", 32)
CK_TILE = {"backend": "cktile", "ksplit": 2}
FLYDSL = {"kernel1": "flydsl_moe1_t64", "kernel2": "flydsl_moe2_t64_atomic"}
ROW = {
    **{"cu_num": "256", "token": "128", "model_dim": "1024", "inter_dim": "256", "expert": "33", "topk": "9"},
    **{"act_type": "ActivationType.Silu", "dtype": "torch.bfloat16", "q_dtype_a": FP4, "q_dtype_w": FP4},
    **{"q_type": "QuantType.per_1x32", "use_g1u1": "1", "doweight_stage1": "0"},
    **{"block_m": "32", "ksplit": "0", "kernelName1": CK1, "kernelName2": CK2},
}


class Tally:
    def __init__(self):
        self.counts, self.reason = [], ""

    def count(self, patched):
        self.counts.append(patched)

    def declined(self, reason):
        self.reason = reason


class Aiter:
    def __init__(self, folder):
        self.folder, self.files = folder, TrackedSources(Checkout(str(folder)))
        self.moe = importlib.import_module("aiter.fused_moe")

    def resolve(self, when="True", **keys):
        section = MoeRule(when=when, **keys)
        validate_moe_rule(section, "rule")
        return resolve_rule(section, "rule", self.files)

    def add_rule(self, **keys):
        tally = Tally()
        tally.undo = steer(self.moe, self.resolve(**keys), tally)
        return tally

    def add_row(self, replaced=()):
        with open(self.folder / "aiter/tuned.csv", "w") as file:
            writer = csv.DictWriter(file, ROW)
            writer.writeheader()
            writer.writerow(ROW)
        tally = Tally()
        steer(self.moe, resolve_rows("table", [ROW], replaced, self.files), tally)
        return tally

    def chooses(self, *args, **options):
        choice = self.moe.fused_moe(*args, **options)
        names = [stage.keywords.get("kernelName") or stage.func.__name__ for stage in (choice.stage1, choice.stage2)]
        return (*names, choice.block_m)


@pytest.fixture
def aiter(project, monkeypatch):
    small_aiter.write(project)
    monkeypatch.syspath_prepend(project.folder)
    yield Aiter(project.folder)
    for name in [name for name in sys.modules if name.partition(".")[0] == "aiter"]:
        del sys.modules[name]


def test_the_first_rule_that_holds_decides(aiter):
    original = aiter.moe.get_2stage_cfgs
    first = aiter.add_rule(when={"token": {"max": 16}}, **CK_TILE)
    second = aiter.add_rule(when={"token": {"max": 128}}, **FLYDSL)
    assert aiter.chooses(16) == ("cktile_moe_stage1", "cktile_moe_stage2", 32)
    assert aiter.chooses(128) == ("flydsl_moe1_t64", "flydsl_moe2_t64_atomic", 64)
    assert aiter.chooses(256) == STOCK
    assert (first.counts, second.counts) == ([True, False, False], [False, True, False])
    first.undo()
    assert aiter.chooses(16)[2] == 64
    second.undo()
    assert aiter.moe.get_2stage_cfgs is original


def test_ck_tile_is_told_that_gate_and_up_are_separated(aiter):
    aiter.add_rule(**CK_TILE)
    assert aiter.moe.fused_moe().stage1.keywords["post_activation_layout"] == "standard"


@pytest.mark.parametrize(
    ("rule", "options", "reason"),
    [
        ({"backend": "ck"}, {"bias1": object()}, "sets bias1"),
        ({"kernel2": CK2}, {"bias2": object()}, "sets bias2"),
        (CK_TILE, {"swiglu_limit": 7.0}, "sets swiglu_limit"),
        ({"kernel1": "flydsl_moe1_t32_kb2"}, {"swiglu_limit": 7.0}, "sets swiglu_limit"),
        (CK_TILE, {"bias1": object(), "expert_mask": object()}, "sets bias1"),
        (FLYDSL, {"doweight_stage1": True}, "needs doweight_stage1 = False"),
        ({"kernel1": "flydsl_moe1_t32_kb2_fp4"}, {"swiglu_limit": 7.0}, "sets swiglu_limit"),
        ({"kernel1": "flydsl_moe1_t32_kb2_fp4"}, {"bias1": object()}, "sets bias1"),
        ({"kernel1": "flydsl_moe1_t32_kw8"}, {}, "model_dim to be a multiple of 2048"),
        (FLYDSL, {"later_option": 2}, "sets later_option"),
        (FLYDSL, {"block_size_M": 32}, "fixes block_size_M at 32"),
        (FLYDSL, {"activation": "ActivationType.Gelu"}, "not ActivationType.Gelu"),
        (CK_TILE, {"dtype": "torch.float16"}, "needs dtype = torch.bfloat16"),
        ({"kernel1": "flydsl_moe1_t32_kb7"}, {}, "model_dim to be a multiple of 1792"),
        ({"kernel2": "flydsl_moe2_t32_reduce"}, {"expert_mask": object()}, "rows that nothing wrote"),
        ({"kernel2": "flydsl_moe2_t64_atomic"}, {}, "flydsl_moe1_t32 needs block_m = 32, not 64"),
        ({"kernel2": CK2}, {"hidden_states": 4096}, "only as a pair"),
        ({"non_temporal": True}, {}, "only CK has a switch"),
        ({"when": "1 // 0", **FLYDSL}, {}, "its guard raised ZeroDivisionError"),
    ],
)
def test_a_call_that_a_rule_cannot_honour_is_left_to_aiter(aiter, rule, options, reason):
    tally = aiter.add_rule(**rule)
    assert aiter.chooses(**options) == STOCK
    assert reason in tally.reason
    assert not any(tally.counts)


def test_options_are_not_remembered_from_call_to_call(aiter):
    aiter.add_rule(backend="ck")
    plain = ("ck_moe_stage1", "ck_moe_stage2_fwd", 32)
    assert [aiter.chooses(), aiter.chooses(bias1=object()), aiter.chooses(swiglu_limit=None)] == [plain, STOCK, plain]


@pytest.mark.parametrize(("rule", "options"), [(CK_TILE, {}), (FLYDSL, {"swiglu_limit": 7.0})])
def test_kernels_that_take_a_bias_are_given_it(aiter, rule, options):
    tally = aiter.add_rule(**rule)
    choice = aiter.moe.fused_moe(bias1=object(), bias2=object(), **options)
    assert (choice.has_bias, choice.stage2_has_bias, all(tally.counts)) == (True, True, True)


def test_a_rule_may_set_one_stage(aiter):
    aiter.add_rule(when={"token": 16}, kernel1="flydsl_moe1_t32_fp4")
    aiter.add_rule(kernel2="flydsl_moe2_t{block_m}_reduce")
    assert aiter.chooses(16) == ("flydsl_moe1_t32_fp4", STOCK[1], 32)
    assert aiter.moe.fused_moe(16).fuse_quant == "fp4"
    assert aiter.chooses(128, bias1=object()) == (STOCK[0], "flydsl_moe2_t32_reduce", 32)


def test_untuned_only_leaves_a_named_kernel_alone(aiter):
    tally = aiter.add_rule(untuned_only=True, **FLYDSL)
    assert (aiter.chooses(), tally.reason) == (STOCK, "")


def test_a_guard_does_not_count_the_masked_slot(aiter):
    aiter.add_rule(when={"topk": 9}, **FLYDSL)
    assert aiter.chooses(topk=10, expert_mask=object())[2] == 64
    assert aiter.chooses(topk=10) == STOCK


def test_a_row_holds_against_the_heuristic_and_under_expert_parallelism(aiter):
    aiter.add_row()
    assert aiter.chooses() == aiter.chooses(topk=10, expert_mask=object()) == (CK1, CK2, 32)
    assert aiter.chooses(256) == aiter.chooses(topk=10) == STOCK


def test_a_row_that_would_drop_a_bias_gives_way_to_the_row_that_it_replaced(aiter):
    replaced = {**ROW, "kernelName1": FLYDSL["kernel1"], "kernelName2": FLYDSL["kernel2"], "block_m": "64"}
    tally = aiter.add_row([replaced])
    assert aiter.chooses(bias1=object()) == (*FLYDSL.values(), 64)
    assert "sets bias1" in tally.reason
    assert aiter.chooses() == (CK1, CK2, 32)


def test_a_row_is_not_taken_for_another_activation(aiter, monkeypatch):
    monkeypatch.setenv("AITER_FLYDSL_FORCE", "0")
    aiter.add_row()
    assert aiter.chooses(activation="ActivationType.Gelu") == STOCK


def test_a_row_that_aiter_ignores_raises(aiter, monkeypatch):
    monkeypatch.setenv("AITER_BYPASS_TUNE_CONFIG", "1")
    aiter.add_row()
    with pytest.raises(IgnoredRowError, match=r"token=128 .* AITER_BYPASS_TUNE_CONFIG is set"):
        aiter.chooses()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kernel1": CK1.replace("_v3_", "_v2_")}, f"has no kernel .*\n  nearest  {CK1}"),
        ({"kernel1": "moe_ck2stages_gemm1"}, "has no kernel"),
        ({"kernel2": "flydsl_moe2_t{block_m}_atomik"}, "has no kernel"),
        ({"kernel1": CK2}, "for stage 2, not for stage 1"),
        ({"kernel2": "flydsl_moe1_t32"}, "for stage 1, not for stage 2"),
        ({"kernel1": CK1, "block_m": 64}, "needs block_m = 32, not 64"),
        ({"kernel1": CK1, "kernel2": "flydsl_moe2_t64_atomic"}, "needs block_m = 64, not 32"),
        ({"kernel1": "flydsl_moe1_t64", "max_block_m": 32}, "needs block_m = 64, not 32"),
        ({"kernel1": CK1.replace("Weight0", "Weight1"), "mxfp4": True}, "needs doweight_stage1 = True"),
        ({"backend": "ck", "block_m": 16, "mxfp4": True}, "needs block_m = 32 or 64 or 128"),
        ({"backend": "ck", "ksplit": 2, "mxfp4": True}, "CK with ksplit 2 needs q_type = QuantType.per_1x128"),
        ({"kernel1": "flydsl_moe1_t32", "when": {"doweight_stage1": True}}, "needs doweight_stage1 = False"),
        ({"kernel1": "flydsl_moe1_t32", "kernel2": CK2.replace("Weight1", "Weight0")}, "which flydsl_moe1_t32 needs"),
        ({**FLYDSL, "non_temporal": True}, "only CK has a switch"),
        ({**FLYDSL, "when": {"token": [64, 100]}}, "token = 100 never holds"),
        ({"backend": "cktile"}, "needs `ksplit` above 1"),
        ({**CK_TILE, "block_m": 128}, "needs block_m = 16 or 32 or 64"),
        ({**CK_TILE, "when": {"dtype": "torch.float16"}}, "needs dtype = torch.bfloat16"),
        ({"backend": "cktile", "ksplit": 3, "when": {"model_dim": 7168}}, "multiple of 768"),
        ({"backend": "ck", "when": {"tokens": 1}}, "did you mean 'token'"),
    ],
)
def test_check_refuses_what_cannot_work(aiter, keys, message):
    with pytest.raises(DriftError, match=message):
        aiter.resolve(**keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "changes nothing"),
        ({"kernel2": CK2, "ksplit": 2}, "belongs to stage 1"),
        ({"kernel1": "flydsl_moe1_t32", "ksplit": 2}, "split-K in its name"),
        ({**CK_TILE, "kernel1": CK1}, "chooses its own kernels"),
    ],
)
def test_a_rule_that_makes_no_sense_is_invalid(aiter, keys, message):
    with pytest.raises(RecipeError, match=message):
        aiter.resolve(**keys)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"kernelName2": CK2.replace("_v1_", "_v3_")}, "has no kernel"),
        ({"block_m": "64"}, "needs block_m = 32"),
        ({"act_type": "ActivationType.Gelu"}, "needs activation = ActivationType.Silu"),
        ({"doweight_stage1": "1"}, "needs doweight_stage1 = False"),
        ({"q_dtype_a": "torch.float8_e4m3fn"}, "needs q_dtype_a"),
        ({"kernelName2": "flydsl_moe2_t32_atomic", "inter_dim": "384"}, "multiple of 256"),
    ],
)
def test_check_refuses_a_row_that_cannot_work(aiter, cells, message):
    with pytest.raises(DriftError, match=f"the row for token=128 .*{message}"):
        resolve_rows("table", [{**ROW, **cells}], [], aiter.files)
