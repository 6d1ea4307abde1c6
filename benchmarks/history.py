"""Records changes to Python files in aiter's history, and carries them elsewhere beside git and GNU `patch`.

    KPATCH_AITER_REPO=/path/to/aiter python benchmarks/history.py [BASE TIP] [--every N] [--log FILE]

A change is what one commit does to one file. The commits are those on the first-parent line from the merge base of BASE
and TIP up to TIP, and the files are those that BASE has in another version than the commit's parent.
Each is carried to BASE. Every Nth is also applied to its own parent and commit.
With --log each result is appended to a file, and a second run goes on where the first has stopped.
"""

import argparse
import ast
import collections
import contextlib
import io
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import history_oracle as oracle
from measure import header, required, row

from kpatch.cli.main import main as kpatch_main
from kpatch.errors import KpatchError
from kpatch.recipe import reader
from kpatch.recorder.carrying import applied_to
from kpatch.recorder.layout import module_name
from kpatch.recorder.modules import replay
from kpatch.rewrite.resolver import Resolver
from kpatch.sources.git import Repository

PLACES = {
    "parent": "its parent",
    "formatted": "its parent after `ruff format --line-length 120`",
    "itself": "the commit itself, as `not-needed`",
    "base": "the base",
}
COLUMNS = ("changes", "git apply", "patch", "git cherry-pick", "recipe", "rebased", oracle.WRONG)


class Change(NamedTuple):
    commit: str
    path: str
    before: bytes
    after: bytes
    at_base: bytes

    @property
    def name(self):
        return f"{self.commit[:10]} {self.path}"


def run(*command, given=b"", folder=None):
    return subprocess.run(command, input=given, cwd=folder, capture_output=True, check=False)


def python_files(repository, commit, kind):
    """Those of aiter's that a commit adds (A) or modifies (M)."""
    options = ("--name-only", "--no-renames", f"--diff-filter={kind}")
    return repository.run("diff", *options, f"{commit}^", commit, "--", "aiter/*.py").splitlines()


def changes_in(repository, base, tip):
    fork = repository.run("merge-base", base, tip).strip()
    present = set(repository.run("ls-tree", "-r", "--name-only", base, "aiter").splitlines())
    for commit in repository.run("rev-list", "--first-parent", "--reverse", f"{fork}..{tip}").split():
        for path in python_files(repository, commit, "M"):
            if path in present:
                versions = [repository.content(f"{revision}:{path}") for revision in (f"{commit}^", commit, base)]
                change = Change(commit, path, *versions)
                if change.before not in (change.after, change.at_base):
                    yield change


def files_needed(repository, change):
    """The change's file, and those in which the same commit adds what it imports. Without them it works nowhere."""
    commit = change.commit
    modified = python_files(repository, commit, "M")
    before = {path: repository.content(f"{commit}^:{path}") for path in modified}
    before.update(dict.fromkeys(python_files(repository, commit, "A")))
    needed = [change.path]
    for path in needed:
        new_imports = imports_of(repository.content(f"{commit}:{path}"), path) - imports_of(before[path] or b"", path)
        for other in before:
            if other not in needed and any(supplies(other, before[other], dotted) for dotted in new_imports):
                needed.append(other)
    return needed


def imports_of(content, path):
    """The full dotted names."""
    found = set()
    for node in ast.walk(ast.parse(content)):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[: -node.level] if node.level else []
            module = ".".join(filter(None, [*package, node.module]))
            found.update(f"{module}.{alias.name}" for alias in node.names)
    return found


def supplies(path, content_before, dotted):
    """Whether an import needs a file that is new, or a name that the file did not have."""
    module = module_name(path)
    if content_before is None:
        return f"{dotted}.".startswith(f"{module}.")
    owner, _, name = dotted.rpartition(".")
    return owner == module and name.encode() not in re.findall(rb"\w+", content_before)


def applies_with(command, diff, path, content):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, path)
        file.parent.mkdir(parents=True)
        file.write_bytes(content)
        return run(*command, given=diff, folder=folder).returncode == 0


