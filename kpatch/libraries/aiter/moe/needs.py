"""What each of aiter's MoE kernels needs of a call, from its name and from the C++ that dispatches to it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from kpatch.errors import DriftError
from kpatch.libraries.aiter.moe.choice import CK, CK_TILE, FLYDSL
from kpatch.libraries.aiter.moe.kernel import FP4, StageKernel
from kpatch.libraries.aiter.moe.registry import KernelNames, parse_ck_name

PER_1X32 = "QuantType.per_1x32"
SILU, GELU, SWIGLU, SITU = (f"ActivationType.{name}" for name in ("Silu", "Gelu", "Swiglu", "Situv2"))

_BF16, _FP16 = ("torch.bfloat16",), ("torch.float16",)
_FP8 = ("torch.float8_e4m3fn", "torch.float8_e4m3fnuz")
_INT4 = ("torch.int4", "torch.uint32")
_CK_TYPES = {"B16": _BF16, "F16": _FP16, "F8": _FP8, "I8": ("torch.int8",), "I4": _INT4, "FP4X2": (FP4,)}
_FLYDSL_TYPES = {"bf16": _BF16, "f16": _FP16, "fp16": _FP16, "fp8": _FP8, "fp4": (FP4,), "int4": _INT4}
_QUANT_TYPES = tuple(f"QuantType.{name}" for name in ("No", "per_Tensor", "per_Token", "per_1x32", "per_1x128"))
"""In the order of the numbers in CK's names."""
_PER_1X128 = _QUANT_TYPES[4]
_CK_TILE_K = 256


def named_kernel(name: str, stage: int, registry: KernelNames, where: str) -> StageKernel:
    if name.startswith("flydsl_"):
        return _flydsl_kernel(name, stage, registry, where)
    return _ck_kernel(name, stage, registry, where)


def ck_own_choices() -> list[StageKernel]:
    """What CK can serve when it is given no name."""
    others = tuple(each for each in _QUANT_TYPES if each != PER_1X32)
    mxfp4 = {"q_type": (PER_1X32,), "q_dtype_a": (FP4,), "q_dtype_w": (FP4,), "block_m": ("32", "64", "128")}
    common = {"activation": (SILU, GELU), "gate_mode": ("separated",), "use_g1u1": ("True",)}
    return [StageKernel(CK, needs=mxfp4 | common), StageKernel(CK, needs={"q_type": others} | common)]


def ck_tile_choices(split_k: int) -> list[StageKernel]:
    """CK Tile launches nothing for fp16. Only with split-K does it take gate and up weights that are separated."""
    common = {
        "q_type": (PER_1X32,),
        "q_dtype_w": (FP4,),
        "dtype": _BF16,
        "use_g1u1": ("True",),
        "doweight_stage1": ("False",),
        "block_m": ("16", "32", "64"),
    }
    if split_k <= 1:
        interleaved = {"activation": (SWIGLU,), "gate_mode": ("interleave",), "q_dtype_a": _BF16 + _FP8}
        return [StageKernel(CK_TILE, needs=common | interleaved)]
    common |= {"gate_mode": ("separated",), "is_shuffled": ("True",)}
    divisors = {"model_dim": split_k * _CK_TILE_K}
    silu = {"activation": (SILU,), "q_dtype_a": (FP4,)}
    swiglu = {"activation": (SWIGLU,), "q_dtype_a": _BF16}
    return [StageKernel(CK_TILE, "", common | each, divisors, split_k) for each in (silu, swiglu)]


def with_split_k(kernel: StageKernel, split_k: int) -> StageKernel:
    """CK splits only block-scaled fp8. For MXFP4, aiter would then give bf16 activations to an fp4 kernel."""
    if split_k <= 1:
        return kernel
    return dataclasses.replace(kernel, needs={**kernel.needs, "q_type": (_PER_1X128,)}, split_k=split_k)


