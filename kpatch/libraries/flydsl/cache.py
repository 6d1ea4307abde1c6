"""Keeps patched and original binaries apart in FlyDSL's cache.

FlyDSL's key misses edits to a builder's body, to many helpers and to its own source. So a launcher that a patch can
reach gets a salt, and with it a cache folder of its own under kpatch's cache. That also keeps patched binaries out
of aiter's package, where aiter puts FlyDSL's cache. Launchers that no patch reaches keep their key and folder.
"""

from __future__ import annotations

import contextvars
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

from kpatch import cache
from kpatch.errors import KpatchError, TooLateError, log
from kpatch.runtime import jit_caches, launch, virtual

MODULE = "flydsl.compiler.jit_function"

_salt_in_use = contextvars.ContextVar("kpatch_salt", default="")
_is_installed = False


def install() -> None:
    global _is_installed
    if not _is_installed:
        _is_installed = True
        launch.CACHING_MODULES.add(MODULE)
        _hook(sys.modules[MODULE])


def _hook(module: Any) -> None:
    launcher_class, manager_class = module.JitFunction, module.JitCacheManager
    if not hasattr(launcher_class, "_ensure_cache_manager"):
        raise KpatchError("this flydsl caches kernels in a way that kpatch does not know; update kpatch")
    make_launcher, ensure_manager, make_manager = (
        launcher_class.__init__,
        launcher_class._ensure_cache_manager,
        manager_class.__init__,
    )

    def init_launcher(launcher: Any, *args: Any, **kwargs: Any) -> None:
        make_launcher(launcher, *args, **kwargs)
        launcher._kpatch_builders = "".join(_salt_of_code(frame.f_code) for frame in _callers())

    def init_manager(manager: Any, folder: Any) -> None:
        salt = _salt_in_use.get()
        make_manager(manager, _folder(salt) / Path(folder).name if salt else folder)

    def ensure_salted_manager(launcher: Any, *args: Any) -> None:
        if getattr(launcher, "_kpatch_changes", None) is not jit_caches.changes:
            _resalt(launcher, module.env.runtime.run_only)
        if not launcher._kpatch_salt:
            return ensure_manager(launcher, *args)
        token = _salt_in_use.set(launcher._kpatch_salt)
        try:
            ensure_manager(launcher, *args)
        finally:
            _salt_in_use.reset(token)

    launcher_class.__init__, launcher_class._ensure_cache_manager = init_launcher, ensure_salted_manager
    manager_class.__init__ = init_manager


@functools.cache
def _folder(salt: str) -> Path:
    return Path(cache.private_folder(f"flydsl-{cache.digest(salt)[:16]}"))


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _salt_of_code(code: CodeType) -> str:
    return jit_caches.builder_salts.get((code.co_filename, code.co_name), "")


def _resalt(launcher: Any, is_run_only: bool) -> None:
    salt = jit_caches.shared_salt + _own_salt(launcher)
    if salt and is_run_only:
        raise KpatchError(
            f"{launcher.func.__name__} is patched and must be compiled, but "
            "FLYDSL_RUNTIME_RUN_ONLY=1 forbids that; unset it"
        )
    if jit_caches.shared_salt:
        _announce(jit_caches.shared_salt)
    if salt != getattr(launcher, "_kpatch_salt", ""):
        _forget(launcher)
    launcher._kpatch_salt, launcher._kpatch_changes = salt, jit_caches.changes


def _own_salt(launcher: Any) -> str:
    """From the patched builders that made the launcher, or made something that it uses, or that it calls."""
    builders = [change for change in jit_caches.changes if change.reach == "own"]
    if not builders:
        return getattr(launcher, "_kpatch_builders", "")
    salts, pending, seen = [], [launcher], {id(launcher)}
    for each in pending:
        salts.append(vars(each).get("_kpatch_builders", ""))
        function = each if isinstance(each, FunctionType) else vars(each).get("func") or vars(each).get("_func")
        for used in _used_by(function) if isinstance(function, FunctionType) else ():
            if id(used) not in seen:
                seen.add(id(used))
                pending.append(used)
        if isinstance(function, FunctionType):
            place = function.__code__.co_filename.partition(virtual.MARK)[0], function.__qualname__
            salts.append(jit_caches.salt_of([change for change in builders if (change.path, change.function) == place]))
    return "".join(salts)


def _used_by(function: FunctionType) -> Iterator[Any]:
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    values = [function.__globals__.get(name) for code in codes for name in code.co_names]
    for value in [*values, *(content for cell in function.__closure__ or () for content in gc.get_referents(cell))]:
        value = value.__wrapped__ if isinstance(value, functools._lru_cache_wrapper) else value
        is_own = isinstance(value, FunctionType) and not (value.__module__ or "").startswith("flydsl.")
        if is_own or type(value).__name__ in ("JitFunction", "KernelFunction"):
            yield value


@functools.cache
def _announce(salt: str) -> None:
    targets = ", ".join(change.target for change in jit_caches.changes if change.reach == "all")
    log(f"any FlyDSL kernel may use {targets}, so all are compiled anew and cached apart from the unpatched ones")


def _forget(launcher: Any) -> None:
    attributes = vars(launcher)
    attributes.pop("_cf", None)  # Where aiter keeps the result of flyc.compile
    attributes.update({name: None for name in ("manager_key", "cache_manager", "_last_compiled") if name in attributes})
    for name in ("_mem_cache", "_call_state_cache", "_used_global_vals", "_global_refs_cache", "_globals_prefix_cache"):
        attributes.get(name, {}).clear()


def prepare(old: list[Any], new: list[Any], salt_changes: bool) -> Callable[[], None]:
    install()
    if not salt_changes:
        return lambda: None
    module = sys.modules[MODULE]
    gc.collect()
    objects = gc.get_objects()
    launchers = [each for each in objects if issubclass(type(each), module.JitFunction)]
    pinned = {id(vars(launcher).get("_cf")) for launcher in launchers}
    is_covered = any(change.clears for change in [*old, *new] if (change in old) != (change in new))
    if not is_covered and any(type(each) is module.CompiledFunction and id(each) not in pinned for each in objects):
        raise TooLateError(
            "the program holds results of flyc.compile, which would go on running the old code\n  nothing was "
            "changed; apply the recipe before kernels are compiled, or list the caches that hold them in `clears`"
        )

    def commit() -> None:
        for launcher in launchers:
            _forget(launcher)

    return commit
