"""Refuses a rewrite that is not Python, leaves a name undefined, or breaks a call to a def in the same file.

Only what is new counts: upstream has undefined names of its own.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import re
import warnings
from collections import ChainMap
from collections.abc import Collection, Iterator, MutableMapping
from typing import NamedTuple

from pyflakes import checker, messages

from kpatch.errors import DriftError, closest
from kpatch.rewrite import difference
from kpatch.rewrite.abridging import abridged
from kpatch.rewrite.difference import SCOPES, Function
from kpatch.rewrite.source import Source, deep_recursion, one_line

_IMPLICIT = ("__path__", "__cached__", "__conditional_annotations__")
_UNDEFINED = (messages.UndefinedName, messages.UndefinedLocal, messages.ImportStarUsage)
_TRANSPARENT_DECORATOR = re.compile(r"(\w+\.)?(cache|lru_cache|contextmanager)\b")

Bindings = MutableMapping[str, ast.AST | None]


class Problem(NamedTuple):
    name: str
    complaint: str
    line: int
    is_local: bool = False


def check(old: Source, text: str, where: str, unchecked: Collection[str] = ()) -> Source:
    """The new text, abridged. Raises DriftError for its first new problem."""
    new, problems = _examined(old, text, where, unchecked)
    if problems:
        raise DriftError(f"{where}: after the change, {_described(problems[0], new)}")
    return new


def new_problems(old: Source, text: str, where: str, unchecked: Collection[str] = ()) -> list[Problem]:
    _, problems = _examined(old, text, where, unchecked)
    return problems


def not_python(error: SyntaxError, where: str) -> DriftError:
    return DriftError(f"{where}: the result is not valid Python: {error.msg}\n  at  {(error.text or '').strip()}")


def _examined(old: Source, text: str, where: str, unchecked: Collection[str]) -> tuple[Source, list[Problem]]:
    """Most edits are sound, which the abridged text is enough to show. Only the whole can show a fault."""
    with contextlib.suppress(SyntaxError):
        new, names = abridged(old, text)
        if not any(problem.name in names for problem in _suspects(old, new, names, unchecked)):
            return new, []
    try:
        new = Source(text, old.name)
        suspects = _suspects(old, new, None, unchecked)
    except SyntaxError as error:
        raise not_python(error, where) from None
    return new, [problem for problem in suspects if problem.complaint not in _complaints_about(old.text)]


def _suspects(old: Source, new: Source, names: Collection[str] | None, unchecked: Collection[str]) -> list[Problem]:
    """In the order of the text. Raises SyntaxError."""
    with warnings.catch_warnings():  # The compiler finds what the parser lets pass, like a stray `break`.
        warnings.simplefilter("ignore")
        compile(new.parsed_text, "<patched>", "exec", dont_inherit=True)
    was_bound = difference.top_level_of(old)
    problems = list(_undefined_names(new, names))
    if "*" in was_bound:  # Any other name may come from a star import.
        problems = [problem for problem in problems if problem.name in was_bound or problem.is_local]
    problems += _misfits(new.tree, difference.top_level_of(new))
    problems.sort(key=lambda problem: problem.line)
    return [problem for problem in problems if problem.name not in unchecked]


@functools.lru_cache(maxsize=4)
def _complaints_about(text: str) -> set[str]:
    """Without their places, since a fault may have moved."""
    source = Source(text)  # pyflakes writes on a tree, and so gets one of its own.
    problems = [*_undefined_names(source, None), *_misfits(source.tree, difference.top_level_of(source))]
    return {problem.complaint for problem in problems}


class _NameChecker(checker.Checker):
    """Passes over the annotations that Python never evaluates."""

    def handleAnnotation(self, annotation: ast.expr | None, node: ast.AST) -> None:
        if not self.annotationsFutureEnabled and not isinstance(annotation, ast.Constant):
            self.handleNode(annotation, node)


def _undefined_names(source: Source, names: Collection[str] | None) -> Iterator[Problem]:
    """Among some names, or among all."""
    with deep_recursion():
        reported = _NameChecker(source.tree, builtins=_IMPLICIT).messages
    for message in reported:
        if not isinstance(message, _UNDEFINED):
            continue
        name, line = message.message_args[0], message.lineno
        if names is not None and name not in names:
            continue
        functions = [each for each in _scopes_around(line, source) if isinstance(each, Function)]
        if not functions or name not in difference.bound_names(functions[-1].body):
            yield Problem(name, f"{name!r} is not defined", line)
        elif not _is_carried_round_a_loop(name, line, functions[-1]):
            yield Problem(name, f"{name!r} is read before it is assigned", line, is_local=True)


def _is_carried_round_a_loop(name: str, line: int, function: Function) -> bool:
    """pyflakes reads from top to bottom, and so misses that an earlier round may have assigned a name."""
    for loop in difference.own_nodes(function):
        is_around = isinstance(loop, (ast.For, ast.While)) and loop.lineno <= line <= (loop.end_lineno or 0)
        if isinstance(loop, ast.stmt) and is_around:
            nodes = list(difference.own_nodes(loop))
            updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
            if name in difference.bindings_among(node for node in nodes if node not in updated):
                return True
    return False


def _scopes_around(line: int, source: Source) -> list[Function | ast.ClassDef]:
    """From the outermost inwards."""
    scopes = []
    for node in difference.statements_below(source.tree):
        if isinstance(node, Function | ast.ClassDef) and node.body[0].lineno <= line <= (node.end_lineno or 0):
            scopes.append(node)
    return scopes


def _described(problem: Problem, source: Source) -> str:
    scopes = _scopes_around(problem.line, source)
    visible = list(difference.top_level_of(source))
    for scope in scopes:
        visible += difference.bindings_among(difference.own_nodes(scope))
    advice = ""
    if problem.name not in visible and (similar := closest(problem.name, visible)):
        advice = f"; did you mean {similar!r}?"
    start = source.offset(problem.line, 0)
    code = one_line(source.text[start : source.next_line_start(start)])
    place = ".".join(scope.name for scope in scopes) or "the module"
    return f"in {place}, {problem.complaint}{advice}\n  at  {source.name}:{problem.line} (patched)  {code}"


def _misfits(scope: ast.AST, visible: Bindings) -> Iterator[Problem]:
    """The calls in a scope, at any depth, that do not fit the def that they name."""
    nodes = list(difference.own_nodes(scope))
    if isinstance(scope, Function | ast.Lambda):
        visible = ChainMap(difference.bindings_among(nodes), visible)
    for node in nodes:
        if isinstance(node, SCOPES):
            yield from _misfits(node, visible)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            callee = visible.get(node.func.id)
            if isinstance(callee, Function) and (reason := _misfit(node, callee)):
                yield Problem(callee.name, f"a call does not fit {callee.name}(): {reason}", node.lineno)


def _misfit(call: ast.Call, callee: Function) -> str | None:
    if not all(_TRANSPARENT_DECORATOR.match(ast.unparse(decorator)) for decorator in callee.decorator_list):
        return None
    positional = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    keywords = {keyword.arg: keyword for keyword in call.keywords if keyword.arg}
    is_complete = len(positional) + len(keywords) == len(call.args) + len(call.keywords)
    signature = signature_of(callee)
    bind = signature.bind if is_complete else signature.bind_partial
    try:
        bind(*positional, **keywords)
    except TypeError as error:
        return str(error)
    return None


def signature_of(function: Function) -> inspect.Signature:
    """A def's signature, in which each default is its syntax tree."""
    spec, defaults = function.args, difference.default_nodes_of(function)
    by_kind = {
        inspect.Parameter.POSITIONAL_ONLY: spec.posonlyargs,
        inspect.Parameter.POSITIONAL_OR_KEYWORD: spec.args,
        inspect.Parameter.VAR_POSITIONAL: [spec.vararg] if spec.vararg else [],
        inspect.Parameter.KEYWORD_ONLY: spec.kwonlyargs,
        inspect.Parameter.VAR_KEYWORD: [spec.kwarg] if spec.kwarg else [],
    }
    parameters = []
    for kind, nodes in by_kind.items():
        for node in nodes:
            parameters.append(
                inspect.Parameter(node.arg, kind, default=defaults.get(node.arg, inspect.Parameter.empty))
            )
    return inspect.Signature(parameters)
