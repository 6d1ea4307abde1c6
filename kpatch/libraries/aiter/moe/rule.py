"""A `[[moe]]` rule at run time: makes aiter's `MOEMetadata` for the kernels that it names."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

from kpatch.libraries.aiter.moe.call import Arguments, MoeCall, routed_topk
from kpatch.libraries.aiter.moe.choice import (
    CK,
    CK_TILE,
    FLYDSL,
    DeclinedError,
    describe_choice,
    has_separate_stages,
    kernel_of,
    keywords_of,
    library_of,
    require_meaning,
    takes,
)
from kpatch.libraries.aiter.moe.kernel import FP4, Facts, StageKernel, pick

_NON_TEMPORAL = "use_non_temporal_load"


@dataclass(frozen=True)
class KernelRule:
    label: str
    guard: str
    """A Python expression on the arguments of `get_2stage_cfgs`."""
    first: tuple[StageKernel, ...]
    """The candidates for stage 1, of which the first that fits a call runs. With none, the stage stays aiter's."""
    second: tuple[StageKernel, ...]
    block_m: int = 0
    max_block_m: int = 0
    non_temporal: bool | None = None
    untuned_only: bool = False

    def describe(self) -> str:
        stages = []
        for candidates in (self.first, self.second):
            titles = dict.fromkeys(kernel.title for kernel in candidates)
            stages.append(" or ".join(titles) or "as aiter chose")
        block_m = self.block_m or "as aiter chose"
        return f"stage 1 {stages[0]}; stage 2 {stages[1]}; block_m {block_m}; when {self.guard}"

    def holds(self, moe: Any, arguments: Arguments, call: MoeCall) -> bool:
        names = {**vars(moe), "arch": moe.get_gfx, **arguments, "topk": routed_topk(arguments, call)}
        try:
            return bool(eval(self.guard, names))
        except Exception as error:
            raise DeclinedError(f"its guard raised {error!r}") from error

    def leaves_alone(self, stock: Any) -> bool:
        is_tuned = stock.stage2 is None or bool(kernel_of(stock.stage2))
        return self.untuned_only and is_tuned

    def choose(self, moe: Any, arguments: Arguments, call: MoeCall, stock: Any) -> Any:
        """The choice that takes the place of aiter's. Raises DeclinedError if it would not be right for the call."""
        block_m = self.block_m or int(stock.block_m)
        if self.max_block_m:
            block_m = min(block_m, self.max_block_m)
        if not (self.first and self.second) and not has_separate_stages(stock):
            raise DeclinedError(f"it keeps a stage of aiter's, and those work only as a pair: {describe_choice(stock)}")

        non_temporal = self.non_temporal
        if non_temporal is None:
            non_temporal = keywords_of(stock.stage1).get(_NON_TEMPORAL, False)
        binder = _StageBinder(moe, arguments, non_temporal)
        facts = _facts_of(arguments, block_m)
        fields = {"block_m": block_m, _NON_TEMPORAL: non_temporal}
        if self.first:
            fields |= binder.first_stage(pick(self.first, facts))
        else:
            fields |= self._kept(stock, "stage1", facts, "ksplit", "has_bias", "fuse_quant")
        if self.second:
            fields |= binder.second_stage(pick(self.second, facts))
        else:
            fields |= self._kept(stock, "stage2", facts, "stage2_has_bias")

        known = {field.name for field in dataclasses.fields(moe.MOEMetadata)}
        chosen = moe.MOEMetadata(**{name: value for name, value in fields.items() if name in known})
        if self.non_temporal and CK not in (library_of(chosen.stage1), library_of(chosen.stage2)):
            raise DeclinedError(
                f"only CK has a switch for non-temporal loads, and aiter chose {describe_choice(stock)}"
            )
        require_meaning(moe, chosen, call)
        return chosen

    def _kept(self, stock: Any, name: str, facts: Facts, *related: str) -> dict[str, Any]:
        """One of aiter's stages, with the fields that belong to it."""
        stage = getattr(stock, name)
        library, kernel_name = library_of(stage), kernel_of(stage)
        block_sizes = {str(int(stock.block_m))}
        if library == CK and not kernel_name:
            block_sizes |= {"32", "64", "128"}  # CK chooses a kernel by the block.
        pick([StageKernel(library, kernel_name or "", {"block_m": tuple(sorted(block_sizes, key=int))})], facts)
        if self.non_temporal is not None and _NON_TEMPORAL in keywords_of(stage):
            stage = functools.partial(stage, **{_NON_TEMPORAL: self.non_temporal})
        return {name: stage, **{field: getattr(stock, field, None) for field in related}}


