"""The wrappers of aiter's `get_2stage_cfgs`. They go by names, because its parameters and its result keep growing."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from kpatch.errors import DriftError

_MODULE = "aiter.fused_moe"
_KEY_COLUMNS = (
    "token", "model_dim", "inter_dim", "expert", "topk", "dtype", "q_dtype_a", "q_dtype_w", "q_type", "use_g1u1",
    "doweight_stage1",
)  # fmt: skip

Wrapper = Callable[..., Any]


class IgnoredRowError(DriftError):
    """aiter chose something other than a recipe's tuned row."""


def _arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(sys.modules[_MODULE].get_2stage_cfgs).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def kernel_of(stage: Any) -> str | None:
    """None for a stage that takes no kernel name."""
    names = [value for key, value in getattr(stage, "keywords", {}).items() if key.startswith("kernelName")]
    return (names[0] if isinstance(names[0], str) else "") if names else None


def _stage(function: Any, **options: Any) -> Any:
    """With the options that this version takes. `rules.resolve` has made sure of those that matter."""
    parameters = inspect.signature(function).parameters
    return functools.partial(function, **{name: value for name, value in options.items() if name in parameters})


def follow_rule(rule: dict[str, Any]) -> Wrapper:
    def wrapper(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        stock, moe, given = original(*args, **kwargs), sys.modules[_MODULE], _arguments(args, kwargs)
        if rule["untuned_only"] and (kernel_of(stock.stage2) or stock.stage2 is None):
            return stock
        block_m = min(rule["block_m"] or int(stock.block_m), rule["max_block_m"] or sys.maxsize)
        non_temporal = rule["non_temporal"]
        if non_temporal is None:
            non_temporal = getattr(stock.stage1, "keywords", {}).get("use_non_temporal_load", False)
        common = {
            "activation": given["activation"],
            "quant_type": given["q_type"],
            "use_non_temporal_load": non_temporal,
        }
        stages = (_cktile_stages if rule["backend"] == "cktile" else _ck_stages)(moe, rule, given, block_m, common)
        fields = {field.name for field in dataclasses.fields(moe.MOEMetadata)}
        extras = {"use_non_temporal_load": non_temporal} if rule["non_temporal"] is not None else {}
        return moe.MOEMetadata(
            *stages, block_m, rule["ksplit"], False, **{name: extras[name] for name in extras.keys() & fields}
        )

    return wrapper


def _cktile_stages(
    moe: Any, rule: dict[str, Any], given: dict[str, Any], block_m: int, common: dict[str, Any]
) -> tuple[Any, Any]:
    """Stage 1's n is the intermediate dimension, and stage 2's the hidden one. CK Tile skips whole tiles of padding."""
    hidden, intermediate = given["hidden_pad"], given["intermediate_pad"]
    first_pads = {
        "n_pad_zeros": intermediate // 64 * 64 * (2 if given["use_g1u1"] else 1),
        "k_pad_zeros": hidden // 128 * 128,
        "post_activation_layout": "standard",  # By default aiter takes fp4 weights for gate/up-interleaved.
    }
    return (
        _stage(moe.cktile_moe_stage1, split_k=max(rule["ksplit"], 1), dtype=given["dtype"], **first_pads, **common),
        _stage(moe.cktile_moe_stage2, n_pad_zeros=hidden // 64 * 64, k_pad_zeros=intermediate // 128 * 128, **common),
    )


def _ck_stages(
    moe: Any, rule: dict[str, Any], given: dict[str, Any], block_m: int, common: dict[str, Any]
) -> tuple[Any, Any]:
    first = getattr(moe, "ck_moe_stage1", None) or moe.aiter.ck_moe_stage1_fwd
    stage1 = _stage(first, kernelName=rule["kernel1"], dtype=given["dtype"], splitk=rule["ksplit"], **common)
    kernel = rule["kernel2"].replace("{block_m}", str(block_m))
    if not kernel.startswith("flydsl_"):
        return stage1, _stage(moe.aiter.ck_moe_stage2_fwd, kernelName=kernel, **common)
    from aiter.ops.flydsl.moe_kernels import get_flydsl_kernel_params

    parameters = get_flydsl_kernel_params(kernel)
    if parameters is None:
        raise DriftError(f"{rule['label']}: this aiter has no kernel {kernel}")
    if (parameters.get("sort_block_m") or parameters["tile_m"]) != block_m:
        raise DriftError(f"{rule['label']}: {kernel} does not take blocks of {block_m} rows")
    return stage1, _stage(
        moe._flydsl_stage2_wrapper,
        kernelName=kernel,
        inter_dim_pad=given["intermediate_pad"],
        model_dim_pad=given["hidden_pad"],
    )


def is_for_this_gpu(row: dict[str, str]) -> bool:
    moe = sys.modules[_MODULE]
    return row["cu_num"] == str(moe.get_cu_num()) and row.get("gfx", "") in ("", moe.get_gfx())


def require_rows(data: tuple[str, list[dict[str, str]]]) -> Wrapper:
    label, rows = data

    def wrapper(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        chosen, given = original(*args, **kwargs), _arguments(args, kwargs)
        given["topk"] -= given.get("is_ep", False)
        cells = {name: str(int(given[name]) if isinstance(given[name], bool) else given[name]) for name in _KEY_COLUMNS}
        for row in rows:
            is_match = all(row[name].replace("True", "1").replace("False", "0") == cell for name, cell in cells.items())
            if (
                is_match
                and row["act_type"] == str(given["activation"])
                and is_for_this_gpu(row)
                and not _follows(chosen, row)
            ):
                choice = ", ".join(f"{name} {value}" for name, value in describe(chosen).items())
                raise IgnoredRowError(
                    f"{label}: aiter ignores the row for {shape_of(row)}: {_why_ignored(row)}\n  it chose {choice}"
                )
        return chosen

    return wrapper


def shape_of(row: dict[str, str]) -> str:
    return " ".join(f"{name}={row[name]}" for name in _KEY_COLUMNS[:5])


def _follows(chosen: Any, row: dict[str, str]) -> bool:
    kernels = [kernel_of(chosen.stage1), kernel_of(chosen.stage2)]
    if kernels[0] is None:  # CK Tile, which takes no names and has a block size of its own
        return row["kernelName1"].startswith("cktile") or float(row["ksplit"]) == chosen.ksplit > 1
    names = (row["kernelName1"], row["kernelName2"])
    return (
        all(kernel in (None, name) for kernel, name in zip(kernels, names)) and float(row["block_m"]) == chosen.block_m
    )


def _why_ignored(row: dict[str, str]) -> str:
    moe = sys.modules[_MODULE]
    if os.environ.get("AITER_BYPASS_TUNE_CONFIG", "0") != "0":
        return "AITER_BYPASS_TUNE_CONFIG is set"
    if row.get("_tag"):
        return f"its _tag {row['_tag']!r} hides it"
    if "flydsl" in row["kernelName1"] + row["kernelName2"] and not getattr(moe, "is_flydsl_available", bool)():
        return "it names a FlyDSL kernel, and FlyDSL is not available"
    forces = "AITER_FLYDSL_FORCE" in inspect.getsource(moe) and os.environ.get("AITER_FLYDSL_FORCE", "1") == "1"
    if forces and row["q_type"].endswith("per_1x32") and "flydsl" not in row["kernelName1"] + row["kernelName2"]:
        return "fp4 rows that name CK kernels lose to its FlyDSL heuristic unless AITER_FLYDSL_FORCE is 0"
    return "a heuristic, a row for another activation or another recipe comes first"


def describe(chosen: Any) -> dict[str, str]:
    """A choice in a few words."""

    def stage(function: Any) -> str:
        name = getattr(getattr(function, "func", function), "__name__", "none")
        library = next(
            (
                label
                for word, label in (("cktile", "CK Tile"), ("ck_", "CK"), ("flydsl", "FlyDSL"), ("none", "none"))
                if word in name
            ),
            name,
        )
        padding = [
            f"{key}={value}" for key, value in getattr(function, "keywords", {}).items() if "pad" in key and value
        ]
        return " ".join([library, *filter(None, [kernel_of(function)]), *padding])

    non_temporal = getattr(chosen.stage1, "keywords", {}).get("use_non_temporal_load", False)
    return {
        "stage 1": stage(chosen.stage1),
        "stage 2": stage(chosen.stage2),
        "block_m": str(int(chosen.block_m)),
        "split-K": str(int(chosen.ksplit)),
        "non-temporal": "on" if non_temporal else "off",
    }


def ask(**given: Any) -> Any:
    """What `fused_moe` would choose, afresh. `token` is the real count."""
    import aiter.fused_moe as moe

    parameters = inspect.signature(moe.get_2stage_cfgs).parameters
    given = {
        "hidden_pad": 0,
        "intermediate_pad": 0,
        "bias1": None,
        "bias2": None,
        **given,
        "token": moe.get_padded_M(given["token"]),
    }
    moe.get_2stage_cfgs.cache_clear()
    return moe.get_2stage_cfgs(**{name: value for name, value in given.items() if name in parameters})


def ask_for_row(row: dict[str, str]) -> None:
    """Raises IgnoredRowError unless aiter, asked for the row's own shape, follows it."""
    import aiter
    import aiter.fused_moe as moe
    import torch

    def value(text: str) -> Any:
        owner, _, name = text.partition(".")
        if not name:
            return text == "True" or (text != "False" and int(text))
        found = getattr(torch if owner == "torch" else getattr(aiter, owner, None), name, None)
        if found is None or str(found) != text:
            raise IgnoredRowError(f"aiter ignores the row for {shape_of(row)}: no call can have {text}")
        return found

    given = {name: value(row[name]) for name in _KEY_COLUMNS}
    if moe.get_padded_M(given["token"]) != given["token"]:
        raise IgnoredRowError(
            f"aiter ignores the row for {shape_of(row)}: it looks that count up as {moe.get_padded_M(given['token'])}"
        )
    ask(**given, activation=value(row["act_type"]))
