"""Finds the stand-in for one of aiter's compiled functions, and calls it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from kpatch.errors import UnsupportedError
from kpatch.libraries import stand_ins
from kpatch.libraries.aiter.stand_ins import activation, gemm, quantising, routing


@dataclass(frozen=True)
class StandIn:
    function: Callable[..., None]
    selected_by: tuple[str, ...] = ()
    """The parameters that pick one of the kernel's compiled variants. The dtypes always do."""
    returns: str = ""
    """The parameter that the kernel also returns."""


_CK_SELECTION = ("kernelName", "block_m", "quant_type", "activation", "use_non_temporal_load", "is_shuffled")
_CK_TILE_SELECTION = ("block_m", "split_k", "activation")

_KERNELS = {
    "topk_softmax": StandIn(routing.topk_softmax),
    "topk_softmax_asm": StandIn(routing.topk_softmax),
    "moe_sorting_fwd": StandIn(routing.sort, ("dispatch_policy",)),
    "moe_sorting_opus_fwd": StandIn(routing.sort, ("dispatch_policy",)),
    "dynamic_per_group_scaled_quant": StandIn(quantising.quantise_groups, ("shuffle_scale",)),
    "dynamic_per_group_scaled_quant_fp4": StandIn(quantising.quantise_groups, ("shuffle_scale",)),
    "fused_dynamic_mx_quant_moe_sort_hip": StandIn(quantising.quantise_and_sort),
    "fused_dynamic_mxfp4_quant_moe_sort_hip": StandIn(quantising.quantise_and_sort),
    "mxfp4_moe_sort_hip": StandIn(quantising.sort_scales),
    "silu_and_mul": StandIn(activation.silu_and_mul),
    "silu_and_mul_bias": StandIn(activation.silu_and_mul_bias),
    "swiglu_and_mul": StandIn(activation.swiglu_and_mul),
    "swiglu_and_mul_bias": StandIn(activation.swiglu_and_mul_bias),
    "ck_moe_stage1": StandIn(gemm.ck_stage1, _CK_SELECTION),
    "ck_moe_stage2": StandIn(gemm.ck_stage2, _CK_SELECTION),
    "cktile_moe_gemm1": StandIn(gemm.ck_tile_stage1, _CK_TILE_SELECTION, returns="Y"),
    "cktile_moe_gemm2": StandIn(gemm.ck_tile_stage2, _CK_TILE_SELECTION, returns="Y"),
}
_HOST_FUNCTIONS = {"moe_sorting_opus_get_workspace_size": routing.workspace_size}
"""C++ that launches nothing."""


def has(name: str) -> bool:
    return name in _KERNELS or name in _HOST_FUNCTIONS


def call(name: str, bound: inspect.BoundArguments) -> object:
    """`bound` holds the arguments by the names in aiter's declaration of the function."""
    bound.apply_defaults()
    if name in _HOST_FUNCTIONS:
        return _HOST_FUNCTIONS[name](**bound.arguments)
    stand_in = _KERNELS[name]
    arguments = _known_arguments(name, stand_in, bound)
    with torch._C.DisableTorchFunction(), torch.no_grad():
        stand_ins.report(stand_ins.StandInCall(name, _selection(stand_in, arguments)))
        if not stand_ins.skips_maths():
            stand_in.function(**arguments)
    return arguments.get(stand_in.returns)


def _known_arguments(name: str, stand_in: StandIn, bound: inspect.BoundArguments) -> dict[str, object]:
    """A parameter that the stand-in does not know may only have its default."""
    known = inspect.signature(stand_in.function).parameters
    arguments = {}
    for parameter, value in bound.arguments.items():
        if parameter in known:
            arguments[parameter] = value
        elif isinstance(value, torch.Tensor) or value != bound.signature.parameters[parameter].default:
            raise UnsupportedError(f"the stand-in for aiter's {name} does not take `{parameter}`; it needs an AMD GPU")
    return arguments


def _selection(stand_in: StandIn, arguments: Mapping[str, object]) -> str:
    parts = [f"{name}={arguments[name]}" for name in stand_in.selected_by if arguments.get(name)]
    dtypes = []
    for value in arguments.values():
        if isinstance(value, torch.Tensor) and value.dtype != torch.int32:  # Indices always have this one.
            dtypes.append(str(value.dtype).removeprefix("torch."))
    return ", ".join([*parts, *dict.fromkeys(dtypes)])
