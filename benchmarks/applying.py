"""What applying a patch costs, beside the hand-made ways.

KPATCH_AITER_REPO=/path/to/aiter python benchmarks/applying.py
"""

import functools
import shutil
import statistics
import sys
import tempfile
import textwrap
import time
import timeit
import venv
from pathlib import Path

from measure import header, row, timed, unpack_aiter

import kpatch

ROUNDS = 9
FUNCTION = "compile_mixed_moe_gemm2_common"
OLD, NEW = "e_vec = 2 if accumulate else min(body_tile_n // 32, 8)", "e_vec = 8"
BLOCK = "if accumulate:\n    e_vec = 2\nelse:\n    e_vec = 8"

# A program that uses a GPU has imported these long before, with torch.
PRELOADED = """
import __future__, abc, ast, atexit, contextlib, copy, dataclasses, difflib, enum, fcntl, functools, hashlib
import importlib.util, inspect, mmap, pickle, re, shutil, tempfile, threading, typing, zlib
"""
KPATCH = """
import importlib.util, kpatch
kpatch.apply({recipe!r})
code = importlib.util.find_spec("big").loader.get_code("big")
"""
BY_HAND = f"compile(open('big.py').read().replace({OLD!r}, {NEW!r}), 'big.py', 'exec')"
LIBCST = f"""
import libcst
old, new = libcst.parse_statement({OLD!r}).body[0], libcst.parse_statement({NEW!r}).body[0]
class Edit(libcst.CSTTransformer):
    def leave_Assign(self, before, after):
        return new if before.deep_equals(old) else after
code = compile(libcst.parse_module(open("big.py").read()).visit(Edit()).code, "big.py", "exec")
"""


