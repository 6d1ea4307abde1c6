"""Records each change to a Python file in aiter's history, and applies it beside `git apply` and GNU `patch`.

    KPATCH_AITER_REPO=/path/to/aiter python benchmarks/history.py [BASE TIP]

The changes are those on the first-parent line from the merge base of BASE and TIP up to TIP, to files that BASE has.
"""

from __future__ import annotations

import argparse
import ast
import collections
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kpatch.errors import KpatchError
from kpatch.recipe import reader, writer
from kpatch.recipe.model import Recipe
from kpatch.recorder.modules import record_module, replay
from kpatch.rewrite import soundness
from kpatch.rewrite.difference import functions_of
from kpatch.rewrite.source import Source, read_source

REPO = os.environ.get("KPATCH_AITER_REPO", "")
ROWS = {
    "parent": "its parent: the same AST as the commit's",
    "formatted": "its parent after `ruff format --line-length 120`",
    "base": "BASE, where the file differs there",
    "itself": "the commit itself: unchanged, as `not-needed`",
}


def run(*command, given=b"", folder=None):
    return subprocess.run(command, input=given, cwd=folder, capture_output=True, check=False)


def git(*arguments):
    return run("git", "-C", REPO, *arguments).stdout


def changes(base, tip):
    fork = git("merge-base", base, tip).decode().strip()
    present = set(git("ls-tree", "-r", "--name-only", base, "aiter").decode().splitlines())
    for commit in git("rev-list", "--first-parent", "--reverse", f"{fork}..{tip}").decode().split():
        for line in git("diff", "--raw", "--no-renames", "--diff-filter=M", f"{commit}^", commit).decode().splitlines():
            _, _, before, after, _, path = line.split(maxsplit=5)
            if path.endswith(".py") and path in present and before != after:  # Not just its mode
                yield base, commit, path


def tree(content, ignore_docstring_spacing=False):
    parsed = ast.parse(content)
    for node in ast.walk(parsed) if ignore_docstring_spacing else ():
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            node.value.value = " ".join(node.value.value.split())
    return ast.dump(parsed)


def with_tool(command, diff, path, content):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, path)
        file.parent.mkdir(parents=True)
        file.write_bytes(content)
        return run(*command, given=diff, folder=folder).returncode == 0


def with_kpatch(patches, path, content):
    """The result, which has passed the same checks as in `apply`; None if it is refused or not needed."""
    try:
        text = replay(patches, path, content) if patches else content.decode()
        if text is not None:
            soundness.check(read_source(content.decode(), path), text, path)
    except KpatchError:
        return None
    return text


def merged(base, before, after):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (("base", base), ("before", before), ("after", after)):
            Path(folder, name).write_bytes(content)
        done = run("git", "merge-file", "-p", "base", "before", "after", folder=folder)
    return done.stdout if done.returncode == 0 else None


def changed_defs(before, after):
    """The outermost defs that differ, and None for anything else."""
    old, new = ({key: ast.dump(node) for key, node in functions_of(Source(text)).items()} for text in (before, after))
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def measure(change):
    base, commit, path = change
    before, after, at_base = (git("show", f"{revision}:{path}") for revision in (f"{commit}^", commit, base))
    formatted = run(
        sys.executable, "-m", "ruff", "format", "--isolated", "--line-length", "120", "-", given=before
    ).stdout
    counts, remarks = collections.Counter(), []
    diff = git("diff", f"{commit}^", commit, "--", path)
    targets = {"parent": before, "formatted": formatted, **({"base": at_base} if at_base != before else {})}
    for row, content in targets.items():
        counts[row, "all"] += 1
        counts[row, "git apply"] += with_tool(["git", "apply"], diff, path, content)
        counts[row, "patch"] += with_tool(["patch", "-p1", "--force"], diff, path, content)
    counts["itself", "all"] += 1
    began = time.perf_counter()
    try:
        patches = record_module("module", path, before, after)
        text = writer.dumps(Recipe(patches=tuple(patches))) if patches else ""
        patches = reader.parse(text.encode(), "recorded.toml").patches if patches else ()
    except KpatchError as error:
        return counts, [f"{commit[:10]} {path}: {error}"]
    counts.update(
        {
            "seconds": time.perf_counter() - began,
            "recipe bytes": len(text),
            "diff bytes": len(diff),
            "layout only": not patches,
        }
    )
    counts["itself", "kpatch"] += not patches or replay(patches, path, after) is None
    for row, content in targets.items():
        if (result := with_kpatch(patches, path, content)) is None:
            remarks += [f"{commit[:10]} {path}: does not apply to {row}"] * (row != "base")
            continue
        if row == "base":
            expected = merged(at_base, before, after)
            is_right = changed_defs(content.decode(), result) <= changed_defs(before.decode(), after.decode())
            is_right &= expected is None or tree(result) == tree(expected)
        else:
            is_right = tree(result, row == "formatted") == tree(after, row == "formatted")
        counts[row, "kpatch" if is_right else "wrong"] += 1
        remarks += [f"{commit[:10]} {path}: WRONG at {row}"] * (not is_right)
    return counts, remarks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", nargs="?", default="v0.1.14")
    parser.add_argument("tip", nargs="?", default="v0.1.16")
    options = parser.parse_args()
    if not REPO:
        return print("skipped: set KPATCH_AITER_REPO to a clone of aiter")
    total = collections.Counter()
    with multiprocessing.Pool() as pool:
        for counts, remarks in pool.imap_unordered(measure, changes(options.base, options.tip)):
            total.update(counts)
            for remark in remarks:
                print(remark, flush=True)
    columns = ("all", "git apply", "patch", "kpatch", "wrong")
    print(f"\n| applied to | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row, label in ROWS.items():
        print(
            f"| {label.replace('BASE', options.base)} | {' | '.join(str(total[row, column]) for column in columns)} |"
        )
    print(
        f"\n{total['layout only']} change only comments or layout; recording takes "
        f"{total['seconds'] / total['parent', 'all']:.2f} s a change"
    )
    print(f"the recipes are {total['recipe bytes'] / total['diff bytes']:.0%} of the size of the diffs")


if __name__ == "__main__":
    main()
