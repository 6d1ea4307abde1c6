"""Loads a workload: a file with `inputs`, `call` and, if it likes, `reference`."""

from __future__ import annotations

import inspect
import os
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

from kpatch.errors import RecipeError, suggestion
from kpatch.process.companions import run_file
from kpatch.recipe import catalog
from kpatch.verifier.protocol import Case


def locate(name: str, recipe: str) -> str:
    where = f"recipe {catalog.name_of(recipe)!r}, check"
    if name.endswith(".py"):
        path = os.path.join(os.path.dirname(recipe), name)
        if not os.path.isfile(path):
            raise RecipeError(f"{where}: there is no workload file {path}")
        return os.path.abspath(path)
    folder = catalog.bundled("verify")
    known = [catalog.name_of(entry) for entry in sorted(os.listdir(folder)) if "-" in entry and entry.endswith(".py")]
    if name not in known:
        raise RecipeError(f"{where}: there is no bundled workload {name!r}{suggestion(name, known)}")
    return os.path.join(folder, f"{name}.py")


class Workload:
    def __init__(self, path: str) -> None:
        self.name = catalog.name_of(path)
        sys.path += [os.path.dirname(path), catalog.bundled("verify")]
        self.module = run_file(path, catalog.read(path))
        for name in ("inputs", "call"):
            if not callable(getattr(self.module, name, None)):
                raise RecipeError(f"the workload {path} has no function {name}()")
        self._parameters = inspect.signature(self.module.inputs).parameters

    @property
    def has_blanks(self) -> bool:
        """Whether it can skip filling the inputs of a case that is only compiled."""
        return "blank" in self._parameters

    def inputs(self, case: Case, seed_offset: int = 0, **extra: Any) -> Any:
        """The same on both sides: every generator is seeded first."""
        seed = case.get("seed", 0)
        if type(seed) is not int or not 0 <= seed < 1 << 31:
            raise RecipeError(f"`seed` must be a whole number from 0 to 2**31, not {seed!r}")
        _seed(seed + seed_offset)
        return self.checked(self.module.inputs, {**case, "seed": seed + seed_offset, **extra})

    def checked(self, function: Callable[..., Any], case: Case) -> Any:
        """Call one of the workload's functions with a case."""
        arguments = {name: value for name, value in case.items() if name != "seed" or name in self._parameters}
        takes_any = any(each.kind == each.VAR_KEYWORD for each in self._parameters.values())
        for name in arguments.keys() - self._parameters.keys():
            # A workload that passes further options on still should not swallow a misspelt one.
            advice = suggestion(name, self._parameters)
            if not takes_any or "did you mean" in advice:
                raise RecipeError(f"the workload {self.name} has no parameter {name!r}{advice}")
        try:
            return function(**arguments)
        except (TypeError, ValueError) as error:
            raise RecipeError(
                f"the workload {self.name} cannot make the case {describe(arguments)}: {error}"
            ) from error

    def call(self, inputs: Any) -> Any:
        return _spread(self.module.call, inputs)

    def reference(self, inputs: Any) -> Any:
        return _spread(self.module.reference, inputs) if hasattr(self.module, "reference") else None

    def tolerance(self, case: Case) -> float | None:
        tolerance = getattr(self.module, "TOLERANCE", None)
        return tolerance(**case) if callable(tolerance) else tolerance


def describe(case: Case) -> str:
    return (
        " ".join(f"{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in case.items())
        or "defaults"
    )


def _spread(function: Callable[..., Any], inputs: Any) -> Any:
    if isinstance(inputs, dict):
        return function(**inputs)
    return function(*inputs) if isinstance(inputs, tuple) else function(inputs)


def _seed(seed: int) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_array(value: object) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """What is inside nested dicts, lists and tuples, each with a name for messages."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from leaves(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, (list, tuple)) and any(not isinstance(item, (int, float, str)) for item in value):
        for index, item in enumerate(value):
            yield from leaves(item, f"{name}[{index}]")
    else:
        yield name, value


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same structure with each tensor changed."""
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(item, change) for item in value)
    return change(value) if is_tensor(value) else value