def cpu_seconds(folder, work, is_cold, setup=PRELOADED):
    """Of some work in a fresh process. The collector is off for every contender, as kpatch turns it off for itself."""
    if is_cold:
        shutil.rmtree(folder / "cache", ignore_errors=True)
    lines = [f"import os; os.chdir({str(folder)!r})", setup, "import gc, time; gc.disable()"]
    lines += ["start = time.process_time()", work, "print(time.process_time() - start)"]
    variables = {"PYTHONPATH": str(folder), "KPATCH_CACHE_DIR": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": ""}
    return float(timed(sys.executable, "-c", "\n".join(lines), **variables)[1].splitlines()[-1])


def applying(folder, name, recipe):
    (folder / f"{name}.toml").write_text(recipe)
    return KPATCH.format(recipe=str(folder / f"{name}.toml"))


def one_edit_recipe(replacement, guard=""):
    edit = f"[[patch.edit]]\nin = 'moe_gemm2_then_body'\nfind = '{OLD}'\nreplace = '''{replacement}'''"
    return f"[[patch]]\nmodule = 'big'\nfunction = '{FUNCTION}'\n{guard}\n{edit}"


def one_edit(folder):
    guard = "when = { tile_n = 128 }"
    recipes = {
        "no guard": applying(folder, "plain", one_edit_recipe(NEW)),
        "a guard": applying(folder, "guarded", one_edit_recipe(NEW, guard)),
        "a guard and a new block": applying(folder, "block", one_edit_recipe(BLOCK, guard)),
    }
    seconds = {}
    for _ in range(ROUNDS):
        seconds.setdefault("`str.replace` + `compile`", []).append(cpu_seconds(folder, BY_HAND, is_cold=False))
        seconds.setdefault("whole-file libcst", []).append(cpu_seconds(folder, LIBCST, is_cold=False))
        for name, work in recipes.items():
            seconds.setdefault(f"kpatch, cold: {name}", []).append(cpu_seconds(folder, work, is_cold=True))
            if name == "a guard":
                seconds.setdefault(f"kpatch, warm: {name}", []).append(cpu_seconds(folder, work, is_cold=False))
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    by_hand, whole_file, *_ = medians.values()
    header("one edit", "CPU ms", "`str.replace` / this", "libcst / this")
    for name, median in medians.items():
        row(name, f"{median * 1e3:.1f}", f"{by_hand / median:.2f}", f"{whole_file / median:.1f}")


def edits_in_one_function(count):
    source = "def f(x):\n" + "".join(f"    x = x + {number}\n" for number in range(count)) + "    return x\n"
    edits = [f"{{ find = 'x = x + {number}', replace = 'x = x * {number}' }}" for number in range(count)]
    return source, f"[[patch]]\nmodule = 'big'\nfunction = 'f'\nedit = [{', '.join(edits)}]"


def guarded_patches_in_one_file(count):
    source = "".join(f"def f{number}(n):\n    return n + {number}\n" for number in range(count))
    patch = (
        "[[patch]]\nmodule = 'big'\nfunction = 'f{0}'\nwhen = 'n > 1'\nedit = [{{ find = 'n + {0}', replace = 'n' }}]\n"
    )
    return source, "".join(map(patch.format, range(count)))


def scaling(folder):
    header("cold, imports excluded", "100, CPU ms", "1,000, CPU ms", "ratio")
    for make in (edits_in_one_function, guarded_patches_in_one_file):
        seconds = []
        for count in (100, 1000):
            source, recipe = make(count)
            (folder / "big.py").write_text(source)
            work = applying(folder, "many", recipe) + "import big"
            setup = "import kpatch.plan.planner, kpatch.runtime.api, kpatch.runtime.counting, kpatch.rewrite.editor"
            seconds.append(min(cpu_seconds(folder, work, is_cold=True, setup=setup) for _ in range(3)))
        few, many = seconds
        row(make.__name__.replace("_", " "), f"{few * 1e3:.0f}", f"{many * 1e3:.0f}", f"{many / few:.1f}")


def guarded_call(folder):
    names = [f"p{number}" for number in range(16)]
    source = f"""
        def build(*, {", ".join(names)}):
            return 1

        def launch(tokens):
            return build({", ".join(f"{name}=1" for name in names)})
    """
    sys.path.append(str(folder))
    patch = "[[patch]]\nmodule = '{}'\nfunction = 'build'\nedit = [{{ body = 'return 2' }}]\n"
    when = f"when = {{ {', '.join(f'{name} = 1' for name in names[:10])} }}\n"
    guards = {
        "a guard on 1 of 16 arguments": "when = { p0 = 1 }",
        "a guard on 10 of 16 arguments": when,
        "that and a launch guard": when + "launch = { function = 'MODULE.launch', when = 'tokens < 99' }",
    }
    (folder / "stock.py").write_text(textwrap.dedent(source))
    for number, (name, guard) in enumerate(guards.items()):
        module = f"small{number}"
        (folder / f"{module}.py").write_text(textwrap.dedent(source))
        (folder / f"{module}.toml").write_text(patch.format(module) + guard.replace("MODULE", module))
        with kpatch.apply(folder / f"{module}.toml"):
            stock, patched = __import__("stock").launch, __import__(module).launch
            assert patched(8) == 2
            pairs = [(microseconds(stock), microseconds(patched)) for _ in range(40)]
        without, with_guard = map(min, zip(*pairs))
        row(f"a call that no cache answers, with {name}", f"{with_guard - without:+.2f} us")


def microseconds(launch, calls=10_000):
    return timeit.timeit(functools.partial(launch, 8), timer=time.process_time, number=calls) / calls * 1e6


def idle(folder):
    for name in ("bare", "hooked"):
        venv.create(folder / name, symlinks=True)
    hook = Path(kpatch.__file__).parent / "runtime/bootstrap/kpatch.pth"
    shutil.copy(hook, next(folder.glob("hooked/lib/*/site-packages")))
    differences = []
    for _ in range(60):
        bare, hooked = (timed(folder / name / "bin/python", "-c", "")[0] for name in ("bare", "hooked"))
        differences.append(hooked - bare)
    row("starting Python, with KPATCH unset", f"{statistics.median(differences) * 1e3:+.2f} ms")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        aiter = unpack_aiter("v0.1.20", folder / "aiter")
        shutil.copy(Path(aiter, "aiter/ops/flydsl/kernels/mixed_moe_gemm_2stage_common.py"), folder / "big.py")
        one_edit(folder)
        scaling(folder)
        header("overhead", "")
        guarded_call(folder)
        idle(folder)


if __name__ == "__main__":
    main()
