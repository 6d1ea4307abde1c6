"""Records real commits of aiter and verifies each through its own tests, with nothing written by hand.

    KPATCH_AITER_REPO=... KPATCH_FLYDSL_VERSIONS=... python benchmarks/commits.py RESULTS [TIP [COUNT]]

It takes the last COUNT commits up to TIP that change only Python, change a Triton, Gluon or FlyDSL kernel file that is
not for another GPU, and change a pytest file. `small_cases` tries that file on the commit, and the cases that pass
there and reach more of its files are kept. The recipe is verified on the parent with those.

`plain_run` runs the same cases on both revisions as they are on disk, and says which verdict is right. Results stay in
the folder RESULTS, and a second run goes on where the first stopped.
"""

import ast
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from unittest import mock

import plain_run
import small_cases
from measure import flydsl_folder, header, required, results_folder, row, unpack_aiter

KERNEL = re.compile(r"@(triton|gluon)\.jit|@flyc\.kernel")
OTHER_GPU = re.compile(r"gfx12|gfx942|mi308|mi300|rdna", re.IGNORECASE)
TRYING_SECONDS = 25


def repository():
    return required("KPATCH_AITER_REPO", "a git clone of aiter, with its tags")


def git(*arguments):
    return subprocess.run(["git", "-C", repository(), *arguments], capture_output=True, text=True).stdout


def is_test(path):
    return os.path.basename(path).startswith("test_") and path != "aiter/test_common.py"


class Commit:
    def __init__(self, name):
        self.name = name
        self.subject = git("show", "-s", "--format=%s", name).strip()
        self.paths = git("show", "--format=", "--name-only", "--diff-filter=d", name).split()
        self.library = [path for path in self.paths if path.startswith("aiter/") and not is_test(path)]

    def text(self, path):
        return git("show", f"{self.name}:{path}")

    def tests(self):
        """Its pytest files, or none if the commit is not of the kind wanted."""
        if not all(path.endswith(".py") for path in self.paths) or OTHER_GPU.search(self.subject):
            return []
        if not any(KERNEL.search(self.text(path)) for path in self.library if not OTHER_GPU.search(path)):
            return []
        return [path for path in self.paths if is_test(path) and "@pytest.mark.parametrize" in self.text(path)]

    def flydsl(self):
        """The folder with the flydsl that it pins. Without one, its tests get the flydsl that Python imports."""
        pinned = re.search(r"flydsl==([\w.]+)", self.text("setup.py"))
        return flydsl_folder(pinned[1] if pinned else "none")

    def new_lines(self, path):
        diff = git("show", "--format=", "--unified=0", "--ignore-all-space", self.name, "--", path)
        lines = set()
        for start, count in re.findall(r"(?m)^@@ \S+ \+(\d+),?(\d*)", diff):
            lines.update(range(int(start), int(start) + int(count or 1)))
        return lines

    def changed_functions(self, path):
        new = self.new_lines(path)
        functions = [node for node in ast.walk(ast.parse(self.text(path))) if isinstance(node, ast.FunctionDef)]
        return [function for function in functions if new & lines_of(function)]

    def unreached(self, lines_run):
        """Where a new statement is in a block of which nothing ran. One without a call may leave no instruction."""
        places = set()
        for path in self.library:
            new = self.new_lines(path)
            ran = {number for file, number in lines_run if file == path}
            for function in self.changed_functions(path):
                for block in blocks_in(function):
                    if not any(ran & lines_of(statement) for statement in block):
                        places.update(f"{path}:{each.lineno}" for each in block if is_new_call(each, new))
        return sorted(places)


def lines_of(node):
    return set(range(node.lineno, node.end_lineno + 1))


def blocks_in(function):
    for node in ast.walk(function):
        if isinstance(node, ast.stmt):
            yield getattr(node, "body", [])
            yield getattr(node, "orelse", [])


def is_new_call(statement, new_lines):
    is_simple = isinstance(statement, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return))
    has_call = any(isinstance(node, (ast.Call, ast.BinOp)) for node in ast.walk(statement))
    return is_simple and has_call and bool(new_lines & lines_of(statement))


def kept_cases(tried, changed_tests):
    """Each that runs a line of the commit's files which no earlier one ran, and one for each test that it changes."""
    kept = {}
    lines_run = set()
    for name, case in tried.items():
        function = small_cases.function_of(name)
        is_first = function.rpartition("::")[2] in changed_tests and function not in map(small_cases.function_of, kept)
        if case.outcome == "passed" and (is_first or case.lines - lines_run):
            kept[name] = case
            lines_run |= case.lines
    return kept


