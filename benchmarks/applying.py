"""What applying a patch costs, beside the hand-made ways.

KPATCH_AITER_REPO=/path/to/aiter python benchmarks/applying.py
"""

import difflib
import functools
import shutil
import statistics
import sys
import tempfile
import timeit
import venv
from pathlib import Path

from measure import header, inside, row, timed, unpack_aiter

import kpatch

ROUNDS = 7
FUNCTION = "compile_mixed_moe_gemm2_common"
OLD, NEW = "e_vec = 2 if accumulate else min(body_tile_n // 32, 8)", "e_vec = 8"
BLOCK = "if accumulate:\n    e_vec = 2\nelse:\n    e_vec = 8"

KPATCH = """
import importlib.util, kpatch
kpatch.apply({recipe!r})
code = importlib.util.find_spec("big").loader.get_code("big")
"""
LIBCST = f"""
import libcst
old, new = libcst.parse_statement({OLD!r}).body[0], libcst.parse_statement({NEW!r}).body[0]
class Edit(libcst.CSTTransformer):
    def leave_Assign(self, before, after):
        return new if before.deep_equals(old) else after
code = compile(libcst.parse_module(open(path).read()).visit(Edit()).code, path, "exec")
"""
# patchy needs a function object, which is made here without importing aiter.
FOR_PATCHY = f"""
import types
module = compile(open(path).read(), path, "exec")
code = next(each for each in module.co_consts if getattr(each, "co_name", "") == {FUNCTION!r})
function = types.FunctionType(code, {{}})
"""


def write_recipe(folder, name, replacement, guard=""):
    edit = f"[[patch.edit]]\nin = 'moe_gemm2_then_body'\nfind = '{OLD}'\nreplace = '''{replacement}'''"
    (folder / f"{name}.toml").write_text(f"[[patch]]\nmodule = 'big'\nfunction = '{FUNCTION}'\n{guard}\n{edit}")
    return KPATCH.format(recipe=str(folder / f"{name}.toml"))


def one_edit(folder, text):
    lines = text[text.index(f"def {FUNCTION}(") :].splitlines(keepends=True)
    diff = "".join([*difflib.unified_diff(lines, [line.replace(OLD, NEW) for line in lines])][2:])
    plain, guarded = (
        write_recipe(folder, "plain", NEW),
        write_recipe(folder, "guarded", BLOCK, "when = { tile_n = 128 }"),
    )
    no_libcst = "import sys; assert 'libcst' not in sys.modules"
    ways = {
        "`str.replace` + `compile`": ("", f"compile(open(path).read().replace({OLD!r}, {NEW!r}), path, 'exec')"),
        "patchy": (FOR_PATCHY, f"import patchy; patchy.patch(function, {diff!r})"),
        "whole-file libcst": ("", LIBCST),
        "kpatch, cold": ("", plain),
        "kpatch, warm": ("", plain + no_libcst),
        "kpatch, cold: a guard and a block, which imports libcst": ("", guarded),
        "kpatch, warm: the same": ("", guarded + no_libcst),
    }
    seconds = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, (setup, work) in ways.items():
            if "cold" in name:
                shutil.rmtree(folder / "cache", ignore_errors=True)
            setup = f"import torch\npath = {str(folder / 'big.py')!r}\n{setup}"
            seconds[name].append(inside(setup, work, PYTHONPATH=str(folder), KPATCH_CACHE_DIR=str(folder / "cache"))[0])
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    by_hand, _, whole_file, *_ = medians.values()
    header("one edit", "ms", "`str.replace` / this", "libcst / this")
    for name, median in medians.items():
        row(name, f"{median * 1e3:.1f}", f"{by_hand / median:.2f}", f"{whole_file / median:.1f}")


def scaling(folder, text):
    header("cold, by file size", "ms", "added MB")
    work = write_recipe(folder, "scaled", NEW)
    copy = text.replace("from __future__", "from future")
    for copies in (1, 10):
        others = "".join(copy.replace("def compile_", f"def copy{number}_") for number in range(copies - 1))
        (folder / "big.py").write_text(text + others)
        seconds, before, after = min(
            inside(
                "import kpatch.plan.planner",
                work,
                PYTHONPATH=str(folder),
                KPATCH_CACHE_DIR=tempfile.mkdtemp(dir=folder),
            )
            for _ in range(3)
        )
        row(f"{len(text) * copies // 1000} KB", f"{seconds * 1e3:.0f}", f"{after - before:.0f}")


def guarded_call(folder):
    names = [f"p{number}" for number in range(16)]
    (folder / "small.py").write_text(
        f"import functools\n@functools.cache\ndef build(*, {', '.join(names)}):\n    return 1\n"
        f"def launch(tokens):\n    return build({', '.join(f'{name}=1' for name in names)})\n"
    )
    sys.path.append(str(folder))
    import small

    def microseconds():
        return min(timeit.repeat(functools.partial(small.launch, 8), number=20000, repeat=9)) * 50

    stock = microseconds()
    patch = (
        "[[patch]]\nmodule = 'small'\nfunction = 'build'\nclears = ['small.build']\nedit = [{ body = 'return 2' }]\n"
    )
    when = f"when = {{ {', '.join(f'{name} = 1' for name in names[:10])} }}\n"
    launch = "launch = { function = 'small.launch', when = 'tokens < 99' }"
    for name, text in (
        ("a guard on 10 of 16 arguments", patch + when),
        ("that and a launch guard", patch + when + launch),
    ):
        (folder / "call.toml").write_text(text)
        with kpatch.apply(folder / "call.toml"):
            assert small.launch(8) == 2
            row(f"a cached call with {name}", f"{microseconds() - stock:+.2f} us")


def idle(folder):
    for name in ("bare", "hooked"):
        venv.create(folder / name, symlinks=True)
    shutil.copy(
        Path(kpatch.__file__).parent / "runtime/bootstrap/kpatch.pth", next(folder.glob("hooked/lib/*/site-packages"))
    )
    starts = [[timed(folder / name / "bin/python", "-c", "")[0] for name in ("bare", "hooked")] for _ in range(200)]
    row("starting Python", f"{statistics.median(hooked - bare for bare, hooked in starts) * 1e3:+.2f} ms")
    # Whole imports vary by more than the hook costs, so the time inside it is summed.
    setup = """
        import sys, time, kpatch
        kpatch.apply("demo")
        finder, spent = next(each for each in sys.meta_path if "kpatch" in type(each).__module__), []
        find = finder.find_spec
        def find_spec(*args):
            start = time.perf_counter()
            spec = find(*args)
            spent.append(time.perf_counter() - start)
            return spec
        finder.find_spec = find_spec
        start = time.perf_counter()
        import torch
        print(sum(spent) / (time.perf_counter() - start))
    """
    share = float(timed(sys.executable, "-c", f"if 1:{setup}")[1])
    row("importing torch under the hook", f"{share:+.2%}")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        aiter = unpack_aiter("v0.1.20", folder / "aiter")
        text = Path(aiter, "aiter/ops/flydsl/kernels/mixed_moe_gemm_2stage_common.py").read_text()
        (folder / "big.py").write_text(text)
        one_edit(folder, text)
        scaling(folder, text)
        header("overhead", "")
        guarded_call(folder)
        idle(folder)


if __name__ == "__main__":
    main()
