"""Reads aiter's choice of kernels, a `MOEMetadata`. It goes by names, because the fields keep growing."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from kpatch.libraries.aiter.moe.call import MoeCall

CK, CK_TILE, FLYDSL, OPUS = "CK", "CK Tile", "FlyDSL", "Opus"

_LIBRARIES = {
    "ck_moe_stage1": CK,
    "ck_moe_stage1_fwd": CK,
    "ck_moe_stage2_fwd": CK,
    "cktile_moe_stage1": CK_TILE,
    "cktile_moe_stage2": CK_TILE,
    "_flydsl_stage1_wrapper": FLYDSL,
    "_flydsl_stage2_wrapper": FLYDSL,
    "_opus_a8w4_stage1_wrapper": OPUS,
}
_ACTIVATION_OPTIONS = ("swiglu_limit", "beta", "linear_beta")
_FIELDS_OF_ONE_STAGE = {
    "stage1", "stage2", "block_m", "ksplit", "has_bias", "stage2_has_bias", "use_non_temporal_load", "fuse_quant",
}  # fmt: skip


class DeclinedError(Exception):
    """A rule or row cannot serve a call, which is then left to aiter. The message says why."""


def library_of(stage: Any) -> str:
    """One of the names above, or else the name of aiter's function."""
    function = getattr(stage, "func", stage)
    name = getattr(function, "__name__", "nothing")
    return _LIBRARIES.get(name, name)


def keywords_of(stage: Any) -> Mapping[str, Any]:
    return getattr(stage, "keywords", {})


def kernel_of(stage: Any) -> str | None:
    """Empty where the library chooses, and None for a stage that takes no name."""
    for keyword, value in keywords_of(stage).items():
        if keyword.startswith("kernelName"):
            return value if isinstance(value, str) else ""  # pandas reads an empty cell as NaN.
    return None


def describe_choice(choice: Any) -> str:
    parts = []
    for stage in (choice.stage1, choice.stage2):
        parts.append(kernel_of(stage) or library_of(stage))
    return f"{parts[0]} and {parts[1]}, with block_m {int(choice.block_m)} and ksplit {int(choice.ksplit)}"


def has_separate_stages(choice: Any) -> bool:
    """Whether either stage could work with another partner. aiter sets its other fields for stages made as a pair."""
    if CK_TILE in (library_of(choice.stage1), library_of(choice.stage2)):
        return False  # They pass on activations that are not quantised.
    for field in dataclasses.fields(choice):
        if field.name not in _FIELDS_OF_ONE_STAGE and getattr(choice, field.name) != field.default:
            return False
    return True


def takes(function: Any, parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


def flydsl_parameters(moe: Any, stage: Any) -> Mapping[str, Any]:
    """What the name of a FlyDSL stage says; empty for another library's."""
    if library_of(stage) != FLYDSL:
        return {}
    return moe.aiter.ops.flydsl.moe_kernels.get_flydsl_kernel_params(kernel_of(stage)) or {}


def require_meaning(moe: Any, choice: Any, call: MoeCall) -> None:
    """Raises DeclinedError unless these kernels compute what the call asks for."""
    dropped = dropped_options(moe, choice, call)
    if dropped:
        raise DeclinedError(f"the call sets {' and '.join(dropped)}, which its kernels would drop")
    if call.block_m not in (None, choice.block_m):
        raise DeclinedError(f"the call fixes block_size_M at {call.block_m}, and its kernels take {choice.block_m}")
    # The kernel that ends such a stage fails to build with a bias, and at v0.1.14 a limit changes its activation.
    is_split_and_quantising = flydsl_parameters(moe, choice.stage1).get("k_batch", 1) > 1 and choice.fuse_quant
    for option in ("bias1", "swiglu_limit"):
        if is_split_and_quantising and option in call.options:
            raise DeclinedError(f"the call sets {option}, which a quantising stage 1 with split-K gets wrong")
    sums_slots = flydsl_parameters(moe, choice.stage2).get("mode") == "reduce"
    if call.is_expert_parallel and sums_slots and not takes(choice.stage2, "expert_mask"):
        raise DeclinedError("under expert parallelism this aiter's reduce mode would add up rows that nothing wrote")


def dropped_options(moe: Any, choice: Any, call: MoeCall) -> list[str]:
    return [option for option in call.options if not _honours(moe, choice, call, option)]


def _honours(moe: Any, choice: Any, call: MoeCall, option: str) -> bool:
    has_bias = getattr(choice, "has_bias", False)
    first = flydsl_parameters(moe, choice.stage1)
    is_flydsl_split = first.get("k_batch", 1) > 1
    if option == "bias1":
        # After split-K the bias is looked up by `topk_ids`, which aiter makes local only from v0.1.15, by `ksplit`.
        has_local_ids = choice.ksplit > 1 and takes(moe.moe_sorting, "return_local_topk_ids")
        is_split = is_flydsl_split or choice.ksplit > 1
        return has_bias and (has_local_ids or not is_split or not call.is_expert_parallel)
    if option == "bias2":
        return bool(getattr(choice, "stage2_has_bias", has_bias))
    if option in _ACTIVATION_OPTIONS:
        ends_in_hip_activation = is_flydsl_split and not choice.fuse_quant
        return library_of(choice.stage1) in (FLYDSL, OPUS) and not ends_in_hip_activation
    return False
