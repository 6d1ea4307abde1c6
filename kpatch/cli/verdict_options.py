"""The options of `verify` and `bench`."""

from __future__ import annotations

from collections.abc import Callable

_RECIPE = "a recipe's name, or the path of its .toml file"


def add_verify_options(add: Callable[..., object]) -> None:
    add("recipes", metavar="RECIPE", nargs="*", help=f"{_RECIPE}; by default, each bundled one whose target is present")
    add(
        "--on",
        choices=["auto", "cpu", "gpu"],
        default="auto",
        type=str.lower,
        help="by default, a GPU if it can run the target",
    )
    add("--full", action="store_true", help="add the recipe's large cases")


def add_bench_options(add: Callable[..., object]) -> None:
    add("recipe", metavar="RECIPE", help=_RECIPE)
    add("--full", action="store_true", help="add the recipe's large cases")
