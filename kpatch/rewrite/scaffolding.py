"""The code that a rendering adds to a module. It runs without kpatch too, as it must after `git apply`."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Sequence

from kpatch.recipe import catalog
from kpatch.rewrite import traced
from kpatch.rewrite.difference import Function, parameters_of
from kpatch.rewrite.lines import RenderedLine, new_lines
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.rendered import PREFIX, GuardFunction
from kpatch.rewrite.source import Source, parse

_GUARD_DECORATOR = '''\
def _kpatch_guard(test):
    """A guard that raises does not hold. Where kpatch applies the patch, it also counts the choices."""

    def holds(*arguments):
        try:
            if test(*arguments):
                return True
        except Exception:
            pass
        return False

    holds.__prepare_scriptable__ = lambda: test  # TorchScript has no `try`.
    guard = holds
    for finder in __import__("sys").meta_path:
        if hasattr(finder, "kpatch_counted"):
            guard = finder.kpatch_counted(test, guard)
    return guard'''

_OWN_NAMES = ("guard", "original", "choose", "load", "version", "versions", "args", "kwargs")
_HOMES = {"architecture": "gpu", "route": "routing", "wrap": "routing"}
_HOMES |= dict.fromkeys(("is_launched", "launch", "split_cache"), "launches")


def name_of(patch: SourcePatch) -> str:
    """Its recipe's name, fit for a comment."""
    return re.sub(r"[^\w.-]", "_", catalog.name_of(patch.recipe), flags=re.ASCII) or "patch"


class Scaffolding:
    """Collects the definitions that go to the top of one file."""

    def __init__(self, source: Source, support: str) -> None:
        self._source = source
        self._support = support
        self._definitions: list[list[RenderedLine]] = []
        self._taken = {f"{PREFIX}{name}" for name in (*_OWN_NAMES, *_HOMES)} | {*traced.HELPERS}
        self._imports: dict[str, str] = {}
        self._helpers: set[str] = set()
        self.guards: list[GuardFunction] = []

    @property
    def support_modules(self) -> list[str]:
        return list(dict.fromkeys(self._imports.values()))

    def lines(self) -> list[RenderedLine]:
        imports = [f"from {module} import {name} as {PREFIX}{name}" for name, module in sorted(self._imports.items())]
        blocks = []
        if imports:
            blocks.append(self._lines("\n".join(imports)))
        if self.guards:
            blocks.append(self._lines(_GUARD_DECORATOR))
        blocks += [self._lines(code) for name, code in traced.HELPERS.items() if name in self._helpers]
        lines = []
        for block in [*blocks, *self._definitions]:
            lines += [*block, *self._lines("\n")]
        return lines

    def support(self, name: str) -> str:
        """What the file calls one of kpatch's own functions."""
        self._imports[name] = f"{self._support}.{_HOMES[name]}"
        return PREFIX + name

    def test(self, when: str | None, function: Function) -> str:
        """A guard's expression as the file must spell it."""
        tree = parse(when or "True")
        for node in ast.walk(tree):
            callee = node.func if isinstance(node, ast.Call) else None
            if isinstance(callee, ast.Name) and callee.id == "arch" and "arch" not in parameters_of(function):
                callee.id = self.support("architecture")
        return ast.unparse(tree)

    def guard(self, patch: SourcePatch, function: Function) -> str:
        """A call that says whether a patch holds, for the body of its function."""
        test = _mangled(self.test(patch.when, function), patch.function or "")
        if patch.launch:
            is_launched = f"{self.support('is_launched')}({patch.key!r})"
            test = f"({test}) and {is_launched}" if patch.when else is_launched
        return self._guard_function(patch, test, function, is_counted=True)

    def _guard_function(self, patch: SourcePatch, test: str, function: Function, is_counted: bool) -> str:
        used = {node.id for node in ast.walk(parse(test)) if isinstance(node, ast.Name)}
        parameters = [parameter for name, parameter in parameters_of(function).items() if name in used]
        name = self._new_name(name_of(patch))
        names = tuple(parameter.arg for parameter in parameters)
        self.guards.append(GuardFunction(name, patch.key, names, test, is_counted))
        header = f"def {name}({', '.join(map(_annotated, parameters))}):"
        decorators = "@_kpatch_guard"
        if careful_test := traced.careful(test):
            twin = self._new_name(f"{name_of(patch)}_traced")
            self._definitions.append(self._lines(f"def {twin}({', '.join(names)}):\n    return {careful_test}"))
            decorators += f"\n@_kpatch_traced_as({twin})"
            self._helpers.update(re.findall(r"\w+", f"{decorators} {careful_test}"))
        self._definitions.append(self._lines(f"{decorators}\n{header}\n    return {test}"))
        return f"{name}({', '.join(names)})"

    def wrapping(self, patch: SourcePatch, function: Function) -> str:
        """A decorator that hands the calls inside a patch's guard to its wrapper."""
        assert patch.wrapper
        choose = _choose(function, [self.guard(patch, function)])
        load = f"def _kpatch_load():\n    from {patch.wrapper.module} import {patch.wrapper.name}\n"
        load += f"\n    return {patch.wrapper.name}"
        result = f"{self.support('wrap')}(_kpatch_original, _kpatch_choose, _kpatch_load)"
        return self._decorator(f"{name_of(patch)}_wrapper", self._body(choose, load), result)

    def launching(self, patches: Sequence[SourcePatch], function: Function) -> str:
        """A decorator that tells the functions below a launch which of its guards hold."""
        calls = []
        for patch in patches:
            assert patch.launch
            test = _mangled(self.test(patch.launch.when, function), patch.launch.place.name)
            calls.append(self._guard_function(patch, test, function, is_counted=False))
        keys = [patch.key for patch in patches]
        result = f"{self.support('launch')}(_kpatch_original, _kpatch_choose, {keys!r})"
        return self._decorator(f"{function.name}_launch", self._body(_choose(function, calls)), result)

    def routing(
        self,
        patches: Sequence[SourcePatch],
        function: Function,
        versions: dict[tuple[bool, ...], list[RenderedLine]],
        same_defaults: list[str],
    ) -> str:
        """A decorator that sends each call to the version with the patches that hold. Each is a def for its body."""
        choose = _choose(function, [self.guard(patch, function) for patch in patches])
        body = self._body(choose, "_kpatch_versions = {}")
        name = function.name if patches[0].kernel_decorators else "_kpatch_version"
        for holding, lines in versions.items():
            body += [*lines, *self._lines(""), *self._body(f"_kpatch_versions[{holding!r}] = {name}")]
        route = self.support("route")
        result = f"{route}(_kpatch_original, _kpatch_choose, _kpatch_versions, {same_defaults!r})"
        return self._decorator(f"{function.name}_versions", body, result)

    def _decorator(self, stem: str, body: list[RenderedLine], result: str) -> str:
        name = self._new_name(stem)
        self._definitions.append(
            [*self._lines(f"def {name}(_kpatch_original):"), *body, *self._lines(f"    return {result}")]
        )
        return name

    def _body(self, *blocks: str) -> list[RenderedLine]:
        return [line for block in blocks for line in new_lines(f"{block}\n", self._source.indent_unit, self._source)]

    def _lines(self, code: str) -> list[RenderedLine]:
        return new_lines(code, "", self._source)

    def _new_name(self, stem: str) -> str:
        name = first = PREFIX + re.sub(r"\W", "_", stem)
        number = len(self.guards) + 1
        while name in self._taken:
            name = f"{first}_{number}"
            number += 1
        self._taken.add(name)
        return name


