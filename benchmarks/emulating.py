"""What emulation costs with all checks on, beside one-thread NumPy and Triton's interpreter.

KPATCH_AITER_REPO=... KPATCH_FLYDSL_CHECKOUT=... KPATCH_FLYDSL_VERSIONS=... KPATCH_PINNED_TRITON=... \\
    python benchmarks/emulating.py [kernels] [launch] [verify]
"""

import json
import os
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

from measure import flydsl_folder, header, required, row, timed, unpack_aiter

import kpatch

THREADS = 2
SECONDS_TO_REPEAT = 2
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


def best_seconds(call, timer=time.perf_counter):
    """Of up to five calls. Only one that takes seconds is not repeated."""
    times = [timeit.timeit(call, timer=timer, number=1)]
    while len(times) < 5 and sum(times[1:]) + times[-1] < SECONDS_TO_REPEAT:
        times.append(timeit.timeit(call, timer=timer, number=1))
    return min(times)


def time_emulated(names):
    """In a process of its own. Prints the seconds of the emulator and of NumPy."""
    with kpatch.emulate(threads=THREADS, check=False):
        import numpy as np
        import real_kernels

        for name in names or [each.__name__ for each in real_kernels.TUNED + real_kernels.UNTUNED]:
            kernel = getattr(real_kernels, name)
            run, plain = kernel()
            found, expected = run().float().cpu().numpy(), np.float32(plain())
            error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            assert error < 0.03, f"{name} is off by {error}"
            print(json.dumps([name, kernel in real_kernels.TUNED, best_seconds(run), best_seconds(plain)]))


def time_interpreted(names):
    """CPU seconds of the interpreter, whose outputs are often wrong. Emulation only lets aiter be imported."""
    with kpatch.emulate():
        os.environ["TRITON_INTERPRET"] = "1"
        import real_kernels

        for name in names:
            kernel = getattr(real_kernels, name)
            if kernel not in real_kernels.NOT_FOR_THE_INTERPRETER:
                run, _ = kernel()
                try:
                    print(json.dumps([name, best_seconds(run, time.process_time)]), flush=True)
                except Exception as error:
                    print(json.dumps([name, f"fails: {type(error).__name__}"]))


def results_of(*arguments, **variables):
    output = timed(sys.executable, __file__, *arguments, OPENBLAS_NUM_THREADS="1", **variables)[1]
    return [json.loads(line) for line in output.splitlines() if line.startswith('["')]


def aiter_search_path(folder):
    aiter = unpack_aiter("v0.1.20.post1", Path(folder, "aiter"), "csrc/cpp_itfs")
    flydsl = required("KPATCH_FLYDSL_CHECKOUT", "a checkout of FlyDSL v0.3.1")
    return os.pathsep.join([aiter, flydsl, pinned_triton(), flydsl_folder("0.3.1")])


def pinned_triton():
    return required("KPATCH_PINNED_TRITON", "a folder with the triton that aiter pins")


def kernels(folder):
    search_path = aiter_search_path(folder)
    emulated = results_of("--emulated", PYTHONPATH=search_path)
    interpreted = dict(results_of("--interpreted", *(name for name, *_ in emulated), PYTHONPATH=search_path))
    header("kernel", "tuned to", "emulator, ms", "NumPy, ms", "times NumPy's time", "times as fast as the interpreter")
    ratios, gains = [], []
    for name, is_tuned, seconds, plain in emulated:
        ratios.append(seconds / plain)
        gain = interpreted.get(name, "")
        if isinstance(gain, float):
            gains.append(gain / seconds)
            gain = f"{gains[-1]:.0f}"
        row(name, "yes" if is_tuned else "no", f"{seconds * 1e3:.0f}", f"{plain * 1e3:.0f}", f"{ratios[-1]:.2f}", gain)
    means = statistics.geometric_mean(ratios), statistics.geometric_mean(gains)
    row("geometric mean", "", "", "", f"{means[0]:.2f}", f"{means[1]:.0f}")


def launch(folder):
    program = Path(folder, "first_launch.py")
    program.write_text(FIRST_LAUNCH)

    def seconds(mode):
        variables = {"TRITON_CACHE_DIR": tempfile.mkdtemp(dir=folder), "PYTHONPATH": pinned_triton()}
        return float(timed(sys.executable, program, mode, **variables)[1])

    seconds("launch")  # It fills the emulator's cache.
    first, compilation = (min(seconds(mode) for _ in range(3)) for mode in ("launch", "compile"))
    header("first launch of a softmax, s", "Triton's compilation alone, s", "ratio")
    row(f"{first:.2f}", f"{compilation:.2f}", f"{first / compilation:.2f}")


def verify(folder):
    ((*_, yardstick),) = results_of("--emulated", "moe_stage2", PYTHONPATH=aiter_search_path(folder))
    aiter, recipe = unpack_aiter("v0.1.14", Path(folder, "old")), Path(folder, "edited.toml")
    text = Path(__file__).parents[1].joinpath("patches", "iter115.toml").read_text()

    def seconds(edit):
        """Another mask changes the patched kernel's code, and for so few tokens not its output."""
        recipe.write_text(text.replace("_tid_val & 0xFFFFFF", f"_tid_val & {0xFFFFFF >> edit:#x}"))
        command = ("-m", "kpatch", "verify", recipe, "--source", aiter, "--on", "cpu")
        return timed(sys.executable, *command, PYTHONPATH=flydsl_folder("0.1.7"))[0]

    first, again = seconds(0), min(seconds(edit) for edit in (1, 2, 3))
    header("`verify iter115`, s", "again after an edit, s", "NumPy for moe_stage2, s", "ratio")
    row(f"{first:.1f}", f"{again:.1f}", f"{yardstick:.2f}", f"{again / yardstick:.2f}")


def main(words):
    if words[:1] == ["--emulated"]:
        time_emulated(words[1:])
    elif words[:1] == ["--interpreted"]:
        time_interpreted(words[1:])
    else:
        for part in (kernels, launch, verify):
            if not words or part.__name__ in words:
                with tempfile.TemporaryDirectory() as folder:
                    part(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
