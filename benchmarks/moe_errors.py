"""Runs `fused_moe` in the emulator with each bundled MoE recipe and each option, and prints its error.

    python benchmarks/moe_errors.py CHECKOUT [--tokens N...]

CHECKOUT is aiter v0.1.14 or later, and the flydsl that it pins must be importable. An error is that of the worst token,
relative to the token's size. It exits with 1 if one is above the workload's tolerance.
"""

from __future__ import annotations

import argparse
import collections
import os
import runpy
import sys

import kpatch
from kpatch.recipe import catalog

STOCK = "stock aiter"
SHAPES = [
    ({"tokens": 16, "inter_dim": 512, "experts": 12}, [STOCK, "moe-cktile", "moe-splitk-flydsl"]),
    ({"tokens": 200, "inter_dim": 512, "experts": 12}, ["moe-splitk-flydsl"]),
    ({"tokens": 65, "inter_dim": 512, "experts": 33}, ["moe-block-m-32", "moe-nearest-rows", "moe-picked-kernels"]),
    ({"tokens": 257, "inter_dim": 2048, "experts": 33}, ["moe-picked-kernels"]),
]
OPTIONS = {
    "plain": {},
    "bias": {"bias": True},
    "limit": {"swiglu_limit": 7.0},
    "expert parallel": {"expert_parallel": True},
}


def patched_counts():
    counts = collections.Counter()
    for status in kpatch.status():
        counts[status.recipe] += status.patched or 0
    return counts


def measure(workload, recipe, inputs, answers):
    """The error against the nearest answer, and remarks on how it came about."""
    earlier = patched_counts()
    inputs = {name: value.cuda() if hasattr(value, "cuda") else value for name, value in inputs.items()}
    remarks = []
    if recipe == STOCK:
        out = workload["call"](**inputs)
    else:
        with kpatch.apply(recipe):
            out = workload["call"](**inputs)
            used = patched_counts() - earlier
        if not used:
            remarks.append("left to aiter")
        if "iter115" in used:
            remarks.append("ran iter115")
    errors = {name: ((out - each).norm(dim=1) / each.norm(dim=1)).max().item() for name, each in answers.items()}
    nearest = min(errors, key=errors.get)
    if "without" in nearest:
        remarks.append("aiter drops it")
    return errors[nearest], remarks


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout")
    parser.add_argument("--tokens", type=int, nargs="+", help="only the shapes with so many tokens")
    arguments = parser.parse_args()
    sys.path[:0] = [arguments.checkout, catalog.bundled("verify")]
    sys.dont_write_bytecode = True
    kpatch.apply("iter115")  # It is best applied before aiter runs, and only moe-picked-kernels leads to its kernel.
    is_right = True
    with kpatch.emulate(check=False) as emulation:
        import torch

        workload = runpy.run_path(os.path.join(catalog.bundled("verify"), "fused-moe.py"))
        print(f"| recipe | tokens, inter_dim, experts | {' | '.join(OPTIONS)} |\n|{'---|' * (len(OPTIONS) + 2)}")
        for shape, recipes in SHAPES:
            if arguments.tokens and shape["tokens"] not in arguments.tokens:
                continue
            cells = {recipe: [] for recipe in recipes}
            for options in OPTIONS.values():
                torch.manual_seed(0)
                inputs = workload["inputs"](**shape, **options)
                answers = workload["reference"](**inputs).alternatives
                for recipe in recipes:
                    error, remarks = measure(workload, recipe, inputs, answers)
                    is_right = is_right and error <= workload["TOLERANCE"]
                    cells[recipe].append(", ".join([f"{error:.4f}", *remarks]))
            for recipe in recipes:
                print(f"| {recipe} | {', '.join(map(str, shape.values()))} | {' | '.join(cells[recipe])} |", flush=True)
    for finding in emulation.findings:
        print(finding)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
