"""Each command's whole process, with an empty cache and with a warm one.

KPATCH_AITER_REPO=/path/to/aiter python benchmarks/commands.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import header, row, timed, unpack_aiter

KERNEL = "aiter/ops/flydsl/kernels/mixed_moe_gemm_2stage.py"


def main():
    with tempfile.TemporaryDirectory() as folder:
        source, repository = (
            ["--source", unpack_aiter("v0.1.14", Path(folder, "aiter"))],
            os.environ["KPATCH_AITER_REPO"],
        )

        def commits(*arguments):
            return subprocess.check_output(["git", "-C", repository, "rev-list", *arguments], text=True).split()

        history = ["--repo", repository, "--rev"]
        diff = Path(folder, "iter115.diff")
        diff.write_text(timed(sys.executable, "-m", "kpatch", "diff", "iter115", *source)[1])
        record = ["record", "--force", "-o", f"{folder}/out.toml"]
        commands = {
            "`--help`": ["--help"],
            "`list`, without aiter": ["list"],
            "`list`, on aiter": ["list", *source],
            "`diff demo`": ["diff", "demo"],
            "`diff iter115`": ["diff", "iter115", *source],
            "`check demo`": ["check", "demo"],
            "`check` of all recipes on aiter": ["check", *source],
            "`check iter115`, 50 revisions in a row": ["check", "iter115", *history, "v0.1.14~50..v0.1.14"],
            "`check` of all recipes, the same": ["check", *history, "v0.1.14~50..v0.1.14"],
            "`check iter115`, 30 versions of its file": [
                "check",
                "iter115",
                *history,
                *commits("-30", "v0.1.20", "--", KERNEL),
            ],
            "`record` of iter115's diff": [*record, *source, "--diff", diff],
            "`run -p demo -- true`": ["run", "-p", "demo", "--", "true"],
        }
        header("command", "cold ms", "warm ms")
        for name, arguments in commands.items():
            cache = tempfile.mkdtemp(dir=folder)
            cold, *warm = (
                timed(sys.executable, "-m", "kpatch", *arguments, statuses=(0, 1), KPATCH_CACHE_DIR=cache)[0]
                for _ in range(4)
            )
            row(name, f"{cold * 1e3:.0f}", f"{min(warm) * 1e3:.0f}")


if __name__ == "__main__":
    main()