def _ck_kernel(name: str, stage: int, registry: KernelNames, where: str) -> StageKernel:
    parts = parse_ck_name(name)
    if parts is None or parts.quant >= len(_QUANT_TYPES) or not {parts.a, parts.b, parts.c} <= _CK_TYPES.keys():
        raise DriftError(
            f"{where}: this aiter has no kernel {name}\n  a name begins with moe_ck2stages_gemm{stage}_ or "
            f"flydsl_moe{stage}_, and has all the fields of those in aiter's tuned_fmoe.csv"
        )
    _require_stage(name, parts.stage, stage, where)
    known = registry.ck_names_like(parts)
    if name not in known:
        raise _unknown(name, known, where)

    weighs_in_stage1 = parts.weighs if stage == 1 else not parts.weighs
    needs = {
        "block_m": (str(parts.rows),),
        "q_type": (_QUANT_TYPES[parts.quant],),
        "q_dtype_a": _CK_TYPES[parts.a],
        "q_dtype_w": _CK_TYPES[parts.b],
        "dtype": _CK_TYPES[parts.c],
        "doweight_stage1": (str(weighs_in_stage1),),
        "gate_mode": ("separated",),
    }
    if stage == 1:
        needs["activation"] = (f"ActivationType.{parts.activation.capitalize()}",)
        needs["use_g1u1"] = ("True",)
    if parts.b == "FP4X2":
        needs["is_shuffled"] = (str("Shuffled" in parts.epilogue),)
    return StageKernel(CK, name, needs)


def _flydsl_kernel(name: str, stage: int, registry: KernelNames, where: str) -> StageKernel:
    parameters = registry.flydsl_parameters(name)
    if parameters is None:
        raise _unknown(name, registry.flydsl_names(), where)
    _require_stage(name, parameters["stage"], stage, where)
    a_dtype, b_dtype, out_dtype = parameters["a_dtype"], parameters["b_dtype"], parameters["out_dtype"]
    tile_m, tile_n, tile_k = parameters["tile_m"], parameters["tile_n"], parameters["tile_k"]
    needs = {
        "block_m": (str(tile_m),),
        "q_type": (PER_1X32,),
        "q_dtype_a": _FLYDSL_TYPES[a_dtype],
        "q_dtype_w": _FLYDSL_TYPES[b_dtype],
        "is_shuffled": ("True",),
    }
    is_quantising = out_dtype in ("fp4", "fp8")
    if is_quantising and (stage == 2 or out_dtype != a_dtype):
        raise DriftError(f"{where}: {name} gives {out_dtype}, which nothing after it takes")
    if not is_quantising:
        needs["dtype"] = _FLYDSL_TYPES[out_dtype]

    if stage == 2:
        block_m = parameters.get("sort_block_m") or tile_m
        if block_m % tile_m:
            raise DriftError(f"{where}: {name} has tiles of {tile_m} rows, which do not divide a block of {block_m}")
        needs["block_m"] = (str(block_m),)
        return StageKernel(
            FLYDSL, name, needs, {"model_dim": tile_n, "inter_dim": registry.intermediate_tile(tile_k, 2)}
        )

    needs["activation"] = (SILU, SWIGLU, SITU)  # aiter would compute any other as SiLU.
    needs["use_g1u1"] = ("True",)
    needs["doweight_stage1"] = ("False",)  # It would weigh after the activation, where the layer weighs before it.
    needs["gate_mode"] = ("interleave",) if parameters.get("gate_mode") == "interleave" else ("separated",)
    parts_of_k = parameters.get("k_batch", 1) * parameters.get("k_wave", 1)  # Over workgroups, and over waves
    divisors = {"model_dim": tile_k * parts_of_k, "inter_dim": registry.intermediate_tile(tile_n, 1)}
    return StageKernel(FLYDSL, name, needs, divisors, fused_quant=out_dtype if is_quantising else "")


def _require_stage(name: str, actual: int, wanted: int, where: str) -> None:
    if actual != wanted:
        raise DriftError(f"{where}: {name} is a kernel for stage {actual}, not for stage {wanted}")


def _unknown(name: str, known: Iterable[str], where: str) -> DriftError:
    """Names differ in a field or two of many, so the nearest is the one that shares most fields."""
    fields = set(name.split("_"))
    nearest = min(known, key=lambda other: len(fields.symmetric_difference(other.split("_"))), default=None)
    if nearest is None:
        return DriftError(f"{where}: this aiter has no kernel {name}, and none for these types")
    return DriftError(f"{where}: this aiter has no kernel {name}\n  nearest  {nearest}")
