"""Checks `[[moe]]` rules and tuned rows against aiter's sources, and makes what `dispatch.steer` takes."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Sequence

from kpatch.errors import DriftError
from kpatch.libraries.aiter.moe import needs
from kpatch.libraries.aiter.moe.choice import CK, CK_TILE, FLYDSL, DeclinedError
from kpatch.libraries.aiter.moe.dispatch import FUNCTION, MODULE
from kpatch.libraries.aiter.moe.kernel import FP4, Facts, StageKernel, pick
from kpatch.libraries.aiter.moe.registry import KernelNames
from kpatch.libraries.aiter.moe.rows import TunedRows, is_on, shape_of
from kpatch.libraries.aiter.moe.rule import KernelRule
from kpatch.libraries.aiter.tuned.sheet import TAG, Row
from kpatch.recipe.moe import BLOCK_SIZES, MoeRule
from kpatch.rewrite import difference, guards
from kpatch.sources.tracked import TrackedSources

_MXFP4 = {
    "q_type": needs.PER_1X32,
    "q_dtype_a": FP4,
    "q_dtype_w": FP4,
    "activation": needs.SILU,
    "use_g1u1": True,
    "doweight_stage1": False,
    "is_shuffled": True,
    "gate_mode": "separated",
}
_SIZES = ("model_dim", "inter_dim")
_BLOCK_M = "{block_m}"


class _FusedMoe:
    """The source of `aiter.fused_moe`."""

    def __init__(self, sources: TrackedSources, where: str) -> None:
        path = sources.require(MODULE, where)
        try:
            self._tree = ast.parse(sources.read(path))
        except (SyntaxError, ValueError) as error:
            raise DriftError(f"{where}: {path} is not valid Python: {error}") from None
        if not self.parameters(FUNCTION):
            raise DriftError(f"{where}: {MODULE} has no function {FUNCTION}")

    def parameters(self, function: str) -> list[str]:
        for statement in self._tree.body:
            if isinstance(statement, ast.FunctionDef) and statement.name == function:
                return [each.arg for each in (*statement.args.args, *statement.args.kwonlyargs)]
        return []

    def global_names(self) -> Collection[str]:
        return difference.bound_names(self._tree.body)


def resolve_rule(section: MoeRule, where: str, sources: TrackedSources) -> KernelRule:
    """Raises DriftError for kernels that this aiter does not have, or that can serve no call inside the guard."""
    fused_moe, registry = _FusedMoe(sources, where), KernelNames(sources, where)
    first = _candidates(section, section.kernel1, 1, registry, where)
    second = _candidates(section, section.kernel2, 2, registry, where)
    if section.backend != "cktile":
        first = [needs.with_split_k(kernel, section.ksplit) for kernel in first]
    elif "gate_mode" not in fused_moe.parameters(FUNCTION) and section.ksplit > 1:
        first = second = first[:1]  # Such an aiter has only interleaved weights for SwiGLU.
    _require_features(section, first, second, fused_moe, where)

    _require_padded_tokens(section, where)
    facts = _facts_of(section, fused_moe.parameters(FUNCTION))
    if section.backend == "cktile" and section.ksplit <= 1 and list(facts.get("activation", ())) != [needs.SWIGLU]:
        raise DriftError(f"{where}: CK Tile needs `ksplit` above 1, unless `when` has activation = {needs.SWIGLU!r}")
    block_m = section.block_m or _block_m_by_name(section, first, second)
    if block_m:
        facts = {**facts, "block_m": [str(min(block_m, section.max_block_m or block_m))]}
    for candidates in (first, second):
        _require_fit(candidates, facts, where)
    _require_a_pair(first, second, facts, where)

    return KernelRule(
        label=where,
        guard=_guard(section, fused_moe, where),
        first=tuple(first),
        second=tuple(second),
        block_m=block_m,
        max_block_m=section.max_block_m,
        non_temporal=section.non_temporal,
        untuned_only=section.untuned_only,
    )


def resolve_rows(label: str, rows: Sequence[Row], replaced: Sequence[Row], sources: TrackedSources) -> TunedRows:
    """For the rows that a recipe adds to `tuned_fmoe`. Raises DriftError for a kernel that cannot serve its row."""
    # The tuner adds a fallback row beside each FlyDSL row, for a machine without FlyDSL.
    if not all(row.get(TAG) for row in rows):
        rows = [row for row in rows if row.get(TAG) != "flydsl_fallback"]
    registry = KernelNames(sources, label)
    for row in rows:
        _check_row(row, replaced, registry, f"{label}, the row for {shape_of(row)}")
    return TunedRows(label, tuple(rows), tuple(replaced))


def _candidates(section: MoeRule, name: str, stage: int, registry: KernelNames, where: str) -> list[StageKernel]:
    if _BLOCK_M in name:
        return _for_each_block_size(section, name, stage, registry, where)
    if name:
        return [needs.named_kernel(name, stage, registry, where)]
    if section.backend == "cktile":
        return needs.ck_tile_choices(section.ksplit)
    if section.backend == "ck":
        return needs.ck_own_choices()
    return []


def _for_each_block_size(
    section: MoeRule, template: str, stage: int, registry: KernelNames, where: str
) -> list[StageKernel]:
    sizes = [section.block_m] if section.block_m else BLOCK_SIZES
    kernels, errors = [], []
    for size in sizes:
        size = min(size, section.max_block_m or size)
        try:
            kernels.append(needs.named_kernel(template.replace(_BLOCK_M, str(size)), stage, registry, where))
        except DriftError as error:
            errors.append(error)
    if not kernels:
        raise errors[len(errors) // 2]
    return kernels


def _block_m_by_name(section: MoeRule, first: Sequence[StageKernel], second: Sequence[StageKernel]) -> int:
    """A kernel that is named in full takes one size. 0 leaves the size to aiter."""
    for name, candidates in ((section.kernel1, first), (section.kernel2, second)):
        if name and _BLOCK_M not in name:
            return int(candidates[0].needs["block_m"][0])
    return 0


def _require_features(
    section: MoeRule, first: Sequence[StageKernel], second: Sequence[StageKernel], fused_moe: _FusedMoe, where: str
) -> None:
    def require(function: str, parameter: str, feature: str) -> None:
        if parameter not in fused_moe.parameters(function):
            raise DriftError(f"{where}: this aiter's fused_moe does not have {feature}")

    first_library = first[0].library if first else None
    if first_library == CK_TILE:
        require("cktile_moe_stage1", "split_k", "CK Tile with split-K")
    if first_library == FLYDSL:
        require("_flydsl_stage1_wrapper", "kernelName", "a FlyDSL stage 1")
    if first_library == CK and section.ksplit > 1:
        require("ck_moe_stage1", "splitk", "CK with split-K")
    if second and second[0].library == FLYDSL:
        require("_flydsl_stage2_wrapper", "kernelName", "a FlyDSL stage 2")
    if section.non_temporal and first and second and CK not in (first_library, second[0].library):
        raise DriftError(f"{where}: only CK has a switch for non-temporal loads; FlyDSL's is in a name, as _bnt2")
    if section.non_temporal:
        require("ck_moe_stage1", "use_non_temporal_load", "non-temporal loads")


def _require_fit(candidates: Sequence[StageKernel], facts: Facts, where: str) -> None:
    if not candidates:
        return
    try:
        pick(candidates, facts)
    except DeclinedError as reason:
        raise DriftError(f"{where}: {reason}") from None


def _require_a_pair(first: Sequence[StageKernel], second: Sequence[StageKernel], facts: Facts, where: str) -> None:
    """Some call must suit a candidate for each stage."""
    conflicts = []
    for kernel1, kernel2 in itertools.product(first, second):
        if not kernel1.misfits(facts) and not kernel2.misfits(facts):
            misfits = kernel2.misfits(kernel1.needs)
            if not misfits:
                return
            conflicts.append(f"{misfits[0]}, which {kernel1.title} needs")
    if conflicts:
        raise DriftError(f"{where}: {conflicts[0]}")


def _conditions_of(section: MoeRule) -> dict[str, object]:
    """Those of a guard that is a table."""
    return dict(section.when) if isinstance(section.when, dict) else {}


def _as_list(condition: object) -> list[object]:
    return condition if isinstance(condition, list) else [condition]


def _require_padded_tokens(section: MoeRule, where: str) -> None:
    for count in _as_list(_conditions_of(section).get("token")):
        if isinstance(count, int) and count.bit_count() != 1:
            raise DriftError(f"{where}: aiter rounds the tokens up to a power of two, so token = {count} never holds")


def _facts_of(section: MoeRule, parameters: Sequence[str]) -> Facts:
    """What the guard shows of every call inside it. An expression shows nothing."""
    conditions = _conditions_of(section)
    if section.mxfp4:
        conditions |= _MXFP4
    facts = {}
    for name, wanted in conditions.items():
        values = _as_list(wanted)
        kinds = (int,) if name in _SIZES else (str, bool)
        if name in parameters and all(type(value) in kinds for value in values):
            facts[name] = [str(value) for value in values]
    return facts


def _guard(section: MoeRule, fused_moe: _FusedMoe, where: str) -> str:
    parameters = fused_moe.parameters(FUNCTION)
    guard = guards.checked(section.when, where, f"{FUNCTION}()", parameters, fused_moe.global_names())
    if not section.mxfp4:
        return guard
    usual = {name: value for name, value in _MXFP4.items() if name in parameters}
    return f"({guard}) and ({guards.expression(usual, where)})"


def _check_row(row: Row, replaced: Sequence[Row], registry: KernelNames, where: str) -> None:
    """Only CK's and FlyDSL's two-stage kernels are known here. A name that aiter's own row has is aiter's affair."""
    split_k = int(float(row.get("ksplit") or 0))
    names_flydsl = "flydsl_" in row.get("kernelName1", "") + row.get("kernelName2", "")
    if is_on(row.get("run_1stage", "")) or (split_k > 1 and row["q_type"] == needs.PER_1X32 and not names_flydsl):
        return  # aiter takes an assembly kernel or CK Tile, whatever the names are.
    for stage in (1, 2):
        column = f"kernelName{stage}"
        name = row.get(column, "")
        is_aiters_own = any(each.get(column) == name and each["block_m"] == row["block_m"] for each in replaced)
        is_known_family = name.startswith(("moe_ck2stages_", "flydsl_moe1_", "flydsl_moe2_")) and "_layout_" not in name
        if is_known_family and not is_aiters_own:
            kernel = needs.named_kernel(name, stage, registry, where)
            if row["q_dtype_w"] == FP4:
                kernel = needs.with_split_k(kernel, split_k)
            _require_fit([kernel], _facts_in(row), where)


def _facts_in(row: Row) -> Facts:
    facts = {"activation": [row["act_type"]], "block_m": [str(int(float(row["block_m"])))]}
    for name in ("q_type", "q_dtype_a", "q_dtype_w", "dtype", *_SIZES):
        facts[name] = [row[name]]
    for name in ("use_g1u1", "doweight_stage1"):
        facts[name] = [str(is_on(row[name]))]
    return facts
