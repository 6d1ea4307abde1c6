"""The `[check]` section."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

from kpatch.errors import suggestion
from kpatch.recipe.keys import key, require

Case = dict[str, Any]
"""Arguments for a workload, as TOML gives them."""

Expectation = Literal["same", "fixes", "raises"]

_MAX_SEED = 2**31 - 2  # The next seed is used too, and generators take 31 bits.


@dataclass(frozen=True)
class Check:
    """How `verify` tests the recipe."""

    workload: str | None = key("A bundled workload, or a .py file beside the recipe.", None)
    command: tuple[str, ...] = key("A test or script whose calls are the cases, in place of a workload.", ())
    expect: Expectation | None = key("Whether the patch keeps the output, corrects it or refuses the case.", None)
    cases: tuple[Case, ...] = key("Arguments for the workload, inside the guard.", ({},))
    full: tuple[Case, ...] = key("More cases, for --full.", ())
    outside: tuple[Case, ...] = key("Changes to the first case that leave the guard.", ())
    tolerance: float = key("The relative error allowed between the two sides; 0 means bit for bit.", 0.0)
    arch: Literal["gfx950", "gfx942"] = key("The GPU to emulate.", "gfx950")


def checks_in(section: Check | tuple[Check, ...] | None) -> tuple[Check, ...]:
    """A recipe has one `[check]`, several `[[check]]` or none."""
    if isinstance(section, Check):
        return (section,)
    return section or ()


def validate_checks(section: Check | tuple[Check, ...] | None, where: str) -> None:
    if isinstance(section, Check):
        _validate_check(section, f"{where}, check")
        return
    for number, check in enumerate(checks_in(section), 1):
        _validate_check(check, f"{where}, check {number}")


def _validate_check(check: Check, where: str) -> None:
    require(bool(check.workload) != bool(check.command), where, "it needs exactly one of `workload` and `command`")
    require(check.cases, where, "`cases` is empty")
    require(0 <= check.tolerance < 1, where, "`tolerance` must be at least 0 and below 1")
    if check.command:
        has_cases = any(check.cases) or check.full or check.outside
        require(not has_cases, where, "a `command` makes its own cases, so it takes no `cases`, `full` or `outside`")
        require("\0" not in "".join(check.command), where, "a command cannot hold a NUL character")
    for case in (*check.cases, *check.full, *check.outside):
        _validate_case(case, where)


def _validate_case(case: Case, where: str) -> None:
    seed = case.get("seed", 0)
    is_seed = type(seed) is int and 0 <= seed <= _MAX_SEED
    require(is_seed, where, f"`seed` must be a whole number from 0 to {_MAX_SEED}, not {seed!r}")
    expectation = case.get("expect", "same")
    known = get_args(Expectation)
    require(expectation in known, where, f"`expect` cannot be {expectation!r}{suggestion(str(expectation), known)}")
