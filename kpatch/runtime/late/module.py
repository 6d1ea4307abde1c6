"""Takes one running module from the rendering that it has to another."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from types import FunctionType

from kpatch.errors import KpatchError, TooLateError
from kpatch.libraries.interface import Commit
from kpatch.process.bindings import lookup
from kpatch.process.modules import Namespace, loaded_modules
from kpatch.rewrite import difference
from kpatch.rewrite.rendered import PREFIX
from kpatch.rewrite.source import Source
from kpatch.runtime.hook import point
from kpatch.runtime.late import functions
from kpatch.runtime.late.heap import Cache, Heap, Made
from kpatch.support import launches, routing


class ModuleChange:
    def __init__(self, namespace: Namespace, real: str, original: Source, new: Source, heap: Heap) -> None:
        self.namespace, self._heap = namespace, heap
        self._made: Mapping[str, Made] = heap.made_in(real)
        self._original, self.new = original, new
        self._current = heap.source_of(namespace["__file__"])
        self._functions = difference.functions_of(new)

    @property
    def name(self) -> str:
        return str(self.namespace.get("__name__"))

    def has(self, key: str) -> bool:
        return key in difference.functions_of(self._current)

    def changed_keys(self) -> list[str]:
        """The defs whose own text changes, and so perhaps their results."""
        before = difference.functions_of(self._current)
        changed = []
        for key, function in self._functions.items():
            if key in before and _without_added(self._current, before[key]) != _without_added(self.new, function):
                changed.append(key)
        return changed

    def require_possible(self) -> None:
        """Raises TooLateError if the module would have to run again."""
        undone = difference.compare(self._original, self._current).other_change
        made = difference.compare(self._original, self.new).other_change
        if (undone or made) and _own_steps(self._current) != _own_steps(self.new):
            verb, advice = "made", "apply the recipe before the import"
            if undone:
                verb, advice = "undone", "start a new process"
            raise TooLateError(
                f"{self.name} is already imported, and a change to its top level cannot be "
                f"{verb} without running it again\n  at  {undone or made}\n"
                f"  nothing was changed; {advice}"
            )
        originals = difference.functions_of(self._original)
        for key in self._keys_to_make():
            original = self._original.code(originals[key]) if key in originals else None
            if self.new.code(self._functions[key]) != original:  # A def that is gone needs no reverting.
                self._require_held(key)

    def _keys_to_make(self) -> list[str]:
        before = difference.functions_of(self._current)
        keys = []
        for key, function in self._functions.items():
            code = self.new.code(function)
            # What kpatch adds is always made anew, because it is bound to the patches that are live.
            is_changed = key in before and (PREFIX in code or code != self._current.code(before[key]))
            if is_changed and not key.startswith(PREFIX):
                keys.append(key)
        return keys

    def _require_held(self, key: str) -> None:
        made = self._made.get(key, Made())
        own = [function for function in made.functions if function.__globals__ is self.namespace]
        name = key.partition("#")[0]
        if f"{name}#2" in self._functions:  # Of defs with one name, some never ran.
            return
        is_held = bool(own or made.kernels)
        is_bound_once = difference.top_level_of(self._current).get(name) is not None
        if is_bound_once and not difference.functions_of(self._current)[key].decorator_list:
            value = lookup(self.namespace, key).value
            is_held = value in own or (callable(value) and inspect.unwrap(value) in own)
        if not is_held:
            raise TooLateError(
                f"cannot change {self.name}.{name}: the module no longer holds that function; it was replaced, "
                "or a decorator compiled it\n  nothing was changed; apply the recipe before the import"
            )

    def add_names(self) -> None:
        """Run the top-level statements that the new text adds."""
        has_run = {step.effect for step in difference.outline(self._current)}
        known = difference.functions_of(self._current)
        statements = []
        for effect, statement in difference.outline(self.new):
            is_new_def = isinstance(statement, difference.Function) and statement.name not in known
            if effect not in has_run or is_new_def or _is_added(statement):
                statements.append(statement)
        try:
            exec(functions.compiled(statements, self.new), self.namespace)
        except Exception as error:
            raise KpatchError(f"the code added to {self.name} raised {type(error).__name__}: {error}") from error

    def prepare(self) -> list[Commit]:
        """Everything that can fail happens here; the steps that it returns cannot."""
        commits: list[Commit] = []
        to_make = set(self._keys_to_make())
        for key, made in self._made.items():
            if key not in self._functions or key.startswith(PREFIX):
                continue
            own = [function for function in made.functions if function.__globals__ is self.namespace]
            if key in to_make and made.kernels:
                commits += self._prepare_kernels(key, made)
            elif key in to_make:
                commits += [self._prepare_function(key, function) for function in own]
                if functions.SPLIT_CACHE in map(ast.unparse, self._functions[key].decorator_list):
                    commits.append(functools.partial(self._split_cache, key))
            elif not made.kernels:
                commits += [functools.partial(self._relocate, key, function) for function in own]
        return [*commits, self._uncover_builtins, self._point_at_new_file]

    def _prepare_function(self, key: str, function: FunctionType) -> Commit:
        before = difference.functions_of(self._heap.source_of(function.__code__.co_filename))[key]
        same = difference.defaults_of(before).items() & difference.defaults_of(self._functions[key]).items()
        defaults = routing.defaults_of(routing.function_of(function))
        kept = {name: defaults[name] for name, _ in same if name in defaults}
        version = functions.new_version(self.new, key, self.namespace, kept)
        return functools.partial(functions.become, function, version)

    def _prepare_kernels(self, key: str, made: Made) -> list[Commit]:
        own = [each for each in made.kernels if routing.function_of(each).__globals__.get("__name__") == self.name]
        version = functions.new_version(self.new, key, self.namespace, kept_defaults=None)
        # Triton's interpreter keeps a second object, of another class, for each kernel.
        alike = [kernel for kernel in own if type(kernel).__name__ == type(version).__name__]
        return [functools.partial(functions.become_kernel, kernel, version) for kernel in alike]

    def _relocate(self, key: str, function: FunctionType) -> None:
        """Tools such as torch's AOT compiler need a function's lines to be those of its module's file."""
        code = function.__code__
        shift = difference.first_line_of(self._functions[key]) - code.co_firstlineno
        function.__code__ = functions.relocated(code, self.new.name, shift)

    def _split_cache(self, key: str) -> None:
        """A cache cannot be changed in place, so it is replaced wherever a module has it."""
        owner, name, cached = lookup(self.namespace, key)
        if not isinstance(cached, Cache):
            return
        front = launches.split_cache(cached)
        if owner:
            setattr(owner, name, front)
            return
        namespaces = [namespace for _, namespace in loaded_modules()]
        for namespace in [self.namespace, *namespaces]:
            for alias, value in list(namespace.items()):
                if value is cached:
                    namespace[alias] = front

    def _uncover_builtins(self) -> None:
        """A name that was added may stay for the calls that are under way, unless it hides a built-in."""
        gone = difference.top_level_of(self._current).keys() - difference.top_level_of(self.new).keys()
        for name in gone & vars(builtins).keys():
            self.namespace.pop(name, None)

    def _point_at_new_file(self) -> None:
        self.namespace["__file__"] = self.new.name
        spec = self.namespace.get("__spec__")
        if spec:
            point(spec, self.new.name)
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader.path = self.new.name


def _is_added(statement: ast.stmt) -> bool:
    return any(name.startswith(PREFIX) for name in difference.bound_names([statement]))


def _own_steps(source: Source) -> list[str]:
    return [step.effect for step in difference.outline(source) if not _is_added(step.statement)]


def _without_added(source: Source, function: difference.Function) -> list[str]:
    return [line for line in source.code(function).split("\n") if not line.lstrip().startswith(f"@{PREFIX}")]
