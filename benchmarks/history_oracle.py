"""Judges whether a change has been carried to another version of its file. It shares no code with kpatch."""

import ast
import collections
import itertools
import json
import subprocess
import sys

SAME_AS_GIT, SAME_EDIT, UNCONFIRMED, WRONG = "same as git", "same edit", "unconfirmed", "wrong"

IMPORTS = (ast.Import, ast.ImportFrom)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
IGNORED_FIELDS = ("annotation", "returns", "ctx", "kind")


def judge(before, after, target, result, picked):
    """A verdict and its reason. `picked` is the target after `git cherry-pick`, or None if that has a conflict."""
    if undefined := new_undefined_names(result, target):
        return WRONG, f"it leaves undefined: {undefined}"
    if picked is not None:
        if syntax(result) == syntax(picked):
            return SAME_AS_GIT, ""
        differs_only_in_imports = syntax(result, ignore_imports=True) == syntax(picked, ignore_imports=True)
        if differs_only_in_imports and new_undefined_names(picked, target):
            return SAME_AS_GIT, ""
        return WRONG, "it differs from git's result"
    if difference := difference_between_edits(*map(lines_by_function, (before, after, target, result))):
        return UNCONFIRMED, difference
    return SAME_EDIT, ""


def syntax(content, ignore_docstring_spacing=False, ignore_imports=False):
    tree = ast.parse(content)
    if ignore_imports:
        tree.body = [node for node in tree.body if not isinstance(node, IMPORTS)]
    if ignore_docstring_spacing:
        for node in filter(is_docstring, ast.walk(tree)):
            node.value.value = " ".join(node.value.value.split())
    return ast.dump(tree)


def is_docstring(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def new_undefined_names(content, original):
    found = undefined_names(content)
    if found and b"from __future__ import annotations" in content:  # Then Python evaluates no annotation.
        found = undefined_names(without_annotations(content))
    return found and found - undefined_names(original)


def without_annotations(content):
    tree = ast.parse(content)
    for node, field in itertools.product(ast.walk(tree), ("annotation", "returns")):
        if getattr(node, field, None):
            setattr(node, field, ast.Constant(None))
    return ast.unparse(tree).encode()


def undefined_names(content):
    command = (sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821", "--output-format", "json", "-")
    findings = json.loads(subprocess.run(command, input=content, capture_output=True, check=False).stdout)
    return {finding["message"] for finding in findings}


def difference_between_edits(before, after, target, result):
    """Each function must gain and lose the same words as in the commit, and have its new lines in the same order."""
    for name in sorted({*before, *after, *target, *result}):
        mismatch = gains(target[name], result[name])
        mismatch.subtract(gains(before[name], after[name]))
        if surplus := {word: count for word, count in mismatch.items() if count}:
            return f"{name or 'the top level'} differs by {surplus}"
        if name and not keeps_order(before[name], after[name], result[name]):
            return f"{name} has a new line in another place"
    return None


def gains(old_lines, new_lines):
    """A word that is lost counts below zero."""
    words = collections.Counter(itertools.chain(*new_lines))
    words.subtract(itertools.chain(*old_lines))
    return words


def keeps_order(before, after, result):
    """Only lines that both have just once can be told apart. A new one must stay on its side of each neighbour."""
    in_after, in_result = collections.Counter(after), collections.Counter(result)
    shared = [line for line in after if in_after[line] == in_result[line] == 1]
    old_lines = set(before)
    positions = {line: position for position, line in enumerate(result)}
    for one, following in itertools.pairwise(shared):
        has_new_line = not {one, following} <= old_lines
        if has_new_line and positions[one] > positions[following]:
            return False
    return True


def lines_by_function(content):
    """Each statement or header as its words, under the outermost def that holds it. No imports or docstrings."""
    found = collections.defaultdict(list)

    def visit(node, classes, function):
        if isinstance(node, IMPORTS) or is_docstring(node):
            return
        if isinstance(node, FUNCTIONS) and not function:
            function = ".".join([*classes, node.name])
        if isinstance(node, ast.ClassDef):
            classes = [*classes, node.name]
        found[function].append(tuple(words_of(node, is_statement=True)))
        for field in BLOCKS:
            for child in getattr(node, field, ()):
                visit(child, classes, function)

    for statement in ast.parse(content).body:
        visit(statement, [], "")
    return found


def words_of(node, is_statement=False):
    """The kinds of syntax, the operators, the names and the constants, without blocks and annotations."""
    yield type(node).__name__
    for field, value in ast.iter_fields(node):
        if field in IGNORED_FIELDS or (is_statement and field in BLOCKS):
            continue
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, ast.AST):
                yield from words_of(item)
            elif item is not None or isinstance(node, ast.Constant):
                yield repr(item)
