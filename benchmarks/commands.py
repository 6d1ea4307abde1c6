"""Each command's whole process, on a small and on a large input, with an empty cache and with a warm one.

    KPATCH_AITER_REPO=/path/to/aiter python benchmarks/commands.py [WORD...]

With words, only the commands whose description has one of them are timed.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import header, row, timed, unpack_aiter

KERNEL = "aiter/ops/flydsl/kernels/mixed_moe_gemm_2stage.py"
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


def commands_in(folder):
    aiter = Path(unpack_aiter("v0.1.14", folder / "aiter"))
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
        "`status`": ["status"],
        "`run -p demo -- true`": ["run", "-p", "demo", "--", "true"],
    }


def main():
    words = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        commands = commands_in(Path(folder))
        header("Command", "Cold ms", "Warm ms")
        for name, arguments in commands.items():
            if words and not any(word in name for word in words):
                continue
            cache = tempfile.mkdtemp(dir=folder)
            cold = cpu_milliseconds(arguments, cache)
            row(name, cold, cpu_milliseconds(arguments, cache))


if __name__ == "__main__":
    main()
