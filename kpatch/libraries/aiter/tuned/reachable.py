"""Refuses a row that no lookup of aiter's can ever match."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from kpatch.errors import RecipeError, suggestion
from kpatch.libraries.aiter.tuned.sheet import ARCH, COMPUTE_UNITS, TAG, Row, Sheet
from kpatch.libraries.aiter.tuned.stock import MOE_TABLE
from kpatch.sources.tracked import TrackedSources

# As `str` prints them, which is what aiter compares with: "torch.half" is never among them.
_FLOATS = ("bfloat16", "float16", "float32", "float64", "float4_e2m1fn_x2")
_BYTE_FLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
_INTEGERS = ("int4", "int8", "int16", "int32", "int64", "uint4", "uint8", "uint16", "uint32", "uint64", "bool")
_TORCH_DTYPES = [f"torch.{name}" for name in (*_FLOATS, *_BYTE_FLOATS, *_INTEGERS)]
_SIZES = (COMPUTE_UNITS, "B", "M", "N", "K", "token", "model_dim", "inter_dim", "expert", "topk")


def require_reachable(row: Row, table: str, sheet: Sheet, sources: TrackedSources, where: str) -> None:
    for complaint in _complaints(row, table, sheet, sources):
        raise RecipeError(f"{where}: aiter would never match this row: {complaint}")


def _complaints(row: Row, table: str, sheet: Sheet, sources: TrackedSources) -> Iterator[str]:
    for column in sheet.keys:
        cell = row[column]
        if column in _SIZES and not (cell.isdigit() and int(cell) > 0):
            yield f"{column} = {cell} is no positive number"
        elif column == ARCH and not cell:
            yield f"it does not say which GPU has {COMPUTE_UNITS} = {row.get(COMPUTE_UNITS)}; add a {ARCH} column"
        elif column == ARCH and not re.fullmatch(r"gfx[0-9a-f]{3,4}", cell):
            yield f"{ARCH} = {cell!r} is no architecture such as gfx950"
        elif column not in (ARCH, TAG) and sheet.types[column] is str and cell not in sheet.cells[column]:
            yield from _misspelt_constant(column, cell, sheet.cells[column], sources)
    if table == MOE_TABLE:
        yield from _unrounded_tokens(int(row["token"]), sources)


def _misspelt_constant(column: str, cell: str, known: set[str], sources: TrackedSources) -> Iterator[str]:
    """A dtype or a member of an enum is compared as text."""
    owners = {value.partition(".")[0] for value in known if "." in value}
    if owners == {"torch"} or "dtype" in column:
        if cell not in _TORCH_DTYPES:
            wanted = cell if "." in cell else f"torch.{cell}"
            yield f"{column} = {cell!r} is not how torch prints a dtype{suggestion(wanted, _TORCH_DTYPES)}"
    elif len(owners) == 1:
        owner = owners.pop()
        if not cell.startswith(f"{owner}.") or not _is_mentioned(cell, sources):
            wanted = cell if "." in cell else f"{owner}.{cell}"
            yield f"{column} = {cell!r} is no {owner} that this aiter uses{suggestion(wanted, sorted(known))}"


def _is_mentioned(constant: str, sources: TrackedSources) -> bool:
    whole_word = re.compile(re.escape(constant.encode()) + rb"\b")
    return any(whole_word.search(sources.read(path)) for path in sources.sources.mentions("aiter", constant))


def _unrounded_tokens(tokens: int, sources: TrackedSources) -> Iterator[str]:
    if tokens & (tokens - 1):
        yield f"it rounds the token count up to a power of two, and token = {tokens} is none"
    path = sources.find("aiter.fused_moe")
    found = re.search(rb"(?m)^_PADDED_M_TIERS = (\[[\d, ]+\])", sources.read(path)) if path else None
    if found:
        tiers = ast.literal_eval(found[1].decode())
        if tokens > tiers[0] and tokens not in tiers:
            yield f"it rounds large token counts down to {' or '.join(map(str, tiers))}, so never to {tokens}"
