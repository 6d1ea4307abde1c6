"""Records real commits of aiter and verifies each through its own test, with nothing written by hand.

    KPATCH_AITER_REPO=... python benchmarks/commits.py RESULTS [TIP [COUNT]]

It takes the last COUNT commits up to TIP that change only Python, change a Triton, Gluon or FlyDSL kernel file that is
not for another GPU, and change a pytest file. The recipe is verified on the parent, with the commit's tests.
`plain_run` runs the same tests on both revisions as they are on disk, and says which verdict is right. Results stay in
the folder RESULTS, and a second run goes on where the first stopped.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import plain_run
from measure import header, required, row, unpack_aiter

KERNEL = re.compile(r"@(triton|gluon)\.jit|@flyc\.kernel")
OTHER_GPU = re.compile(r"gfx12|gfx942|mi308|mi300|rdna", re.IGNORECASE)
SECONDS = 600


def git(*arguments):
    repository = required("KPATCH_AITER_REPO", "a git clone of aiter, with its tags")
    return subprocess.run(["git", "-C", repository, *arguments], capture_output=True, text=True).stdout


def is_test(path):
    return os.path.basename(path).startswith("test_") and path != "aiter/test_common.py"


def tests_of(commit):
    """Its pytest files, or none if the commit is not of the kind wanted."""
    paths = git("show", "--format=", "--name-only", "--diff-filter=d", commit).split()
    if not all(path.endswith(".py") for path in paths) or OTHER_GPU.search(git("show", "-s", "--format=%s", commit)):
        return []
    library = [path for path in paths if path.startswith("aiter/") and not is_test(path) and not OTHER_GPU.search(path)]
    if not any(KERNEL.search(git("show", f"{commit}:{path}")) for path in library):
        return []
    return [path for path in paths if is_test(path) and "@pytest.mark.parametrize" in git("show", f"{commit}:{path}")]


def kpatch(folder, *arguments):
    command = [sys.executable, "-m", "kpatch", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def expected_verdict(before, after):
    """What the two plain runs show, as far as they can."""
    if not after.has_ended or not after.passed:
        return "cannot run"
    for test, passed in after.passed.items():
        if before.passed.get(test) and (not passed or before.checked.get(test) != after.checked.get(test)):
            return "fail"
    if not after.all_passed:
        return "cannot run"
    return "fail" if after.findings - before.findings - {"unproven"} else "pass"


def try_commit(commit, tests, folder):
    parent, child, recipe = folder / "parent", folder / "child", folder / f"{commit}.toml"
    for checkout, revision in ((parent, f"{commit}^"), (child, commit)):
        shutil.rmtree(checkout, ignore_errors=True)
        unpack_aiter(revision, checkout, "op_tests", "csrc/cpp_itfs")
    shutil.copytree(child / "op_tests", parent / "op_tests", dirs_exist_ok=True)
    for test in tests:
        shutil.copyfile(child / test, parent / test)
    result = {"commit": commit, "subject": git("show", "-s", "--format=%s", commit).strip()}
    repository = os.environ["KPATCH_AITER_REPO"]
    recorded = kpatch(
        folder, "record", "--source", repository, "--commit", commit, "--only", "aiter", "--force", "-o", recipe
    )
    if recorded.returncode:
        return {**result, "verdict": "not recorded", "expected": "", "why": [recorded.stderr]}
    arguments = [*tests, "-q", "-p", "small_cases", "--case-limit=6"]
    options = ["--source", parent, "--on", "cpu", "--json", "--timeout", SECONDS]
    verified = kpatch(parent, "verify", recipe, *options, "--", "python", "-m", "pytest", *arguments)
    (report,) = json.loads(verified.stdout)["recipes"]
    expected = expected_verdict(plain_run.run(parent, arguments), plain_run.run(child, arguments))
    why = [*report["failures"], *report["doubts"]]
    return {**result, "verdict": report["verdict"], "expected": expected, "missing": report["missing"], "why": why}


def outcome(result):
    if result["verdict"] not in ("pass", "fail"):
        return "no verdict"
    return "right" if result["verdict"] == result["expected"] else "wrong"


def main(folder, tip="v0.1.20.post1", count=20):
    folder = Path(folder).absolute()
    folder.mkdir(exist_ok=True)
    here = os.path.dirname(os.path.abspath(__file__))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [here, os.environ.get("PYTHONPATH")]))
    header("commit", "verdict", "the plain runs say", "outcome", "missing")
    outcomes = Counter()
    for commit in git("log", "--first-parent", "--format=%h", tip).split():
        if outcomes.total() == int(count):
            break
        path = folder / f"{commit}.json"
        if not path.exists() and (tests := tests_of(commit)):
            path.write_text(json.dumps(try_commit(commit, tests, folder), indent=1))
        if path.exists():
            result = json.loads(path.read_text())
            row(commit, result["verdict"], result["expected"], outcome(result), "; ".join(result.get("missing", [])))
            outcomes[outcome(result)] += 1
    print(f"\n{outcomes['right']} right, {outcomes['wrong']} wrong, {outcomes['no verdict']} without a verdict")


if __name__ == "__main__":
    main(*sys.argv[1:])
