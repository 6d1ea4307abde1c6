"""The `[[moe]]` section."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kpatch.recipe.keys import Guard, key, require

BLOCK_SIZES = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class MoeRule:
    """What aiter's fused MoE runs for some shapes. The first rule that holds decides."""

    when: Guard = key("Conditions on the arguments of get_2stage_cfgs, where `token` is the padded count.")
    backend: Literal["ck", "cktile"] | None = key(
        "The library for each stage that names no kernel. Without it, such a stage stays as aiter chose it.", None
    )
    mxfp4: bool = key("Hold only for shuffled MXFP4 with SiLU, in the usual gate and up layout.", False)
    block_m: int = key("Rows per sorted block; by default, those of a named kernel, or as aiter chose.", 0)
    max_block_m: int = key("A limit on aiter's own choice of `block_m`.", 0)
    kernel1: str = key("The name of a CK or FlyDSL kernel for stage 1. It may hold {block_m}.", "")
    kernel2: str = key("The name of a CK or FlyDSL kernel for stage 2. It may hold {block_m}.", "")
    ksplit: int = key("Split-K of stage 1.", 0)
    non_temporal: bool | None = key("CK's non-temporal loads; by default, as aiter chose.", None)
    untuned_only: bool = key("Leave shapes alone for which aiter has a tuned stage-2 kernel.", False)


def validate_moe_rule(rule: MoeRule, where: str) -> None:
    for size in (rule.block_m, rule.max_block_m):
        require(size in (0, *BLOCK_SIZES), where, "`block_m` must be a power of two from 16 to 256")
    require(rule.ksplit >= 0, where, "`ksplit` cannot be negative")

    sets_kernels = bool(rule.backend or rule.kernel1 or rule.kernel2)
    sets_options = bool(rule.block_m or rule.max_block_m) or rule.non_temporal is not None
    require(
        sets_kernels or sets_options, where, "it changes nothing; give `backend`, `kernel1`, `kernel2` or `block_m`"
    )
    if rule.ksplit > 1:
        require(bool(rule.backend or rule.kernel1), where, "`ksplit` belongs to stage 1; give `backend` or `kernel1`")
        is_flydsl = rule.kernel1.startswith("flydsl_")
        require(not is_flydsl, where, "a FlyDSL kernel has its split-K in its name, such as _kb2; remove `ksplit`")
    if rule.backend == "cktile":
        require(not (rule.kernel1 or rule.kernel2), where, "CK Tile chooses its own kernels")
        require(rule.non_temporal is None, where, "CK Tile has no switch for non-temporal loads")
