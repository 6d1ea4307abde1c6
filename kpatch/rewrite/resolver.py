"""Matches a patch against a tree of sources: it applies, is not needed, has drifted, or its target is absent."""

from __future__ import annotations

import ast
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Protocol

from kpatch.errors import AbsentError, DriftError, RecipeError, UnworkableError, suggestion
from kpatch.recipe.keys import Guard
from kpatch.recipe.model import Evidence, Patch
from kpatch.recipe.rules import numbered, variants
from kpatch.rewrite import difference, edits, guards, need, soundness, transformer
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.generations import Generation, generations_of
from kpatch.rewrite.patch import LaunchGuard, ModuleMember, SourcePatch
from kpatch.rewrite.source import Source, decode, parse, read_source
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import Node, root_of


class Modules(Protocol):
    def find(self, module: str) -> str | None: ...

    def folder(self, package: str) -> str | None: ...

    def has(self, package: str) -> bool: ...

    def read(self, path: str) -> bytes: ...


@dataclasses.dataclass(frozen=True)
class Fit:
    generation: Generation
    source_patch: SourcePatch


def validate(patch: Patch, where: str) -> None:
    """Check what can be checked without the source."""
    for part, place in variants(patch, where):
        for edit, edit_place in numbered(part.edits, place, "edit"):
            edits.validate(edit, edit_place)
            validate_evidence(need.own_tests(edit), edit_place)
            for wanted, unless_place in numbered(edit.unless, edit_place, "unless"):
                edits.validate_patterns(wanted, unless_place)
        validate_evidence(part.upstream, place)
        if part.when is not None:
            guards.expression(part.when, place)
    if patch.launch:
        guards.expression(patch.launch.when, where)
    try:
        parse(patch.create or "")
    except SyntaxError as error:
        raise RecipeError(f"{where}: `create` is not valid Python: {error.msg} (line {error.lineno})") from None


def validate_evidence(tests: Sequence[Evidence], where: str) -> None:
    for test, place in numbered(tests, where, "upstream"):
        edits.validate_patterns(test, place)


@functools.lru_cache(maxsize=4)
def read_root(text: str, path: str) -> Node:
    """A module's tree. `record` and `rebase` match many patches against one text, and share its nodes."""
    return root_of(read_source(text, path))


