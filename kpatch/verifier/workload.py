"""Loads a workload: a file with `inputs`, `call` and, if it likes, `reference`."""

from __future__ import annotations

import difflib
import inspect
import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kpatch.errors import RecipeError, suggestion
from kpatch.process.companions import run_file
from kpatch.recipe import catalog
from kpatch.recipe.check import Case
from kpatch.verifier.observations import failure_of
from kpatch.verifier.seeding import seed_all

RESERVED_KEYS = ("seed", "expect", "sample", "extreme")
"""Keys of a case that are meant for `verify`. A workload gets one only if it has a parameter of that name."""

_TOML_VALUES = (bool, int, float, str)


@dataclass(frozen=True)
class Outline:
    """What the verifier knows of a workload, which it never imports itself."""

    parameters: frozenset[str]
    defaults: Case
    varies: dict[str, Sequence[Any]]
    guard_names: dict[str, str]

    def complete(self, case: Case) -> Case:
        return {**self.defaults, **case}


def locate(name: str, recipe: str) -> str:
    where = f"recipe {catalog.name_of(recipe)!r}, check"
    if name.endswith(".py"):
        path = os.path.join(os.path.dirname(recipe), name)
        if not os.path.isfile(path):
            raise RecipeError(f"{where}: there is no workload file {path}")
        return os.path.abspath(path)
    folder = catalog.bundled("verify")
    # The files without a hyphen are modules that the workloads import.
    known = [catalog.name_of(entry) for entry in sorted(os.listdir(folder)) if "-" in entry and entry.endswith(".py")]
    if name not in known:
        raise RecipeError(f"{where}: there is no bundled workload {name!r}{suggestion(name, known)}")
    return os.path.join(folder, f"{name}.py")


class Workload:
    def __init__(self, path: str) -> None:
        self.name = catalog.name_of(path)
        sys.path += [os.path.dirname(path), catalog.bundled("verify")]
        seed_all(0)
        self.module = run_file(path, catalog.read(path))
        for name in ("inputs", "call"):
            if not callable(getattr(self.module, name, None)):
                raise RecipeError(f"the workload {path} has no function {name}()")
        self._signature = inspect.signature(self.module.inputs)
        self.has_reference = hasattr(self.module, "reference")

    def outline(self) -> Outline:
        defaults = {}
        for name, parameter in self._signature.parameters.items():
            if isinstance(parameter.default, _TOML_VALUES) and name != "blank":
                defaults[name] = parameter.default
        guard_names = getattr(self.module, "GUARD_NAMES", {})
        if not isinstance(guard_names, dict):
            raise RecipeError(f"the workload {self.name}: GUARD_NAMES must be a dict")
        return Outline(frozenset(self._signature.parameters), defaults, self._varies(), guard_names)

    def _varies(self) -> dict[str, Sequence[Any]]:
        varies = getattr(self.module, "VARIES", {})
        example = '{"rows": range(1, 100), "mode": ["a", "b"]}'
        complaint = f"the workload {self.name}: VARIES must give each parameter its values, as in {example}"
        if not isinstance(varies, dict):
            raise RecipeError(complaint)
        for name, choices in varies.items():
            self._require_parameter(name)
            if not isinstance(choices, (range, list, tuple)) or not choices:
                raise RecipeError(complaint)
            if not isinstance(choices, range) and not all(isinstance(each, _TOML_VALUES) for each in choices):
                raise RecipeError(
                    f"the workload {self.name}: the values of {name!r} in VARIES must be ones that TOML has"
                )
        return varies

    def takes(self, name: str) -> bool:
        return name in self._signature.parameters

    def inputs(self, case: Case, blank: bool = False) -> Any:
        """With `blank`, no kernel will read the tensors, so the workload need not fill them."""
        arguments = self._arguments(case)
        if blank and self.takes("blank"):
            arguments["blank"] = True
        for name in arguments:
            self._require_parameter(name)
        seed_all(case.get("seed", 0))
        try:
            return self.module.inputs(**arguments)
        except (TypeError, ValueError) as error:
            raise RecipeError(f"the workload {self.name} cannot make the case {describe(case)}: {error}") from error

    def _arguments(self, case: Case) -> Case:
        arguments = {"seed": 0, **case}
        return {name: value for name, value in arguments.items() if name not in RESERVED_KEYS or self.takes(name)}

    def _require_parameter(self, name: str) -> None:
        """A workload that passes further options on still should not swallow a misspelt one."""
        parameters = self._signature.parameters
        if name in parameters:
            return
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        if not takes_any or difflib.get_close_matches(name.lower(), parameters, cutoff=0.8):
            raise RecipeError(f"the workload {self.name} has no parameter {name!r}{suggestion(name, parameters)}")

    def call(self, inputs: Any) -> Any:
        return _call_with(self.module.call, inputs)

    def reference(self, inputs: Any) -> Any:
        try:
            return _call_with(self.module.reference, inputs)
        except Exception as error:
            raise RecipeError(f"the workload {self.name}: reference() raised {failure_of(error).message}") from error

    def tolerance(self, case: Case) -> float | None:
        tolerance = getattr(self.module, "TOLERANCE", None)
        if callable(tolerance):
            tolerance = tolerance(**{name: value for name, value in self._arguments(case).items() if name in case})
        if tolerance is not None and not (isinstance(tolerance, (int, float)) and 0 <= tolerance < 1):
            raise RecipeError(f"the workload {self.name}: TOLERANCE must be at least 0 and below 1, not {tolerance!r}")
        return tolerance


def _call_with(function: Callable[..., Any], inputs: Any) -> Any:
    if isinstance(inputs, dict):
        return function(**inputs)
    if isinstance(inputs, tuple):
        return function(*inputs)
    return function(inputs)


def without(case: Case, *keys: str) -> Case:
    return {name: value for name, value in case.items() if name not in keys}


def describe(case: Case) -> str:
    words = []
    for name, value in case.items():
        if isinstance(value, bool):
            value = str(value).lower()
        words.append(f"{name}={value}")
    return " ".join(words) or "defaults"


def as_toml(value: object) -> str:
    """A case, or one of its values, as it is written in a recipe."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {as_toml(item)}" for name, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    if isinstance(value, (str, bool)):
        return json.dumps(value, ensure_ascii=False)
    return str(value)