def cherry_picked(change, content):
    """The file after `git cherry-pick` of this one change, or None on a conflict."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "module.py")

        def git(*arguments):
            return run("git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments, folder=folder)

        def commit(text):
            file.write_bytes(text)
            git("add", ".")
            git("commit", "--allow-empty", "-m", "version")

        git("init", "--template=")
        commit(change.before)
        commit(change.after)
        git("tag", "change")
        git("checkout", "HEAD^")
        commit(content)
        if git("cherry-pick", "--no-commit", "change").returncode != 0:
            return None
        return file.read_bytes()


class Trial:
    """One change, at each place."""

    def __init__(self, change, repository, folder):
        self.change = change
        self.repository = repository
        self.recipe = Path(folder, "recorded.toml")
        self.diff = repository.run("diff", f"{change.commit}^", change.commit, "--", change.path).encode()
        self.counts = collections.Counter({"base/changes": 1})
        self.remarks = []
        self.files = files_needed(repository, change)
        source = ("--source", repository.path, "--commit", change.commit)
        self.is_recorded = self.kpatch("record", *source, "-o", self.recipe, "--only", *self.files)
        self.counts["layout only"] = self.is_recorded and not self.recipe.exists()

    def kpatch(self, command, *arguments):
        """Whether the command succeeds. It runs in this process, so its time is without Python's start."""
        output = io.StringIO()
        began = time.process_time()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            status = kpatch_main([command, *map(str, arguments)])
        self.counts[f"{command} seconds"] += time.process_time() - began
        if status != 0:
            self.remarks.append(f"{command}: {' '.join(output.getvalue().split())[:400]}")
        return status == 0

    def own_patch(self):
        """The recipe's patch of the change's file; None if only layout has changed."""
        if self.recipe.exists():
            for patch in reader.load(str(self.recipe)).patches:
                if patch.module == module_name(self.change.path):
                    return patch
        return None

    def try_peers(self, place, content):
        picked = cherry_picked(self.change, content)
        self.counts[f"{place}/git apply"] += applies_with(["git", "apply"], self.diff, self.change.path, content)
        self.counts[f"{place}/patch"] += applies_with(["patch", "-p1", "--force"], self.diff, self.change.path, content)
        self.counts[f"{place}/git cherry-pick"] += picked is not None
        return picked

    def on_own_commit(self):
        change = self.change
        self.counts.update(f"{place}/changes" for place in ("parent", "formatted", "itself"))
        formatter = (sys.executable, "-m", "ruff", "format", "--isolated", "--line-length", "120", "-")
        parents = {"parent": change.before, "formatted": run(*formatter, given=change.before).stdout}
        for place, content in parents.items():
            self.try_peers(place, content)
        if not self.is_recorded:
            return
        patch = self.own_patch()
        wanted = oracle.syntax(change.after, ignore_docstring_spacing=True)
        for place, content in parents.items():
            try:
                result = replay([patch], change.path, content) if patch else content
            except KpatchError as error:
                self.remarks.append(f"does not apply to {place}: {error}")
                continue
            is_right = oracle.syntax(result or content, ignore_docstring_spacing=True) == wanted
            self.counts[f"{place}/{'recipe' if is_right else oracle.WRONG}"] += 1
        self.counts["itself/recipe"] += patch is None or replay([patch], change.path, change.after) is None

    def on_base(self, base):
        change = self.change
        picked = self.try_peers("base", change.at_base)
        if not self.is_recorded:
            return
        result = change.at_base
        fits_as_it_is = True
        if self.recipe.exists():
            as_recorded = self.recipe.read_bytes()
            if not self.kpatch("rebase", self.recipe, "--repo", self.repository.path, "--to", base):
                return
            fits_as_it_is = self.recipe.read_bytes() == as_recorded
        tree = self.repository.revision(base)
        patch = self.own_patch()
        if applied := patch and applied_to(Resolver(tree), patch, ""):
            if applied.path != change.path:
                self.remarks.append(f"it has followed the code to {applied.path}")
            else:
                result = applied.text.encode()
        verdict, reason = oracle.judge(change.before, change.after, change.at_base, result, picked)
        self.counts[f"base/{verdict}"] += 1
        if reason:
            self.remarks.append(f"{verdict}: {reason}")
        if verdict != oracle.WRONG:
            self.counts.update({"base/rebased": 1, "base/recipe": fits_as_it_is, "with others": len(self.files) > 1})


def report(total):
    header("Applied to", *COLUMNS)
    for place, label in PLACES.items():
        cells = [total.get(f"{place}/{column}", "") for column in COLUMNS[:-1]]
        row(label, *cells, total[f"{place}/{oracle.WRONG}"])
    print()
    for verdict in (oracle.SAME_AS_GIT, oracle.SAME_EDIT, oracle.UNCONFIRMED):
        print(f"{verdict}: {total[f'base/{verdict}']}")
    print(f"{total['with others']} of the rebased recipes hold more files than one")
    print(f"{total['layout only']} change only comments or layout")
    for command in ("record", "rebase"):
        print(f"{command} takes {total[f'{command} seconds'] / total['base/changes']:.2f} s of CPU a change")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base", nargs="?", default="v0.1.18")
    parser.add_argument("tip", nargs="?", default="v0.1.20")
    parser.add_argument("--every", type=int, default=4, help="the step of the sample; 1 takes all changes")
    parser.add_argument("--log", type=Path, help="keep the results in this file, and skip those that it has")
    options = parser.parse_args()
    results = {}
    if options.log and options.log.exists():
        for entry in map(json.loads, options.log.read_text().splitlines()):
            results[entry["change"]] = entry
    with Repository(required("KPATCH_AITER_REPO", "a git clone of aiter, with its tags")) as repository:
        for number, change in enumerate(changes_in(repository, options.base, options.tip)):
            if change.name in results:
                continue
            with tempfile.TemporaryDirectory() as folder:
                trial = Trial(change, repository, folder)
                if number % options.every == 0:
                    trial.on_own_commit()
                trial.on_base(options.base)
            results[change.name] = {"change": change.name, "counts": trial.counts, "remarks": trial.remarks}
            for remark in trial.remarks:
                print(f"{change.name}: {remark}", flush=True)
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(results[change.name]), file=log)
    total = collections.Counter()
    for entry in results.values():
        total.update(entry["counts"])
    report(total)


if __name__ == "__main__":
    main()
