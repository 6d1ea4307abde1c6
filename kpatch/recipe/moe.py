"""The `[[moe]]` section."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kpatch.recipe.keys import Guard, key, require


@dataclass(frozen=True)
class MoeRule:
    """What aiter's fused MoE runs for some shapes. The first rule that holds decides."""

    when: Guard = key("Conditions on the arguments of get_2stage_cfgs, where `token` is the padded count.")
    backend: Literal["ck", "cktile"] = key("The library for stage 1, and for stage 2 unless `kernel2` is FlyDSL's.")
    mxfp4: bool = key("Hold only for shuffled MXFP4 with SiLU, in the usual gate and up layout.", False)
    block_m: int = key("Rows per sorted block; by default, as aiter chose.", 0)
    max_block_m: int = key("A limit on aiter's own choice of `block_m`.", 0)
    kernel1: str = key("The stage-1 kernel of `ck`; by default CK chooses.", "")
    kernel2: str = key("The stage-2 kernel of `ck`, or a name that starts with flydsl_ and may hold {block_m}.", "")
    ksplit: int = key("Split-K.", 0)
    non_temporal: bool | None = key("Non-temporal loads; by default, as aiter chose.", None)
    untuned_only: bool = key("Leave shapes alone for which aiter has a tuned stage-2 kernel.", False)


def validate_moe_rule(rule: MoeRule, where: str) -> None:
    sizes = {rule.block_m, rule.max_block_m}
    require(sizes <= {0, 16, 32, 64, 128, 256}, where, "`block_m` must be a power of two from 16 to 256")
    require(rule.ksplit >= 0, where, "`ksplit` cannot be negative")
    if rule.backend == "cktile":
        require(not (rule.kernel1 or rule.kernel2), where, "CK Tile chooses its own kernels")
        require(rule.non_temporal is None, where, "CK Tile has no switch for non-temporal loads")