class Resolver:
    def __init__(self, modules: Modules, load_transformer: Callable[[str], object] = lambda reference: None) -> None:
        self.modules = modules
        self._load_transformer = load_transformer
        self._roots: dict[str, Node] = {}
        self._holds = functools.cache(self._try_test)

    def root(self, module: str, where: str) -> Node:
        if module not in self._roots:
            self._roots[module] = self._read(module, where)
        return self._roots[module]

    def _read(self, module: str, where: str) -> Node:
        path = self.modules.find(module)
        if path is None:
            package = module.partition(".")[0]
            if not self.modules.has(package):
                raise AbsentError(f"{where}: there is no Python source for the module {module}")
            raise DriftError(
                f"{where}: {package} is there, but has no Python source for the module {module}; "
                "it has moved, or is only a .pyc or inside a zip"
            )
        try:
            return read_root(decode(self.modules.read(path)), path)
        except (SyntaxError, UnicodeDecodeError) as error:
            raise DriftError(f"{where}: this Python cannot read {path}: {error}") from None

    def resolve(self, patch: Patch, where: str) -> SourcePatch | None:
        """The change, or None if upstream has it. Raises DriftError or AbsentError."""
        if patch.create is not None:
            return self._create(patch, where)
        fit = self.fit(patch, where)
        return fit.source_patch if fit else None

    def fit(self, patch: Patch, where: str) -> Fit | None:
        """As `resolve`, for a patch of a module that exists, and with the generation that is chosen."""
        generations = generations_of(patch, where)
        if self._is_upstream(patch, generations):
            return None
        fitting: list[Fit] = []
        failures: list[DriftError | AbsentError] = []
        for generation in generations:
            if not generation.is_only_a_test:
                try:
                    fitting.append(Fit(generation, self._resolve_generation(generation, where)))
                except (DriftError, AbsentError) as error:
                    failures.append(error)
        if not fitting:
            raise max(failures, key=_progress)
        if len(fitting) == 1:
            return fitting[0]
        # Alternatives can differ in just the names that their new code uses.
        return min(fitting, key=self.count_faults)

    def count_faults(self, fit: Fit) -> float:
        """How many undefined names and misfit calls a patch would bring, by itself."""
        patch = fit.source_patch
        source = self.root(patch.module, patch.label).source
        try:
            return _count_problems(source, apply_splices(source.text, patch.splices), patch.unchecked)
        except DriftError:
            return math.inf

    def upstream_has(self, tests: Sequence[Evidence], module: str, function: str | None) -> bool:
        return bool(tests) and all(self._holds(module, function, test) for test in tests)

    def _try_test(self, module: str, function: str | None, test: Evidence) -> bool:
        if test.module:
            module, function = test.module, None
        return need.is_true(test, self._scopes(module, function))

    def _scopes(self, module: str, function: str | None) -> list[Node]:
        """Empty if the module or the function is missing."""
        try:
            return edits.find_scopes([self.root(module, "")], function, "", exact=True)
        except (DriftError, AbsentError):
            return []

    def _is_upstream(self, patch: Patch, generations: Sequence[Generation]) -> bool:
        if self._proves(patch.upstream, patch, generations):
            return True
        for generation in generations:
            if self._proves(generation.upstream, generation.patch, [generation]):
                return True
            holds = functools.partial(self._holds, generation.patch.module, generation.patch.function)
            scopes = self._scopes(generation.patch.module, generation.patch.function)
            if generation.edits and all(need.is_upstream(each.edit, scopes, holds) for each in generation.edits):
                return True
        return False

    def _proves(self, tests: Sequence[Evidence], patch: Patch, generations: Sequence[Generation]) -> bool:
        """Whether tests for a whole patch hold, and the edits that they speak for do not show them wrong."""
        if not self.upstream_has(tests, patch.module, patch.function):
            return False
        for generation in generations:
            scopes = self._scopes(generation.patch.module, generation.patch.function)
            if scopes and need.contradicts(tests, generation.edits, scopes):
                return False
        return True

    def _resolve_generation(self, generation: Generation, where: str) -> SourcePatch:
        """Raises DriftError or AbsentError."""
        patch = generation.patch
        root = self.root(patch.module, generation.where)
        scopes = edits.find_scopes([root], patch.function, generation.where, exact=True)
        holds = functools.partial(self._holds, patch.module, patch.function)
        splices = need.needed_splices(generation.edits, scopes, [*patch.upstream, *generation.upstream], holds)
        if patch.transformer:
            loaded = self._load_transformer(patch.transformer)
            for scope in scopes:
                splices += transformer.splices_for(loaded, scope, where)
        if patch.when is not None or patch.launch or patch.wrap:
            self._callable(root, patch.function or "", where)
        launch = None
        if patch.launch:
            caller = self.place(patch.launch.function, f"{where}, launch")
            launch = LaunchGuard(caller, self.guard(patch.launch.when, caller.module, caller.name, f"{where}, launch"))
        when = None
        if patch.when is not None:
            when = self.guard(patch.when, patch.module, patch.function or "", where)
        clears = [self._cache(name, f"{where}, clears", is_below_launch=bool(launch)) for name in patch.clears]
        return SourcePatch(
            where,
            patch.module,
            root.source.name,
            patch.function,
            tuple(splices),
            when,
            launch,
            tuple(clears),
            unchecked=patch.unchecked,
        )

    def _create(self, patch: Patch, where: str) -> SourcePatch | None:
        text = patch.create or ""
        if self.modules.find(patch.module):
            if ast.dump(self.root(patch.module, where).source.tree) == ast.dump(parse(text)):
                return None
            if self.upstream_has(patch.upstream, patch.module, None):
                return None
            raise DriftError(f"{where}: the module {patch.module} already exists, with other code")
        package, *rest = patch.module.split(".")
        folder = self.modules.folder(package) if rest else None
        if folder is None:
            raise AbsentError(f"{where}: there is no package {package} to hold the new module")
        if patch.package:
            rest.append("__init__")
        path = os.path.join(folder, *rest) + ".py"
        return SourcePatch(
            where, patch.module, path, splices=(Splice(0, 0, text, where),), creates=True, unchecked=patch.unchecked
        )

    def place(self, dotted: str, where: str) -> ModuleMember:
        """Split a full dotted name into its module and the rest."""
        parts = dotted.split(".")
        for length in range(len(parts) - 1, 0, -1):
            module = ".".join(parts[:length])
            if path := self.modules.find(module):
                return ModuleMember(module, path, ".".join(parts[length:]))
        raise DriftError(f"{where}: no module holds {dotted!r}; give its full dotted name")

    def guard(self, guard: Guard, module: str, function: str, where: str) -> str:
        root = self.root(module, where)
        parameters = soundness.signature_of(self._callable(root, function, where)).parameters
        return guards.checked(guard, where, f"{function}()", parameters, difference.top_level_of(root.source))

    def _callable(self, root: Node, name: str, where: str) -> difference.Function:
        scopes = edits.find_scopes([root], name, where, exact=True)
        if len(scopes) > 1:
            raise UnworkableError(f"{where}: {name} is defined {len(scopes)} times, so calls of it cannot be routed")
        if name not in difference.functions_of(root.source):
            raise UnworkableError(f"{where}: {name} is not a function or method; reach a nested def with `in`")
        return scopes[0].ast

    def _cache(self, dotted: str, where: str, is_below_launch: bool) -> ModuleMember:
        place = self.place(dotted, where)
        module, name = place.module, place.name
        source = self.root(module, where).source
        known = [*difference.functions_of(source), *difference.top_level_of(source)]
        if name not in known:
            raise DriftError(f"{where}: {module} has no {name!r}{suggestion(name, known)}")
        if is_below_launch and name not in difference.functions_of(source):
            raise DriftError(f"{where}: {name} is no cached function, so it would mix both sides of the launch guard")
        return place


@functools.lru_cache(maxsize=8)  # A rebase tries the same alternatives several times.
def _count_problems(source: Source, text: str, unchecked: tuple[str, ...]) -> int:
    return len(soundness.new_problems(source, text, "", unchecked))


def _progress(error: DriftError | AbsentError) -> int:
    """The alternative that got furthest is the likeliest to be the one that drifted."""
    if isinstance(error, need.EditsDrifted):
        return 2 + error.fitting
    return 1 if isinstance(error, DriftError) else 0