def plain_verdict(before, after, unreached):
    known = {kind for case in before.values() for kind in case.findings} | {"unproven"}
    for name, case in after.items():
        original = before.get(name, plain_run.Case())
        if original.outcome == "passed" and original.checked != case.checked:
            return "fail"
        if case.findings - known:
            return "fail"
    return "inconclusive" if unreached else "pass"


def run_plainly(commit, parent, child):
    """Chooses the cases, and says what they show without kpatch's recipes and verifier."""
    tests = commit.tests()
    changed_tests = {function.name for path in tests for function in commit.changed_functions(path)}
    tried = small_cases.try_cases(child, tests, commit.library, TRYING_SECONDS, changed_tests)
    left_out = {name: case.error or case.outcome for name, case in tried.items() if case.outcome != "passed"}
    after = kept_cases(tried, changed_tests)
    if not after:
        return {"cases": [], "left out": left_out, "verdict": "no case runs"}
    unreached = commit.unreached({line for case in after.values() for line in case.lines})
    verdict = plain_verdict(plain_run.run(parent, list(after)), after, unreached)
    return {"cases": list(after), "left out": left_out, "verdict": verdict, "unreached": unreached}


def kpatch(folder, *arguments):
    command = [sys.executable, "-m", "kpatch", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def record_and_verify(commit, parent, cases):
    recipe = parent.with_name(f"{commit.name}.toml")
    options = ["--source", repository(), "--commit", commit.name, "--only", "aiter", "--force", "-o", recipe]
    recorded = kpatch(parent, "record", *options)
    if recorded.returncode:
        return {"verdict": "not recorded", "failures": [recorded.stderr]}
    if not cases:
        return {"verdict": "not run"}
    options = ["--source", parent, "--on", "cpu", "--json"]
    verified = kpatch(parent, "verify", recipe, *options, "--", "python", "-m", "pytest", "-q", *cases)
    return json.loads(verified.stdout)["recipes"][0]


def unpack(commit, parent, child):
    """The parent gets the commit's tests."""
    for checkout, revision in ((parent, f"{commit.name}^"), (child, commit.name)):
        shutil.rmtree(checkout, ignore_errors=True)
        unpack_aiter(revision, checkout, "op_tests", "csrc/cpp_itfs")
    for path in set(commit.paths) - set(commit.library):
        if (child / path).exists():
            (parent / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(child / path, parent / path)


@contextlib.contextmanager
def first_on_the_path(folder):
    search_path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    with mock.patch.object(sys, "path", [folder, *sys.path]), mock.patch.dict(os.environ, PYTHONPATH=search_path):
        yield


def try_commit(commit, folder):
    """What the plain runs say, and the report of `verify`."""
    plain_file, report_file = folder / f"{commit.name}-plain.json", folder / f"{commit.name}-report.json"
    parent, child = folder / "parent", folder / "child"
    if not report_file.exists():
        unpack(commit, parent, child)
        with first_on_the_path(commit.flydsl()):
            if not plain_file.exists():
                plain_file.write_text(json.dumps(run_plainly(commit, parent, child), indent=1))
            cases = json.loads(plain_file.read_text())["cases"]
            report_file.write_text(json.dumps(record_and_verify(commit, parent, cases), indent=1))
    return json.loads(plain_file.read_text()), json.loads(report_file.read_text())


def outcome_of(verdict, expected):
    if verdict == expected:
        return f"right {verdict}"
    if verdict in ("pass", "fail"):
        return "wrong"
    return "no verdict"


def main(folder, tip="v0.1.20.post1", count=20):
    folder = results_folder(folder)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    header("commit", "cases", "verdict", "the plain runs say", "outcome", "missing")
    outcomes = Counter()
    for commit in map(Commit, git("log", "--first-parent", "--format=%h", tip).split()):
        if commit.tests():
            plain, report = try_commit(commit, folder)
            outcome = outcome_of(report["verdict"], plain["verdict"])
            missing = "; ".join(report.get("missing", []))
            row(commit.name, len(plain["cases"]), report["verdict"], plain["verdict"], outcome, missing)
            outcomes[outcome] += 1
        if outcomes.total() == int(count):
            break
    print("\n" + ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
