"""Runs FlyDSL's own examples and kernel tests, unchanged, under the emulator, and prints one table.

    KPATCH_FLYDSL_CHECKOUT=/path/to/FlyDSL python benchmarks/upstream_tests.py [FILE...] [--sample N] [--logs DIR]

The checkout and the installed flydsl must both be v0.3.1. This file is also the pytest plugin that selects the tests.
"""

from __future__ import annotations

import argparse
import collections
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

WHOLE = ["vec_add", "softmax", "rmsnorm", "layernorm", "quant", "moe_gemm", "moe_sorting", "topk_gating_softmax"]
# At most so many cases of each test function
SAMPLED = {
    "preshuffle_gemm": 24,
    **dict.fromkeys(["fused_rope_cache", "conv3d_implicit", "conv3d_implicit_fp8", "flash_attn_fwd"], 4),
    **dict.fromkeys(["hgemm_splitk", "fp8_gemm_rowscale"], 4),
}
SMALL_ROWS = "64,256,f32;32,128,f16;64,2000,f32;16,8192,bf16"
VARIABLES = {
    "FLYDSL_PERFTEST_USE_EVENTS": "1",
    "FLYDSL_RUN_QUANT": "1",
    **{f"ROCDSL_{name}_SHAPES": SMALL_ROWS for name in ("SOFTMAX", "RMSNORM", "LAYERNORM")},
    "PYTHONDONTWRITEBYTECODE": "1",
}
OUTCOMES = ("passed", "failed", "unsupported", "over the time limit", "skipped by upstream")


class OutOfTime(BaseException):
    """Not an Exception, which some of the tests catch."""


def pytest_collection_modifyitems(items):
    by_function = collections.defaultdict(list)
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        if "graph" not in item.originalname and not parameters.get("test_graph"):
            by_function[item.originalname].append(item)
    sample = int(os.environ["KPATCH_SAMPLE"])
    items[:] = [item for group in by_function.values() for item in group[:: -(-len(group) // sample) if sample else 1]]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    def stop(number, frame):
        raise OutOfTime

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(int(os.environ["KPATCH_SECONDS"]))
    try:
        return (yield)
    except OutOfTime:
        pytest.fail("over the time limit", pytrace=False)
    finally:
        signal.alarm(0)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        text = report.longreprtext + report.capstdout
        outcome = "skipped by upstream" if report.skipped else "passed" if report.passed else "failed"
        if outcome != "passed" and "the emulator" in text:
            outcome = "unsupported"
        if "over the time limit" in report.longreprtext:
            outcome = "over the time limit"
        with open(os.environ["KPATCH_OUTCOMES"], "a") as file:
            print(json.dumps([report.nodeid, outcome, round(report.duration, 1)]), file=file)


def emulate(checkout, command, log, **variables):
    """The exit code and the output of a Python command."""
    search_path = os.pathsep.join(filter(None, [str(Path(__file__).parent), checkout, os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, **VARIABLES, **variables, "PYTHONPATH": search_path}
    with open(log, "w") as file:
        run = [sys.executable, "-m", "kpatch", "run", "--emulate", "--", sys.executable, *command]
        subprocess.run(run, cwd=checkout, env=variables, stdout=file, stderr=file, check=False)
    return log.read_text()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=["examples", *WHOLE, *SAMPLED])
    parser.add_argument("--sample", help="at most so many cases of each test function; 0 for all")
    parser.add_argument("--seconds", default="90", help="the time limit of one test")
    parser.add_argument("--logs", type=Path, default=Path(tempfile.mkdtemp(prefix="kpatch-upstream-")))
    options, checkout = parser.parse_args(), os.environ.get("KPATCH_FLYDSL_CHECKOUT")
    if not checkout:
        return print("skipped: set KPATCH_FLYDSL_CHECKOUT to a checkout of FlyDSL v0.3.1")
    options.logs.mkdir(exist_ok=True)
    print(f"| file | {' | '.join(OUTCOMES)} | findings |\n|{'---|' * (len(OUTCOMES) + 2)}")
    for name in options.files:
        counts, outputs = collections.Counter(), []
        if name == "examples":
            for example in sorted(Path(checkout, "examples").glob("*.py")):
                outputs.append(emulate(checkout, [str(example)], options.logs / f"{example.stem}.log"))
                is_good = re.search(r"PASS|correct: True", outputs[-1]) and not re.search(
                    "Traceback|FAIL|: False", outputs[-1]
                )
                counts["passed" if is_good else "unsupported" if "UnsupportedError" in outputs[-1] else "failed"] += 1
        else:
            outcomes = options.logs / f"{name}.jsonl"
            outcomes.write_text("")
            selection = "not large_shape and not multi_gpu and not benchmark"
            command = [
                "-m",
                "pytest",
                f"tests/kernels/test_{name}.py",
                "-m",
                selection,
                "-p",
                "upstream_tests",
                "-p",
                "no:cacheprovider",
            ]
            settings = {
                "KPATCH_OUTCOMES": str(outcomes),
                "KPATCH_SAMPLE": options.sample or str(SAMPLED.get(name, 0)),
                "KPATCH_SECONDS": options.seconds,
            }
            outputs.append(emulate(checkout, command, options.logs / f"{name}.log", **settings))
            counts.update(json.loads(line)[1] for line in outcomes.read_text().splitlines())
        findings = sum(int(count) for output in outputs for count in re.findall(r"kpatch: (\d+) finding", output))
        print(f"| {name} | {' | '.join(str(counts[each]) for each in OUTCOMES)} | {findings} |", flush=True)
    print(f"\nlogs: {options.logs}")


if __name__ == "__main__":
    main()
