"""Carries the applied recipes to Ray's actors and tasks, on whichever machine they run.

Each one that this process starts gets a `runtime_env` with a set-up hook, which applies what this process had applied
by then. The recipes wait for it in the cluster's own store. A machine without kpatch fails in the hook, so no worker
runs unpatched.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from kpatch import cache
from kpatch.errors import KpatchError
from kpatch.runtime.handover import Handover

_HOOK_VARIABLE = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"  # What `worker_process_setup_hook` comes to
_HOOK = "kpatch.runtime.session.start_ray_worker"
_KEY, _ANCESTORS, _OWN_HOOK = "KPATCH_RAY_KEY", "KPATCH_RAY_ANCESTORS", "KPATCH_RAY_OWN_HOOK"
_NAMESPACE = b"kpatch"


def follow(current: Callable[[], Handover]) -> None:
    """Call it once `ray` has been imported."""
    actors: Any = sys.modules.get("ray.actor")
    tasks: Any = sys.modules.get("ray.remote_function")
    if actors is None or tasks is None:  # Some other module of that name
        return

    def for_actor(options: dict[str, Any]) -> None:
        options["runtime_env"] = _with_recipes(options.get("runtime_env"), current())

    def for_task(options: dict[str, Any]) -> None:
        for_actor(options)
        if "serialized_runtime_env_info" in options:
            options["serialized_runtime_env_info"] = tasks.get_runtime_env_info(
                options["runtime_env"], is_job_runtime_env=False, serialize=True
            )

    for kind, adjust in ((actors.ActorClass, for_actor), (tasks.RemoteFunction, for_task)):
        kind._remote = _adjusted(kind._remote, adjust, current)


def _adjusted(submit: Any, adjust: Callable[[dict[str, Any]], None], current: Callable[[], Handover]) -> Any:
    @functools.wraps(submit)
    def submit_with_recipes(remote: Any, *args: Any, **options: Any) -> Any:
        if current().requested or _KEY in os.environ:  # A worker that has reverted must say so to its own tasks.
            adjust(options)
        return submit(remote, *args, **options)

    return submit_with_recipes


def _with_recipes(given: Any, handover: Handover) -> Any:
    import ray
    from ray.experimental import internal_kv

    if not ray.is_initialized():  # As Ray itself would do next
        ray.init()
    content = handover.packed()
    key = cache.digest(content)
    if not internal_kv._internal_kv_exists(key, namespace=_NAMESPACE):
        internal_kv._internal_kv_put(key, content, namespace=_NAMESPACE)
    settings = dict(given or {})
    variables = dict(settings.get("env_vars") or {})
    own_hook = {**ray.get_runtime_context().runtime_env.get("env_vars", {}), **variables}.get(_HOOK_VARIABLE)
    if own_hook and own_hook != _HOOK:
        variables[_OWN_HOOK] = own_hook
    variables |= {_HOOK_VARIABLE: _HOOK, _KEY: key, _ANCESTORS: ";".join(handover.ancestors)}
    return ray.runtime_env.RuntimeEnv(**{**settings, "env_vars": variables})


def start_worker(inherit: Callable[[Handover], None]) -> None:
    from ray._private.runtime_env.setup_hook import load_and_execute_setup_hook
    from ray.experimental import internal_kv

    handover = Handover.unpacked(internal_kv._internal_kv_get(os.environ[_KEY], namespace=_NAMESPACE))
    inherit(handover._replace(ancestors=tuple(os.environ.get(_ANCESTORS, "").split(";"))))
    if _OWN_HOOK in os.environ:  # Ray has room for one hook, so the program's own is run from here.
        failure = load_and_execute_setup_hook(os.environ[_OWN_HOOK])
        if failure:
            raise KpatchError(failure)
