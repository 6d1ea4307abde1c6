"""The options of `verify` and `bench`."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable

_RECIPE = "a recipe's name, or the path of its .toml file"


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return seconds


def _add_common_options(add: Callable[..., object]) -> None:
    add("program", metavar="-- COMMAND", nargs="*", help="a test or script whose calls into the target are the cases")
    add("--full", action="store_true", help="add the recipe's large cases")
    add("--timeout", metavar="SECONDS", type=_seconds, help="how long a side may go without progress; by default 1800")


def add_verify_options(add: Callable[..., object]) -> None:
    add(
        "recipes",
        metavar="RECIPE",
        nargs="*",
        help=f"{_RECIPE}; by default, each bundled one whose target is present",
    )
    add(
        "--on",
        choices=["auto", "cpu", "gpu"],
        default="auto",
        type=str.lower,
        help="by default, a GPU if it can run the target",
    )
    add("--explore", metavar="SECONDS", type=_seconds, help="search inside the guard for a case that fails")
    add("--asm", metavar="DIR", help="write each changed kernel's assembly for both sides, and their diff")
    _add_common_options(add)


def add_bench_options(add: Callable[..., object]) -> None:
    add("recipes", metavar="RECIPE", nargs="+", help=_RECIPE)
    _add_common_options(add)