def _facts_of(arguments: Arguments, block_m: int) -> Facts:
    facts = {"block_m": [str(block_m)]}
    for name, value in arguments.items():
        if name == "gate_mode":
            value = getattr(value, "value", value)  # It comes as an enum member or as that member's text.
        elif name in ("use_g1u1", "doweight_stage1", "is_shuffled"):
            value = bool(value)
        elif name in ("bias1", "bias2"):
            continue  # aiter 0.1.7 passes the tensors, and printing one would wait for the GPU.
        facts[name] = [str(value)]
    return facts


@dataclass(frozen=True)
class _StageBinder:
    """Binds aiter's own functions for the stages, and gives the fields of `MOEMetadata` that go with each."""

    moe: Any
    arguments: Arguments
    non_temporal: bool

    def first_stage(self, kernel: StageKernel) -> dict[str, Any]:
        moe, arguments = self.moe, self.arguments
        if kernel.library == FLYDSL:
            stage = self._bound(moe._flydsl_stage1_wrapper, kernel)
        elif kernel.library == CK_TILE:
            # Here n is the intermediate dimension. CK Tile skips whole tiles of padding.
            projections = 2 if arguments["use_g1u1"] else 1
            stage = self._bound(
                moe.cktile_moe_stage1,
                kernel,
                split_k=max(kernel.split_k, 1),
                n_pad_zeros=arguments["intermediate_pad"] // 64 * 64 * projections,
                k_pad_zeros=arguments["hidden_pad"] // 128 * 128,
                post_activation_layout="standard",  # By default aiter takes fp4 weights for gate/up-interleaved.
            )
        else:
            function = getattr(moe, "ck_moe_stage1", None) or moe.aiter.ck_moe_stage1_fwd  # aiter 0.1.7 has no wrapper.
            stage = self._bound(function, kernel, splitk=kernel.split_k)
        return {
            "stage1": stage,
            "ksplit": kernel.split_k,
            "fuse_quant": kernel.fused_quant,
            "has_bias": self._gets_bias(kernel),
        }

    def second_stage(self, kernel: StageKernel) -> dict[str, Any]:
        moe, arguments = self.moe, self.arguments
        if kernel.library == FLYDSL:
            stage = self._bound(moe._flydsl_stage2_wrapper, kernel)
        elif kernel.library == CK_TILE:
            stage = self._bound(
                moe.cktile_moe_stage2,
                kernel,
                n_pad_zeros=arguments["hidden_pad"] // 64 * 64,
                k_pad_zeros=arguments["intermediate_pad"] // 128 * 128,
            )
        else:
            stage = self._bound(moe.aiter.ck_moe_stage2_fwd, kernel)
        return {"stage2": stage, "stage2_has_bias": self._gets_bias(kernel)}

    def _bound(self, function: Any, kernel: StageKernel, **own: Any) -> Any:
        """With the keywords that this function takes. `resolve` has made sure of those that matter."""
        keywords = {
            "kernelName": kernel.name,
            "activation": self.arguments["activation"],
            "quant_type": self.arguments["q_type"],
            "dtype": self.arguments["dtype"],
            "inter_dim_pad": self.arguments["intermediate_pad"],
            "model_dim_pad": self.arguments["hidden_pad"],
            _NON_TEMPORAL: self.non_temporal,
            **own,
        }
        taken = {name: value for name, value in keywords.items() if takes(function, name)}
        return functools.partial(function, **taken)

    def _gets_bias(self, kernel: StageKernel) -> bool:
        """Whether aiter will pass the stage its bias. Before v0.1.14 it does so only for CK Tile with SwiGLU."""
        if kernel.library == CK or str(self.arguments["q_dtype_w"]) != FP4:
            return False
        if hasattr(self.moe.MOEMetadata, "stage2_has_bias"):
            return True
        return kernel.library == CK_TILE and str(self.arguments["activation"]) == "ActivationType.Swiglu"
