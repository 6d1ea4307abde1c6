"""What a call of `fused_moe` asks for, beyond what aiter tells `get_2stage_cfgs`.

aiter chooses kernels without looking at a bias or a limit, and then passes each only to kernels that take it. So these
are read from the frame of the function that is choosing.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

Arguments = Mapping[str, Any]
"""The arguments of `get_2stage_cfgs` by name, with the defaults filled in."""

# These mean the same whichever kernels run, or reach `get_2stage_cfgs`, where the kernels' needs are checked.
# Any other parameter is an option that the kernels must take, so one that a later aiter adds is never dropped.
_NOT_OPTIONS = frozenset({
    "hidden_states", "w1", "w2", "w1_scale", "w2_scale", "a1_scale", "a2_scale",
    "topk", "topk_ids", "topk_weight", "topk_weights", "expert_mask", "num_local_tokens",
    "activation", "quant_type", "q_dtype_a", "q_dtype_w", "_q_dtype_a", "dtype", "isG1U1", "gate_mode",
    "doweight_stage1", "hidden_pad", "intermediate_pad", "block_size_M", "moe_sorting_dispatch_policy",
    "sorted_ids", "sorted_weights", "sorted_expert_ids", "num_valid_ids", "moe_out",
})  # fmt: skip


@dataclass(frozen=True)
class MoeCall:
    options: tuple[str, ...] = ()
    """The options that it sets, such as `bias1`."""
    is_expert_parallel: bool = False
    block_m: int | None = None
    """The rows per block, if the caller has fixed them or the tokens are sorted already."""


def choosing_frames(moe: Any) -> list[FrameType]:
    """The running functions of aiter's that ask `get_2stage_cfgs`, the innermost first."""
    frames = []
    namespace = vars(moe)
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals is namespace and "get_2stage_cfgs" in frame.f_code.co_names:
            frames.append(frame)
        frame = frame.f_back
    return frames


def call_in(frame: FrameType, moe: Any) -> MoeCall:
    values = frame.f_locals
    options = []
    for name, default in _option_defaults(frame.f_code, moe.fused_moe).items():
        if _is_set(name, values.get(name), default):
            options.append(name)
    return MoeCall(tuple(options), values.get("expert_mask") is not None, values.get("block_size_M"))


@functools.lru_cache(maxsize=64)
def _option_defaults(code: CodeType, fused_moe: Any) -> dict[str, object]:
    public = inspect.signature(fused_moe).parameters
    defaults: dict[str, object] = {}
    for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        if name not in _NOT_OPTIONS:
            defaults[name] = public[name].default if name in public else None
    return defaults


def _is_set(name: str, value: object, default: object) -> bool:
    if value is None:
        return False
    if name == "swiglu_limit":
        return value != 0  # Both None and 0 stand for no limit.
    if isinstance(value, (int, float, str, tuple)):
        return value != default
    return value is not default


def routed_topk(arguments: Arguments, call: MoeCall) -> int:
    """The experts of each token, without the masked slot that callers add under expert parallelism."""
    if call.is_expert_parallel or arguments.get("is_ep"):
        return int(arguments["topk"]) - 1
    return int(arguments["topk"])
