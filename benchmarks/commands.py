"""Each command's whole process, on a small and on a large input, with an empty cache and with a warm one.

    KPATCH_AITER_REPO=/path/to/aiter python benchmarks/commands.py [WORD...]

With words, only the commands whose description has one of them are timed.
"""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import header, row, timed, unpack_aiter

KERNEL = "aiter/ops/flydsl/kernels/mixed_moe_gemm_2stage.py"
GUARDED_RECIPE = """
[[patch]]
module = "many.m"
function = "f{number}"
when = {{ size = 8 }}
edit = [{{ find = "rows * 10", replace = "rows * 20" }}]
"""
SERVER = """
import os, sys, many.m
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        break
else:
    print("ready", flush=True)
sys.stdin.read()
"""
SMALL_MODULE = "def f(size):\n    rows = size // 4\n    return rows * 10\n"


def git(folder, *arguments):
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.org")
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True)


def kpatch(*arguments, statuses=(0,), **variables):
    return timed(sys.executable, "-m", "kpatch", *arguments, statuses=statuses, **variables)[1]


def cpu_milliseconds(arguments, cache):
    """User and system time, git's included. Unlike the clock, it does not depend on what else the machine does."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    kpatch(*arguments, statuses=(0, 1) if arguments[0] == "check" else (0,), KPATCH_CACHE_DIR=cache)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return round(1e3 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime))


def with_renamed_variable(folder, path, edit, renaming):
    """Record an edit, save it as a diff, and commit a renaming that makes both drift. Returns the two files."""
    file = folder / path
    stock = file.read_text()
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Stock")
    file.write_text(stock.replace(*edit))
    recipe, diff = folder.with_suffix(".toml"), folder.with_suffix(".diff")
    diff.write_text(git(folder, "diff"))
    kpatch("record", "--source", folder, "-o", recipe)
    file.write_text(stock.replace(*renaming))
    git(folder, "commit", "-qam", "Rename")
    return recipe, diff


def json_recipe(path, aiter, most):
    """It sets one key in each of aiter's first JSON files."""
    sections = []
    for file in sorted(aiter.glob("aiter/ops/triton/configs/**/*.json"))[:most]:
        name = json.dumps(str(file.relative_to(aiter)))
        sections.append(f"[[json]]\npath = {name}\nset = {{ mine = 1 }}\n")
    path.write_text("".join(sections))
    return path


def recipe_folder(folder, count):
    """So many recipes for one module, each for a function of its own. Returns the folder, and that of the library."""
    library, recipes = folder / "library", folder / "recipes"
    (library / "many").mkdir(parents=True)
    (library / "many/__init__.py").touch()
    (library / "many/m.py").write_text("".join(SMALL_MODULE.replace("f(", f"f{each}(") for each in range(count)))
    recipes.mkdir()
    for number in range(count):
        (recipes / f"fix-{number}.toml").write_text(GUARDED_RECIPE.format(number=number))
    return recipes, library


@contextlib.contextmanager
def server(recipes, library, workers):
    """A process that has applied a folder's recipes, with its workers. Gives its id."""
    paths = ",".join(map(str, sorted(recipes.iterdir())))
    variables = {**os.environ, "KPATCH": paths, "PYTHONPATH": str(library)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", SERVER, str(workers)], env=variables, **pipes) as process:
        process.stdout.readline()
        yield process.pid


def commands_in(folder, stack):
    aiter = Path(unpack_aiter("v0.1.14", folder / "aiter", "csrc/ck_gemm_moe_2stages_codegen"))
    on_aiter = ["--source", aiter]
    repository = os.environ["KPATCH_AITER_REPO"]
    history = ["--repo", repository, "--rev"]
    kernel_versions = git(repository, "rev-list", "-30", "v0.1.20", "--", KERNEL).split()

    small = folder / "small"
    (small / "lib").mkdir(parents=True)
    (small / "lib/m.py").write_text(SMALL_MODULE)
    small_recipe, small_diff = with_renamed_variable(small, "lib/m.py", ("* 10", "* 20"), ("rows", "count"))
    large = Path(unpack_aiter("v0.1.14", folder / "large"))
    large_recipe, large_diff = with_renamed_variable(
        large, KERNEL, ("[_tid_val]", "[_tid_val + 0]"), ("_tid_val", "_row_id")
    )
    one_recipe, small_library = recipe_folder(folder / "one", 1)
    many_recipes, large_library = recipe_folder(folder / "many", 100)
    small_server = stack.enter_context(server(one_recipe, small_library, workers=0))
    large_server = stack.enter_context(server(many_recipes, large_library, workers=32))
    record = ["record", "--force", "-o", folder / "out.toml"]
    rebase = ["rebase", "--force", "-o", folder / "out.toml", "--to", "HEAD"]
    export = ["export", "-o", folder / "out.py"]
    return {
        "`--help`": ["--help"],
        "`list`, without aiter": ["list"],
        "`list`, on aiter": ["list", *on_aiter],
        "`diff demo`": ["diff", "demo"],
        "`diff iter115`": ["diff", "iter115", *on_aiter],
        "`check demo`": ["check", "demo"],
        "`check` of all recipes on aiter": ["check", *on_aiter],
        "`check` of a folder of 1 recipe": ["check", one_recipe, "--source", small_library],
        "`check` of a folder of 100 recipes": ["check", many_recipes, "--source", large_library],
        "`check iter115`, 2 revisions in a row": ["check", "iter115", *history, "v0.1.14~2..v0.1.14"],
        "`check iter115`, 50 revisions in a row": ["check", "iter115", *history, "v0.1.14~50..v0.1.14"],
        "`check iter115`, 30 versions of its file": ["check", "iter115", *history, *kernel_versions],
        "`check` of one `[[json]]`": ["check", json_recipe(folder / "one.toml", aiter, 1), *on_aiter],
        "`check` of 300 `[[json]]`": ["check", json_recipe(folder / "many.toml", aiter, 300), *on_aiter],
        "`record --commit`, small": [*record, "--source", small, "--commit", "HEAD"],
        "`record --commit`, large": [*record, "--source", large, "--commit", "HEAD"],
        "`record --diff` with a merge, small": [*record, "--source", small, "--diff", small_diff],
        "`record --diff` with a merge, large": [*record, "--source", large, "--diff", large_diff],
        "`rebase`, small": [*rebase, small_recipe, "--repo", small],
        "`rebase`, large": [*rebase, large_recipe, "--repo", large],
        "`export demo`": [*export, "demo"],
        "`export moe-picked-kernels`": [*export, "moe-picked-kernels", *on_aiter],
        "`status` of 1 process with 1 recipe": ["status", "--pid", small_server, "--require", "fix-0"],
        "`status` of 33 processes with 100 recipes": ["status", "--pid", large_server, "--require", "fix-0"],
        "`run -p demo -- true`": ["run", "-p", "demo", "--", "true"],
    }


def main():
    words = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        commands = commands_in(Path(folder), stack)
        header("Command", "Cold ms", "Warm ms")
        for name, arguments in commands.items():
            if words and not any(word in name for word in words):
                continue
            cache = tempfile.mkdtemp(dir=folder)
            cold = cpu_milliseconds(arguments, cache)
            row(name, cold, cpu_milliseconds(arguments, cache))


if __name__ == "__main__":
    main()
