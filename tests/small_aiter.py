"""A package with the outline of a recent aiter's MoE dispatch. Its `fused_moe` returns the choice, and runs nothing."""

FUSED_MOE = '''
import csv
import functools
import os
from dataclasses import dataclass
from types import SimpleNamespace

import aiter.ops.flydsl.moe_kernels

AITER_CONFIGS = SimpleNamespace(AITER_CONFIG_FMOE_FILE=os.path.join(os.path.dirname(__file__), "tuned.csv"))
FP4 = "torch.float4_e2m1fn_x2"
cfg_2stages = None


@dataclass
class MOEMetadata:
    stage1: object
    stage2: object
    block_m: int
    ksplit: int
    run_1stage: bool = False
    has_bias: bool = False
    use_non_temporal_load: bool = True
    fuse_quant: str = ""
    stage2_has_bias: bool = False
    skip_inter_quant: bool = False


def get_gfx(): return "gfx950"
def get_cu_num(): return 256
def is_flydsl_available(): return True
def moe_sorting(): ...
def ck_moe_stage1(kernelName="", activation=None, splitk=1, use_non_temporal_load=False): ...
def cktile_moe_stage1(split_k=1, n_pad_zeros=0, post_activation_layout="auto"): ...
def cktile_moe_stage2(n_pad_zeros=0): ...
def _flydsl_stage1_wrapper(kernelName="", activation=None): ...
def _flydsl_stage2_wrapper(kernelName=""): ...


def stage(name, flydsl, ck):
    return functools.partial(flydsl if name.startswith("flydsl_") else ck, kernelName=name)


@functools.lru_cache
def get_2stage_cfgs(
    token, model_dim, inter_dim, expert, topk, dtype, q_dtype_a, q_dtype_w, q_type, use_g1u1, activation,
    doweight_stage1, hidden_pad, intermediate_pad, is_shuffled=True, gate_mode="separated",
):
    global cfg_2stages
    if cfg_2stages is None:
        with open(AITER_CONFIGS.AITER_CONFIG_FMOE_FILE) as file:
            cfg_2stages = {(int(row["token"]), int(row["topk"])): row for row in csv.DictReader(file)}
    row = cfg_2stages.get((token, topk))
    is_forced = os.environ.get("AITER_FLYDSL_FORCE", "1") == "1"
    if row is None or (is_forced and "flydsl" not in row["kernelName1"]) or os.environ.get("AITER_BYPASS_TUNE_CONFIG"):
        row = {"kernelName1": "flydsl_moe1_t32", "kernelName2": "flydsl_moe2_t32_atomic", "block_m": 32}
    first, second = row["kernelName1"], row["kernelName2"]
    return MOEMetadata(
        stage(first, _flydsl_stage1_wrapper, ck_moe_stage1),
        stage(second, _flydsl_stage2_wrapper, aiter.ck_moe_stage2_fwd),
        int(row["block_m"]),
        0,
        has_bias="flydsl" in first,
        stage2_has_bias="flydsl" in second,
        skip_inter_quant=token == 4096,
    )


def fused_moe(
    hidden_states=128, topk=9, dtype="torch.bfloat16", activation="ActivationType.Silu", expert_mask=None,
    block_size_M=None, bias1=None, bias2=None, swiglu_limit=0.0, later_option=1, doweight_stage1=False,
):
    """`hidden_states` is the count of tokens."""
    shape = (hidden_states, 1024, 256, 33, topk, dtype, FP4, FP4, "QuantType.per_1x32", True, activation)
    shape += (doweight_stage1, 0, 0)
    for_sorting = get_2stage_cfgs(*shape)
    block_size_M = block_size_M or for_sorting.block_m
    for_stages = fused_moe_2stages(shape, block_size_M)
    assert repr(for_sorting) == repr(for_stages)
    return for_stages


def fused_moe_2stages(shape, block_size_M):
    return get_2stage_cfgs(*shape)
'''

MOE_KERNELS = """
import a_module_that_check_must_not_import

_KERNEL_PARAMS = {}


def get_flydsl_kernel_params(name):
    return _KERNEL_PARAMS.get(name)


def _register_all():
    for rows in (32, 64):
        common = {"a_dtype": "fp4", "b_dtype": "fp4", "out_dtype": "bf16", "tile_m": rows, "tile_n": 128, "tile_k": 256}
        _KERNEL_PARAMS[f"flydsl_moe1_t{rows}"] = {**common, "stage": 1}
        _KERNEL_PARAMS[f"flydsl_moe1_t{rows}_fp4"] = {**common, "stage": 1, "out_dtype": "fp4"}
        _KERNEL_PARAMS[f"flydsl_moe1_t{rows}_kw8"] = {**common, "stage": 1, "k_wave": 8}
        _KERNEL_PARAMS[f"flydsl_moe1_t{rows}_kb2_fp4"] = {**common, "stage": 1, "k_batch": 2, "out_dtype": "fp4"}
        for split in (2, 7):
            _KERNEL_PARAMS[f"flydsl_moe1_t{rows}_kb{split}"] = {**common, "stage": 1, "k_batch": split}
        for mode in ("atomic", "reduce"):
            _KERNEL_PARAMS[f"flydsl_moe2_t{rows}_{mode}"] = {**common, "stage": 2, "mode": mode}


_register_all()
"""

CK_KERNELS = """
from types import SimpleNamespace

TYPES = "FP4X2_FP4X2_B16"


def get_gemm1_kernels_list(MulRoutedWeight):
    start = "moe_ck2stages_gemm1_64x32x32x128_1x1_MulABScaleShuffled_v3_Nswizzle0_Quant3"
    return "", {0: SimpleNamespace(name=f"{start}_MulRoutedWeight{MulRoutedWeight:d}_silu_{TYPES}")}


def get_gemm2_kernels_list(MulRoutedWeight):
    start = "moe_ck2stages_gemm2_64x32x32x128_1x1_MulABScaleExpertWeightShuffled_v1_Nswizzle0_Quant3"
    return "", {0: SimpleNamespace(name=f"{start}_MulRoutedWeight{MulRoutedWeight:d}_{TYPES}")}
"""

CK1 = (
    "moe_ck2stages_gemm1_64x32x32x128_1x1_MulABScaleShuffled_v3_Nswizzle0_Quant3_MulRoutedWeight0_silu_FP4X2_FP4X2_B16"
)
CK2 = (
    "moe_ck2stages_gemm2_64x32x32x128_1x1_MulABScaleExpertWeightShuffled_v1_Nswizzle0_Quant3_MulRoutedWeight1"
    "_FP4X2_FP4X2_B16"
)


def write(project):
    files = {
        "aiter/__init__.py": 'def ck_moe_stage2_fwd(kernelName="", use_non_temporal_load=False): ...',
        "aiter/fused_moe.py": FUSED_MOE,
        "aiter/tuned.csv": "token,topk\n",
        "aiter/ops/__init__.py": "",
        "aiter/ops/flydsl/__init__.py": "",
        "aiter/ops/flydsl/moe_kernels.py": MOE_KERNELS,
        "a_module_that_check_must_not_import.py": "",
        "csrc/ck_gemm_moe_2stages_codegen/gemm_moe_ck2stages_common.py": CK_KERNELS,
    }
    for name, text in files.items():
        project.write(name, text)