def _mangled(test: str, method: str) -> str:
    """A guard stands outside its method's class, where Python does not rename an attribute such as `self.__mode`."""
    *classes, _ = method.split(".")
    tree = parse(test)
    for node in ast.walk(tree):
        if classes and isinstance(node, ast.Attribute) and re.fullmatch(r"__\w+(?<!__)", node.attr):
            node.attr = f"_{classes[-1].lstrip('_')}{node.attr}"
    return ast.unparse(tree)


def _annotated(parameter: ast.arg) -> str:
    """TorchScript needs the type. It is quoted, because its names are not defined yet at the top of the file."""
    annotation = parameter.annotation
    if annotation is None:
        return parameter.arg
    if isinstance(annotation, ast.Constant):
        return f"{parameter.arg}: {annotation.value!r}"
    return f"{parameter.arg}: {ast.unparse(annotation)!r}"


def _choose(function: Function, calls: Sequence[str]) -> str:
    """A def with the function's parameters that says which guards hold. It gets its defaults when it is used."""
    spec = copy.deepcopy(function.args)
    spec.defaults = []
    spec.kw_defaults = [None] * len(spec.kwonlyargs)
    # The catch-alls take what only a patched version accepts, and a kernel launch's own options.
    spec.vararg = spec.vararg or ast.arg("_kpatch_args")
    spec.kwarg = spec.kwarg or ast.arg("_kpatch_kwargs")
    for node in ast.walk(spec):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"def _kpatch_choose({ast.unparse(spec)}):\n    return ({', '.join(calls)},)"
