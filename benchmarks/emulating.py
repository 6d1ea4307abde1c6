"""What emulation costs, beside plain NumPy for the same maths.

KPATCH_AITER_REPO=... KPATCH_FLYDSL_VERSIONS=... [KPATCH_FLYDSL_CHECKOUT=...] python benchmarks/emulating.py
"""

import os
import sys
import tempfile
from pathlib import Path

from measure import flydsl_folder, header, inside, row, timed, unpack_aiter

NUMPY = """
import numpy as np
values = np.array([0, .5, 1, 1.5, 2, 3, 4, 6, 0, -.5, -1, -1.5, -2, -3, -4, -6], np.float32)
pairs, random = np.stack([np.tile(values, 16), np.repeat(values, 16)], axis=1), np.random.default_rng(0)

def moe(n, k):
    weights = random.integers(0, 256, (33, n, k // 2), np.uint8)
    scales = random.integers(120, 125, (33, n, k // 32), np.uint8)
    rows = random.random((512 * 9 // 33, k), np.float32)

    def run():
        for weight, scale in zip(weights, scales):
            blocks = np.take(pairs, weight, axis=0).reshape(n, -1, 32) * np.exp2(scale - np.float32(127))[..., None]
            rows @ blocks.reshape(n, k).T

    return run
"""
EMULATE = """
import kpatch, torch
emulation = kpatch.emulate(races={races}, check=False)
emulation.__enter__()
"""
WORKLOAD = """
from kpatch.verifier.workload import Workload, locate
workload = Workload(locate({name!r}, "."))
workload.call(workload.inputs({{**{case}, "tokens": 1, "experts": 33}}))
inputs = workload.inputs({{**{case}, "tokens": 512, "experts": 33}})
run = lambda: workload.call(inputs)
"""
SOFTMAX = """
from kernels.norm.softmax_kernel import build_softmax_module
launch, x = build_softmax_module(2048, 8192, "f32"), torch.randn(2048, 8192, device="cuda")
out = torch.empty_like(x)
run = lambda: launch(x, out, 2048)
run()
"""
GEMM = """
from kernels.gemm.hgemm_splitk import hgemm_splitk_
a, b, out = (torch.randn(shape, device="cuda").bfloat16() for shape in ((1024, 4096), (4096, 4096), (1024, 4096)))
run = lambda: hgemm_splitk_(out, a, b, hgemm_kwargs={"SPLIT_K": 1})
run()
"""


def numpy_seconds(setup):
    return min(inside(NUMPY + setup, "run()", OPENBLAS_NUM_THREADS="1")[0] for _ in range(2))


def kernel(name, setup, plain, search_path):
    for races, checks in ((False, "bounds"), (True, "bounds and races")):
        seconds, _, peak = inside(EMULATE.format(races=races) + setup, "run()", PYTHONPATH=search_path)
        row(f"{name}, {checks}", f"{seconds:.2f}", f"{plain:.2f}", f"{seconds / plain:.2f}", f"{peak:.0f}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        aiter, flydsl = unpack_aiter("v0.1.14", Path(folder, "aiter")), flydsl_folder("0.1.7")
        os.environ["KPATCH_CACHE_DIR"] = f"{folder}/cache"
        yardstick = numpy_seconds("run = moe(7168, 2048)")
        header("work", "seconds", "NumPy", "ratio", "peak MB")

        def verify(*arguments, **variables):
            return timed(sys.executable, "-m", "kpatch", "verify", *arguments, "--on", "cpu", **variables)[0]

        first, warm = verify("demo"), min(verify("demo") for _ in range(3))
        iter115 = min(verify("iter115", "--source", aiter, PYTHONPATH=flydsl) for _ in range(3))
        wholes = {"the one-time compilation": first - warm, "`verify demo`": warm, "`verify iter115`": iter115}
        for name, seconds in wholes.items():
            row(name, f"{seconds:.2f}", f"{yardstick:.2f}", f"{seconds / yardstick:.2f}", "")
        kernel("MoE stage 2", WORKLOAD.format(name="moe-stage2", case={}), yardstick, f"{aiter}:{flydsl}")
        stage1 = WORKLOAD.format(name="moe-stage1", case={"inter_dim": 2048, "tile_m": 64})
        kernel("MoE stage 1", stage1, numpy_seconds("run = moe(4096, 7168)"), f"{aiter}:{flydsl}")
        if checkout := os.environ.get("KPATCH_FLYDSL_CHECKOUT"):
            search_path = f"{checkout}:{flydsl_folder('0.3.1')}"
            product = "a, b = random.random((1024, 4096), 'f'), random.random((4096, 4096), 'f'); run = lambda: a @ b.T"
            kernel("bf16 GEMM", GEMM, numpy_seconds(product), search_path)
            softmax = "x = random.random((2048, 8192), 'f')\n"
            softmax += "run = lambda: (e := np.exp(x - x.max(1)[:, None])) / e.sum(1)[:, None]"
            kernel("softmax", SOFTMAX, numpy_seconds(softmax), search_path)


if __name__ == "__main__":
    main()
