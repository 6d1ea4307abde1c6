"""Keeps patched and original binaries apart in FlyDSL's cache.

FlyDSL's key misses edits to a builder's body, to many helpers and to its own source. So a launcher that a patch can
reach gets a salt, and with it a cache folder of its own under kpatch's cache. That also keeps patched binaries out
of aiter's package, where aiter puts FlyDSL's cache. Launchers that no patch reaches keep their key and folder.
"""

from __future__ import annotations

import contextvars
import functools
import gc
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from kpatch import cache
from kpatch.errors import KpatchError, TooLateError
from kpatch.libraries.flydsl import reach
from kpatch.libraries.interface import Commit, Late, Patched
from kpatch.support.launches import objects_of

MODULE = "flydsl.compiler.jit_function"

_MEMORIES = ("_mem_cache", "_call_state_cache", "_used_global_vals", "_global_refs_cache", "_globals_prefix_cache")
_salt_in_use = contextvars.ContextVar("kpatch_salt", default="")
_reach = reach.PatchReach(Patched({}, {}, ""))


def prepare(patched: Patched, late: Late | None) -> Commit:
    module = sys.modules[MODULE]
    _hook(module)
    new_reach = reach.PatchReach(patched)
    stale = _stale_launchers(module, new_reach, late) if late else []

    def commit() -> None:
        global _reach
        _reach = new_reach
        for launcher in stale:
            _forget(launcher)

    return commit


def _stale_launchers(module: Any, new_reach: reach.PatchReach, late: Late) -> list[Any]:
    launchers = [each for each in late.kernels if isinstance(each, module.JitFunction)]
    stale = [each for each in launchers if _has_run(each) and new_reach.salt_of(each) != _salt_of(each)]
    may_affect_kernels = stale or new_reach.is_any_kernel_patched or _reach.is_any_kernel_patched
    if may_affect_kernels and not late.has_clears and _holds_results(module, launchers):
        gc.collect()  # A result that is only garbage must not stop the change.
        if _holds_results(module, launchers):
            raise TooLateError(
                "the program holds results of flyc.compile, which would go on running the old code\n  nothing was "
                "changed; apply the recipe before kernels are compiled, or list the caches that hold them in `clears`"
            )
    return stale


def _holds_results(module: Any, launchers: list[Any]) -> bool:
    """aiter keeps the result of flyc.compile on the launcher, from where it can be dropped. Those do not count."""
    droppable = {id(vars(launcher).get("_cf")) for launcher in launchers}
    results = objects_of(lambda kind: issubclass(kind, module.CompiledFunction))
    return not droppable.issuperset(map(id, results))


def _has_run(launcher: Any) -> bool:
    attributes = vars(launcher)
    return any(attributes.get(name) for name in ("_cf", "manager_key", "cache_manager", *_MEMORIES))


def _salt_of(launcher: Any) -> str:
    return vars(launcher).get("_kpatch_salt", "")


@functools.cache
def _hook(module: Any) -> None:
    launcher_class, manager_class = module.JitFunction, module.JitCacheManager
    if not hasattr(launcher_class, "_ensure_cache_manager"):
        raise KpatchError("this flydsl caches kernels in a way that kpatch does not know; update kpatch")
    make_launcher = launcher_class.__init__
    ensure_manager = launcher_class._ensure_cache_manager
    make_manager = manager_class.__init__

    def init_launcher(launcher: Any, *args: Any, **kwargs: Any) -> None:
        make_launcher(launcher, *args, **kwargs)
        reach.note_origin(launcher, sys._getframe(1))

    def init_manager(manager: Any, folder: Any) -> None:
        salt = _salt_in_use.get()
        make_manager(manager, _folder(salt) / Path(folder).name if salt else folder)

    def ensure_salted_manager(launcher: Any, *args: Any) -> None:
        if vars(launcher).get("_kpatch_reach") is not _reach:
            _resalt(launcher, module.env.runtime.run_only)
        token = _salt_in_use.set(launcher._kpatch_salt)
        try:
            ensure_manager(launcher, *args)
        finally:
            _salt_in_use.reset(token)

    launcher_class.__init__ = init_launcher
    launcher_class._ensure_cache_manager = ensure_salted_manager
    manager_class.__init__ = init_manager
    module._is_user_function = _is_in_same_folder


def _is_in_same_folder(function: Any, root_file: str) -> bool:
    """FlyDSL follows helpers into its key within one folder. A rendered file counts as in its original's."""
    try:
        files = [inspect.getfile(function), root_file]
    except (TypeError, OSError):
        return False
    return len({os.path.dirname(cache.unmirrored(os.path.abspath(file))) for file in files}) == 1


@functools.cache
def _folder(salt: str) -> Path:
    return Path(cache.private_folder(f"flydsl-{salt}"))


def _resalt(launcher: Any, is_run_only: bool) -> None:
    salt = _reach.salt_of(launcher)
    if salt and is_run_only:
        raise KpatchError(
            f"{launcher.func.__name__} is patched and must be compiled, but "
            "FLYDSL_RUNTIME_RUN_ONLY=1 forbids that; unset it"
        )
    if salt != _salt_of(launcher):
        _forget(launcher)
    launcher._kpatch_salt, launcher._kpatch_reach = salt, _reach


def _forget(launcher: Any) -> None:
    attributes = vars(launcher)
    attributes.pop("_cf", None)
    for name in ("manager_key", "cache_manager", "_last_compiled"):
        if name in attributes:
            attributes[name] = None
    for name in _MEMORIES:
        attributes.get(name, {}).clear()
