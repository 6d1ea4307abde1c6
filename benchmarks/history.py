"""Records each change to a Python file in aiter's history, and carries it elsewhere beside git and GNU `patch`.

    KPATCH_AITER_REPO=/path/to/aiter python benchmarks/history.py [BASE TIP] [--base-only] [--log FILE]

The changes are those on the first-parent line from the merge base of BASE and TIP up to TIP, to files that BASE has.
With --log each result is appended to a file, and a second run goes on where the first has stopped.
"""

import argparse
import ast
import collections
import gc
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measure import header, required, row

from kpatch.errors import KpatchError
from kpatch.recipe import reader, writer
from kpatch.recipe.model import Patch, Recipe
from kpatch.recorder.carrying import applied_to, resolver_for
from kpatch.recorder.layout import module_name
from kpatch.recorder.modules import record_module, replay
from kpatch.recorder.rebase import rebase
from kpatch.rewrite import soundness
from kpatch.rewrite.source import read_source
from kpatch.sources.git import Repository, Revision

PLACES = {
    "parent": "its parent",
    "formatted": "its parent after `ruff format --line-length 120`",
    "base": "the base, where the file differs",
    "itself": "the commit itself, as `not-needed`",
}
COLUMNS = ("changes", "git apply", "patch", "git cherry-pick", "recipe", "rebased", "wrong")
IMPORTS = (ast.Import, ast.ImportFrom)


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


def changes_in(repository, base, tip):
    fork = repository.run("merge-base", base, tip).strip()
    present = set(repository.run("ls-tree", "-r", "--name-only", base, "aiter").splitlines())
    for commit in repository.run("rev-list", "--first-parent", "--reverse", f"{fork}..{tip}").split():
        paths = repository.run("diff", "--name-only", "--no-renames", "--diff-filter=M", f"{commit}^", commit)
        for path in paths.splitlines():
            if path.endswith(".py") and path in present:
                versions = [repository.content(f"{revision}:{path}") for revision in (f"{commit}^", commit, base)]
                change = Change(commit, path, *versions)
                if change.before != change.after:  # Not just its mode
                    yield change


# The peers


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

        git("init")
        commit(change.before)
        commit(change.after)
        git("tag", "change")
        git("checkout", "HEAD^")
        commit(content)
        return file.read_bytes() if git("cherry-pick", "--no-commit", "change").returncode == 0 else None


# The oracle, which shares no code with kpatch


def syntax(content, ignore_docstring_spacing=False, ignore_imports=False):
    tree = ast.parse(content)
    if ignore_imports:
        tree.body = [node for node in tree.body if not isinstance(node, IMPORTS)]
    for node in ast.walk(tree) if ignore_docstring_spacing else ():
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            node.value.value = " ".join(node.value.value.split())
    return ast.dump(tree)


def functions(statements, prefix=""):
    found = collections.defaultdict(str)
    for node in statements:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            found[prefix + node.name] += ast.dump(node)
        else:
            inner_prefix = f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix
            inner = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
            for name, code in functions(inner, inner_prefix).items():
                found[name] += code
    return found


def changed_functions(before, after):
    old, new = functions(ast.parse(before).body), functions(ast.parse(after).body)
    return {name for name in [*old, *new] if old.get(name) != new.get(name)}


