"""A patched module while it runs: moves its defs from one set of patches to another."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from kpatch import cache
from kpatch.errors import KpatchError, TooLateError
from kpatch.runtime import bodies, jit_caches, launch, routing, virtual
from kpatch.runtime.live import LivePatch
from kpatch.runtime.plan import engine_version
from kpatch.runtime.sources import loaded_modules, lookup
from kpatch.runtime.target import Target

Commit = Callable[[], object]


class Roles(NamedTuple):
    """What is asked of one def."""

    version: str | None = None
    routes: tuple[LivePatch, ...] = ()
    launches: tuple[LivePatch, ...] = ()
    is_split: bool = False


def _roles_in(target: Target) -> dict[str, Roles]:
    return {
        key: Roles(
            target.build.changed.get(key),
            tuple(patch for patch in target.patches if patch.change.is_routed and patch.change.function == key),
            tuple(patch for function, patch in target.launched if function == key),
            key in target.split,
        )
        for key in [*target.build.changed, *target.hooked()]
    }


def _publish(target: Target, module: str, selected: Iterable[LivePatch] = ()) -> tuple[str, str]:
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
        roles = _roles_in(target).get(self.key, Roles())
        return (roles.version, roles.routes) != (self.roles.version, self.roles.routes)

    def prepare(self, target: Target) -> Commit:
        """Everything that can fail happens here; the returned step cannot."""
        roles, body = _roles_in(target).get(self.key, Roles()), self.unwrapped[0]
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
        text, filename = _publish(target, self.namespace["__name__"], selected)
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


class Instance:
    """One execution of a target file, known by its globals."""

    def __init__(self, namespace: dict[str, Any], target: Target) -> None:
        self.namespace = namespace
        self.target = self.origin = target
        """What holds now, and what held when the module last ran."""
        self.sites: list[Site] = []

    def attach(self, key: str) -> Callable[[Any], Any]:
        """The outermost decorator of each def that has a role, so that the module's own code meets it patched."""

        def decorate(outer: Any) -> Any:
            site = Site(self.namespace, key, outer, self.origin, self.origin.build.changed.get(key))
            self.sites.append(site)
            if site.roles != _roles_in(self.target).get(key):
                self._require_body(site)
                site.prepare(self.target)()
            return site.exposed

        return decorate

    def adopt(self, target: Target) -> None:
        self.target = target
        _, filename = _publish(target, self.namespace["__name__"])
        for key in target.build.changed:
            jit_caches.note_version(filename, [patch.change for patch in target.patches], key)
        for patch in target.patches:
            patch.go_live()

    def moving_sites(self, target: Target) -> list[Site]:
        """The defs whose roles differ in the new target."""
        self._check_top_level(target)
        old, new = _roles_in(self.target), _roles_in(target)
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        for key in keys:
            self._discover(key)
        moving = [site for site in self.sites if site.key in keys]
        for site in moving:
            self._require_body(site)
        return moving

    def _discover(self, key: str) -> None:
        """Find a def that ran without a hook, and so with its original code."""
        site = Site(self.namespace, key, lookup(self.namespace, key)[2], self.origin, None)
        known = [each.unwrapped[0] for each in self.sites if each.key == key]
        if body := site.unwrapped[0]:
            if not any(each and each.subject is body.subject for each in known):
                self.sites.append(site)
        elif not known and not self.origin.twins(key, is_patched=False):  # Of twins, some never ran.
            self._require_body(site)

    def _require_body(self, site: Site) -> None:
        if site.unwrapped[0] is None:
            raise TooLateError(
                f"cannot change {site.key} in {self.origin.path}: the module no longer holds that function under its "
                "name; it was replaced, or a decorator hid it"
            )

    def _check_top_level(self, target: Target) -> None:
        old, new = self.target.build.obstacle, target.build.obstacle
        if (old or new) and self.target.build.top_level != target.build.top_level:
            raise TooLateError(
                f"{self.namespace.get('__name__')} is already imported, and a change to its top level cannot be "
                f"{'undone' if old else 'made'} without running it again\n  at  {old or new}\n"
                f"  nothing was changed; {'start a new process' if old else 'apply the recipe before the import'}"
            )

    def add_names(self, target: Target) -> None:
        """Run the top-level statements that the new edits add. They stay after a revert, when nothing uses them."""
        if target.build.additions and target.build.top_level != self.target.build.top_level:
            _publish(target, self.namespace["__name__"])
            try:
                exec(target.build.additions, self.namespace)
            except Exception as error:
                raise KpatchError(f"the code added to {target.path} raised {type(error).__name__}: {error}") from error
