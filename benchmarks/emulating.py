"""What emulation costs with all checks on, beside one-thread NumPy and Triton's interpreter.

KPATCH_AITER_REPO=... KPATCH_FLYDSL_VERSIONS=... KPATCH_PINNED_TRITON=... python benchmarks/emulating.py
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from measure import flydsl_folder, header, required, row, timed, unpack_aiter

KERNELS = """
import json, os, sys, time, timeit
import kpatch

is_interpreted = sys.argv[1] == "interpreter"
with kpatch.emulate(check=False):
    os.environ["TRITON_INTERPRET"] = str(int(is_interpreted))
    import kernels

    seconds = {}
    for kernel in kernels.TUNED + kernels.UNTUNED:
        if is_interpreted and kernel in kernels.FLYDSL:
            continue
        run, plain = kernel()
        if is_interpreted:  # It compiles nothing, and is too slow to repeat.
            try:
                seconds[kernel.__name__] = timeit.timeit(run, number=1)
            except Exception as error:
                print(kernel.__name__, "fails in the interpreter:", repr(error)[:200], file=sys.stderr)
        else:
            best = [min(timeit.repeat(each, number=1, repeat=4)) for each in (run, plain)]
            seconds[kernel.__name__] = [*best, kernel in kernels.TUNED]
print(json.dumps(seconds))
"""
FIRST_LAUNCH = """
import sys, time
import kpatch

with kpatch.emulate():
    import torch, triton, triton.language as tl

    @triton.jit
    def softmax(x, out, count, SIZE: tl.constexpr):
        index = tl.arange(0, SIZE)
        row = tl.load(x + tl.program_id(0) * count + index, index < count, other=-float("inf"))
        powers = tl.exp(row - tl.max(row))
        tl.store(out + tl.program_id(0) * count + index, powers / tl.sum(powers), index < count)

    x = torch.randn(8, 1000, device="cuda")
    start = time.perf_counter()
    softmax.run(x, torch.empty_like(x), 1000, 1024, grid=(8,), warmup=sys.argv[1] == "compile")
    print(time.perf_counter() - start)
"""


def last_line(program, *arguments, **variables):
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        print(program, file=file, flush=True)
        return json.loads(timed(sys.executable, file.name, *arguments, **variables)[1].splitlines()[-1])


def kernels(search_path):
    variables = {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}
    emulated, interpreted = (last_line(KERNELS, mode, **variables) for mode in ("emulator", "interpreter"))
    header("kernel", "tuned to", "emulator, ms", "NumPy, ms", "times NumPy's time", "times as fast as the interpreter")
    for name, (seconds, plain, is_tuned) in emulated.items():
        gain = f"{interpreted[name] / seconds:.1f}" if name in interpreted else ""
        row(
            name,
            "yes" if is_tuned else "no",
            f"{seconds * 1e3:.0f}",
            f"{plain * 1e3:.0f}",
            f"{seconds / plain:.2f}",
            gain,
        )
    ratio = statistics.geometric_mean(seconds / plain for seconds, plain, _ in emulated.values())
    gain = statistics.geometric_mean(seconds / emulated[name][0] for name, seconds in interpreted.items())
    row("geometric mean", "", "", "", f"{ratio:.2f}", f"{gain:.1f}")


def first_launch():
    def seconds(mode):
        with tempfile.TemporaryDirectory() as empty_cache:
            return last_line(FIRST_LAUNCH, mode, TRITON_CACHE_DIR=empty_cache)

    seconds("launch")  # It fills the emulator's cache.
    launch, compilation = (min(seconds(mode) for _ in range(3)) for mode in ("launch", "compile"))
    header("first launch of a softmax, s", "Triton's compilation alone, s", "ratio")
    row(f"{launch:.2f}", f"{compilation:.2f}", f"{launch / compilation:.2f}")


def main():
    triton = required("KPATCH_PINNED_TRITON", "a folder with the triton that aiter pins")
    with tempfile.TemporaryDirectory() as folder:
        aiter = unpack_aiter("v0.1.20.post1", Path(folder, "aiter"))
        kernels(os.pathsep.join([os.path.dirname(os.path.abspath(__file__)), aiter, triton, flydsl_folder("0.3.1")]))
    first_launch()


if __name__ == "__main__":
    main()
