"""Resolves `[[moe]]` rules, and the check on tuned MoE rows, to wrappers of aiter's `get_2stage_cfgs`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from kpatch.errors import DriftError
from kpatch.libraries.aiter.overlay import MOE_TABLE, Overlay
from kpatch.libraries.aiter.sheets import TAG
from kpatch.recipe.moe import MoeRule
from kpatch.rewrite import difference, soundness
from kpatch.rewrite.change import Change
from kpatch.rewrite.resolver import Resolver

MODULE, FUNCTION = "aiter.fused_moe", "get_2stage_cfgs"
SHAPE = ("token", "model_dim", "inter_dim", "expert")
_MXFP4 = {
    "q_type": "QuantType.per_1x32",
    "q_dtype_a": "torch.float4_e2m1fn_x2",
    "q_dtype_w": "torch.float4_e2m1fn_x2",
    "activation": "ActivationType.Silu",
    "use_g1u1": True,
    "doweight_stage1": False,
    "is_shuffled": True,
}


def _wrapping(where: str, when: str, factory: str, data: object, resolver: Resolver) -> Change:
    path = resolver.root(MODULE, where).source.name
    return Change(
        where,
        MODULE,
        path,
        FUNCTION,
        when=when,
        clears=((MODULE, path, FUNCTION),),
        wrapper=("aiter.dispatch", factory, data),
    )


def resolve(rule: MoeRule, where: str, earlier: Sequence[MoeRule], resolver: Resolver) -> Change:
    functions = difference.functions_of(resolver.root(MODULE, where).source)

    def parameters(name: str) -> Sequence[str]:
        return list(soundness.signature_of(functions[name]).parameters) if name in functions else ()

    def guard(each: MoeRule) -> str:
        usual = {name: value for name, value in _MXFP4.items() if name in parameters(FUNCTION)}
        usual |= {"gate_mode": "separated"} if "gate_mode" in parameters(FUNCTION) else {}
        return " and ".join(
            f"({resolver.guard(part, MODULE, FUNCTION, where)})" for part in [each.when, *[usual] * each.mxfp4]
        )

    needs = [
        (rule.backend == "cktile", "cktile_moe_stage1", "split_k" if rule.ksplit > 1 else "w1", "CK Tile with split-K"),
        (rule.backend == "ck" and rule.ksplit > 1, "ck_moe_stage1", "splitk", "CK with split-K"),
        (rule.non_temporal, "ck_moe_stage1", "use_non_temporal_load", "non-temporal loads"),
        (rule.kernel2.startswith("flydsl_"), "_flydsl_stage2_wrapper", "kernelName", "a FlyDSL stage 2"),
    ]
    for is_needed, function, parameter, feature in needs:
        if is_needed and parameter not in parameters(function):
            raise DriftError(f"{where}: this aiter's fused_moe does not have {feature}")
    when = " and not ".join(f"({guard(each)})" for each in (rule, *earlier))
    data = {name: value for name, value in dataclasses.asdict(rule).items() if name != "when"}
    return _wrapping(where, when, "follow_rule", {**data, "label": where}, resolver)


def watch_rows(table: tuple[Any, ...], resolver: Resolver) -> Change | None:
    """aiter may pass over a row without a word, so what it chooses for each row's shape is checked."""
    overlay = Overlay(*table)
    # The tuner adds a fallback row beside each FlyDSL row, for a machine without FlyDSL.
    has_untagged = not all(row.get(TAG) for row in overlay.rows)
    rows = [row for row in overlay.rows if not (has_untagged and row.get(TAG) == "flydsl_fallback")]
    if overlay.name != MOE_TABLE:
        return None
    shapes = sorted({tuple(int(row[name]) for name in SHAPE) for row in rows})
    when = f"({', '.join(SHAPE)}) in {{{', '.join(map(str, shapes))}}}"
    return _wrapping(overlay.label, when, "require_rows", (overlay.label, rows), resolver)