def undefined_names(content):
    command = (sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821", "--output-format", "json", "-")
    return {finding["message"] for finding in json.loads(run(*command, given=content).stdout)}


def is_right_at_base(change, result, picked):
    if picked is None:
        return changed_functions(change.at_base, result) <= changed_functions(change.before, change.after)
    if syntax(result) == syntax(picked):
        return True
    git_lost_an_import = undefined_names(picked) - undefined_names(change.at_base)
    return bool(git_lost_an_import) and syntax(result, ignore_imports=True) == syntax(picked, ignore_imports=True)


# kpatch


def replayed(patches, path, content):
    """The result, which has passed the same checks as in `apply`; None if it is refused or not needed."""
    try:
        text = replay(patches, path, content) if patches else content.decode()
        if text is not None:
            soundness.check(read_source(content.decode(), path), text, path)
    except KpatchError:
        return None
    return text


class Trial:
    """One change, at each place."""

    def __init__(self, change, repository, base):
        self.change, self.repository, self.base = change, repository, base
        self.diff = repository.run("diff", f"{change.commit}^", change.commit, "--", change.path).encode()
        self.counts = collections.Counter()
        self.remarks = []
        self.text = self.patches = None

    def record(self):
        change = self.change
        began = time.process_time()
        try:
            patches = record_module(module_name(change.path), change.path, change.before, change.after)
        except KpatchError as error:
            self.remarks.append(str(error))
            return
        parent = self.repository.commit(f"{change.commit}^")
        self.text = writer.dumps(Recipe(revision=parent, patches=tuple(patches))) if patches else ""
        self.patches = reader.parse(self.text.encode(), "recorded.toml").patches if patches else ()
        self.counts.update({"recorded": 1, "recording seconds": time.process_time() - began})
        self.counts.update({"recipe bytes": len(self.text), "diff bytes": len(self.diff), "layout only": not patches})

    def try_peers(self, place, content):
        picked = cherry_picked(self.change, content)
        self.counts[f"{place}/changes"] += 1
        self.counts[f"{place}/git apply"] += applies_with(["git", "apply"], self.diff, self.change.path, content)
        self.counts[f"{place}/patch"] += applies_with(["patch", "-p1", "--force"], self.diff, self.change.path, content)
        self.counts[f"{place}/git cherry-pick"] += picked is not None
        return picked

    def judge(self, place, is_right, *columns):
        for column in columns if is_right else ["wrong"]:
            self.counts[f"{place}/{column}"] += 1
        if not is_right:
            self.remarks.append(f"WRONG at {place}")

    def at_parent(self):
        change = self.change
        formatter = (sys.executable, "-m", "ruff", "format", "--isolated", "--line-length", "120", "-")
        for place, content in (("parent", change.before), ("formatted", run(*formatter, given=change.before).stdout)):
            self.try_peers(place, content)
            result = None if self.patches is None else replayed(self.patches, change.path, content)
            if result is None:
                self.remarks.append(f"does not apply to {place}")
            else:
                is_formatted = place == "formatted"
                self.judge(place, syntax(result, is_formatted) == syntax(change.after, is_formatted), "recipe")
        self.counts["itself/changes"] += 1
        if self.patches is not None:
            self.counts["itself/recipe"] += not self.patches or replay(self.patches, change.path, change.after) is None

    def new_modules(self):
        """The modules that the same commit adds and that the change imports, as `record --commit` would hold them."""
        commit = self.change.commit
        added = self.repository.run("diff", "--name-only", "--no-renames", "--diff-filter=A", f"{commit}^", commit)
        imports = [node for node in ast.walk(ast.parse(self.change.after)) if isinstance(node, IMPORTS)]
        words = set(re.findall(r"\w+", " ".join(map(ast.unparse, imports))))
        for path in added.splitlines():
            module = module_name(path)
            if module and module.startswith("aiter.") and module.rpartition(".")[2] in words:
                code = self.repository.content(f"{commit}:{path}").decode()
                patch = Patch(module, create=code, package=path.endswith("__init__.py"))
                yield writer.section(writer.as_table(patch), ("patch",))

    def at_base(self):
        change = self.change
        picked = self.try_peers("base", change.at_base)
        if self.patches is None:
            return
        if not self.patches:
            self.judge("base", is_right_at_base(change, change.at_base, picked), "recipe", "rebased")
            return
        text = self.text + "".join(self.new_modules())
        began = time.process_time()
        with tempfile.NamedTemporaryFile(suffix=".toml") as file:
            Path(file.name).write_text(text)
            try:
                rebased = rebase(file.name, self.repository, None, self.base)
            except KpatchError as error:
                self.remarks.append(f"refused at base: {' '.join(str(error).split())[:300]}")
                return
            finally:
                self.counts["rebasing seconds"] += time.process_time() - began
        patch = reader.parse(rebased.content, "rebased.toml").patches[0]
        applied = applied_to(resolver_for(Revision(self.repository, self.repository.commit(self.base))), patch, "")
        self.counts["missing imports"] += bool(rebased.missing_imports)
        self.counts["absorbed"] += applied is None
        is_right = applied is None or applied.path == change.path
        is_right = is_right and is_right_at_base(change, applied.text if applied else change.at_base, picked)
        needed_no_rebase = rebased.content == text.encode()
        self.judge("base", is_right, *(["recipe", "rebased"] if needed_no_rebase else ["rebased"]))


def report(total):
    header("applied to", *COLUMNS)
    for place, label in PLACES.items():
        if total[f"{place}/changes"]:
            row(label, *(total.get(f"{place}/{column}", "") for column in COLUMNS[:-1]), total[f"{place}/wrong"])
    print(f"\n{total['layout only']} change only comments or layout; the base has {total['absorbed']} already")
    print(f"{total['missing imports']} of the rebased import what the base lacks, so the command refuses them")
    print(f"recording takes {total['recording seconds'] / total['recorded']:.2f} s of CPU a change")
    print(f"rebasing takes {total['rebasing seconds'] / max(total['base/changes'], 1):.2f} s")
    print(f"the recipes are {total['recipe bytes'] / total['diff bytes']:.0%} of the size of the diffs")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base", nargs="?", default="v0.1.18")
    parser.add_argument("tip", nargs="?", default="v0.1.20")
    parser.add_argument("--base-only", action="store_true", help="measure only the row for the base")
    parser.add_argument("--log", type=Path, help="keep the results in this file, and skip those that it has")
    options = parser.parse_args()
    gc.set_threshold(50_000)  # As the command line does
    results = {}
    if options.log and options.log.exists():
        results = {entry["change"]: entry for entry in map(json.loads, options.log.read_text().splitlines())}
    with Repository(required("KPATCH_AITER_REPO", "a git clone of aiter, with its tags")) as repository:
        for change in changes_in(repository, options.base, options.tip):
            differs_at_base = change.at_base != change.before
            if change.name in results or (options.base_only and not differs_at_base):
                continue
            trial = Trial(change, repository, options.base)
            trial.record()
            if not options.base_only:
                trial.at_parent()
            if differs_at_base:
                trial.at_base()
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
