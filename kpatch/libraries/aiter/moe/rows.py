"""A recipe's rows of `tuned_fmoe` at run time. aiter may pass over a row, or follow it and drop a bias, in silence."""

from __future__ import annotations

import csv
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from kpatch.errors import DriftError
from kpatch.libraries.aiter.moe.call import Arguments, MoeCall, routed_topk
from kpatch.libraries.aiter.moe.choice import DeclinedError, describe_choice, kernel_of, require_meaning
from kpatch.libraries.variables import temporarily

if TYPE_CHECKING:
    from kpatch.libraries.aiter.tuned.sheet import Row

Ask = Callable[..., Any]
"""`get_2stage_cfgs` below its cache."""

SHAPE = ("token", "model_dim", "inter_dim", "expert", "topk")
_TYPES = ("dtype", "q_dtype_a", "q_dtype_w", "q_type")
_SWITCHES = ("use_g1u1", "doweight_stage1")


class IgnoredRowError(DriftError):
    """aiter chose something other than a recipe's tuned row."""


@dataclass(frozen=True)
class TunedRows:
    label: str
    rows: tuple[Row, ...]
    replaced: tuple[Row, ...] = ()
    """aiter's own rows for the same shapes."""

    def describe(self) -> str:
        return "aiter must follow each row, unless that would drop an option of the call"

    def choose(self, moe: Any, ask: Ask, arguments: Arguments, call: MoeCall, stock: Any) -> Any | None:
        """The choice by the row for this call, or None if there is no row. Raises DeclinedError if it is not right."""
        row = self._row_for(moe, arguments, call)
        if row is None:
            return None
        is_own_activation = row["act_type"] == str(arguments["activation"])
        if not is_own_activation:
            if _follows(stock, row):
                raise DeclinedError(f"the row for {shape_of(row)} is for {row['act_type']}, and the call is not")
            return None
        chosen = stock
        if not _follows(chosen, row):
            chosen = _insist(ask, arguments, row)
        if not _follows(chosen, row):
            self._refuse(moe, row, chosen, call)
        require_meaning(moe, chosen, call)
        return chosen

    def choose_without(self, moe: Any, ask: Ask, arguments: Arguments) -> Any:
        """What aiter would choose if it did not have these rows: it reads a table of those that they replace."""
        with tempfile.NamedTemporaryFile("w", suffix=".csv", newline="") as table:
            writer = csv.DictWriter(table, list((self.replaced or self.rows)[0]))
            writer.writeheader()
            writer.writerows(self.replaced)
            table.flush()
            swapped = {
                "cfg_2stages": None,
                "AITER_CONFIGS": SimpleNamespace(AITER_CONFIG_FMOE_FILE=table.name),
                "AITER_CONFIG_FMOE_FILE": table.name,  # Where aiter 0.1.7 looks
            }
            namespace = vars(moe)
            saved = {name: namespace[name] for name in swapped if name in namespace}
            namespace.update({name: swapped[name] for name in saved})
            try:
                with temporarily(AITER_ONLINE_TUNE="0"):
                    return ask(**arguments)
            finally:
                namespace.update(saved)

    def _row_for(self, moe: Any, arguments: Arguments, call: MoeCall) -> Row | None:
        """aiter also takes a row of another activation. Before v0.1.16 it counts the masked slot in `topk`."""
        topks = {routed_topk(arguments, call)}
        if "is_ep" not in arguments:
            topks.add(arguments["topk"])
        found = []
        for row in self.rows:
            is_for_this_gpu = row["cu_num"] == str(moe.get_cu_num()) and row.get("gfx", "") in ("", moe.get_gfx())
            if is_for_this_gpu and int(row["topk"]) in topks and _has_key(row, arguments):
                found.append(row)

        def closeness(row: Row) -> tuple[bool, int]:
            return row["act_type"] == str(arguments["activation"]), int(row["topk"])

        return max(found, key=closeness, default=None)

    def _refuse(self, moe: Any, row: Row, chosen: Any, call: MoeCall) -> None:
        if call.is_expert_parallel or call.options:  # aiter knows that some of its kernels cannot serve these.
            raise DeclinedError(f"aiter does not use the row for {shape_of(row)} with this call's options")
        raise IgnoredRowError(
            f"{self.label}: aiter ignores the row for {shape_of(row)}: {_why_ignored(moe, row)}\n"
            f"  it chose {describe_choice(chosen)}"
        )


def shape_of(row: Row) -> str:
    return " ".join(f"{name}={row[name]}" for name in SHAPE)


def is_on(cell: str) -> bool:
    return cell in ("1", "1.0", "True")


def _has_key(row: Row, arguments: Arguments) -> bool:
    for name in (*SHAPE, *_TYPES):
        if name != "topk" and row[name] != str(arguments[name]):
            return False
    return all(is_on(row[name]) == bool(arguments[name]) for name in _SWITCHES)


def _insist(ask: Ask, arguments: Arguments, row: Row) -> Any:
    """Asks again, without the two things that keep aiter from a good row."""
    if "is_ep" not in arguments:
        arguments = {**arguments, "topk": int(row["topk"])}
    with temporarily(AITER_FLYDSL_FORCE="0"):  # From v0.1.16 a heuristic otherwise overrides fp4 rows that name CK.
        return ask(**arguments)


def _follows(chosen: Any, row: Row) -> bool:
    first, second = kernel_of(chosen.stage1), kernel_of(chosen.stage2)
    if first is None:  # CK Tile takes no names, and has a block size of its own.
        return row["kernelName1"].startswith("cktile") or float(row["ksplit"]) == chosen.ksplit > 1
    has_kernels = first == row["kernelName1"] and second in (None, row["kernelName2"])
    return has_kernels and float(row["block_m"]) == chosen.block_m


def _why_ignored(moe: Any, row: Row) -> str:
    if os.environ.get("AITER_BYPASS_TUNE_CONFIG", "0") != "0":
        return "AITER_BYPASS_TUNE_CONFIG is set"
    if row.get("_tag"):
        return f"its _tag {row['_tag']!r} hides it"
    has_flydsl = hasattr(moe, "is_flydsl_available") and moe.is_flydsl_available()
    if "flydsl" in row["kernelName1"] + row["kernelName2"] and not has_flydsl:
        return "it names a FlyDSL kernel, and FlyDSL is not available"
    return "a heuristic, a row for another activation or another recipe comes first"
