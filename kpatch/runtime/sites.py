"""One def of a running module: gives it the code, guards and wrappers that a set of patches asks for."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from kpatch import cache
from kpatch.plan.plan import engine_version
from kpatch.process.modules import loaded_modules, lookup
from kpatch.runtime import bodies, jit_caches, launch, routing, virtual
from kpatch.runtime.live import LivePatch
from kpatch.runtime.target import Target

Commit = Callable[[], object]


class Roles(NamedTuple):
    """What is asked of one def."""

    version: str | None = None
    routes: tuple[LivePatch, ...] = ()
    launches: tuple[LivePatch, ...] = ()
    is_split: bool = False


def roles_in(target: Target) -> dict[str, Roles]:
    return {
        key: Roles(
            target.build.changed.get(key),
            tuple(patch for patch in target.patches if patch.change.is_routed and patch.change.function == key),
            tuple(patch for function, patch in target.launched if function == key),
            key in target.split,
        )
        for key in [*target.build.changed, *target.hooked()]
    }


def publish(target: Target, module: str, selected: Iterable[LivePatch] = ()) -> tuple[str, str]:
    """A text and the file name under which `inspect` finds it."""
    text = target.text(selected)
    if text == target.original and not target.is_created:
        return text, target.path
    filename = virtual.name_for(target.path, text)
    virtual.publish(filename, text, module)
    return text, filename


class Site:
    """One object that a def made. After a reload, old ones live on wherever they were imported by name."""

    def __init__(self, namespace: dict[str, Any], key: str, outer: Any, origin: Target, version: str | None) -> None:
        self.namespace, self.key, self.outer = namespace, key, outer
        self.origin = origin
        """The patches with which its module ran."""
        self.roles = Roles(version)
        self.first_version = version
        self.exposed = outer
        """What the module shows under the def's name."""

    @functools.cached_property
    def unwrapped(self) -> tuple[bodies.Body | None, list[Any]]:
        name = self.key.rpartition(".")[2].partition("#")[0]
        path = os.path.realpath(self.origin.path)

        def is_wanted(function: FunctionType) -> bool:
            code = function.__code__
            is_here = os.path.realpath(code.co_filename.partition(virtual.MARK)[0]) == path
            return code.co_name == name and is_here and self._is_this_def(code)

        return bodies.unwrap(self.outer, is_wanted)

    def _is_this_def(self, code: CodeType) -> bool:
        """Tells apart defs of one name, such as a property's getter and setter."""
        lines = self.origin.twins(self.key, is_patched=virtual.MARK in code.co_filename)
        return not lines or code.co_firstlineno == lines[int(self.key.partition("#")[2] or 1) - 1]

    def caches(self) -> list[Any]:
        return [self.exposed] if self.exposed is not self.outer else self.unwrapped[1]

    def changes_result(self, target: Target) -> bool:
        roles = roles_in(target).get(self.key, Roles())
        return (roles.version, roles.routes) != (self.roles.version, self.roles.routes)

    def prepare(self, target: Target) -> Commit:
        """Everything that can fail happens here; the returned step cannot."""
        roles, body = roles_in(target).get(self.key, Roles()), self.unwrapped[0]
        assert body
        if roles.routes:
            body.check_routable([patch.change for patch in roles.routes])
        base = body.found if roles.version == self.first_version else self._version(target, ())
        call: launch.Call | None = None
        if roles.routes:
            version = lambda selected: body.entry(self._version(target, selected) if selected else base)  # noqa: E731
            call = routing.router(roles.routes, body.signature(base), version)
        if roles.launches:
            guards = [(patch, patch.change.launch[1]) for patch in roles.launches if patch.change.launch]
            proceed = call or (lambda args, kwargs: body.entry(base)(*args, **kwargs))
            call = launch.guarding(roles.launches, routing.decider(body.signature(base), guards), proceed)

        def commit() -> None:
            body.become(base, call)
            self.roles = roles
            if not (roles.is_split and isinstance(self.outer, functools._lru_cache_wrapper)):
                self._expose(self.outer)
            elif self.exposed is self.outer:
                self._expose(launch.split_cache(self.outer))

        return commit

    def _expose(self, new: Any) -> None:
        old, self.exposed = self.exposed, new
        owner, name, value = lookup(self.namespace, self.key)
        if old is new or value is not old:
            return
        if owner:
            setattr(owner, name, new)
        for namespace in [] if owner else [self.namespace, *(each for _, each in loaded_modules())]:
            namespace.update({alias: new for alias, each in list(namespace.items()) if each is old})

    def _version(self, target: Target, selected: tuple[LivePatch, ...]) -> Any:
        """The def as it is with the target's unguarded edits and those of the selected patches."""
        body = self.unwrapped[0]
        assert body
        text, filename = publish(target, self.namespace["__name__"], selected)
        current = self.origin.text() if self.first_version else self.origin.original
        arguments = (target.path, filename, self.key, body.is_kernel)

        def compile_definition() -> tuple[CodeType, list[str]]:
            from kpatch.rewrite import compiler

            return compiler.compile_definition(current, text, *arguments)

        code, kept = cache.cached(
            ("def", cache.digest(current), cache.digest(text), arguments, engine_version()), compile_definition
        )
        jit_caches.note_version(filename, [patch.change for patch in target.patches], self.key)
        owner, name, _ = lookup(self.namespace, self.key)
        scope = dict(getattr(owner, "__dict__", {}))
        exec(code, self.namespace, scope)
        if isinstance(scope.get("__classcell__"), CellType):
            scope["__classcell__"].cell_contents = owner
        if not body.is_kernel:
            _inherit(scope[name], body.found, kept)
        return scope[name]


def _inherit(function: FunctionType, model: FunctionType, kept: list[str]) -> None:
    """Give a new version the old one's annotations, and the very objects of its unchanged defaults."""

    def positional_defaults(of: FunctionType) -> dict[str, Any]:
        names = of.__code__.co_varnames[: of.__code__.co_argcount]
        return dict(zip(names[len(names) - len(of.__defaults__ or ()) :], of.__defaults__ or ()))

    old = {**positional_defaults(model), **(model.__kwdefaults__ or {})}
    function.__defaults__ = (
        tuple(old[name] if name in kept else value for name, value in positional_defaults(function).items()) or None
    )
    function.__kwdefaults__ = {
        name: old[name] if name in kept else value for name, value in (function.__kwdefaults__ or {}).items()
    } or None
    function.__annotations__, function.__qualname__ = model.__annotations__, model.__qualname__
